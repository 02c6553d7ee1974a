"""Predicting with a trained model, and scoring its predictions or any other model's."""

"""Stage two: train a model from a store, then predict and score."""

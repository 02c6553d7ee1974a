"""Prediction, controls and metrics, shared by `train`, `predict`, `ask` and `score`."""

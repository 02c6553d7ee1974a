"""Training: choosing the splits, and one loop for every model."""

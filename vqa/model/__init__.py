"""The two models: tensors in, tensors out. Nothing here imports more than torch."""

"""Image backbones as ordinary trainable modules. Extraction runs a copy folded for inference.

Each takes normalised images (N, 3, H, W), and returns a feature map (N, C, h, w).
`TrainableBackbone` wraps one for training from frames.
"""

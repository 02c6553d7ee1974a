"""Moving decoded frames to a network's device."""

import numpy as np
import torch
from torch import Tensor


def to_device(pixels: np.ndarray, device: torch.device) -> Tensor:
    """Turn uint8 frames (N, H, W, 3) into (N, 3, H, W) on the device, channels last in memory."""
    frames = torch.from_numpy(pixels)
    if device.type == "cuda":
        frames = frames.pin_memory().to(device, non_blocking=True)
    return frames.permute(0, 3, 1, 2)

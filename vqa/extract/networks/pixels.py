"""Decoded frames on their way into a network."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def upload(pixels: Any, device: torch.device) -> Tensor:
    """uint8 frames (N, H, W, 3) as (N, 3, H, W) on the device, still channels last in memory."""
    frames = torch.from_numpy(pixels)
    if device.type == "cuda":
        frames = frames.pin_memory().to(device, non_blocking=True)
    return frames.permute(0, 3, 1, 2)


def resize(frames: Tensor, size: tuple[int, int]) -> Tensor:
    """Antialiased bilinear resizing to whole levels, as Pillow does it."""
    if frames.shape[2:] == size:
        return frames.float()
    source = frames if frames.device.type == "cpu" else frames.float()  # CUDA has no uint8 form.
    return functional.interpolate(source, size, mode="bilinear", antialias=True).float().round_()


class Normalise(nn.Module):
    mean: Tensor
    std: Tensor

    def __init__(self, mean: tuple[float, ...], std: tuple[float, ...]) -> None:
        super().__init__()
        self.register_buffer("mean", 255 * torch.tensor(mean).view(3, 1, 1))
        self.register_buffer("std", 255 * torch.tensor(std).view(3, 1, 1))

    def forward(self, levels: Tensor, dtype: torch.dtype) -> Tensor:
        return ((levels - self.mean) / self.std).to(dtype, memory_format=torch.channels_last)

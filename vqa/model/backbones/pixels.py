"""Resizing and normalising frames, in the same way for extraction and for training."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)


def resize(frames: Tensor, size: tuple[int, int]) -> Tensor:
    """Resize uint8 frames to (height, width) as Pillow's bilinear filter does.

    The result is a float tensor of whole numbers from 0 to 255.
    """
    if frames.shape[2:] == size:
        return frames.float()
    if frames.device.type != "cpu":  # Only the CPU can interpolate uint8.
        frames = frames.float()
    return functional.interpolate(frames, size, mode="bilinear", antialias=True).float().round_()


class Normalise(nn.Module):
    """Standardises frames with values from 0 to 255, by a mean and std given for 0 to 1."""

    mean: Tensor
    std: Tensor

    def __init__(self, mean: Sequence[float], std: Sequence[float]) -> None:
        super().__init__()
        self.register_buffer("mean", 255 * torch.tensor(mean).view(3, 1, 1))
        self.register_buffer("std", 255 * torch.tensor(std).view(3, 1, 1))

    def forward(self, frames: Tensor, dtype: torch.dtype) -> Tensor:
        return ((frames - self.mean) / self.std).to(dtype, memory_format=torch.channels_last)

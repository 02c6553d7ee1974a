"""Turning a backbone's feature maps into the grids that the store holds."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

# Frames of 224 px in one batch, by device. A CPU is fastest while the activations fit its cache.
BATCH_FRAMES = {"cpu": 4, "cuda": 256}


def to_stored_grids(maps: Tensor, max_cells: int | None) -> Tensor:
    """Turn maps (N, C, H, W) into float16 (N, h, w, C), averaged down to `max_cells` a side."""
    height, width = maps.shape[2:]
    if max_cells and max(height, width) > max_cells:
        pooled_size = min(max_cells, height), min(max_cells, width)
        maps = functional.adaptive_avg_pool2d(maps.float(), pooled_size)
    return maps.permute(0, 2, 3, 1).half()


def split_by_clip(batches: list[Tensor], clips: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Join the outputs for batches of frames, and cut them into one array for each clip."""
    frame_counts = [len(pixels) for pixels in clips]
    return [outputs.numpy() for outputs in torch.cat(batches).cpu().split(frame_counts)]

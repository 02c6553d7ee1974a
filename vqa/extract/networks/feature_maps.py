"""Turning a backbone's feature maps into the grids that the store holds."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from vqa.model.backbones.grids import maps_to_grids

# Frames of 224 px in one batch, by device. A CPU is fastest while the activations fit its cache.
BATCH_FRAMES = {"cpu": 4, "cuda": 256}


def to_stored_grids(maps: Tensor, max_cells: int | None) -> Tensor:
    """Turn maps (N, C, H, W) into float16 (N, h, w, C), averaged down to `max_cells` a side."""
    return maps_to_grids(maps, max_cells).half()


def split_by_clip(batches: list[Tensor], clips: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Join the outputs for batches of frames, and cut them into one array for each clip."""
    frame_counts = [len(pixels) for pixels in clips]
    return [outputs.numpy() for outputs in torch.cat(batches).cpu().split(frame_counts)]

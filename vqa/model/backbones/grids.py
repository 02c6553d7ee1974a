"""Turning a backbone's feature maps into grids."""

from torch import Tensor
from torch.nn import functional


def maps_to_grids(maps: Tensor, max_cells: int | None) -> Tensor:
    """Turn maps (N, C, H, W) into grids (N, h, w, C), averaged down to `max_cells` a side."""
    height, width = maps.shape[2:]
    if max_cells and max(height, width) > max_cells:
        pooled_size = min(max_cells, height), min(max_cells, width)
        maps = functional.adaptive_avg_pool2d(maps.float(), pooled_size)
    return maps.permute(0, 2, 3, 1)

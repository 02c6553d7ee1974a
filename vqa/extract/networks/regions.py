"""RoIAlign as two matrix products, which a CPU does many times faster than its own kernel.

A bin is a mean of bilinear samples on a regular grid, so its weights factor into rows and columns.
Shapes: R regions, n bins a side, H by W cells, C channels.
"""

import torch
from torch import Tensor


def _axis_weights(
    start: Tensor, end: Tensor, cells: int, bins: int, step: int, samples: int
) -> Tensor:
    """(R, n, cells), for every `step`th bin. With no `samples`, a bin takes about one a cell."""
    device, size = start.device, ((end - start) / bins)[:, None, None]
    count = torch.full_like(size, samples) if samples else size.ceil().clamp(min=1)
    index = torch.arange(samples or cells // bins + 2, device=device)
    at = start[:, None, None] + size * (
        torch.arange(0, bins, step, device=device)[:, None] + (index + 0.5) / count
    )
    share = ((index < count) & (at >= -1) & (at <= cells)) / count
    tents = (
        1 - (at.clamp(0, cells - 1)[..., None] - torch.arange(cells, device=device)).abs()
    ).relu_()
    return (tents * share[..., None]).sum(2)


def roi_align(cells: Tensor, corners: Tensor, bins: int, step: int, samples: int) -> Tensor:
    """A map (H, W, C) and corners (R, 4) within it, in cells -> (R, C, n, n), channels last."""
    left, top, right, bottom = (corners - 0.5).unbind(1)
    height, width, channels = cells.shape
    rows = _axis_weights(top, bottom, height, bins, step, samples).to(cells.dtype)
    columns = _axis_weights(left, right, width, bins, step, samples).to(cells.dtype)
    strips = (rows @ cells.flatten(1)).unflatten(-1, (width, channels))
    return (columns[:, None] @ strips).permute(0, 3, 1, 2)

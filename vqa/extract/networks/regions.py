"""RoIAlign as two matrix products, which a CPU computes many times faster than the usual kernel.

A bin is a mean of bilinear samples on a regular grid, so its weights factor into rows and columns.
Shapes: R regions, B bins a side, S samples a bin, H by W cells, C channels.
"""

import torch
from torch import Tensor


def roi_align(
    feature_map: Tensor, corners: Tensor, bins: int, bin_step: int, samples: int
) -> Tensor:
    """Pool regions of a map (H, W, C) into (R, C, B, B), as torchvision's aligned RoIAlign does.

    `corners` (R, 4) are in cells. Of the `bins` along each side, only every `bin_step`th is
    computed. `samples` is the number of samples a side in each bin, and 0 means one for each cell.
    """
    left, top, right, bottom = (corners - 0.5).unbind(1)  # Cell i has its centre at i + 0.5.
    height, width, channels = feature_map.shape
    dtype = feature_map.dtype
    row_weights = _axis_weights(top, bottom, height, bins, bin_step, samples).to(dtype)
    column_weights = _axis_weights(left, right, width, bins, bin_step, samples).to(dtype)
    rows = (row_weights @ feature_map.flatten(1)).unflatten(-1, (width, channels))  # (R, B, W, C)
    return (column_weights[:, None] @ rows).permute(0, 3, 1, 2)


def _axis_weights(
    start: Tensor, end: Tensor, cells: int, bins: int, bin_step: int, samples: int
) -> Tensor:
    """Return RoIAlign's weight of each cell in each bin along an axis: (regions, bins, cells).

    `start` and `end` are the regions' edges, on an axis of `cells` cells. Each region is cut into
    `bins` bins, of which every `bin_step`th is computed. A bin is the mean of `samples` bilinear
    samples, and 0 means one for each cell that it covers.
    """
    device = start.device
    bin_size = ((end - start) / bins)[:, None, None]
    if samples:
        sample_count = torch.full_like(bin_size, samples)
        max_samples = samples
    else:
        sample_count = bin_size.ceil().clamp(min=1)
        max_samples = cells // bins + 2  # enough for a region as large as the map
    sample_index = torch.arange(max_samples, device=device)
    bin_index = torch.arange(0, bins, bin_step, device=device)[:, None]
    offset_in_bins = bin_index + (sample_index + 0.5) / sample_count
    position = start[:, None, None] + bin_size * offset_in_bins  # (regions, bins, samples)

    # Samples beyond a region's own count are padding, and those off the map count as zero.
    is_used = (sample_index < sample_count) & (position >= -1) & (position <= cells)
    sample_weight = is_used / sample_count
    distance = position.clamp(0, cells - 1)[..., None] - torch.arange(cells, device=device)
    bilinear_weight = (1 - distance.abs()).relu_()  # (regions, bins, samples, cells)
    return (bilinear_weight * sample_weight[..., None]).sum(2)

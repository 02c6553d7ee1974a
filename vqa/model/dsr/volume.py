"""The dense feature map X: the grid encoder and the 3-D position embeddings.

Shapes: V videos, T frames, h by w cells, C stored channels, d width.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from vqa.model.dsr.config import DsrConfig
from vqa.model.features import FeatureInput
from vqa.model.layers import sinusoids

MIN_SIDE_TO_POOL = 14  # Grids of at least this height and width are halved by max pooling.


class GridEncoder(nn.Module):
    """ClipBERT's grid encoder (convolution, max pooling, ReLU), with position embeddings added."""

    def __init__(
        self, config: DsrConfig, grid_shape: tuple[int, ...], has_gaps: bool = False
    ) -> None:
        """Build the convolution over each frame, and embeddings of the rows, columns and times."""
        super().__init__()
        frames, rows, columns, channels = grid_shape
        self.pool_size = 2 if min(rows, columns) >= MIN_SIDE_TO_POOL else 1
        rows //= self.pool_size
        columns //= self.pool_size
        self.sides = (frames, rows, columns)
        self.input = FeatureInput(
            channels,
            config.feature_dropout,
            standardise=config.standardise,
            power=config.feature_power,
            has_gaps=has_gaps,
        )
        self.conv = nn.Conv2d(
            channels, config.width, config.grid_kernel, padding="same", bias=False
        )
        self.norm = nn.LayerNorm(config.width)
        # Positions start as large as the features, so a sampled token shows where it was taken.
        self.row = nn.Parameter(torch.randn(rows, 1, config.width))
        self.column = nn.Parameter(torch.randn(columns, config.width))
        self.time = None
        if config.sampling != "sparse":  # ClipBERT's clips have no time embedding.
            self.time = nn.Parameter(sinusoids(frames, config.width, max_timescale=frames))

    def forward(self, grids: Tensor, frame_indices: Tensor | slice = slice(None)) -> Tensor:
        """Encode grids (V, T, h, w, C) as the volume X (V, T, h, w, d).

        If `grids` holds only some frames of each video, `frame_indices` says which.
        """
        feature_maps = self._convolve(self.input(grids, self.conv.weight))
        if self.pool_size > 1:
            feature_maps = functional.max_pool2d(feature_maps, self.pool_size)
        channels_last = feature_maps.relu().permute(0, 2, 3, 1)
        volume = self.norm(channels_last.unflatten(0, grids.shape[:2]))
        positions = self.row + self.column
        if self.time is not None:
            positions = positions + self.time[frame_indices, None, None]
        return volume + positions

    def _convolve(self, grids: Tensor) -> Tensor:
        """Convolve each frame of grids (V, T, h, w, C), and return maps (V * T, d, h, w)."""
        if self.conv.kernel_size == (1, 1):  # This is a linear layer, and is computed as one.
            projected = functional.linear(grids, self.conv.weight.flatten(1))
            return projected.flatten(0, 1).permute(0, 3, 1, 2)
        return self.conv(grids.flatten(0, 1).permute(0, 3, 1, 2))

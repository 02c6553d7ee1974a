"""The dense feature map X: the grid encoder and the 3-D positions.

Shapes: V videos, T frames, h by w cells, C stored channels, d width.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from vqa.model.dsr.config import DsrConfig
from vqa.model.features import FeatureInput
from vqa.model.layers import sinusoids

POOL_FROM_SIDE = 14


class GridEncoder(nn.Module):
    def __init__(self, config: DsrConfig, grid_shape: tuple[int, ...]) -> None:
        super().__init__()
        frames, height, width, channels = grid_shape
        self.pool = 2 if min(height, width) >= POOL_FROM_SIDE else 1
        self.sides = frames, height // self.pool, width // self.pool
        self.input = FeatureInput(
            channels,
            config.feature_dropout,
            standardise=config.standardise,
            power=config.feature_power,
        )
        self.conv = nn.Conv2d(
            channels, config.width, config.grid_kernel, padding="same", bias=False
        )
        self.norm = nn.LayerNorm(config.width)
        # As strong as the features, or a sampled token does not say where it was taken.
        self.row = nn.Parameter(torch.randn(self.sides[1], 1, config.width))
        self.column = nn.Parameter(torch.randn(self.sides[2], config.width))
        # ClipBERT's clips do not know when they are.
        timed = config.sampling != "sparse"
        self.time = nn.Parameter(sinusoids(frames, config.width, frames)) if timed else None

    def forward(self, grids: Tensor, frames: Tensor | slice = slice(None)) -> Tensor:
        """(V, T, h, w, C) -> (V, T, h, w, d). `frames` are the times of the grids given."""
        grids = self.input(grids, self.conv.weight)
        if self.conv.kernel_size == (1, 1):
            x = (
                functional.linear(grids, self.conv.weight.flatten(1))
                .flatten(0, 1)
                .permute(0, 3, 1, 2)
            )
        else:
            x = self.conv(grids.flatten(0, 1).permute(0, 3, 1, 2))
        if self.pool > 1:
            x = functional.max_pool2d(x, self.pool)
        x = self.norm(x.relu().permute(0, 2, 3, 1).unflatten(0, grids.shape[:2]))
        place = self.row + self.column
        return x + (place if self.time is None else place + self.time[frames, None, None])

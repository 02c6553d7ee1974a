"""Conditional deformable attention (Eq. 2), with each video's part done once.

Shapes: V videos, G question slots a video, N questions, Q queries, M heads, K points,
T by h by w cells, d width. Coordinates are (time, row, column), in cells; cell i is centred on i.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

from vqa.model.dsr.attention import SelfAttention
from vqa.model.dsr.config import DsrConfig
from vqa.model.layers import Residual, feed_forward, precise


class Grouping(NamedTuple):
    slot: Tensor  # (N,) each question's place among V * G; its video is slot // G
    size: int  # G

    @property
    def video(self) -> Tensor:
        return self.slot // self.size


class Samples(NamedTuple):
    points: Tensor  # (N, Q, M, K, 3)
    weights: Tensor  # (N, Q, M, K)


def trilinear_sum(values: Tensor, samples: Samples, grouping: Grouping) -> Tensor:
    """sum_k A_k X(p_k) for each head: values (V, T, h, w, M, d/M) -> (N, Q, d).

    Trilinear interpolation with zero padding weighs a cell by a product of three tent functions.
    The volume is small, so the weights of all its cells are formed, and one matrix product serves
    every question about a video.
    """
    videos, *sides, heads, _ = values.shape

    def by_video(x: Tensor) -> Tensor:  # (N, Q, M, ...) -> (V, M, G * Q, ...)
        slots = x.new_zeros(videos * grouping.size, *x.shape[1:]).index_copy(0, grouping.slot, x)
        return slots.unflatten(0, (videos, -1)).flatten(1, 2).transpose(1, 2).contiguous()

    points, weights = by_video(samples.points), by_video(samples.weights)
    time, row, column = (
        (1 - (points[..., axis, None] - torch.arange(side, device=points.device)).abs()).relu()
        for axis, side in enumerate(sides)
    )
    plane = (row[..., None] * column[..., None, :]).flatten(-2)
    cells = ((time * weights[..., None]).transpose(-1, -2) @ plane).flatten(-2)
    mixed = cells @ values.flatten(1, 3).transpose(1, 2)
    per_slot = mixed.transpose(1, 2).reshape(videos * grouping.size, -1, heads * mixed.shape[-1])
    return per_slot.index_select(0, grouping.slot)


def _initial_offsets(heads: int, points: int, sides: tuple[int, ...]) -> Tensor:
    """A direction a head and a radius a point, reaching an eighth of time and 3/8 of space."""
    angle = (torch.arange(heads) + 0.5) * 2 * math.pi / heads
    forwards = 1.0 - 2 * (torch.arange(heads) % 2)
    direction = torch.stack([forwards / 8, angle.sin() * 3 / 8, angle.cos() * 3 / 8], -1)
    radius = torch.arange(1, points + 1)[:, None] / points
    return direction[:, None] * radius * torch.tensor(sides)


class DeformableAttention(nn.Module):
    def __init__(self, config: DsrConfig, sides: tuple[int, ...]) -> None:
        super().__init__()
        self.heads, self.points = config.sampler_heads, config.points
        self.offsets = nn.Linear(config.width, self.heads * self.points * 3)  # W^dp
        self.weights = nn.Linear(config.width, self.heads * self.points)  # W^A
        self.value = nn.Linear(config.width, config.width, bias=False)  # W'
        self.out = nn.Linear(config.width, config.width)  # W
        with torch.no_grad():
            self.offsets.bias.copy_(_initial_offsets(self.heads, self.points, sides).flatten())

    def where(self, queries: Tensor, reference: Tensor) -> Samples:
        # bf16 resolves only an eighth of a frame near the end of the volume.
        with torch.autocast(queries.device.type, enabled=False):
            queries, shape = precise(queries), (self.heads, self.points)
            offsets = self.offsets(queries).unflatten(-1, (*shape, 3))
            weights = self.weights(queries).unflatten(-1, shape).softmax(-1)
        return Samples(reference[:, None, None] + offsets, weights)

    def forward(self, samples: Samples, volume: Tensor, grouping: Grouping) -> Tensor:
        values = self.value(volume).unflatten(-1, (self.heads, -1))
        return self.out(trilinear_sum(values, samples, grouping))


class SamplerLayer(nn.Module):
    def __init__(self, config: DsrConfig, sides: tuple[int, ...]) -> None:
        super().__init__()
        self.among_queries = SelfAttention(config.width, config.sampler_heads, 0.0)
        self.deformable = DeformableAttention(config, sides)
        self.feed_forward = feed_forward(config.width, config.sampler_hidden)
        self.residuals = nn.ModuleList(
            Residual(config.width, config.dropout, pre_norm=config.pre_norm) for _ in range(3)
        )

    def forward(
        self, queries: Tensor, reference: Tensor, volume: Tensor, grouping: Grouping
    ) -> tuple[Tensor, Samples]:
        taken = []

        def sample(x: Tensor) -> Tensor:
            taken.append(self.deformable.where(x, reference))
            return self.deformable(taken[0], volume, grouping)

        queries = self.residuals[0](queries, self.among_queries)
        queries = self.residuals[1](queries, sample)
        return self.residuals[2](queries, self.feed_forward), taken[0]


class ConditionalSampler(nn.Module):
    sides: Tensor

    def __init__(self, config: DsrConfig, sides: tuple[int, ...]) -> None:
        super().__init__()
        self.queries = nn.Parameter(torch.randn(config.queries, config.width))
        reference = 0.3 + 0.4 * torch.rand(config.queries, 3)
        reference[:, 0] = (torch.arange(config.queries) + 0.5) / config.queries
        self.reference = nn.Parameter(reference.logit())
        self.register_buffer("sides", torch.tensor(sides), persistent=False)
        self.layers = nn.ModuleList(
            SamplerLayer(config, sides) for _ in range(config.sampler_layers)
        )

    def forward(
        self, context: Tensor, volume: Tensor, grouping: Grouping
    ) -> tuple[Tensor, list[Samples]]:
        """The pooled question (N, d) and the volume -> tokens (N, Q, d), each layer's points."""
        reference = self.reference.sigmoid() * self.sides - 0.5
        queries, samples = self.queries + context[:, None], []
        for layer in self.layers:
            queries, taken = layer(queries, reference, volume, grouping)
            samples.append(taken)
        return queries, samples

"""The conditional sampler (section 3.2): a stack of deformable attention layers (Eq. 2).

Shapes: N questions, Q queries, M heads, K points, d width.
"""

import math

import torch
from torch import Tensor, nn

from vqa.model.dsr.attention import SelfAttention
from vqa.model.dsr.config import DsrConfig
from vqa.model.dsr.proposals import Offsets, propose
from vqa.model.dsr.sampling import Grouping, Samples, match_cells, trilinear_sum
from vqa.model.layers import Residual, feed_forward, precise, zero_linear


def initial_references(queries: int) -> Tensor:
    """Logits of shares of each axis (Q, 3): spread along time, and near the frame's centre."""
    reference = 0.3 + 0.4 * torch.rand(queries, 3)
    reference[:, 0] = (torch.arange(queries) + 0.5) / queries
    return reference.logit()


def _initial_offsets(heads: int, points: int, sides: tuple[int, ...]) -> Tensor:
    """A direction a head and a radius a point, reaching an eighth of time and 3/8 of space."""
    angle = (torch.arange(heads) + 0.5) * 2 * math.pi / heads
    forwards = 1.0 - 2 * (torch.arange(heads) % 2)
    direction = torch.stack([forwards / 8, angle.sin() * 3 / 8, angle.cos() * 3 / 8], -1)
    radius = torch.arange(1, points + 1)[:, None] / points
    return direction[:, None] * radius * torch.tensor(sides)


class DeformableAttention(nn.Module):
    """Eq. 2 as printed: each query has one learned reference point, whatever the question."""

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

    def forward(
        self, queries: Tensor, reference: Tensor, volume: Tensor, grouping: Grouping
    ) -> tuple[Tensor, Samples]:
        samples = self.where(queries, reference)
        values = self.value(volume).unflatten(-1, (self.heads, -1))
        return self.out(trilinear_sum(values, samples, grouping)), samples


class ProposingAttention(nn.Module):
    """Eq. 2, with reference points that each head proposes by matching its query with the cells."""

    def __init__(self, config: DsrConfig, sides: tuple[int, ...]) -> None:
        super().__init__()
        self.config, self.heads = config, config.sampler_heads
        self.key = nn.Linear(config.width, config.width, bias=False)
        self.offsets = Offsets(config.width, self.heads, config.points, sides)
        self.value = nn.Linear(config.width, config.width, bias=False)  # W'
        self.out = nn.Linear(config.width, config.width)  # W
        # Every cell starts as likely as any other, and what is sampled arrives at full strength.
        self.query = zero_linear(config.width, config.width)
        for layer in (self.key, self.value, self.out):
            nn.init.orthogonal_(layer.weight)

    def forward(
        self, queries: Tensor, reference: None, volume: Tensor, grouping: Grouping
    ) -> tuple[Tensor, Samples]:
        head_queries = self.query(queries).unflatten(-1, (self.heads, -1))
        keys = self.key(volume).unflatten(-1, (self.heads, -1))
        scores = match_cells(head_queries * keys.shape[-1] ** -0.5, keys, grouping)
        explore = self.training and self.config.exploration
        samples = self.offsets(queries, propose(scores, self.config.proposals, explore=explore))
        values = self.value(volume).unflatten(-1, (self.heads, -1))
        return self.out(trilinear_sum(values, samples, grouping)), samples


class SamplerLayer(nn.Module):
    def __init__(self, config: DsrConfig, sides: tuple[int, ...]) -> None:
        super().__init__()
        self.among_queries = SelfAttention(config.width, config.sampler_heads, 0.0)
        proposes = config.reference_points == "question"
        self.deformable = (ProposingAttention if proposes else DeformableAttention)(config, sides)
        self.feed_forward = feed_forward(config.width, config.sampler_hidden)
        self.residuals = nn.ModuleList(
            Residual(config.width, config.dropout, pre_norm=config.pre_norm) for _ in range(3)
        )

    def forward(
        self, queries: Tensor, reference: Tensor | None, volume: Tensor, grouping: Grouping
    ) -> tuple[Tensor, Samples]:
        taken = []

        def sample(x: Tensor) -> Tensor:
            tokens, samples = self.deformable(x, reference, volume, grouping)
            taken.append(samples)
            return tokens

        queries = self.residuals[0](queries, self.among_queries)
        queries = self.residuals[1](queries, sample)
        return self.residuals[2](queries, self.feed_forward), taken[0]


class ConditionalSampler(nn.Module):
    sides: Tensor

    def __init__(self, config: DsrConfig, sides: tuple[int, ...]) -> None:
        super().__init__()
        self.queries = nn.Parameter(torch.randn(config.queries, config.width))
        learned = config.reference_points == "learned"
        self.reference = nn.Parameter(initial_references(config.queries)) if learned else None
        self.register_buffer("sides", torch.tensor(sides), persistent=False)
        self.layers = nn.ModuleList(
            SamplerLayer(config, sides) for _ in range(config.sampler_layers)
        )

    def forward(
        self, context: Tensor, volume: Tensor, grouping: Grouping
    ) -> tuple[Tensor, list[Samples]]:
        """The question's context (N, d) and the volume -> tokens (N, Q, d), each layer's points."""
        reference = None if self.reference is None else self.reference.sigmoid() * self.sides - 0.5
        queries, samples = self.queries + context[:, None], []
        for layer in self.layers:
            queries, taken = layer(queries, reference, volume, grouping)
            samples.append(taken)
        return queries, samples

"""The conditional sampler (section 3.2): a stack of deformable attention layers (Eq. 2).

Shapes: V videos, N questions, Q queries, M heads, K points, T by h by w cells, d width.
`sides` is (T, h, w), and `volume` is the dense feature map X (V, T, h, w, d).
"""

import math

import torch
from torch import Tensor, nn

from vqa.model.dsr.attention import SelfAttention
from vqa.model.dsr.config import DsrConfig
from vqa.model.dsr.proposals import Offsets, propose
from vqa.model.dsr.sampling import Grouping, Samples, match_cells, trilinear_sum
from vqa.model.layers import Residual, at_least_fp32, feed_forward, zero_linear

# How far the initial offsets reach, as fractions of an axis.
TIME_REACH = 1 / 8
SPACE_REACH = 3 / 8


def initial_reference_logits(query_count: int) -> Tensor:
    """Return starting reference points (Q, 3), spread evenly in time and near the frame's centre.

    Each coordinate is stored as the logit of a fraction of its axis.
    """
    fractions = 0.3 + 0.4 * torch.rand(query_count, 3)
    fractions[:, 0] = (torch.arange(query_count) + 0.5) / query_count
    return fractions.logit()


def reference_coordinates(reference_logits: Tensor, sides: Tensor) -> Tensor:
    """Convert reference points (Q, 3) from logits of fractions of each axis to cell coordinates."""
    return reference_logits.sigmoid() * sides - 0.5


def _initial_offsets(heads: int, points: int, sides: tuple[int, ...]) -> Tensor:
    """Return starting offsets (M, K, 3) in cells. Each head's points lie along one direction.

    The heads' directions go round a circle in the frame, and alternate between later and earlier.
    """
    angle = (torch.arange(heads) + 0.5) * 2 * math.pi / heads
    time_sign = 1.0 - 2 * (torch.arange(heads) % 2)
    direction = torch.stack(
        [time_sign * TIME_REACH, angle.sin() * SPACE_REACH, angle.cos() * SPACE_REACH], -1
    )
    radius = torch.arange(1, points + 1)[:, None] / points
    return direction[:, None] * radius * torch.tensor(sides)


class DeformableAttention(nn.Module):
    """Eq. 2 as printed: each query has one learned reference point, whatever the question."""

    def __init__(self, config: DsrConfig, sides: tuple[int, ...]) -> None:
        super().__init__()
        self.heads = config.sampler_heads
        self.points = config.points
        self.offsets = nn.Linear(config.width, self.heads * self.points * 3)  # W^dp
        self.weights = nn.Linear(config.width, self.heads * self.points)  # W^A
        self.value = nn.Linear(config.width, config.width, bias=False)  # W'
        self.out = nn.Linear(config.width, config.width)  # W
        with torch.no_grad():
            self.offsets.bias.copy_(_initial_offsets(self.heads, self.points, sides).flatten())

    def forward(
        self, queries: Tensor, reference_points: Tensor, volume: Tensor, grouping: Grouping
    ) -> tuple[Tensor, Samples]:
        """Eq. 2: return each query's weighted sum (N, Q, d) of the volume, and its points."""
        samples = self._choose_points(queries, reference_points)
        values = self.value(volume).unflatten(-1, (self.heads, -1))
        return self.out(trilinear_sum(values, samples, grouping)), samples

    def _choose_points(self, queries: Tensor, reference_points: Tensor) -> Samples:
        """Predict Eq. 2's points p_q + dp_mqk and weights A_mqk from the queries (N, Q, d)."""
        shape = (self.heads, self.points)
        # Coordinates need fp32: bf16 resolves only an eighth of a frame near the end of a video.
        with torch.autocast(queries.device.type, enabled=False):
            queries = at_least_fp32(queries)
            offsets = self.offsets(queries).unflatten(-1, (*shape, 3))
            weights = self.weights(queries).unflatten(-1, shape).softmax(-1)
        return Samples(reference_points[:, None, None] + offsets, weights)


class ProposingAttention(nn.Module):
    """Eq. 2, with reference points that each head proposes by matching its query with the cells."""

    def __init__(self, config: DsrConfig, sides: tuple[int, ...]) -> None:
        super().__init__()
        self.config = config
        self.heads = config.sampler_heads
        self.key = nn.Linear(config.width, config.width, bias=False)
        self.offsets = Offsets(config.width, self.heads, config.points, sides)
        self.value = nn.Linear(config.width, config.width, bias=False)  # W'
        self.out = nn.Linear(config.width, config.width)  # W
        # A zero query makes all cells equally likely at first. Orthogonal weights keep the scale
        # of the features that pass through them.
        self.query = zero_linear(config.width, config.width)
        for layer in (self.key, self.value, self.out):
            nn.init.orthogonal_(layer.weight)

    def forward(
        self, queries: Tensor, volume: Tensor, grouping: Grouping
    ) -> tuple[Tensor, Samples]:
        """Sample around the cells that best match each query. Return sums (N, Q, d) and points."""
        head_queries = self.query(queries).unflatten(-1, (self.heads, -1))
        keys = self.key(volume).unflatten(-1, (self.heads, -1))
        cell_scores = match_cells(head_queries * keys.shape[-1] ** -0.5, keys, grouping)
        explore = self.training and self.config.exploration
        references = propose(cell_scores, self.config.proposals, explore=explore)
        samples = self.offsets(queries, references)
        values = self.value(volume).unflatten(-1, (self.heads, -1))
        return self.out(trilinear_sum(values, samples, grouping)), samples


class SamplerLayer(nn.Module):
    """A layer of the sampler, built like a decoder layer of Deformable DETR."""

    deformable: DeformableAttention | ProposingAttention

    def __init__(self, config: DsrConfig, sides: tuple[int, ...]) -> None:
        super().__init__()
        self.among_queries = SelfAttention(config.width, config.sampler_heads, dropout=0.0)
        if config.reference_points == "question":
            self.deformable = ProposingAttention(config, sides)
        else:
            self.deformable = DeformableAttention(config, sides)
        self.feed_forward = feed_forward(config.width, config.sampler_hidden)
        self.residuals = nn.ModuleList(
            Residual(config.width, config.dropout, pre_norm=config.pre_norm) for _ in range(3)
        )

    def forward(
        self,
        queries: Tensor,  # (N, Q, d)
        reference_points: Tensor | None,  # (Q, 3), or None if the queries propose their own
        volume: Tensor,
        grouping: Grouping,
    ) -> tuple[Tensor, Samples]:
        """Apply self-attention, deformable attention and a feed-forward block to the queries.

        It returns the updated queries, and the points at which the volume was sampled.
        """
        samples: Samples | None = None

        def deformable_attention(states: Tensor) -> Tensor:
            """Return only the tokens, as `Residual` needs, and keep the points in `samples`."""
            nonlocal samples
            if reference_points is None:
                tokens, samples = self.deformable(states, volume, grouping)
            else:
                tokens, samples = self.deformable(states, reference_points, volume, grouping)
            return tokens

        # Each residual wraps its sublayer in a skip connection, dropout and layer normalisation.
        queries = self.residuals[0](queries, self.among_queries)
        queries = self.residuals[1](queries, deformable_attention)
        queries = self.residuals[2](queries, self.feed_forward)
        assert samples is not None
        return queries, samples


class ConditionalSampler(nn.Module):
    """Section 3.2: learned queries, conditioned on the question, sample the local tokens."""

    sides: Tensor

    def __init__(self, config: DsrConfig, sides: tuple[int, ...]) -> None:
        super().__init__()
        self.queries = nn.Parameter(torch.randn(config.queries, config.width))
        self.reference = None
        if config.reference_points == "learned":
            self.reference = nn.Parameter(initial_reference_logits(config.queries))
        self.register_buffer("sides", torch.tensor(sides), persistent=False)
        self.layers = nn.ModuleList(
            SamplerLayer(config, sides) for _ in range(config.sampler_layers)
        )

    def forward(
        self, question_context: Tensor, volume: Tensor, grouping: Grouping
    ) -> tuple[Tensor, list[Samples]]:
        """Sample tokens (N, Q, d) for each question (N, d). Also return each layer's points."""
        reference_points = None
        if self.reference is not None:
            reference_points = reference_coordinates(self.reference, self.sides)
        queries = self.queries + question_context[:, None]
        samples_by_layer = []
        for layer in self.layers:
            queries, samples = layer(queries, reference_points, volume, grouping)
            samples_by_layer.append(samples)
        return queries, samples_by_layer

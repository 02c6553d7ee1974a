"""Step 4 of `best`: sample the video where the question points, and read what is there.

Shapes: N questions, P phrases, Q queries, T by h by w cells, d width.
"""

import torch
from torch import Tensor, nn

from vqa.model.dsr.config import DsrConfig
from vqa.model.dsr.locating import Locations, Positions
from vqa.model.dsr.proposals import Offsets, propose
from vqa.model.dsr.sampler import initial_references
from vqa.model.dsr.sampling import Samples
from vqa.model.layers import zero_linear

RELATION_SCALE = 4  # Probabilities are small beside the other terms, which are logits.
SALIENCE_SCALE = 6  # A cell that stands out twice as much starts 64 times as likely.


class QuestionReferences(nn.Module):
    """Each query scores the cells by three terms, and proposes the best ones.

    The terms are the phrases' own scores, a position that the question names, and the frame's
    relation to each phrase: before it, after it or during it. The question weighs them.

    Salience is added to these. A deep network's background cells also hint at the answer, and a
    query that starts anywhere settles on one of them.
    """

    def __init__(self, config: DsrConfig) -> None:
        super().__init__()
        self.config, self.shape = config, (config.queries, config.phrases)
        self.phrase_weights = zero_linear(config.width, config.queries * config.phrases)
        self.after_weights = zero_linear(config.width, config.queries * config.phrases)
        self.during_weights = zero_linear(config.width, config.queries * config.phrases)
        self.position_queries = nn.Linear(config.width, config.queries * config.width, bias=False)
        with torch.no_grad():  # The queries start by following the phrases, each in its own mix.
            self.phrase_weights.bias.uniform_(0, 1)
            self.position_queries.weight.mul_(0.1)

    def forward(
        self, question: Tensor, locations: Locations, positions: Positions, salience: Tensor
    ) -> Samples:
        phrase, after, during = (
            layer(question).unflatten(1, self.shape)
            for layer in (self.phrase_weights, self.after_weights, self.during_weights)
        )
        by_phrase = torch.einsum("nqp,npthw->nqthw", phrase, locations.scores)
        position_queries = self.position_queries(question).unflatten(1, (self.shape[0], -1))
        by_relation = RELATION_SCALE * (after @ locations.elapsed + during @ locations.times)
        scores = by_phrase + positions.match(position_queries) + by_relation[..., None, None]
        scores = scores + SALIENCE_SCALE * salience[:, None]
        explore = self.training and self.config.exploration
        return propose(scores[:, None], self.config.proposals, explore=explore)


class LearnedReferences(nn.Module):
    """The paper's sampler, for ablation: one point a query, the same for every question."""

    sides: Tensor

    def __init__(self, config: DsrConfig, sides: tuple[int, ...]) -> None:
        super().__init__()
        self.reference = nn.Parameter(initial_references(config.queries))
        self.register_buffer("sides", torch.tensor(sides), persistent=False)

    def forward(
        self, question: Tensor, locations: Locations, positions: Positions, salience: Tensor
    ) -> Samples:
        points = (self.reference.sigmoid() * self.sides - 0.5)[:, None]
        points = points.expand(len(question), 1, -1, -1, -1)
        return Samples(points, torch.ones_like(points[..., 0]))


class PointSampler(nn.Module):
    def __init__(self, config: DsrConfig, sides: tuple[int, ...]) -> None:
        super().__init__()
        proposes = config.reference_points == "question"
        self.references = (
            QuestionReferences(config) if proposes else LearnedReferences(config, sides)
        )
        self.offsets = Offsets(config.width, config.queries, config.points, sides)

    def forward(
        self, question: Tensor, locations: Locations, positions: Positions, salience: Tensor
    ) -> Samples:
        """Points (N, Q, 1, K, 3): each query has one head, as wide as the model."""
        references = self.references(question, locations, positions, salience)
        points, weights = self.offsets(question[:, None], references)
        return Samples(points.transpose(1, 2), weights.transpose(1, 2))

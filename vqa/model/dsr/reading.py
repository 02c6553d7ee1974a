"""Step 4 of `best`: choose the points at which to sample the video for each question.

Shapes: N questions, P phrases, Q queries, R reference points a query, K points around each,
T by h by w cells, d width.
"""

import torch
from torch import Tensor, nn

from vqa.model.dsr.config import DsrConfig
from vqa.model.dsr.locating import Locations, Positions
from vqa.model.dsr.proposals import Offsets, propose
from vqa.model.dsr.sampler import initial_reference_logits, reference_coordinates
from vqa.model.dsr.sampling import Samples
from vqa.model.layers import zero_linear

RELATION_SCALE = 4  # Probabilities are small beside the other terms, which are logits.
SALIENCE_SCALE = 6  # A cell that stands out twice as much starts 64 times as likely.


class QuestionReferences(nn.Module):
    """Each query scores the cells by three terms, and proposes the best cells as reference points.

    The terms are the phrases' scores, a position that the question names, and the frame's relation
    to each phrase: before it, after it or during it. The question weighs them.

    Salience is added to these. A deep backbone's background cells also hint at the answer, so a
    query without salience often settles on one of them.
    """

    def __init__(self, config: DsrConfig) -> None:
        super().__init__()
        self.config = config
        self.phrase_weights = zero_linear(config.width, config.queries * config.phrases)
        self.after_weights = zero_linear(config.width, config.queries * config.phrases)
        self.during_weights = zero_linear(config.width, config.queries * config.phrases)
        self.position_queries = nn.Linear(config.width, config.queries * config.width, bias=False)
        with torch.no_grad():  # Each query starts by following a random mix of the phrases.
            self.phrase_weights.bias.uniform_(0, 1)
            self.position_queries.weight.mul_(0.1)

    def forward(
        self,
        question: Tensor,  # (N, d)
        locations: Locations,
        positions: Positions,
        salience: Tensor,  # (N, T, h, w)
        frame_scores: Tensor | None = None,  # (N, T): from the speech, if the model reads any
    ) -> Samples:
        """Score every cell for each query, and return the best as points (N, 1, Q, R, 3)."""
        per_query = (self.config.queries, -1)
        phrase_weights = self.phrase_weights(question).unflatten(1, per_query)  # (N, Q, P)
        after_weights = self.after_weights(question).unflatten(1, per_query)
        during_weights = self.during_weights(question).unflatten(1, per_query)

        by_phrase = torch.einsum("nqp,npthw->nqthw", phrase_weights, locations.scores)
        position_queries = self.position_queries(question).unflatten(1, per_query)  # (N, Q, d)
        after_phrases = after_weights @ locations.probability_earlier  # (N, Q, T)
        during_phrases = during_weights @ locations.times
        by_relation = RELATION_SCALE * (after_phrases + during_phrases)
        scores = by_phrase + positions.match(position_queries) + by_relation[..., None, None]
        scores = scores + SALIENCE_SCALE * salience[:, None]
        if frame_scores is not None:
            scores = scores + frame_scores[:, None, :, None, None]

        explore = self.training and self.config.exploration
        return propose(scores[:, None], self.config.proposals, explore=explore)


class LearnedReferences(nn.Module):
    """The paper's reference points, for ablation: one a query, the same for every question."""

    sides: Tensor  # (T, h, w)

    def __init__(self, config: DsrConfig, sides: tuple[int, ...]) -> None:
        super().__init__()
        self.reference = nn.Parameter(initial_reference_logits(config.queries))
        self.register_buffer("sides", torch.tensor(sides), persistent=False)

    def forward(self, question_count: int) -> Samples:
        """Return the learned points (N, 1, Q, 1, 3), repeated for each question, with weight 1."""
        points = reference_coordinates(self.reference, self.sides)[:, None]
        points = points.expand(question_count, 1, -1, -1, -1)
        return Samples(points, weights=torch.ones_like(points[..., 0]))


class PointSampler(nn.Module):
    """Chooses reference points for each query, and spreads Eq. 2's points around them."""

    references: QuestionReferences | LearnedReferences

    def __init__(self, config: DsrConfig, sides: tuple[int, ...]) -> None:
        super().__init__()
        if config.reference_points == "question":
            self.references = QuestionReferences(config)
        else:
            self.references = LearnedReferences(config, sides)
        self.offsets = Offsets(
            config.width, heads=config.queries, points=config.points, sides=sides
        )

    def forward(
        self,
        question: Tensor,  # (N, d)
        locations: Locations,
        positions: Positions,
        salience: Tensor,  # (N, T, h, w)
        frame_scores: Tensor | None = None,  # (N, T): from the speech, if the model reads any
    ) -> Samples:
        """Return the points to sample (N, Q, 1, R * K, 3) and their weights."""
        if isinstance(self.references, LearnedReferences):
            references = self.references(len(question))
        else:
            references = self.references(question, locations, positions, salience, frame_scores)
        # `Offsets` treats the question as one query with Q heads. Swapping those two axes gives
        # Q queries, each with one head as wide as the model.
        points, weights = self.offsets(question[:, None], references)
        return Samples(points.transpose(1, 2), weights.transpose(1, 2))

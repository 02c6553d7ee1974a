"""The two terms that the video adds to the logits in SCGA's `best`, and how they are weighted.

Shapes: N replies, L tokens, W reply words.
"""

from itertools import product
from typing import NamedTuple

from torch import Tensor

from vqa.model.scga.blind_tokens import BlindTokens


class VideoWeights(NamedTuple):
    """How much each of the video's two terms counts in the logits."""

    graph: float
    prior: float


BLIND = VideoWeights(graph=0.0, prior=0.0)
GRAPH_ONLY = VideoWeights(graph=1.0, prior=0.0)
# Validation keeps the best of these. The first is BLIND.
CANDIDATE_WEIGHTS = [
    VideoWeights(graph, prior)
    for graph, prior in product((0.0, 0.125, 0.25, 0.5, 1.0), (0.0, 0.25, 0.5, 0.75, 1.0))
]


class VideoTerms(NamedTuple):
    blind_tokens: BlindTokens  # the language model's distribution, without its gradient
    graph: Tensor  # (N, L, W)
    prior: Tensor  # (N, 1, W)
    decoder_states: Tensor  # (N, L, the language model's width), from which `graph` was computed


class ScoredChunk(NamedTuple):
    """Some true replies of a batch, from which their loss under any video weights follows."""

    blind_losses: Tensor  # (N, L), and 0 at padding
    token_mask: Tensor  # (N, L), and False at padding
    video: VideoTerms | None  # None for a blind model

    def losses(self, graph_weight: float | Tensor, prior_weight: float | Tensor) -> Tensor:
        """Return each token's loss (N, L), with the video's weighted terms added to the logits."""
        if self.video is None:
            return self.blind_losses
        added_logits = graph_weight * self.video.graph + prior_weight * self.video.prior
        losses = self.video.blind_tokens.losses_with(added_logits.flatten(0, 1))
        return losses.view_as(self.token_mask) * self.token_mask

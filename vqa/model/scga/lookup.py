"""Looks for a dialogue's words in the video, and votes on the reply's first token, such as "yes".

This is ours, and not in the paper. Attention between words and nodes learns it too, but only after
thousands of steps, as neither side gets a gradient until the other is meaningful. A table with a
row for each word gets a gradient from the first step.

Shapes: V videos, N questions, S tokens of text, U distinct words in a batch, F possible first
tokens, n nodes, C stored channels, d width, D the text tower's width.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from vqa.model.layers import at_least_fp32

# Adam moves every weight equally fast, so these scales set how fast each part of the table learns.
APPEARANCE_SCALE = 0.9
THRESHOLD_SCALE = 30
IMPORTANCE_SCALE = 30
# At first, finding a word in the video counts for "yes" and against "no".
INITIAL_VOTES = {"yes": 0.5, "no": -0.5}
LEARNED_MATCH_KEEP_PROBABILITY = 0.5


class Mentions(NamedTuple):
    """The words of a batch's dialogues, embedded by the features' text tower."""

    words: Tensor  # (U, D)
    token_rows: Tensor  # (N, S): each token's row in `words`


class WordFrameSimilarity(nn.Module):
    """Measures each word's similarity to the best-matching frames, with the features' text tower.

    Nothing in it is trained, so it also works on footage unlike the training videos.
    """

    centre: Tensor  # (D,): the mean of the training frames' unit vectors
    SCALE = 120  # Cosines between a picture and texts differ by only a few hundredths.

    def __init__(self, aligned_width: int) -> None:
        super().__init__()
        self.register_buffer("centre", torch.zeros(aligned_width))

    def _frame_vectors(self, node_features: Tensor) -> Tensor:
        """Return the pooled vector of each node's frame (its last D channels), at unit length."""
        pooled = node_features[..., -len(self.centre) :]
        return functional.normalize(pooled.to(self.centre.dtype), dim=-1)

    def fit(self, node_features: Tensor) -> None:
        """Set the centre to the mean frame vector of a sample (n, C) of training nodes."""
        self.centre.copy_(self._frame_vectors(node_features).mean(0))

    def forward(self, mentions: Mentions, node_features: Tensor, video_index: Tensor) -> Tensor:
        """For each token (N, S), return a soft maximum of its word's similarity to the frames.

        `node_features` (V, n, C) are as stored, and `video_index` (N,) gives each question's video.
        """
        similarity = self.similarity(mentions, node_features)
        best_similarity = similarity.logsumexp(1) - math.log(similarity.shape[1])
        return best_similarity[video_index[:, None], mentions.token_rows]

    def similarity(self, mentions: Mentions, node_features: Tensor) -> Tensor:
        """Return each node's scaled similarity (V, n, U) to each word."""
        with torch.autocast(node_features.device.type, enabled=False):
            frames = self._frame_vectors(node_features) - self.centre
            return self.SCALE * (frames @ mentions.words.to(self.centre.dtype).T)


class WordLookup(nn.Module):
    """Votes on the reply's first token by whether the dialogue's words are found in the video."""

    def __init__(self, vocabulary_size: int, width: int, first_words: Sequence[str]) -> None:
        super().__init__()
        # A token's row holds its appearance vector (d), the threshold that a match must pass (1),
        # and its importance within a dialogue (1).
        self.table = nn.Embedding(vocabulary_size, width + 2)
        nn.init.zeros_(self.table.weight)
        # `speaks_for` (F,) is how much a found word counts for each first token. If it started at
        # zero, the table would get no gradient.
        votes = [INITIAL_VOTES.get(word.strip().lower(), 0.0) for word in first_words]
        self.speaks_for = nn.Parameter(torch.tensor(votes) + 0.05 * torch.randn(len(votes)))

    def forward(
        self,
        token_ids: Tensor,  # (N, S)
        token_mask: Tensor,  # (N, S): false at padding
        nodes: Tensor,  # (N, n, d)
        node_mask: Tensor,  # (N, n): false at empty slots
        tower_similarity: Tensor | None = None,  # (N, S), from `WordFrameSimilarity`
    ) -> Tensor:
        """Return first-token logits (N, F), by how well the important tokens match some node."""
        rows = self.table(token_ids)
        appearance = rows[..., :-2]
        threshold = rows[..., -2]
        importance = rows[..., -1]
        match = (appearance @ nodes.transpose(1, 2)).masked_fill(~node_mask[:, None], -torch.inf)
        # The maximum is soft. With a hard one, a word can stay with the first wrong node it met.
        log_node_count = node_mask.sum(-1, keepdim=True).log()
        best_match = (APPEARANCE_SCALE * match).logsumexp(-1) - log_node_count
        if tower_similarity is not None:
            # The learned match could explain every training video by itself. Dropping it for some
            # questions makes the model use the tower's similarity too.
            keep = torch.full_like(best_match[:, :1], LEARNED_MATCH_KEEP_PROBABILITY)
            if self.training:
                keep = keep.bernoulli()
            best_match = tower_similarity + best_match * keep
        presence = best_match - THRESHOLD_SCALE * threshold
        token_logits = (IMPORTANCE_SCALE * importance).masked_fill(~token_mask, -torch.inf)
        return (token_logits.softmax(-1) * presence).sum(-1, keepdim=True) * self.speaks_for

    def attention(
        self,
        token_ids: Tensor,
        token_mask: Tensor,
        nodes: Tensor,
        node_mask: Tensor,
        tower_similarity: Tensor | None,  # (N, S, n)
    ) -> Tensor:
        """Return each node's share (N, n) in the soft maxima of `forward`, by token importance."""
        rows = self.table(token_ids)
        match = APPEARANCE_SCALE * at_least_fp32(rows[..., :-2] @ nodes.mT)
        if tower_similarity is not None:
            match = LEARNED_MATCH_KEEP_PROBABILITY * match + tower_similarity
        node_shares = match.masked_fill(~node_mask[:, None], -torch.inf).softmax(-1)
        token_logits = (IMPORTANCE_SCALE * rows[..., -1]).masked_fill(~token_mask, -torch.inf)
        return (token_logits.softmax(-1)[..., None] * node_shares).sum(1)

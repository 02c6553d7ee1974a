"""Looks for a dialogue's words in the video's graph. This is ours, and not in the paper.

Attention between words and nodes learns this too, but only after thousands of steps: neither side
has a gradient until the other means something. A table of words has one from the first step.

Shapes: V videos, N questions, S tokens of text, W words, n nodes, d width, D the text tower's.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

# Adam moves every weight equally fast, so these set how fast each part learns.
LOOKS, THRESHOLD, FOCUS = 0.9, 30, 30
LEANINGS = {"yes": 0.5, "no": -0.5}


class Mentions(NamedTuple):
    words: Tensor  # (W, D)
    of_token: Tensor  # (N, S)


class Likeness(nn.Module):
    """How like each word the likest frames are. It is not learned, so it holds on new footage."""

    centre: Tensor
    SCALE = 120  # Cosines between a picture and texts differ by a few hundredths.

    def __init__(self, aligned: int) -> None:
        super().__init__()
        self.register_buffer("centre", torch.zeros(aligned))

    def _unit(self, nodes: Tensor) -> Tensor:
        """A frame's pooled vector is the end of its node."""
        return functional.normalize(nodes[..., -len(self.centre) :].to(self.centre.dtype), dim=-1)

    def fit(self, nodes: Tensor) -> None:
        self.centre.copy_(self._unit(nodes).mean(0))

    def forward(self, mentions: Mentions, nodes: Tensor, video: Tensor) -> Tensor:
        """Stored nodes (V, n, C), and each question's video (N,) -> (N, S)"""
        with torch.autocast(nodes.device.type, enabled=False):
            cosines = (self._unit(nodes) - self.centre) @ mentions.words.to(self.centre.dtype).T
        anywhere = (self.SCALE * cosines).logsumexp(1) - math.log(nodes.shape[1])
        return anywhere[video[:, None], mentions.of_token]


class WordLookup(nn.Module):
    """Each token learns what it looks like, how like that a node must be, and if it matters."""

    def __init__(self, vocabulary: int, width: int, first_words: Sequence[str]) -> None:
        super().__init__()
        self.table = nn.Embedding(vocabulary, width + 2)
        nn.init.zeros_(self.table.weight)
        # What a find speaks for is learned too, but must not start at zero.
        start = [LEANINGS.get(word.strip().lower(), 0.0) for word in first_words]
        self.speaks_for = nn.Parameter(torch.tensor(start) + 0.05 * torch.randn(len(start)))

    def forward(
        self,
        ids: Tensor,
        said: Tensor,
        nodes: Tensor,
        valid: Tensor,
        likeness: Tensor | None = None,
    ) -> Tensor:
        """(N, S) twice, (N, n, d), (N, n) and (N, S) -> logits (N, first words)"""
        rows = self.table(ids)
        looks, threshold, focus = rows[..., :-2], rows[..., -2], rows[..., -1]
        match = (looks @ nodes.transpose(1, 2)).masked_fill(~valid[:, None], -torch.inf)
        # With a plain maximum, a word can stay with the wrong node that it met first.
        anywhere = (LOOKS * match).logsumexp(-1) - valid.sum(-1, keepdim=True).log()
        if likeness is not None:
            # What is learned would explain every training video, and leave the likeness no say.
            share = torch.full_like(anywhere[:, :1], 0.5)
            anywhere = likeness + anywhere * (share.bernoulli() if self.training else share)
        found = anywhere - THRESHOLD * threshold
        meant = (FOCUS * focus).masked_fill(~said, -torch.inf).softmax(-1)
        return (meant * found).sum(-1, keepdim=True) * self.speaks_for

"""Looks for a dialogue's words in the video's graph. This is ours, and not in the paper.

Attention between words and nodes learns this too, but only after thousands of steps: neither side
has a gradient until the other means something. A table of words has one from the first step.

Shapes: N questions, S tokens of text, n nodes, d width.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

# Adam moves every weight equally fast, so these set how fast each part learns.
LOOKS, THRESHOLD, FOCUS = 0.9, 30, 30
LEANINGS = {"yes": 0.5, "no": -0.5}


class WordLookup(nn.Module):
    """Each token learns what it looks like, how like that a node must be, and if it matters."""

    def __init__(self, vocabulary: int, width: int, first_words: Sequence[str]) -> None:
        super().__init__()
        self.table = nn.Embedding(vocabulary, width + 2)
        nn.init.zeros_(self.table.weight)
        # What a find speaks for is learned too, but must not start at zero.
        start = [LEANINGS.get(word.strip().lower(), 0.0) for word in first_words]
        self.speaks_for = nn.Parameter(torch.tensor(start) + 0.05 * torch.randn(len(start)))

    def forward(self, ids: Tensor, said: Tensor, nodes: Tensor, valid: Tensor) -> Tensor:
        """(N, S) twice, (N, n, d) and (N, n) -> logits (N, first words)"""
        rows = self.table(ids)
        looks, threshold, focus = rows[..., :-2], rows[..., -2], rows[..., -1]
        match = (looks @ nodes.transpose(1, 2)).masked_fill(~valid[:, None], -torch.inf)
        # With a plain maximum, a word can stay with the wrong node that it met first.
        anywhere = (LOOKS * match).logsumexp(-1) - valid.sum(-1, keepdim=True).log()
        found = anywhere - THRESHOLD * threshold
        meant = (FOCUS * focus).masked_fill(~said, -torch.inf).softmax(-1)
        return (meant * found).sum(-1, keepdim=True) * self.speaks_for

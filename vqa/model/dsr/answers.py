"""Step 5 of `best`: score the answers.

Shapes: V videos, N questions, T frames, A answers, L tokens, d width, E and D the widths of the
question encoder and of the space that the backbone shares with its text tower.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from vqa.model.dsr.model import PAD
from vqa.model.dsr.sampling import Samples, tent


class Widths(NamedTuple):
    """Each is 0 where there is no such thing."""

    states: int  # E
    pooled: int  # of the frames' pooled vectors
    aligned: int  # D


class Answers(NamedTuple):
    """The answers that a batch is scored on."""

    tokens: Tensor  # (A, L)
    texts: Tensor  # (A, E + D), from the frozen encoders
    rows: Tensor  # (A,) each one's place among the training answers, or -1


def bag_of_words(table: nn.Embedding, tokens: Tensor) -> Tensor:
    """The sum of each text's embeddings, at unit length: (A, L) -> (A, d)."""
    summed = functional.embedding_bag(tokens, table.weight, mode="sum", padding_idx=PAD)
    return functional.normalize(summed, dim=-1)


class AnswerScorer(nn.Module):
    """Scores each answer against the hidden state, by its words, its text and its own weights."""

    texts: Tensor
    centre: Tensor

    def __init__(self, width: int, text_widths: tuple[int, int], answers: int) -> None:
        """`answers` counts the training answers, and is 0 for multiple choice."""
        super().__init__()
        self.text_widths, text = text_widths, sum(text_widths)
        self.register_buffer("texts", torch.zeros(answers, text))
        self.register_buffer("centre", torch.zeros(text))
        self.to_text = nn.Linear(width, text, bias=False) if text else None
        if self.to_text is not None:
            nn.init.normal_(self.to_text.weight, std=width**-0.5)
        # What its text does not say of a training answer, such as how common it is.
        self.weight = nn.Parameter(torch.zeros(answers, width)) if answers else None
        self.bias = nn.Parameter(torch.zeros(answers)) if answers else None

    def _centred(self, texts: Tensor) -> Tensor:
        parts = (texts - self.centre).split(list(self.text_widths), -1)
        return torch.cat([functional.normalize(part, dim=-1) for part in parts], -1)

    def forward(self, hidden: Tensor, answers: Answers, words: nn.Embedding) -> Tensor:
        """(N, d) -> logits (N, A)"""
        logits = hidden @ bag_of_words(words, answers.tokens).T
        if self.to_text is not None:
            logits = logits + self.to_text(hidden) @ self._centred(answers.texts).T
        if self.weight is None:
            return logits
        learned = functional.linear(hidden, self.weight, self.bias)
        if len(answers.rows) == len(self.weight):
            return logits + learned
        # An answer that training never had counts as the median one, which is rare.
        median = learned.median(1, keepdim=True).values
        return logits + torch.where(answers.rows >= 0, learned[:, answers.rows], median)


class FrameSimilarity(nn.Module):
    """The similarity of frames and answers under the backbone's text tower, which is not learned.

    The question weighs two terms: one for the whole video, and one for the sampled frames.
    """

    centre: Tensor
    SCALE = 15  # Cosines between a picture and texts differ by a few hundredths.

    def __init__(self, width: int, aligned: int) -> None:
        super().__init__()
        self.register_buffer("centre", torch.zeros(aligned))
        self.gates = nn.Linear(width, 2)

    def forward(
        self,
        question: Tensor,
        pooled: Tensor,
        video: Tensor,
        samples: Samples | None,
        texts: Tensor,
    ) -> Tensor:
        """The question (N, d), pooled frames (V, T, D) and answers' texts (A, D) -> (N, A)"""
        frames = functional.normalize(pooled.to(self.centre.dtype), dim=-1) - self.centre
        count = frames.shape[1]
        whole_gate, sampled_gate = functional.softplus(self.gates(question)).split(1, 1)
        weights = whole_gate.expand(-1, count) / count
        if samples is not None:
            on_frames = tent(samples.points[..., 0], count) * samples.weights[..., None]
            weights = weights + sampled_gate * on_frames.sum(3).mean((1, 2))
        shown = (weights[..., None] * frames.index_select(0, video)).sum(1)
        return self.SCALE * shown @ texts.T

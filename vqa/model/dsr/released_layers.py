"""The layers that only version 1 of DSR's preset `best` has. `released.py` puts them together.

Shapes: T frames, N sequences, L tokens, A answers, d width, E and D the widths of the question
encoder and of the space that the backbone shares with its text tower.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from vqa.model.dsr.answers import Widths, centre_and_normalise, select_answer_logits
from vqa.model.dsr.config import DsrConfig
from vqa.model.layers import masked_mean

FRAME_SCALE = 50  # Cosines between a picture and texts differ by only a few hundredths.
WORD_SCALE = 10


def describe_frames(cosines: Tensor, answer_texts: Tensor, options: Tensor | None) -> Tensor:
    """Describe each frame (N, T, E + D) as a weighted mean of the answers' text embeddings.

    The weights are a softmax of the frame's `cosines` (N, T, A) with the answers. In multiple
    choice, `options` (N, options) lists each question's answers, and the others get no weight.
    """
    if options is not None:
        answer_indices = torch.arange(len(answer_texts), device=answer_texts.device)
        is_option = (options[..., None] == answer_indices).any(1)
        cosines = cosines.masked_fill(~is_option[:, None], -torch.inf)
    return (FRAME_SCALE * cosines).softmax(-1) @ answer_texts


class WordGrounding(nn.Module):
    """Measures when, how clearly and for how long the video shows each word of the question.

    Attention can learn this too, but takes many times as many steps.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.project = nn.Linear(3, width, bias=False)
        nn.init.normal_(self.project.weight)

    def forward(
        self,
        frozen_states: Tensor,  # (N, L, E)
        token_mask: Tensor,  # (N, L)
        frame_descriptions: Tensor,  # (N, T, E)
    ) -> Tensor:
        """Embed (N, L, d) each word's expected time, and its best and mean match to the frames."""
        # Most of a state is shared by its whole sentence. The rest is particular to the word.
        sentence_mean = masked_mean(frozen_states, token_mask)[:, None]
        word_vectors = functional.normalize(frozen_states - sentence_mean, dim=-1)
        match = word_vectors @ frame_descriptions.transpose(1, 2)  # (N, L, T)
        frame_times = torch.linspace(-1, 1, match.shape[-1], device=match.device, dtype=match.dtype)
        expected_time = (WORD_SCALE * match).softmax(-1) @ frame_times
        measures = torch.stack([expected_time, 2 * match.amax(-1), 2 * match.mean(-1)], -1)
        return self.project(measures)


class ReleasedAnswerScorer(nn.Module):
    """Scores each answer by its text embedding, and by weights learned for it."""

    texts: Tensor  # (A, E + D): the text embeddings of the training answers
    centre: Tensor  # (E + D,): subtracted from every text embedding

    def __init__(self, config: DsrConfig, widths: Widths, answer_count: int) -> None:
        super().__init__()
        self.text_widths = (widths.states, widths.aligned)
        text_width = sum(self.text_widths)
        hidden_width = 2 * config.width
        self.register_buffer("texts", torch.zeros(answer_count, text_width))
        self.register_buffer("centre", torch.zeros(text_width))
        self.to_text = nn.Linear(hidden_width, text_width)
        # `own` holds a weight vector for each training answer. With the bias, it learns what an
        # answer's text does not show, such as how common the answer is.
        self.own = nn.Parameter(torch.zeros(answer_count, hidden_width)) if answer_count else None
        self.bias = nn.Parameter(torch.zeros(answer_count)) if answer_count else None

    def normalise_texts(self, answer_texts: Tensor) -> Tensor:
        """Centre text embeddings (A, E + D), and scale each of their two parts to unit length."""
        return centre_and_normalise(answer_texts, self.centre, self.text_widths)

    def forward(self, hidden_states: Tensor, answer_texts: Tensor, rows: Tensor | None) -> Tensor:
        """Return the logit (N, A) of each answer for each hidden state (N, 2d).

        `rows` (A,) holds each answer's index among the training answers, or -1 if it is new. It is
        None if the answers are exactly the training answers.
        """
        logits = self.to_text(hidden_states) @ self.normalise_texts(answer_texts).T
        if self.own is None:
            return logits
        learned_logits = functional.linear(hidden_states, self.own, self.bias)
        if rows is None:
            return logits + learned_logits
        return logits + select_answer_logits(learned_logits, rows)


class ReleasedFrameSimilarity(nn.Module):
    """Scores each answer by its similarity to the frames that the question attends to."""

    centre: Tensor  # (D,): the mean of the training frames' unit vectors
    SCALE = 30  # Cosines between a picture and texts differ by only a few hundredths.

    def __init__(self, width: int, aligned_width: int) -> None:
        super().__init__()
        self.register_buffer("centre", torch.zeros(aligned_width))
        self.query = nn.Linear(width, width)
        self.gate = nn.Linear(width, 1)

    def normalise_frames(self, pooled_frames: Tensor) -> Tensor:
        """Scale the frames' vectors (..., D) to unit length, and subtract the training mean."""
        return functional.normalize(pooled_frames, dim=-1) - self.centre

    def forward(
        self,
        cls_state: Tensor,  # (N, d)
        frame_tokens: Tensor,  # (N, T, d)
        pooled_frames: Tensor,  # (N, T, D)
        answer_texts: Tensor,  # (A, D)
    ) -> Tensor:
        """Return logits (N, A). [CLS] attends to the frames, and gates how much they count."""
        scores = (frame_tokens @ self.query(cls_state)[..., None]) * cls_state.shape[-1] ** -0.5
        video_vector = (scores.softmax(1) * self.normalise_frames(pooled_frames)).sum(1)
        gate = functional.softplus(self.gate(cls_state))
        return self.SCALE * gate * (video_vector @ answer_texts.T)

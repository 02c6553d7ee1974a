"""Step 5 of `best`: score the answers.

Shapes: V videos, N questions, T frames, A answers, L tokens, d width, E and D the widths of the
question encoder and of the space that the backbone shares with its text tower.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from vqa.model.dsr.model import PAD
from vqa.model.dsr.sampling import Samples, interpolation_weights


class Widths(NamedTuple):
    """The widths of the pretrained inputs. A width is 0 if the model lacks that input."""

    states: int  # E: the frozen question encoder's hidden states
    pooled: int  # the frames' pooled vectors
    aligned: int  # D: the space that the backbone shares with its text tower


class Answers(NamedTuple):
    """The answers that a batch is scored on."""

    tokens: Tensor  # (A, L)
    embeddings: Tensor  # (A, E + D): of the answers' texts, from the frozen encoders
    rows: Tensor  # (A,): each answer's index among the training answers, or -1 if it is new


def bag_of_words(word_embeddings: nn.Embedding, tokens: Tensor) -> Tensor:
    """Sum the word embeddings of each text (A, L), and scale the sums (A, d) to unit length."""
    summed = functional.embedding_bag(tokens, word_embeddings.weight, mode="sum", padding_idx=PAD)
    return functional.normalize(summed, dim=-1)


def centre_and_normalise(texts: Tensor, centre: Tensor, part_widths: tuple[int, int]) -> Tensor:
    """Centre text embeddings (A, E + D), and scale the E part and the D part to unit length."""
    parts = (texts - centre).split(list(part_widths), -1)
    return torch.cat([functional.normalize(part, dim=-1) for part in parts], -1)


def select_answer_logits(training_answer_logits: Tensor, rows: Tensor) -> Tensor:
    """Pick the logits (N, A) of the training answers whose indices are `rows` (A,).

    An index of -1 marks an answer that training never had. It gets the median logit, because the
    median training answer is also rare.
    """
    median = training_answer_logits.median(1, keepdim=True).values
    return torch.where(rows >= 0, training_answer_logits[:, rows], median)


class AnswerScorer(nn.Module):
    """Scores each answer by its words, by its text embedding and by weights learned for it."""

    texts: Tensor  # (A, E + D): the text embeddings of the training answers
    centre: Tensor  # (E + D,): subtracted from every text embedding

    def __init__(self, width: int, text_widths: tuple[int, int], answer_count: int) -> None:
        """Build a projection onto the answers' text embeddings, and weights for each answer.

        `answer_count` is the number of training answers, and is 0 for multiple choice.
        """
        super().__init__()
        self.text_widths = text_widths
        text_width = sum(text_widths)
        self.register_buffer("texts", torch.zeros(answer_count, text_width))
        self.register_buffer("centre", torch.zeros(text_width))
        self.to_text = nn.Linear(width, text_width, bias=False) if text_width else None
        if self.to_text is not None:
            nn.init.normal_(self.to_text.weight, std=width**-0.5)
        # These learn what an answer's text does not show, such as how common the answer is.
        self.weight = nn.Parameter(torch.zeros(answer_count, width)) if answer_count else None
        self.bias = nn.Parameter(torch.zeros(answer_count)) if answer_count else None

    def forward(
        self, hidden_states: Tensor, answers: Answers, word_embeddings: nn.Embedding
    ) -> Tensor:
        """Return the logit (N, A) of each answer for each question's hidden state (N, d)."""
        logits = hidden_states @ bag_of_words(word_embeddings, answers.tokens).T
        if self.to_text is not None:
            texts = centre_and_normalise(answers.embeddings, self.centre, self.text_widths)
            logits = logits + self.to_text(hidden_states) @ texts.T
        if self.weight is None:
            return logits
        learned_logits = functional.linear(hidden_states, self.weight, self.bias)
        has_only_training_answers = len(answers.rows) == len(self.weight)
        if has_only_training_answers:
            return logits + learned_logits
        return logits + select_answer_logits(learned_logits, answers.rows)


class FrameSimilarity(nn.Module):
    """Scores each answer by its similarity to the frames, in the backbone's image-text space.

    The similarity is not learned. Two learned gates let the question weigh the whole video against
    the frames that were sampled.
    """

    centre: Tensor  # (D,): the mean of the training frames' unit vectors
    SCALE = 15  # Cosines between a picture and texts differ by only a few hundredths.

    def __init__(self, width: int, aligned_width: int) -> None:
        super().__init__()
        self.register_buffer("centre", torch.zeros(aligned_width))
        self.gates = nn.Linear(width, 2)

    def forward(
        self,
        question: Tensor,  # (N, d)
        pooled_frames: Tensor,  # (V, T, D)
        video_index: Tensor,  # (N,)
        samples: Samples | None,
        answer_texts: Tensor,  # (A, D)
    ) -> Tensor:
        """Return logits (N, A): each answer's similarity to a weighted sum of the frames."""
        frames = functional.normalize(pooled_frames.to(self.centre.dtype), dim=-1) - self.centre
        frame_count = frames.shape[1]
        whole_video_gate, sampled_gate = functional.softplus(self.gates(question)).split(1, 1)
        frame_weights = whole_video_gate.expand(-1, frame_count) / frame_count
        if samples is not None:
            # Each sampled point gives its weight to the two frames nearest to it in time.
            point_times = samples.points[..., 0]
            point_to_frame = interpolation_weights(point_times, frame_count)  # (N, Q, M, K, T)
            sampled_weights = point_to_frame * samples.weights[..., None]
            frame_weights = frame_weights + sampled_gate * sampled_weights.sum(3).mean((1, 2))
        video_vector = (frame_weights[..., None] * frames.index_select(0, video_index)).sum(1)
        return self.SCALE * video_vector @ answer_texts.T

"""How `best` reads speech: it attends to it, scores the answers by it, and guides the sampler.

Shapes: N questions, P phrases, S spoken tokens, M lines, T frames, A answers, d width, E the
question encoder's width.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from vqa.model.dsr.config import DsrConfig
from vqa.model.dsr.model import PAD
from vqa.model.dsr.reading import RELATION_SCALE
from vqa.model.dsr.sampling import Grouping
from vqa.model.dsr.speech import (
    NOT_SPOKEN,
    HeardSpeech,
    SpeechAttention,
    SpeechInput,
    SpeechQuery,
    product_by_video,
    sum_by_index,
)
from vqa.model.layers import Dropout, at_least_fp32, masked_mean, zero_linear

MATCH_SCALE = 4  # The match and the similarity are near 1 at first, which is a weak logit.


class AnswerTexts(NamedTuple):
    """The embeddings of the answers. E is 0 if the frozen encoder does not embed answers."""

    words: Tensor  # (A, d): from the word embeddings
    states: Tensor  # (A, E): from the frozen encoder
    centre: Tensor  # (E,): the mean of the training answers' states


class SpeechOutput(NamedTuple):
    logits: Tensor  # (N, A)
    line_weights: Tensor  # (N, M)
    frame_scores: Tensor | None  # (N, T): for the sampler, if there is one to guide


class SpeechReader(nn.Module):
    def __init__(self, config: DsrConfig, state_width: int, *, has_frames: bool) -> None:
        """`state_width` is the frozen encoder's width, or 0 if the model has no encoder."""
        super().__init__()
        self.attention = SpeechAttention(config.width, config.phrases, state_width, has_frames)
        self.scorer = SpeechScorer(config.width, config.phrases, config.dropout)
        self.frames = None
        if has_frames and config.samples_points and config.reference_points == "question":
            self.frames = SpokenFrames(config.width)

    def forward(
        self, query: SpeechQuery, speech: SpeechInput, words: nn.Embedding, answers: AnswerTexts
    ) -> SpeechOutput:
        """Attend to the speech, and score the answers and the frames by what was heard."""
        # Sums of thousands of small weights need fp32.
        with torch.autocast(query.tokens.device.type, enabled=False):
            question = at_least_fp32(query.phrases.question)
            heard = self.attention(query, speech, words)
            logits = self.scorer(question, heard, speech, answers, query.grouping)
            frame_scores = None
            if self.frames is not None:
                frame_scores = self.frames(question, heard, speech, query.grouping)
        return SpeechOutput(logits, heard.line_weights, frame_scores)


class SpeechScorer(nn.Module):
    """Scores each answer against the attended speech, in three ways.

    Its words may be spoken there, and its meaning may be similar. Neither needs training to have
    had the answer. The third way is learned, for answers such as "yes", which are not spoken.
    """

    def __init__(self, width: int, phrase_count: int, dropout: float) -> None:
        super().__init__()
        self.match_gates = zero_linear(width, 2)  # for the words, and for the meaning
        self.dropout = Dropout(dropout)
        self.project_summary = zero_linear(width, width, bias=False)
        self.embed_measures = nn.Linear(2 * phrase_count, width)
        self.measure_gate = nn.Linear(width, width)
        nn.init.normal_(self.embed_measures.weight, std=0.5)
        nn.init.ones_(self.measure_gate.bias)

    def forward(
        self,
        question: Tensor,  # (N, d)
        heard: HeardSpeech,
        speech: SpeechInput,
        answers: AnswerTexts,
        grouping: Grouping,
    ) -> Tensor:
        """Return the answers' logits (N, A), which are 0 for a video without speech."""
        measures = torch.cat([heard.phrase_presence, heard.phrase_times], 1)
        hidden_states = self.embed_measures(measures) * self.measure_gate(question)
        hidden_states = hidden_states + self.project_summary(self.dropout(heard.summary))
        logits = hidden_states @ answers.words.T

        gates = MATCH_SCALE * functional.softplus(self.match_gates(question))
        token_counts = (speech.tokens != PAD).sum(1, keepdim=True)[grouping.video]
        logits = logits + gates[:, :1] * _word_matches(heard, speech, token_counts, grouping)
        if len(answers.centre) and speech.states is not None:
            states = speech.states.to(question.dtype)
            heard_state = product_by_video(heard.token_weights, states, grouping)
            heard_direction = functional.normalize(heard_state - answers.centre, dim=-1)
            answer_directions = functional.normalize(answers.states - answers.centre, dim=-1)
            logits = logits + gates[:, 1:] * (heard_direction @ answer_directions.T)
        return logits * (token_counts > 0)


def _word_matches(
    heard: HeardSpeech, speech: SpeechInput, token_counts: Tensor, grouping: Grouping
) -> Tensor:
    """Return how much attention (N, A) went to spoken repeats of each answer's pieces.

    A piece scores log(1 + r), where r is its attention over that of an average token. An answer
    scores the mean of its pieces.
    """
    pieces = speech.pieces[grouping.video]
    word_weights = heard.token_weights.masked_fill(pieces == NOT_SPOKEN, 0)
    piece_weights = sum_by_index(word_weights, pieces, speech.piece_count)
    piece_scores = (piece_weights * token_counts).log1p()
    answer_scores = piece_scores[:, speech.answer_pieces.relu()]  # (N, A, pieces)
    return masked_mean(answer_scores[..., None], speech.answer_pieces >= 0)[..., 0]


class SpokenFrames(nn.Module):
    """Scores each frame for the sampler, by whether it is during or after the attended lines."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.relation_weights = zero_linear(width, 2)

    def forward(
        self, question: Tensor, heard: HeardSpeech, speech: SpeechInput, grouping: Grouping
    ) -> Tensor:
        """Return a score (N, T) that the sampler adds to every cell of each frame."""
        assert speech.line_frames is not None
        line_frames = speech.line_frames.to(question.dtype)
        during = product_by_video(heard.line_weights, line_frames, grouping)
        after = (during.cumsum(1) - during / 2) / during.sum(1, keepdim=True).clamp(min=1)
        during_weight, after_weight = self.relation_weights(question).split(1, 1)
        return RELATION_SCALE * (during_weight * during + after_weight * after)

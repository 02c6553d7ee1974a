"""How `best` finds the lines and the words of a video's speech that a question is about.

Shapes: V videos, N questions, L question tokens, P phrases, S spoken tokens, M lines, T frames,
A answers, d width, E the question encoder's width.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from vqa.model.dsr.locating import Locations
from vqa.model.dsr.model import PAD, Chunk
from vqa.model.dsr.phrases import Phrases
from vqa.model.dsr.sampling import Grouping
from vqa.model.layers import at_least_fp32, masked_mean, zero_linear

NOT_SPOKEN = 0  # the number of any piece that none of the batch's speech has
CUE_SCALE = 2  # Cues are about 1 at most, which is a weak logit.
LINE_OFFSETS = (0, -1, 1)  # A line is scored by its own cues, and by its neighbours'.
WORD_OFFSETS = (0, -1, 1, -2, 2)


class SpeechInput(NamedTuple):
    """All the speech of a batch's videos, with each video's lines one after another.

    The distinct word pieces of that speech are numbered from 1. Pieces are compared by these
    numbers, so a name that training never had still matches itself.
    """

    tokens: Tensor  # (V, S): rows of the word embeddings, padded with PAD
    states: Tensor | None  # (V, S, E): from the frozen encoder, which reads each line apart
    pieces: Tensor  # (V, S): the number of each token's piece
    lines: Tensor  # (V, S): the index of each token's line
    line_times: Tensor  # (V, M): from -1 at the start of the speech to 1 at its end; 0 at padding
    line_frames: Tensor | None  # (V, M, T): how much each line overlaps each frame, from 0 to 1
    question_pieces: Tensor  # (N, L)
    answer_pieces: Tensor  # (A, pieces), padded with -1
    piece_count: int  # with NOT_SPOKEN

    def take(self, chunk: Chunk) -> "SpeechInput":
        """Keep a chunk's questions, and all videos and answers."""
        return self._replace(question_pieces=chunk.select(self.question_pieces))


class SpeechQuery(NamedTuple):
    """The questions, with what the earlier steps found out about them."""

    phrases: Phrases
    tokens: Tensor  # (N, L)
    states: Tensor | None  # (N, L, E)
    locations: Locations | None  # None if the model reads speech alone
    grouping: Grouping


class HeardSpeech(NamedTuple):
    """What each question found in its video's speech. All weights are 0 if there is no speech."""

    token_weights: Tensor  # (N, S): a distribution over the spoken tokens
    line_weights: Tensor  # (N, M): those weights, summed within each line
    summary: Tensor  # (N, d): the weighted sum of the tokens' embeddings
    phrase_presence: Tensor  # (N, P): the share of each phrase's words that are spoken
    phrase_times: Tensor  # (N, P): when they are spoken, from -1 to 1


def sum_by_index(values: Tensor, indices: Tensor, count: int) -> Tensor:
    """Add up the `values` (..., n) that have the same one of `indices`, giving (..., count)."""
    sums = values.new_zeros(*values.shape[:-1], count)
    return sums.scatter_add(-1, indices.expand_as(values), values)


def product_by_video(vectors: Tensor, matrices: Tensor, grouping: Grouping) -> Tensor:
    """Multiply each question's vector (N, a) by its video's matrix (V, a, b), giving (N, b)."""
    by_video = grouping.by_video(vectors[:, None, None], video_count=len(matrices))
    return grouping.by_question(by_video @ matrices[:, None])[:, 0, 0]


def _with_neighbours(cues: Tensor, offsets: tuple[int, ...]) -> Tensor:
    """Give each place of `cues` (N, K, n) the cues at these offsets, as (N, offsets * K, n)."""
    length = cues.shape[-1]
    reach = max(map(abs, offsets))
    padded = functional.pad(cues, (reach, reach))
    return torch.cat([padded.narrow(-1, reach + offset, length) for offset in offsets], 1)


class SpeechAttention(nn.Module):
    """Scores every spoken token by its line's cues, by the words around it and by its meaning.

    A line's cues are how much of each phrase it says, how similar it is to the question, when it is
    said, and whether that is during or after the moment at which the video shows each phrase. The
    question weighs the cues.
    """

    def __init__(self, width: int, phrase_count: int, state_width: int, has_frames: bool) -> None:
        """`state_width` is the frozen encoder's width, or 0 if the model has no encoder."""
        super().__init__()
        self.project_states = nn.Linear(state_width, width) if state_width else None
        self.norm = nn.LayerNorm(width)
        self.importance = zero_linear(width, 1)  # of each word of the question
        text_cue_count = phrase_count + (1 if state_width else 0)
        time_cue_count = 1 + (2 * phrase_count if has_frames else 0)
        cue_count = text_cue_count + time_cue_count
        self.line_cue_weights = zero_linear(width, cue_count * len(LINE_OFFSETS))
        self.word_cue_weights = zero_linear(width, len(WORD_OFFSETS))
        self.word_query = zero_linear(width, width)
        with torch.no_grad():  # At first, a question attends to the lines that resemble it.
            self.line_cue_weights.bias[:text_cue_count] = 1

    def forward(self, query: SpeechQuery, speech: SpeechInput, words: nn.Embedding) -> HeardSpeech:
        """Attend to the spoken tokens, and measure whether and when each phrase is spoken."""
        question = at_least_fp32(query.phrases.question)
        grouping = query.grouping
        video = grouping.video
        lines = speech.lines[video]  # (N, S)
        line_times = speech.line_times[video].to(question.dtype)  # (N, M)
        line_count = line_times.shape[1]

        # Find the tokens that repeat the question's words.
        question_words = self._embed(words(query.tokens), query.states)
        word_weights = query.phrases.membership * self.importance(question_words).sigmoid().mT
        mentions = _find_mentions(word_weights, speech, video)  # (N, P, S)
        line_mentions = sum_by_index(mentions, lines[:, None], line_count)  # (N, P, M)

        # Score the lines.
        cues = [line_mentions]
        if query.states is not None:
            mean_state = masked_mean(query.states.to(question.dtype), query.tokens != PAD)
            cues.append(_line_similarities(mean_state, speech, grouping)[:, None])
        cues.append(line_times[:, None])
        if query.locations is not None:
            cues.append(_relations_to_phrases(query.locations, speech, video))
        line_cues = _with_neighbours(torch.cat(cues, 1), LINE_OFFSETS)
        line_scores = torch.einsum("nk,nkm->nm", self.line_cue_weights(question), line_cues)

        # Score the tokens.
        word_cues = _with_neighbours(mentions.sum(1, keepdim=True), WORD_OFFSETS)
        word_scores = torch.einsum("nk,nks->ns", self.word_cue_weights(question), word_cues)
        spoken_words = self._embed(words(speech.tokens), speech.states)  # (V, S, d)
        word_query = self.word_query(question) * question.shape[-1] ** -0.5
        is_padding = speech.tokens[video] == PAD
        # To outweigh S other tokens, a token needs a lead of log S. With this factor, a cue that
        # was learned on short clips still works on long ones.
        log_length = (~is_padding).sum(1, keepdim=True).to(question.dtype).log1p()
        scores = CUE_SCALE * log_length * (line_scores.gather(1, lines) + word_scores)
        scores = scores + product_by_video(word_query, spoken_words.mT, grouping)
        scores = scores.masked_fill(is_padding, torch.finfo(scores.dtype).min)
        token_weights = scores.softmax(-1).masked_fill(is_padding, 0)

        spoken_weight = line_mentions.sum(-1)  # (N, P)
        return HeardSpeech(
            token_weights=token_weights,
            line_weights=sum_by_index(token_weights, lines, line_count),
            summary=product_by_video(token_weights, spoken_words, grouping),
            phrase_presence=spoken_weight / (word_weights.sum(-1) + 1e-6),
            phrase_times=(line_mentions * line_times[:, None]).sum(-1) / (spoken_weight + 1e-2),
        )

    def _embed(self, embeddings: Tensor, frozen_states: Tensor | None) -> Tensor:
        """Add the frozen encoder's states (..., E), if there are any, to embeddings (..., d)."""
        if self.project_states is not None and frozen_states is not None:
            embeddings = embeddings + self.project_states(frozen_states.to(embeddings.dtype))
        return self.norm(embeddings)


def _find_mentions(word_weights: Tensor, speech: SpeechInput, video: Tensor) -> Tensor:
    """Share each question token's weight (N, P, L) among the tokens (N, P, S) that repeat it.

    So a word that is said in every line marks none of them strongly.
    """
    piece_weights = sum_by_index(word_weights, speech.question_pieces[:, None], speech.piece_count)
    is_word = (speech.pieces != NOT_SPOKEN).to(word_weights.dtype)
    counts = sum_by_index(is_word, speech.pieces, speech.piece_count).gather(1, speech.pieces)
    shares = is_word / counts.clamp(min=1)  # (V, S)
    mentions = piece_weights.take_along_dim(speech.pieces[video][:, None], -1)
    return mentions * shares[video][:, None]


def _line_similarities(mean_state: Tensor, speech: SpeechInput, grouping: Grouping) -> Tensor:
    """Return the cosine (N, M) of each question's mean frozen state (N, E) with each line's."""
    assert speech.states is not None
    line_count = speech.line_times.shape[1]
    states = speech.states.to(mean_state.dtype).mT  # (V, E, S), and zero at padding
    line_states = sum_by_index(states, speech.lines[:, None], line_count)
    return product_by_video(
        functional.normalize(mean_state, dim=1), functional.normalize(line_states, dim=1), grouping
    )


def _relations_to_phrases(locations: Locations, speech: SpeechInput, video: Tensor) -> Tensor:
    """Return how likely (N, 2P, M) each line is said during each phrase, and after each phrase."""
    assert speech.line_frames is not None
    overlaps = speech.line_frames[video].to(locations.times.dtype).mT  # (N, T, M)
    during = locations.times @ overlaps
    after = locations.probability_earlier @ overlaps / overlaps.sum(1, keepdim=True).clamp(min=1)
    return torch.cat([during, after], 1)

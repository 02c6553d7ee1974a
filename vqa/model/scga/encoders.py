"""The input encoder (Eq. 1 and 2), and the choice of one turn of history (Eq. 3 to 6).

Shapes: D dialogues, R turns of history, N questions, V videos, n objects, C stored channels,
L tokens, d width.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from vqa.model.features import FeatureInput
from vqa.model.layers import Dropout, at_least_fp32, masked_mean, sinusoids
from vqa.model.scga.config import UNKNOWN, ScgaConfig

INITIAL_DISTANCE_WEIGHT = -0.3  # At first, a question more likely refers to a recent turn.
HASHED_WORDS = 8192  # embeddings, shared by the spoken words that the vocabulary lacks


class TextEncoder(nn.Module):
    """Eq. 1 and 2: the normalised sum of word embeddings and sinusoidal position embeddings."""

    positions: Tensor

    def __init__(self, config: ScgaConfig, vocabulary_size: int) -> None:
        super().__init__()
        self.words = nn.Embedding(vocabulary_size, config.width)
        self.scale = config.width**0.5
        nn.init.normal_(self.words.weight, std=1 / self.scale)
        positions = sinusoids(config.max_tokens + 1, config.width)
        self.register_buffer("positions", positions, persistent=False)
        self.norm = nn.LayerNorm(config.width)
        self.dropout = Dropout(config.encoder_dropout)

    def forward(self, word_ids: Tensor, position_ids: Tensor | slice | None = None) -> Tensor:
        """Embed word ids (..., L) as (..., L, d). The positions default to 0, 1, 2 and so on."""
        # An id past the vocabulary is an unknown word that the pointer can copy from the question.
        word_ids = word_ids.masked_fill(word_ids >= self.words.num_embeddings, UNKNOWN)
        return self.add_positions(self.words(word_ids), position_ids)

    def add_positions(self, words: Tensor, position_ids: Tensor | slice | None = None) -> Tensor:
        """Add the positions to word embeddings (..., L, d), and normalise the sums."""
        if position_ids is None:
            position_ids = slice(words.shape[-2])
        return self.dropout(self.norm(words * self.scale + self.positions[position_ids]))


class SpeechEncoder(nn.Module):
    """Embeds spoken words as any other text. This is ours, and not in the paper.

    A word that the dialogues' vocabulary lacks has a hashed embedding. So speech does not add to
    the words of a reply, and reply losses compare with those of a run that reads no speech.
    """

    def __init__(self, config: ScgaConfig) -> None:
        super().__init__()
        self.hashed_words = nn.Embedding(HASHED_WORDS, config.width)
        nn.init.normal_(self.hashed_words.weight, std=config.width**-0.5)

    def forward(self, word_ids: Tensor, text: TextEncoder) -> Tensor:
        """Embed ids (D, L) as (D, L, d). Ids past the vocabulary's end index the hashed words."""
        hashed_ids = word_ids - text.words.num_embeddings
        is_hashed = hashed_ids >= 0
        known_words = text.words(word_ids.masked_fill(is_hashed, UNKNOWN))
        hashed_words = self.hashed_words(hashed_ids.relu())
        return text.add_positions(torch.where(is_hashed[..., None], hashed_words, known_words))


class ObjectEncoder(nn.Module):
    """Projects each object's stored feature, and optionally adds its box and its frame."""

    def __init__(
        self, config: ScgaConfig, object_shape: tuple[int, ...], *, has_gaps: bool = False
    ) -> None:
        super().__init__()
        frames, self.objects_per_frame, channels = object_shape
        self.input = FeatureInput(
            channels,
            config.feature_dropout,
            standardise=config.standardise,
            power=config.feature_power,
            has_gaps=has_gaps,
        )
        self.project = nn.Linear(channels, config.width)
        self.norm = nn.LayerNorm(config.width)
        self.box = nn.Linear(4, config.width) if config.position_embeddings else None
        if self.box is not None:
            self.frame = nn.Parameter(sinusoids(frames, config.width, max_timescale=frames))

    def forward(self, features: Tensor, boxes_xywh: Tensor) -> Tensor:
        """Embed objects (V, n, d) from their features (V, n, C) and their boxes (V, n, 4)."""
        objects = self.norm(self.project(self.input(features, self.project.weight)))
        if self.box is None:
            return objects
        frame_embeddings = self.frame[:, None].expand(-1, self.objects_per_frame, -1).flatten(0, 1)
        box_embeddings = self.box(boxes_xywh.to(self.project.weight.dtype))
        return objects + box_embeddings + frame_embeddings


class HistorySelector(nn.Module):
    """Eq. 3 to 6: chooses the key history, the earlier turn that a question refers to."""

    def __init__(self, config: ScgaConfig) -> None:
        super().__init__()
        self.is_literal = config.history_score == "literal"
        self.temperature = config.gumbel_temperature
        # The names are the paper's. f_e embeds a question together with a turn, and f_s scores that
        # embedding together with the number of turns between the two.
        input_count = 2 if self.is_literal else 3
        self.f_e = nn.Linear(input_count * config.width, config.width)
        self.f_s = nn.Linear(config.width + 1, 1, bias=False)
        with torch.no_grad():
            self.f_s.weight[0, -1] = INITIAL_DISTANCE_WEIGHT

    def score_turns(self, question: Tensor, turns: Tensor, visible_turns: Tensor) -> Tensor:
        """Eq. 3 and 4: score (N, R) each turn's mean state (N, R, d) for the question's (N, d).

        Only the first `visible_turns` (N,) come before the question. The others score -inf.
        """
        question = question[:, None].expand_as(turns)
        if self.is_literal:
            pairs = self.f_e(torch.cat([question, turns], -1))
        else:  # Without the product and the tanh, the question would cancel in the softmax.
            pairs = self.f_e(torch.cat([question, turns, question * turns], -1)).tanh()
        turns_ago = visible_turns[:, None] - torch.arange(turns.shape[1], device=turns.device)
        scores = self.f_s(torch.cat([pairs, turns_ago[..., None].to(pairs.dtype)], -1))[..., 0]
        return at_least_fp32(scores).masked_fill(turns_ago <= 0, -torch.inf)

    def choose_turn(self, question: Tensor, turns: Tensor, visible_turns: Tensor) -> Tensor:
        """Eq. 5: choose a turn for each question, as a one-hot row (N, R).

        Training draws it by Gumbel-softmax, which passes a gradient. Evaluation takes the best.
        """
        scores = self.score_turns(question, turns, visible_turns)
        if self.training:
            return functional.gumbel_softmax(scores, self.temperature, hard=True)
        return torch.zeros_like(scores).scatter_(1, scores.argmax(1, keepdim=True), 1)

    def forward(
        self,
        question: Tensor,  # (N, d): the mean of its states
        history: Tensor,  # (D, R, L, d)
        history_mask: Tensor,  # (D, R, L): false at padding
        dialogue_index: Tensor,  # (N,)
        visible_turns: Tensor,  # (N,): how many turns come before the question
    ) -> tuple[Tensor, Tensor]:
        """Return the states (N, L, d) of the turn chosen for each question, and its index (N,)."""
        turn_means = masked_mean(history, history_mask).index_select(0, dialogue_index)
        one_hot_turn = self.choose_turn(question, turn_means, visible_turns)
        turn_index = one_hot_turn.argmax(1)
        if not self.training:
            return history[dialogue_index, turn_index], turn_index
        # Eq. 6's weighted sum carries the gradient to the choice. One product over the turns of all
        # dialogues avoids copying a history for each question.
        all_dialogues = torch.arange(len(history), device=dialogue_index.device)
        one_hot_dialogue = dialogue_index[:, None] == all_dialogues
        weights = (one_hot_dialogue[..., None] * one_hot_turn[:, None]).flatten(1)  # (N, D * R)
        all_turns = (history * history_mask[..., None]).flatten(0, 1).flatten(1)  # (D * R, L * d)
        return (weights @ all_turns).unflatten(1, history.shape[2:]), turn_index

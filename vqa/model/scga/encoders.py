"""The input encoder (Eq. 1 and 2), and the choice of one turn of history (Eq. 3 to 6).

Shapes: D dialogues, R turns of history, N questions, V videos, n objects, L tokens, d width.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from vqa.model.features import FeatureInput
from vqa.model.layers import Dropout, masked_mean, precise, sinusoids
from vqa.model.scga.config import UNKNOWN, ScgaConfig


class TextEncoder(nn.Module):
    positions: Tensor

    def __init__(self, config: ScgaConfig, vocabulary: int) -> None:
        super().__init__()
        self.words, self.scale = nn.Embedding(vocabulary, config.width), config.width**0.5
        nn.init.normal_(self.words.weight, std=1 / self.scale)
        table = sinusoids(config.max_tokens + 1, config.width)
        self.register_buffer("positions", table, persistent=False)
        self.norm, self.dropout = nn.LayerNorm(config.width), Dropout(config.encoder_dropout)

    def forward(self, words: Tensor, at: Tensor | slice | None = None) -> Tensor:
        """An id past the vocabulary is an unknown word that can be copied."""
        known = words.masked_fill(words >= self.words.num_embeddings, UNKNOWN)
        positions = self.positions[slice(words.shape[-1]) if at is None else at]
        return self.dropout(self.norm(self.words(known) * self.scale + positions))


class ObjectEncoder(nn.Module):
    def __init__(self, config: ScgaConfig, object_shape: tuple[int, ...]) -> None:
        super().__init__()
        frames, self.per_frame, channels = object_shape
        self.input = FeatureInput(
            channels,
            config.feature_dropout,
            standardise=config.standardise,
            power=config.feature_power,
        )
        self.project, self.norm = nn.Linear(channels, config.width), nn.LayerNorm(config.width)
        self.box = nn.Linear(4, config.width) if config.position_embeddings else None
        if self.box is not None:
            self.frame = nn.Parameter(sinusoids(frames, config.width, frames))

    def forward(self, features: Tensor, boxes_xywh: Tensor) -> Tensor:
        """(V, n, C) and (V, n, 4) -> (V, n, d)"""
        dtype = self.project.weight.dtype
        x = self.norm(self.project(self.input(features, self.project.weight)))
        if self.box is None:
            return x
        when = self.frame[:, None].expand(-1, self.per_frame, -1).flatten(0, 1)
        return x + self.box(boxes_xywh.to(dtype)) + when


class HistorySelector(nn.Module):
    def __init__(self, config: ScgaConfig) -> None:
        super().__init__()
        self.literal, self.temperature = (
            config.history_score == "literal",
            config.gumbel_temperature,
        )
        self.f_e = nn.Linear((2 if self.literal else 3) * config.width, config.width)
        self.f_s = nn.Linear(config.width + 1, 1, bias=False)
        with torch.no_grad():
            self.f_s.weight[0, -1] = -0.3  # At first, a recent turn is the likelier antecedent.

    def scores(self, question: Tensor, history: Tensor, visible: Tensor) -> Tensor:
        """Eq. 3 and 4, from the means of the question (N, d) and of its history (N, R, d)."""
        question = question[:, None].expand_as(history)
        if self.literal:
            e = self.f_e(torch.cat([question, history], -1))
        else:
            e = self.f_e(torch.cat([question, history, question * history], -1)).tanh()
        distance = visible[:, None] - torch.arange(history.shape[1], device=history.device)
        scores = self.f_s(torch.cat([e, distance[..., None].to(e.dtype)], -1))[..., 0]
        return precise(scores).masked_fill(distance <= 0, -torch.inf)

    def choose(self, question: Tensor, history: Tensor, visible: Tensor) -> Tensor:
        """Eq. 5: a one-hot row for each question, with a gradient in training."""
        scores = self.scores(question, history, visible)
        if self.training:
            return functional.gumbel_softmax(scores, self.temperature, hard=True)
        return torch.zeros_like(scores).scatter_(1, scores.argmax(1, keepdim=True), 1)

    def forward(
        self, question: Tensor, history: Tensor, mask: Tensor, dialogue: Tensor, visible: Tensor
    ) -> tuple[Tensor, Tensor]:
        """From history (D, R, L, d): the chosen turn's tokens (N, L, d), and its index."""
        choice = self.choose(
            question, masked_mean(history, mask).index_select(0, dialogue), visible
        )
        if not self.training:
            turn = choice.argmax(1)
            return history[dialogue, turn], turn
        # Eq. 6, as one product over the turns of all dialogues, which copies no history.
        own = dialogue[:, None] == torch.arange(len(history), device=dialogue.device)
        weights = (own[..., None] * choice[:, None]).flatten(1)
        chosen = weights @ (history * mask[..., None]).flatten(0, 1).flatten(1)
        return chosen.unflatten(1, history.shape[2:]), choice.argmax(1)

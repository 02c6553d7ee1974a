"""DSR on top of what pretrained models know. This is ours, and not in the paper.

The dependency attention, the sampler and the fusion are DSR's own. Frozen states stand in for word
embeddings, and an answer is scored by its text and by its similarity to the frames.

Shapes: V videos, T frames, N sequences, L tokens, A answers, d width, E and D the widths of the
question encoder and of the space that the backbone shares with its text tower.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from vqa.model.dsr.config import DsrConfig
from vqa.model.dsr.model import PAD, Dsr, DsrInput, DsrOutput
from vqa.model.features import FeatureInput
from vqa.model.layers import Dropout, masked_mean, precise, sinusoids


class Widths(NamedTuple):
    """Each is 0 where there is no such thing."""

    states: int  # E
    pooled: int  # of the frames' pooled vectors
    aligned: int  # D


class Candidates(NamedTuple):
    texts: Tensor  # (A, E + D)
    rows: Tensor  # (A,) each one's place among the training answers, or -1


class PretrainedInput(NamedTuple):
    base: DsrInput
    states: Tensor | None  # (N, L, E)
    pooled: Tensor | None  # (V, T, D)
    candidates: Candidates | None  # None: the training answers


class AnswerScorer(nn.Module):
    texts: Tensor
    centre: Tensor

    def __init__(self, config: DsrConfig, widths: Widths, answers: int) -> None:
        super().__init__()
        self.widths, text = widths, widths.states + widths.aligned
        self.register_buffer("texts", torch.zeros(answers, text))
        self.register_buffer("centre", torch.zeros(text))
        self.to_text = nn.Linear(2 * config.width, text)
        # What its text does not say of a training answer, such as how common it is.
        self.own = nn.Parameter(torch.zeros(answers, 2 * config.width)) if answers else None
        self.bias = nn.Parameter(torch.zeros(answers)) if answers else None

    def _centred(self, texts: Tensor) -> Tensor:
        parts = (texts - self.centre).split([self.widths.states, self.widths.aligned], -1)
        return torch.cat([functional.normalize(part, dim=-1) for part in parts], -1)

    def forward(self, hidden: Tensor, texts: Tensor, rows: Tensor | None) -> Tensor:
        logits = self.to_text(hidden) @ self._centred(texts).T
        if self.own is None or self.bias is None:
            return logits
        learned = functional.linear(hidden, self.own, self.bias)
        if rows is None:
            return logits + learned
        # An answer that training never had is taken for as rare as its usual one, which is rare.
        return logits + torch.where(rows >= 0, learned[:, rows], learned.median(1, True).values)


class FrameSimilarity(nn.Module):
    """How like each answer the frames are. The question says which frames, and how much."""

    centre: Tensor
    SCALE = 30  # Cosines between a picture and texts differ by a few hundredths.

    def __init__(self, width: int, aligned: int) -> None:
        super().__init__()
        self.register_buffer("centre", torch.zeros(aligned))
        self.query, self.gate = nn.Linear(width, width), nn.Linear(width, 1)

    def forward(self, cls: Tensor, frames: Tensor, pooled: Tensor, aligned: Tensor) -> Tensor:
        """(N, d), (N, T, d), (N, T, D) and (A, D) -> (N, A)"""
        when = ((frames @ self.query(cls)[..., None]) * cls.shape[-1] ** -0.5).softmax(1)
        seen = (when * (functional.normalize(pooled, dim=-1) - self.centre)).sum(1)
        return self.SCALE * functional.softplus(self.gate(cls)) * (seen @ aligned.T)


class PretrainedDsr(Dsr):
    def __init__(
        self,
        config: DsrConfig,
        vocabulary: int,
        answers: int,
        grid_shape: tuple[int, ...] | None,
        widths: Widths,
    ) -> None:
        """`answers` is 0 for multiple choice."""
        super().__init__(config, 1 if widths.states else vocabulary, max(1, answers), grid_shape)
        self.widths, width = widths, config.width
        self.words = self.pooled_input = self.scorer = self.similarity = None
        if widths.states:
            del self.question.words
            self.words = nn.Sequential(
                nn.LayerNorm(widths.states),
                Dropout(config.dropout),
                nn.Linear(widths.states, width),
            )
        if grid_shape and widths.pooled and config.pooled_tokens:
            how = {"standardise": config.standardise}
            self.pooled_input = FeatureInput(widths.pooled, config.feature_dropout, power=1, **how)
            self.pooled_project = nn.Linear(widths.pooled, width)
            self.pooled_norm = nn.LayerNorm(width)
        if config.answer_embeddings and widths.states + widths.aligned:
            del self.head[-1]
            self.scorer = AnswerScorer(config, widths, answers)
            if grid_shape and config.similarity and widths.aligned:
                self.similarity = FrameSimilarity(width, widths.aligned)
        if grid_shape and (self.pooled_input or self.similarity):
            self.time = nn.Parameter(sinusoids(grid_shape[0], width, grid_shape[0]))

    def _words(self, inputs: PretrainedInput, mask: Tensor) -> Tensor:
        if self.words is None or inputs.states is None:
            return self.question(inputs.base.tokens, mask, inputs.base.governors)
        states = inputs.states.to(self.question.norm.weight.dtype)
        return self.question.relate(self.words(states), mask, inputs.base.governors)

    def _frames(self, inputs: PretrainedInput) -> Tensor:
        """A token for each frame, (N, T, d): its time, and its pooled vector."""
        video = inputs.base.grouping.video
        if self.pooled_input is None:
            return self.time.expand(len(video), -1, -1)
        pooled = self.pooled_input(inputs.pooled, self.pooled_project.weight)
        return (self.pooled_norm(self.pooled_project(pooled)) + self.time).index_select(0, video)

    def _see(
        self, inputs: PretrainedInput, words: Tensor, mask: Tensor
    ) -> tuple[Tensor, DsrOutput]:
        """The frames' tokens; and h_cls (N, d), in place of logits."""
        assert self.visual is not None
        visual = self.visual(inputs.base.grids, masked_mean(words, mask), inputs.base.grouping)
        tokens, frames = visual.tokens, words[:, :0]
        if self.pooled_input or self.similarity:
            frames = self._frames(inputs)
        if (
            self.pooled_input
            and self.config.sampling == "deformable"
            and self.config.tokens != "local"
        ):
            own, rest = tokens.tensor_split([frames.shape[1]], 2)
            tokens = torch.cat([own + frames[:, None], rest], 2)
        elif self.pooled_input:
            tokens = torch.cat([frames[:, None].expand(-1, tokens.shape[1], -1, -1), tokens], 2)
        cls = self.fuse_clips(words, mask, self.visual_norm(tokens + self.visual_type)).mean(1)
        return frames, DsrOutput(cls, visual.diversity, visual.samples)

    def forward(self, inputs: PretrainedInput) -> DsrOutput:  # type: ignore[override]
        mask = inputs.base.tokens != PAD
        words = self._words(inputs, mask)
        if self.visual is None:
            frames, fused = words[:, :0], DsrOutput(self.fuse(words, mask), None, None)
        else:
            frames, fused = self._see(inputs, words, mask)
        cls = fused.logits
        if self.scorer is None:
            return fused._replace(logits=self.head(cls))
        texts, rows = inputs.candidates or (self.scorer.texts, None)
        texts = texts.to(self.scorer.texts.dtype)
        logits = precise(self.scorer(self.head(cls), texts, rows))
        if self.similarity is not None and inputs.pooled is not None:
            pooled = inputs.pooled.to(texts.dtype).index_select(0, inputs.base.grouping.video)
            logits = logits + self.similarity(cls, frames, pooled, texts[:, self.widths.states :])
        return fused._replace(logits=logits)

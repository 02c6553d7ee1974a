"""The layers of version 1 of DSR's preset `best`, kept so that its runs still answer.

Today's `best` is in `best.py`. This one is the paper's model with frozen states in place of word
embeddings, and with answers that are scored by their text and by their similarity to the frames.

Shapes: V videos, T frames, N sequences, L tokens, A answers, d width, E and D the widths of the
question encoder and of the space that the backbone shares with its text tower.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from vqa.model.dsr.answers import Widths
from vqa.model.dsr.config import DsrConfig
from vqa.model.dsr.model import PAD, Dsr, DsrInput, DsrOutput
from vqa.model.features import FeatureInput
from vqa.model.layers import Dropout, masked_mean, precise, sinusoids

FRAME_SCALE = 50  # Cosines between a picture and texts differ by a few hundredths.
WORD_SCALE = 10


def frames_in_words(cosines: Tensor, texts: Tensor, offered: Tensor | None) -> Tensor:
    """The answers' `texts` (A, C), weighted for each frame by `cosines` (N, T, A) -> (N, T, C)."""
    if offered is not None:  # Other questions' options must not matter.
        own = (offered[..., None] == torch.arange(len(texts), device=texts.device)).any(1)
        cosines = cosines.masked_fill(~own[:, None], -torch.inf)
    return (FRAME_SCALE * cosines).softmax(-1) @ texts


class WordGrounding(nn.Module):
    """Tells each word of the question whether the video shows it, when, and for how long.

    Attention can find that out too, but takes many times the steps to learn how.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.project = nn.Linear(3, width, bias=False)
        nn.init.normal_(self.project.weight)

    def forward(self, states: Tensor, mask: Tensor, frames: Tensor) -> Tensor:
        """(N, L, E), (N, L) and the frames in words (N, T, E) -> (N, L, d)"""
        # A state is mostly its sentence's; what is left is the word's.
        words = functional.normalize(states - masked_mean(states, mask)[:, None], dim=-1)
        match = words @ frames.transpose(1, 2)
        times = torch.linspace(-1, 1, frames.shape[1], device=frames.device, dtype=match.dtype)
        when = (WORD_SCALE * match).softmax(-1) @ times
        return self.project(torch.stack([when, 2 * match.amax(-1), 2 * match.mean(-1)], -1))


class Candidates(NamedTuple):
    texts: Tensor  # (A, E + D)
    rows: Tensor | None  # (A,) each one's place among the training answers, or -1
    offered: Tensor | None = None  # (N, options) each question's own among them, or -1


class ReleasedInput(NamedTuple):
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

    def centred(self, texts: Tensor) -> Tensor:
        parts = (texts - self.centre).split([self.widths.states, self.widths.aligned], -1)
        return torch.cat([functional.normalize(part, dim=-1) for part in parts], -1)

    def forward(self, hidden: Tensor, texts: Tensor, rows: Tensor | None) -> Tensor:
        logits = self.to_text(hidden) @ self.centred(texts).T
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

    def centred(self, pooled: Tensor) -> Tensor:
        return functional.normalize(pooled, dim=-1) - self.centre

    def forward(self, cls: Tensor, frames: Tensor, pooled: Tensor, aligned: Tensor) -> Tensor:
        """(N, d), (N, T, d), (N, T, D) and (A, D) -> (N, A)"""
        when = ((frames @ self.query(cls)[..., None]) * cls.shape[-1] ** -0.5).softmax(1)
        seen = (when * self.centred(pooled)).sum(1)
        return self.SCALE * functional.softplus(self.gate(cls)) * (seen @ aligned.T)


class ReleasedDsr(Dsr):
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
        self.frame_words = self.word_grounding = None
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
        if self.similarity and max(1, answers) <= config.ground_up_to:
            self.frame_words = nn.Linear(widths.states + widths.aligned, width, bias=False)
            nn.init.normal_(self.frame_words.weight)  # The texts have unit length.
            self.unseen = nn.Parameter(0.5 * torch.randn(width))
            self.word_grounding = WordGrounding(width) if widths.states else None
        if grid_shape and (self.pooled_input or self.similarity):
            self.time = nn.Parameter(sinusoids(grid_shape[0], width, grid_shape[0]))

    def _in_words(self, inputs: ReleasedInput) -> Tensor | None:
        """(N, T, E + D): the frames, told in the training answers or in a question's options."""
        if not (self.frame_words and self.scorer and self.similarity) or inputs.pooled is None:
            return None
        texts, offered, video = self.scorer.texts, None, inputs.base.grouping.video
        if inputs.candidates and inputs.candidates.offered is not None:
            texts, offered = inputs.candidates.texts.to(texts.dtype), inputs.candidates.offered
        with torch.autocast(texts.device.type, enabled=False):
            frames = self.similarity.centred(inputs.pooled.to(texts.dtype))
            cosines = frames @ texts[:, self.widths.states :].T
            if offered is None:
                return frames_in_words(cosines, self.scorer.centred(texts), None)[video]
            return frames_in_words(cosines[video], self.scorer.centred(texts), offered)

    def _words(self, inputs: ReleasedInput, mask: Tensor, told: Tensor | None) -> Tensor:
        if self.words is None or inputs.states is None:
            return self.question(inputs.base.tokens, mask, inputs.base.governors)
        states = inputs.states.to(self.question.norm.weight.dtype)
        words = self.words(states)
        if self.word_grounding is not None and told is not None:
            words = words + self.word_grounding(states, mask, told[..., : self.widths.states])
        return self.question.relate(words, mask, inputs.base.governors)

    def _learned_share(self, like: Tensor) -> Tensor:
        """(N, 1, 1). Features that can tell every training video apart would drown the words."""
        share = like.new_full((len(like), 1, 1), 1 - self.config.words_alone)
        return share.bernoulli() if self.training else share

    def _see(
        self, inputs: ReleasedInput, words: Tensor, mask: Tensor, told: Tensor | None
    ) -> tuple[Tensor, DsrOutput]:
        """A token for each frame (N, T, d); and h_cls (N, d), in place of logits."""
        assert self.visual is not None
        visual = self.visual(inputs.base.grids, masked_mean(words, mask), inputs.base.grouping)
        tokens, frames = visual.tokens, words[:, :0]
        if self.pooled_input or self.similarity:
            frames = words.new_zeros(len(words), *self.time.shape)
            if self.pooled_input is not None:
                pooled = self.pooled_input(inputs.pooled, self.pooled_project.weight)
                frames = self.pooled_norm(self.pooled_project(pooled))[inputs.base.grouping.video]
            if self.frame_words is not None:
                share = self._learned_share(frames)
                tokens = share[:, None] * tokens + (1 - share[:, None]) * self.unseen
                frames = share * frames + self.frame_words(told)
            frames = frames + self.time
        as_tokens = self.pooled_input or self.frame_words
        if as_tokens and self.config.sampling == "deformable" and self.config.tokens != "local":
            own, rest = tokens.tensor_split([frames.shape[1]], 2)
            tokens = torch.cat([own + frames[:, None], rest], 2)
        elif as_tokens:
            tokens = torch.cat([frames[:, None].expand(-1, tokens.shape[1], -1, -1), tokens], 2)
        cls = self.fuse_clips(words, mask, self.visual_norm(tokens + self.visual_type)).mean(1)
        return frames, DsrOutput(cls, visual.diversity, visual.samples)

    def forward(self, inputs: ReleasedInput) -> DsrOutput:  # type: ignore[override]
        mask = inputs.base.tokens != PAD
        told = self._in_words(inputs)
        words = self._words(inputs, mask, told)
        if self.visual is None:
            frames, fused = words[:, :0], DsrOutput(self.fuse(words, mask), None, None)
        else:
            frames, fused = self._see(inputs, words, mask, told)
        cls = fused.logits
        if self.scorer is None:
            return fused._replace(logits=self.head(cls))
        texts, rows, _ = inputs.candidates or Candidates(self.scorer.texts, None)
        texts = texts.to(self.scorer.texts.dtype)
        logits = precise(self.scorer(self.head(cls), texts, rows))
        if self.similarity is not None and inputs.pooled is not None:
            pooled = inputs.pooled.to(texts.dtype).index_select(0, inputs.base.grouping.video)
            logits = logits + self.similarity(cls, frames, pooled, texts[:, self.widths.states :])
        return fused._replace(logits=logits)

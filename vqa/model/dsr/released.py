"""Version 1 of DSR's preset `best`, kept so that its saved runs still answer.

The current `best` is in `best.py`. Version 1 is the paper's model with a frozen encoder's states in
place of word embeddings. It scores answers by their text and by their similarity to the frames.

Shapes: V videos, T frames, N sequences, L tokens, A answers, c clips, n visual tokens, d width,
E and D the widths of the question encoder and of the space that the backbone shares with its text
tower.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from vqa.model.dsr.answers import Widths
from vqa.model.dsr.config import DsrConfig
from vqa.model.dsr.model import PAD, Chunk, Dsr, DsrInput, DsrOutput
from vqa.model.dsr.released_layers import (
    ReleasedAnswerScorer,
    ReleasedFrameSimilarity,
    WordGrounding,
    describe_frames,
)
from vqa.model.dsr.sampling import Grouping
from vqa.model.features import FeatureInput
from vqa.model.layers import Dropout, at_least_fp32, masked_mean, sinusoids


class Candidates(NamedTuple):
    """The answers that a batch is scored on."""

    texts: Tensor  # (A, E + D): text embeddings from the frozen encoders
    rows: Tensor | None  # (A,): each answer's index among the training answers, or -1 if it is new
    offered: Tensor | None = None  # (N, options): each question's options in `texts`, or -1


class ReleasedInput(NamedTuple):
    base: DsrInput
    states: Tensor | None  # (N, L, E): the frozen question encoder's hidden states
    pooled: Tensor | None  # (V, T, D): each frame's pooled vector
    candidates: Candidates | None  # None stands for the training answers.

    @property
    def tokens(self) -> Tensor:
        return self.base.tokens

    @property
    def grouping(self) -> Grouping:
        return self.base.grouping

    def take(self, chunk: Chunk) -> "ReleasedInput":
        """Keep a chunk's sequences, and all videos and answers."""
        states = None if self.states is None else chunk.select(self.states)
        candidates = self.candidates
        if candidates is not None and candidates.offered is not None:
            candidates = candidates._replace(offered=candidates.offered[chunk.rows])
        return ReleasedInput(self.base.take(chunk), states, self.pooled, candidates)


class ReleasedDsr(Dsr):
    """The paper's model, with the optional layers that version 1 of `best` added."""

    def __init__(
        self,
        config: DsrConfig,
        vocabulary_size: int,
        answer_count: int,  # 0 for multiple choice
        grid_shape: tuple[int, ...] | None,  # None for a blind model
        widths: Widths,
        has_gaps: bool = False,
    ) -> None:
        """Build the paper's model, then add or replace the layers that the settings ask for."""
        if widths.states:  # The word embeddings are deleted below, so they get a single row.
            vocabulary_size = 1
        super().__init__(config, vocabulary_size, max(1, answer_count), grid_shape, has_gaps)
        self.widths = widths
        width = config.width
        self.words = self.pooled_input = self.scorer = self.similarity = None
        self.frame_words = self.word_grounding = None

        if widths.states:  # A projection of the frozen states replaces the word embeddings.
            del self.question.words
            self.words = nn.Sequential(
                nn.LayerNorm(widths.states),
                Dropout(config.dropout),
                nn.Linear(widths.states, width),
            )
        if grid_shape and widths.pooled and config.pooled_tokens:
            self.pooled_input = FeatureInput(
                widths.pooled, config.feature_dropout, standardise=config.standardise, power=1
            )
            self.pooled_project = nn.Linear(widths.pooled, width)
            self.pooled_norm = nn.LayerNorm(width)
        text_width = widths.states + widths.aligned
        if config.answer_embeddings and text_width:  # The scorer replaces the classifier.
            del self.head[-1]
            self.scorer = ReleasedAnswerScorer(config, widths, answer_count)
            if grid_shape and config.similarity and widths.aligned:
                self.similarity = ReleasedFrameSimilarity(width, widths.aligned)
        if self.similarity is not None and max(1, answer_count) <= config.ground_up_to:
            # `frame_words` projects a frame's description, which has about unit length.
            self.frame_words = nn.Linear(text_width, width, bias=False)
            nn.init.normal_(self.frame_words.weight)
            self.unseen = nn.Parameter(0.5 * torch.randn(width))  # replaces a dropped visual token
            self.word_grounding = WordGrounding(width) if widths.states else None
        if grid_shape and self._has_frame_tokens:
            frame_count = grid_shape[0]
            self.time = nn.Parameter(sinusoids(frame_count, width, max_timescale=frame_count))

    @property
    def _has_frame_tokens(self) -> bool:
        """Whether the model makes one token for each frame, in addition to the paper's tokens."""
        return self.pooled_input is not None or self.similarity is not None

    def forward(self, inputs: ReleasedInput) -> DsrOutput:  # type: ignore[override]
        """Encode the question, make visual and frame tokens, fuse them, and score the answers."""
        token_mask = inputs.base.tokens != PAD
        descriptions = self._describe_frames(inputs)
        word_states = self._encode_words(inputs, token_mask, descriptions)
        if self.visual is None:
            cls_state = self.fuse(word_states, token_mask)
            return DsrOutput(
                logits=self._score_answers(inputs, cls_state, frame_tokens=None),
                diversity=None,
                samples=None,
            )

        question_context = masked_mean(word_states, token_mask)
        visual = self.visual(inputs.base.grids, question_context, inputs.base.grouping)
        visual_tokens = visual.tokens
        frame_tokens = None
        if self._has_frame_tokens:
            frame_tokens = self._embed_pooled_frames(inputs, word_states)
            if self.frame_words is not None:  # Some questions see only the frames' descriptions.
                keep = self._feature_keep_weight(frame_tokens)
                visual_tokens = keep[:, None] * visual_tokens + (1 - keep[:, None]) * self.unseen
                frame_tokens = keep * frame_tokens + self.frame_words(descriptions)
            frame_tokens = frame_tokens + self.time
            visual_tokens = self._merge_frame_tokens(visual_tokens, frame_tokens)

        visual_tokens = self.visual_norm(visual_tokens + self.visual_type)
        cls_state = self.fuse_clips(word_states, token_mask, visual_tokens).mean(1)
        logits = self._score_answers(inputs, cls_state, frame_tokens)
        return DsrOutput(logits, visual.diversity, visual.samples)

    def _describe_frames(self, inputs: ReleasedInput) -> Tensor | None:
        """Describe each frame (N, T, E + D) by the texts of the answers that it most resembles.

        The answers are a question's options, or else the training answers. The result is None if
        the model does not use descriptions.
        """
        if self.frame_words is None or inputs.pooled is None:
            return None
        assert self.scorer is not None and self.similarity is not None
        answer_texts = self.scorer.texts
        options = None
        if inputs.candidates is not None and inputs.candidates.offered is not None:
            answer_texts = inputs.candidates.texts.to(answer_texts.dtype)
            options = inputs.candidates.offered
        video_index = inputs.base.grouping.video
        with torch.autocast(answer_texts.device.type, enabled=False):
            frames = self.similarity.normalise_frames(inputs.pooled.to(answer_texts.dtype))
            cosines = frames @ answer_texts[:, self.widths.states :].T  # (V, T, A)
            normalised_texts = self.scorer.normalise_texts(answer_texts)
            if options is None:  # All questions about a video share its descriptions.
                return describe_frames(cosines, normalised_texts, None)[video_index]
            return describe_frames(cosines[video_index], normalised_texts, options)

    def _encode_words(
        self, inputs: ReleasedInput, token_mask: Tensor, frame_descriptions: Tensor | None
    ) -> Tensor:
        """Encode the question (N, L, d), from the frozen encoder's states if there are any."""
        if self.words is None or inputs.states is None:
            return self.question(inputs.base.tokens, token_mask, inputs.base.governors)
        frozen_states = inputs.states.to(self.question.norm.weight.dtype)
        embeddings = self.words(frozen_states)
        if self.word_grounding is not None and frame_descriptions is not None:
            encoder_part = frame_descriptions[..., : self.widths.states]
            embeddings = embeddings + self.word_grounding(frozen_states, token_mask, encoder_part)
        return self.question.contextualise(embeddings, token_mask, inputs.base.governors)

    def _embed_pooled_frames(self, inputs: ReleasedInput, word_states: Tensor) -> Tensor:
        """Project each frame's pooled vector (N, T, d), or return zeros without `pooled_tokens`.

        `word_states` gives the zeros their batch size, dtype and device.
        """
        if self.pooled_input is None:
            return word_states.new_zeros(len(word_states), *self.time.shape)
        pooled = self.pooled_input(inputs.pooled, self.pooled_project.weight)
        return self.pooled_norm(self.pooled_project(pooled))[inputs.base.grouping.video]

    def _feature_keep_weight(self, frame_tokens: Tensor) -> Tensor:
        """Return the weight (N, 1, 1) of each question's visual features.

        In training it is 0 with the probability `words_alone`, and else 1, so that the model must
        also learn from the frames' descriptions. In evaluation it is the mean of that draw.
        """
        keep = frame_tokens.new_full((len(frame_tokens), 1, 1), 1 - self.config.words_alone)
        return keep.bernoulli() if self.training else keep

    def _merge_frame_tokens(self, visual_tokens: Tensor, frame_tokens: Tensor) -> Tensor:
        """Add frame tokens (N, T, d) to the global tokens, or prepend them if there are none."""
        if self.pooled_input is None and self.frame_words is None:
            return visual_tokens  # The frame tokens hold only times, for `self.similarity`.
        has_global_tokens = self.config.sampling == "deformable" and self.config.tokens != "local"
        if has_global_tokens:
            global_tokens, local_tokens = visual_tokens.tensor_split([frame_tokens.shape[1]], 2)
            return torch.cat([global_tokens + frame_tokens[:, None], local_tokens], 2)
        clip_count = visual_tokens.shape[1]
        return torch.cat([frame_tokens[:, None].expand(-1, clip_count, -1, -1), visual_tokens], 2)

    def _score_answers(
        self, inputs: ReleasedInput, cls_state: Tensor, frame_tokens: Tensor | None
    ) -> Tensor:
        """Return logits (N, A) from the [CLS] state (N, d), plus each answer's frame similarity."""
        hidden_states = self.head(cls_state)
        if self.scorer is None:  # The head still ends in the paper's classifier.
            return hidden_states
        candidates = inputs.candidates or Candidates(self.scorer.texts, rows=None)
        answer_texts = candidates.texts.to(self.scorer.texts.dtype)
        logits = at_least_fp32(self.scorer(hidden_states, answer_texts, candidates.rows))
        if self.similarity is None or inputs.pooled is None:
            return logits
        pooled = inputs.pooled.to(answer_texts.dtype).index_select(0, inputs.base.grouping.video)
        tower_texts = answer_texts[:, self.widths.states :]
        return logits + self.similarity(cls_state, frame_tokens, pooled, tower_texts)

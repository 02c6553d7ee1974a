"""DSR as a whole (Figure 2).

Shapes: V videos, N sequences (questions, or their options), L tokens, T by h by w cells, C stored
channels, c clips (1 except in the ClipBERT baseline), n visual tokens, A answers, d width.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from vqa.model.dsr.attention import EncoderLayer
from vqa.model.dsr.config import DsrConfig
from vqa.model.dsr.sampling import Grouping, Samples
from vqa.model.dsr.text import QuestionEncoder
from vqa.model.dsr.visual import VisualOutput, VisualTokens
from vqa.model.layers import Dropout, masked_mean

PAD = 0


class Chunk(NamedTuple):
    """Some of a batch's sequences."""

    rows: Tensor  # their indices in the batch
    length: int  # of the longest
    grouping: Grouping

    def select(self, per_token: Tensor) -> Tensor:
        """Take the chunk's rows of a tensor (N, L, ...), without the padding that all have."""
        return per_token[self.rows, : self.length]


class DsrInput(NamedTuple):
    tokens: Tensor  # (N, L): [CLS], the question, [SEP], padding
    governors: Tensor  # (N, L): the position of the token that each token depends on in the parse
    grids: Tensor | None  # (V, T, h, w, C); None for a blind model
    grouping: Grouping

    def take(self, chunk: Chunk) -> "DsrInput":
        """Keep a chunk's sequences, and all videos, as some losses compare with all of them."""
        tokens, governors = chunk.select(self.tokens), chunk.select(self.governors)
        return DsrInput(tokens, governors, self.grids, chunk.grouping)


class DsrOutput(NamedTuple):
    logits: Tensor  # (N, A), or (N, 1) if each sequence holds one option
    diversity: Tensor | None  # the regulariser of Eq. 3, 4 or 5
    samples: list[Samples] | None  # the points of each layer of the sampler
    mention_loss: Tensor | None = None  # only in the preset `best`
    # Only a model that reads speech has these: its attention (N, lines) and, in evaluation, how
    # much more the speech than the other features adds to each logit (N, A).
    line_weights: Tensor | None = None
    speech_advantage: Tensor | None = None


class Encoded(NamedTuple):
    """The inputs of the cross-modal transformer."""

    word_states: Tensor  # (N, L, d)
    token_mask: Tensor  # (N, L): false at padding
    visual: VisualOutput | None  # None for a blind model


class Dsr(nn.Module):
    """The paper's model: question encoder, conditional sampler and cross-modal transformer."""

    def __init__(
        self,
        config: DsrConfig,
        vocabulary_size: int,
        answer_count: int,
        grid_shape: tuple[int, ...] | None,  # (T, h, w, C), or None for a blind model
        has_gaps: bool = False,  # whether some features may be missing, as sound may be
    ) -> None:
        """Build the question encoder, any visual sampler, the transformer and the classifier."""
        super().__init__()
        self.config = config
        width = config.width
        self.question = QuestionEncoder(config, vocabulary_size)
        self.visual = None if grid_shape is None else VisualTokens(config, grid_shape, has_gaps)
        if self.visual is not None:
            self.sides = self.visual.encoder.sides
            self.visual_type = nn.Parameter(0.02 * torch.randn(width))  # a token type embedding
            self.visual_norm = nn.Sequential(nn.LayerNorm(width), Dropout(config.dropout))
        # The cross-modal transformer.
        self.fusion = nn.ModuleList(
            EncoderLayer(config, pre_norm=config.pre_norm) for _ in range(config.fusion_layers)
        )
        self.final_norm = nn.LayerNorm(width) if config.pre_norm else nn.Identity()
        self.head = nn.Sequential(
            nn.Linear(width, 2 * width),
            nn.ReLU(),
            Dropout(config.dropout),
            nn.Linear(2 * width, answer_count),
        )

    def forward(self, inputs: DsrInput) -> DsrOutput:
        """Encode the question, sample visual tokens for it, fuse both and classify (Figure 2)."""
        word_states, token_mask, visual = self.encode(inputs)
        if visual is None:
            cls_state = self.fuse(word_states, token_mask)
            return DsrOutput(self.head(cls_state), diversity=None, samples=None)
        logits = self.answer(word_states, token_mask, visual.tokens)
        return DsrOutput(logits, visual.diversity, visual.samples)

    def encode(self, inputs: DsrInput) -> Encoded:
        """Encode each question (section 3.3), and sample visual tokens for it (section 3.2)."""
        token_mask = inputs.tokens != PAD
        word_states = self.question(inputs.tokens, token_mask, inputs.governors)
        if self.visual is None:
            return Encoded(word_states, token_mask, visual=None)
        context = self.question_context(inputs.tokens, word_states, token_mask)
        visual = self.visual(inputs.grids, context, inputs.grouping)
        visual_tokens = self.visual_norm(visual.tokens + self.visual_type)
        return Encoded(word_states, token_mask, visual._replace(tokens=visual_tokens))

    def question_context(self, tokens: Tensor, word_states: Tensor, token_mask: Tensor) -> Tensor:
        """Summarise each question as the vector (N, d) on which the sampler is conditioned."""
        context = masked_mean(word_states, token_mask)
        if not self.config.words_in_context:
            return context
        # Early in training the mean state is nearly the same for all questions, while the mean
        # word embedding already differs between them.
        mean_embedding = masked_mean(self.question.words(tokens), token_mask)
        return context + functional.layer_norm(mean_embedding, mean_embedding.shape[-1:], eps=1e-12)

    def answer(self, word_states: Tensor, token_mask: Tensor, visual_tokens: Tensor) -> Tensor:
        """Fuse words with visual tokens (N, c, n, d), and return the clips' mean logits (N, A)."""
        cls_states = self.fuse_clips(word_states, token_mask, visual_tokens)
        if self.config.head_reads_samples and self.config.samples_points:
            sampled_tokens = visual_tokens[:, :, -self.config.queries :]
            cls_states = cls_states + sampled_tokens.mean(2)
        return self.head(cls_states).mean(1)

    def fuse_clips(self, word_states: Tensor, token_mask: Tensor, visual_tokens: Tensor) -> Tensor:
        """Run the cross-modal transformer on the words followed by each clip's visual tokens.

        It takes words (N, L, d) and visual tokens (N, c, n, d), and returns h_cls (N, c, d).
        """
        sequence_count, clip_count, visual_count, _ = visual_tokens.shape
        words_per_clip = word_states[:, None].expand(-1, clip_count, -1, -1)
        sequences = torch.cat([words_per_clip, visual_tokens], 2)
        visual_mask = token_mask.new_ones(sequence_count, visual_count)
        mask = torch.cat([token_mask, visual_mask], 1)[:, None].expand(-1, clip_count, -1)
        cls_states = self.fuse(sequences.flatten(0, 1), mask.flatten(0, 1))
        return cls_states.unflatten(0, (sequence_count, clip_count))

    def fuse(self, hidden_states: Tensor, token_mask: Tensor) -> Tensor:
        """Run the cross-modal transformer, and return the state h_cls (N, d) of the [CLS] token."""
        for layer in self.fusion:
            # Only [CLS] is read from the last layer, so its other tokens are not computed.
            hidden_states = layer(hidden_states, token_mask, first_only=layer is self.fusion[-1])
        return self.final_norm(hidden_states[:, 0])

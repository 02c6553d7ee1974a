"""DSR as a whole (Figure 2).

Shapes: V videos, N sequences (questions, or their options), L tokens, d width.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from vqa.model.dsr.attention import EncoderLayer
from vqa.model.dsr.config import DsrConfig
from vqa.model.dsr.sampling import Grouping, Samples
from vqa.model.dsr.text import QuestionEncoder
from vqa.model.dsr.visual import Visual, VisualTokens
from vqa.model.layers import Dropout, masked_mean

PAD = 0


class DsrInput(NamedTuple):
    tokens: Tensor  # (N, L): [CLS], the question, [SEP], padding
    governors: Tensor  # (N, L)
    grids: Tensor | None  # (V, T, h, w, C); None for a blind model
    grouping: Grouping


class DsrOutput(NamedTuple):
    logits: Tensor  # (N, answers), or (N, 1) for an option
    diversity: Tensor | None
    samples: list[Samples] | None
    mention_loss: Tensor | None = None


class Dsr(nn.Module):
    def __init__(
        self, config: DsrConfig, vocabulary: int, answers: int, grid_shape: tuple[int, ...] | None
    ) -> None:
        super().__init__()
        self.config, width = config, config.width
        self.question = QuestionEncoder(config, vocabulary)
        self.visual = None if grid_shape is None else VisualTokens(config, grid_shape)
        if self.visual is not None:
            self.sides = self.visual.encoder.sides
            self.visual_type = nn.Parameter(0.02 * torch.randn(width))
            self.visual_norm = nn.Sequential(nn.LayerNorm(width), Dropout(config.dropout))
        self.fusion = nn.ModuleList(
            EncoderLayer(config, pre_norm=config.pre_norm) for _ in range(config.fusion_layers)
        )
        self.final_norm = nn.LayerNorm(width) if config.pre_norm else nn.Identity()
        self.head = nn.Sequential(
            nn.Linear(width, 2 * width),
            nn.ReLU(),
            Dropout(config.dropout),
            nn.Linear(2 * width, answers),
        )

    def fuse(self, x: Tensor, mask: Tensor) -> Tensor:
        """The cross-modal transformer's h_cls. Its last layer runs for [CLS] alone."""
        for layer in self.fusion:
            x = layer(x, mask, first_only=layer is self.fusion[-1])
        return self.final_norm(x[:, 0])

    def encode(self, inputs: DsrInput) -> tuple[Tensor, Tensor, Visual | None]:
        """The question's words (N, L, d), their mask, and the visual tokens sampled for it."""
        mask = inputs.tokens != PAD
        words = self.question(inputs.tokens, mask, inputs.governors)
        if self.visual is None:
            return words, mask, None
        context = self.context(inputs.tokens, words, mask)
        visual = self.visual(inputs.grids, context, inputs.grouping)
        tokens = self.visual_norm(visual.tokens + self.visual_type)
        return words, mask, visual._replace(tokens=tokens)

    def context(self, tokens: Tensor, words: Tensor, mask: Tensor) -> Tensor:
        """The question as one vector (N, d), on which the sampler is conditioned."""
        context = masked_mean(words, mask)
        if not self.config.words_in_context:
            return context
        # The states' mean is at first nearly the same for all questions. This term is not.
        embeddings = masked_mean(self.question.words(tokens), mask)
        return context + functional.layer_norm(embeddings, embeddings.shape[-1:], eps=1e-12)

    def forward(self, inputs: DsrInput) -> DsrOutput:
        words, mask, visual = self.encode(inputs)
        if visual is None:
            return DsrOutput(self.head(self.fuse(words, mask)), None, None)
        return DsrOutput(self.answer(words, mask, visual.tokens), visual.diversity, visual.samples)

    def answer(self, words: Tensor, mask: Tensor, seen: Tensor) -> Tensor:
        """The clips' mean logits."""
        hidden = self.fuse_clips(words, mask, seen)
        if self.config.head_reads_samples and self.config.samples_points:
            hidden = hidden + seen[:, :, -self.config.queries :].mean(2)
        return self.head(hidden).mean(1)

    def fuse_clips(self, words: Tensor, mask: Tensor, seen: Tensor) -> Tensor:
        """From words (N, L, d) and visual tokens (N, clips, n, d), h_cls (N, clips, d)."""
        sequences, clips, count, _ = seen.shape
        joined = torch.cat([words[:, None].expand(-1, clips, -1, -1), seen], 2)
        mask = torch.cat([mask, mask.new_ones(sequences, count)], 1)[:, None].expand(-1, clips, -1)
        return self.fuse(joined.flatten(0, 1), mask.flatten(0, 1)).unflatten(0, (-1, clips))

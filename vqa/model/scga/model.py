"""SCGA as a whole (Figure 2).

Shapes: D dialogues, R turns of history, N questions, V videos, n objects, P answer tokens,
W words in the vocabulary. A word's id is below W, or is W plus its first place in the question.
"""

from typing import NamedTuple

from torch import Tensor, nn

from vqa.model.layers import masked_mean
from vqa.model.scga.config import PAD, ScgaConfig
from vqa.model.scga.decoder import DecoderLayer, Memory, Packing, PointerHead, Source
from vqa.model.scga.encoders import HistorySelector, ObjectEncoder, TextEncoder
from vqa.model.scga.graph import GraphAttention, neighbourhoods


class VideoGraphs(NamedTuple):
    features: Tensor  # (V, n, C)
    boxes: Tensor  # (V, n, 4)
    valid: Tensor  # (V, n)
    edges: Tensor  # (V, n, n), from `video_edges`
    video: Tensor  # (N,) each question's video


class ScgaInput(NamedTuple):
    history: Tensor  # (D, R, L)
    question: Tensor  # (N, S)
    dialogue: Tensor  # (N,)
    visible: Tensor  # (N,) how many turns of history come before the question
    videos: VideoGraphs | None  # None for a blind model


class Resolved(NamedTuple):
    sources: list[Source]  # h_rd, q* and, unless blind, v*_st
    turn: Tensor  # (N,) the chosen turn of history
    text_attention: Tensor | None  # (N, K, S, L)


class Scga(nn.Module):
    def __init__(
        self, config: ScgaConfig, vocabulary: int, object_shape: tuple[int, ...] | None
    ) -> None:
        super().__init__()
        self.config, sees = config, object_shape is not None
        self.text = TextEncoder(config, vocabulary)
        self.selector = HistorySelector(config) if config.textual_resolver else None
        self.textual = GraphAttention(config) if config.textual_resolver else None
        self.objects = None if object_shape is None else ObjectEncoder(config, object_shape)
        self.visual = (
            GraphAttention(config, gated=config.visual_gate)
            if sees and config.visual_resolver
            else None
        )
        self.gn_gat = GraphAttention(config) if sees and config.video_reasoner else None
        self.layers = nn.ModuleList(
            DecoderLayer(config, 2 + sees) for _ in range(config.decoder_layers)
        )
        self.head = PointerHead(config, vocabulary)

    def resolve(self, inputs: ScgaInput) -> Resolved:
        question, asked = self.text(inputs.question), inputs.question != PAD  # Eq. 1
        history, said = self.text(inputs.history), inputs.history != PAD  # Eq. 2
        if self.selector is None:
            turn = inputs.visible - 1
            key = history.flatten(0, 1).index_select(0, inputs.dialogue * history.shape[1] + turn)
        else:
            pooled = masked_mean(question, asked)
            key, turn = self.selector(pooled, history, said, inputs.dialogue, inputs.visible)
        said, attention = said[inputs.dialogue, turn], None
        if self.textual is not None:
            question, attention = self.textual(question, key, said[:, None, None])  # Eq. 7 to 10
        sources = [Source(key, said), Source(question, asked)]

        if self.objects is not None:
            assert inputs.videos is not None
            features, boxes, valid, edges, video = inputs.videos
            objects = self.objects(features, boxes).index_select(0, video)
            if self.visual is not None:
                objects, _ = self.visual(objects, question, asked[:, None, None])  # Eq. 11 and 12
            if self.gn_gat is not None:
                near = neighbourhoods(edges, self.config.hops)[video]
                objects, _ = self.gn_gat(objects, objects, near)  # Eq. 15
            sources.append(Source(objects, valid[video]))
        return Resolved(sources, turn, attention)

    def remember(self, sources: list[Source]) -> tuple[list[list[Memory]], Source]:
        layers = (layer for layer in self.layers if isinstance(layer, DecoderLayer))
        return [layer.remember(sources) for layer in layers], self.head.remember(sources[1])

    def forward(
        self, inputs: ScgaInput, previous: Tensor, packing: Packing
    ) -> tuple[Tensor, Tensor]:
        """Teacher forcing: from each answer token's predecessor (P,), its two sets of logits."""
        memories, question = self.remember(self.resolve(inputs).sources)
        z = self.text(previous, packing.places % packing.length)
        for layer, memory in zip(self.layers, memories, strict=True):
            z = layer(z, memory, packing)
        return self.head(z, question, self.text.words.weight, packing)

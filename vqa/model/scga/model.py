"""SCGA as a whole (Figure 2).

Shapes: D dialogues, R turns of history, N questions, V videos, n objects, P answer tokens,
W words in the vocabulary. A word's id is below W, or is W plus its first place in the question.
"""

from typing import NamedTuple

from torch import Tensor, nn

from vqa.model.layers import masked_mean
from vqa.model.scga.config import PAD, ScgaConfig
from vqa.model.scga.decoder import DecoderLayer, MaskedStates, Memory, Packing, PointerHead
from vqa.model.scga.encoders import HistorySelector, ObjectEncoder, TextEncoder
from vqa.model.scga.graph import GraphAttention, neighbourhoods


class VideoGraphs(NamedTuple):
    features: Tensor  # (V, n, C)
    boxes_xywh: Tensor  # (V, n, 4)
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
    sources: list[MaskedStates]  # h_rd, q* and, unless blind, v*_st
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

    def _key_history(
        self, question: MaskedStates, inputs: ScgaInput
    ) -> tuple[MaskedStates, Tensor]:
        """Eq. 2 to 6: h_rd, and which turn it is. Without the resolver, the previous turn."""
        history, said = self.text(inputs.history), inputs.history != PAD
        if self.selector is None:
            turn = inputs.visible - 1
            key = history.flatten(0, 1).index_select(0, inputs.dialogue * history.shape[1] + turn)
        else:
            pooled = masked_mean(*question)
            key, turn = self.selector(pooled, history, said, inputs.dialogue, inputs.visible)
        return MaskedStates(key, said[inputs.dialogue, turn]), turn

    def _textual_resolver(
        self, question: MaskedStates, key: MaskedStates
    ) -> tuple[MaskedStates, Tensor | None]:
        """Eq. 7 to 10: q*, and its attention to the key history."""
        if self.textual is None:
            return question, None
        states, attention = self.textual(question.states, key.states, key.mask[:, None, None])
        return MaskedStates(states, question.mask), attention

    def _visual_resolver(self, objects: Tensor, question: MaskedStates) -> Tensor:
        """Eq. 11 and 12: v*."""
        if self.visual is None:
            return objects
        return self.visual(objects, question.states, question.mask[:, None, None])[0]

    def _video_reasoner(self, objects: Tensor, videos: VideoGraphs) -> Tensor:
        """Eq. 14 and 15: v*_st, by gradually neighbouring graph attention."""
        if self.gn_gat is None:
            return objects
        near = neighbourhoods(videos.edges, self.config.hops)[videos.video]
        return self.gn_gat(objects, objects, near)[0]

    def resolve(self, inputs: ScgaInput) -> Resolved:
        """Everything before the decoder."""
        question = MaskedStates(self.text(inputs.question), inputs.question != PAD)  # Eq. 1
        key, turn = self._key_history(question, inputs)
        question, attention = self._textual_resolver(question, key)
        if self.objects is None:
            return Resolved([key, question], turn, attention)

        videos = inputs.videos
        assert videos is not None
        objects = self.objects(videos.features, videos.boxes_xywh).index_select(0, videos.video)
        objects = self._visual_resolver(objects, question)
        objects = self._video_reasoner(objects, videos)
        seen = MaskedStates(objects, videos.valid[videos.video])
        return Resolved([key, question, seen], turn, attention)

    def remember(self, sources: list[MaskedStates]) -> tuple[list[list[Memory]], MaskedStates]:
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

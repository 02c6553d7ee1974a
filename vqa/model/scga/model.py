"""SCGA as a whole (Figure 2).

Shapes: D dialogues, R turns of history, L tokens of a turn, N questions, S tokens of a question,
V videos, n objects, C stored channels, K heads, P answer tokens, W words in the vocabulary,
d width. A word's id is below W, or is W plus the word's first position in the question.
"""

from contextlib import ExitStack
from typing import NamedTuple, cast

import torch
from torch import Tensor, nn

from vqa.model.layers import masked_mean
from vqa.model.scga.config import PAD, ScgaConfig
from vqa.model.scga.decoder import (
    Attention,
    DecoderLayer,
    MaskedStates,
    Memory,
    Packing,
    PointerHead,
)
from vqa.model.scga.encoders import HistorySelector, ObjectEncoder, SpeechEncoder, TextEncoder
from vqa.model.scga.graph import GraphAttention, neighbourhoods

VIDEO_SOURCE = 2  # The decoder attends to the video after the key history and the question.


class VideoGraphs(NamedTuple):
    features: Tensor  # (V, n, C)
    boxes_xywh: Tensor  # (V, n, 4)
    valid: Tensor  # (V, n): false at slots that hold no object
    edges: Tensor  # (V, n, n), from `video_edges`
    video: Tensor  # (N,): the index of each question's video
    step_spans: Tensor | None = None  # (V, frames, 2): each frame's start and end, in seconds

    def take(self, rows: slice) -> "VideoGraphs":
        """Return the graphs of these questions, one for each."""
        videos = self.video[rows]
        return VideoGraphs(
            self.features[videos],
            self.boxes_xywh[videos],
            self.valid[videos],
            self.edges[videos],
            video=torch.arange(len(videos), device=videos.device),
            step_spans=None if self.step_spans is None else self.step_spans[videos],
        )


class ScgaInput(NamedTuple):
    history: Tensor  # (D, R, L)
    question: Tensor  # (N, S)
    dialogue: Tensor  # (N,): the index of each question's dialogue
    visible_turns: Tensor  # (N,): how many turns of history come before the question
    videos: VideoGraphs | None  # None for a blind model, and for speech alone
    speech: Tensor | None = None  # (D, spoken words): all that is said in each dialogue's video


class ResolvedSources(NamedTuple):
    """The sequences that the decoder attends to, and how the question was resolved."""

    sources: list[MaskedStates]  # key history h_rd, question q*, and any video v*_st and speech
    turn: Tensor  # (N,): the chosen turn of history
    text_attention: Tensor | None  # (N, K, S, L): from the question's words to that turn's


class Scga(nn.Module):
    """The paper's model: co-reference resolvers, video reasoner and pointer-augmented decoder."""

    def __init__(
        self,
        config: ScgaConfig,
        vocabulary_size: int,
        object_shape: tuple[int, ...] | None,  # (frames, objects a frame, C), or None if blind
        *,
        has_gaps: bool = False,  # whether the features have sound, which may be missing
        reads_speech: bool = False,
    ) -> None:
        """Build only the parts that are switched on, since DDP rejects unused parameters."""
        super().__init__()
        self.config = config
        self.text = TextEncoder(config, vocabulary_size)
        # The textual resolver is `selector` and `textual`, and the visual resolver is `visual`.
        # The video reasoner is `gn_gat`, for gradually neighbouring graph attention.
        self.selector = HistorySelector(config) if config.textual_resolver else None
        self.textual = GraphAttention(config) if config.textual_resolver else None
        self.objects = self.visual = self.gn_gat = None
        if object_shape is not None:
            self.objects = ObjectEncoder(config, object_shape, has_gaps=has_gaps)
            if config.visual_resolver:
                self.visual = GraphAttention(config, gated=config.visual_gate)
            if config.video_reasoner:
                self.gn_gat = GraphAttention(config)
        self.speech = SpeechEncoder(config) if reads_speech else None
        source_count = 2 + sum(part is not None for part in (self.objects, self.speech))
        self.layers = nn.ModuleList(
            DecoderLayer(config, source_count) for _ in range(config.decoder_layers)
        )
        self.head = PointerHead(config, vocabulary_size)

    def forward(
        self, inputs: ScgaInput, previous_words: Tensor, packing: Packing
    ) -> tuple[Tensor, Tensor]:
        """Predict each answer token from the true word before it (P,), by teacher forcing.

        It returns the logits of the vocabulary (P, W) and of copying a question word (P, S).
        """
        sources = self.resolve(inputs).sources  # Eq. 1 to 15
        return self.decode(*self.project_sources(sources), previous_words, packing)

    def decode(
        self,
        memories_by_layer: list[list[Memory]],
        pointer_keys: MaskedStates,
        previous_words: Tensor,
        packing: Packing,
    ) -> tuple[Tensor, Tensor]:
        """Eq. 16 to 21: return the logits of `forward`, given the output of `project_sources`."""
        # `places` index the flattened (answer, position) grid.
        positions_in_answer = packing.places % packing.length
        hidden_states = self.text(previous_words, positions_in_answer)
        for layer, memories in zip(self.layers, memories_by_layer, strict=True):
            hidden_states = layer(hidden_states, memories, packing=packing)  # Eq. 16 to 19
        return self.head(hidden_states, pointer_keys, self.text.words.weight, packing)  # Eq. 20, 21

    def decode_with_attention(
        self, sources: list[MaskedStates], previous_words: Tensor, packing: Packing
    ) -> tuple[Tensor, Tensor, Tensor | None]:
        """Return the logits of `forward`, and each answer's attention to the objects (N, n).

        That is Eq. 19's, summed over the layers and the answer's tokens. It is None without video.
        """
        memories_by_layer, pointer_keys = self.project_sources(sources)
        if self.objects is None:
            return *self.decode(memories_by_layer, pointer_keys, previous_words, packing), None
        layers = cast(list[DecoderLayer], self.layers)
        attentions = [cast(Attention, layer.sources[VIDEO_SOURCE]) for layer in layers]
        queries: list[Tensor] = []  # (P, d) for each layer
        with ExitStack() as hooks:
            for attention in attentions:
                hook = attention.query.register_forward_hook(lambda _, __, out: queries.append(out))
                hooks.enter_context(hook)
            logits = self.decode(memories_by_layer, pointer_keys, previous_words, packing)
        weights = [
            attention.weights_on_source(packing.unpack(query), memories[VIDEO_SOURCE])
            for attention, query, memories in zip(
                attentions, queries, memories_by_layer, strict=True
            )
        ]
        is_token = packing.unpack(torch.ones_like(previous_words[:, None]))
        return *logits, (torch.stack(weights).sum(0) * is_token).sum(1)

    def resolve(self, inputs: ScgaInput) -> ResolvedSources:
        """Eq. 1 to 15: encode the inputs, resolve the question's references, and reason on video.

        This is everything before the decoder.
        """
        question = MaskedStates(self.text(inputs.question), inputs.question != PAD)  # Eq. 1
        key_history, turn = self._select_key_history(question, inputs)  # Eq. 2 to 6
        question, attention = self._resolve_question(question, key_history)  # Eq. 7 to 10
        sources = [key_history, question]
        if self.objects is not None:
            videos = inputs.videos
            assert videos is not None
            objects = self.objects(videos.features, videos.boxes_xywh).index_select(0, videos.video)
            objects = self._resolve_objects(objects, question)  # Eq. 11 and 12
            objects = self._reason_over_video(objects, videos)  # Eq. 14 and 15
            sources.append(MaskedStates(objects, videos.valid[videos.video]))
        if self.speech is not None:
            assert inputs.speech is not None
            spoken_words = self.speech(inputs.speech, self.text).index_select(0, inputs.dialogue)
            sources.append(MaskedStates(spoken_words, inputs.speech[inputs.dialogue] != PAD))
        return ResolvedSources(sources, turn, attention)

    def project_sources(
        self, sources: list[MaskedStates]
    ) -> tuple[list[list[Memory]], MaskedStates]:
        """Precompute each decoder layer's keys and values, and the pointer's question keys."""
        layers = cast(list[DecoderLayer], self.layers)
        memories_by_layer = [layer.project_sources(sources) for layer in layers]
        question = sources[1]
        return memories_by_layer, self.head.project_question(question)

    def _select_key_history(
        self, question: MaskedStates, inputs: ScgaInput
    ) -> tuple[MaskedStates, Tensor]:
        """Eq. 2 to 6: return the states h_rd of the turn that a question refers to, and its index.

        Without the textual resolver, this is always the previous turn.
        """
        history = self.text(inputs.history)  # Eq. 2
        history_mask = inputs.history != PAD
        if self.selector is None:
            # Every history begins with a caption or a placeholder, so there is a previous turn.
            turn = inputs.visible_turns - 1
            turns_per_dialogue = history.shape[1]
            index_among_all_turns = inputs.dialogue * turns_per_dialogue + turn
            turn_states = history.flatten(0, 1).index_select(0, index_among_all_turns)
        else:
            question_mean = masked_mean(question.states, question.mask)
            turn_states, turn = self.selector(
                question_mean, history, history_mask, inputs.dialogue, inputs.visible_turns
            )
        return MaskedStates(turn_states, history_mask[inputs.dialogue, turn]), turn

    def _resolve_question(
        self, question: MaskedStates, key_history: MaskedStates
    ) -> tuple[MaskedStates, Tensor | None]:
        """Eq. 7 to 10: each question word attends to the key history. Return q* and the weights."""
        if self.textual is None:
            return question, None
        edges = key_history.mask[:, None, None]
        states, attention = self.textual(question.states, key_history.states, edges)
        return MaskedStates(states, question.mask), attention

    def _resolve_objects(self, objects: Tensor, question: MaskedStates) -> Tensor:
        """Eq. 11 and 12: each object (N, n, d) attends to the question's words. Return v*."""
        if self.visual is None:
            return objects
        objects, _ = self.visual(objects, question.states, question.mask[:, None, None])
        return objects

    def _reason_over_video(self, objects: Tensor, videos: VideoGraphs) -> Tensor:
        """Eq. 14 and 15: each object attends to those within each head's hops. Return v*_st."""
        if self.gn_gat is None:
            return objects
        edges_by_head = neighbourhoods(videos.edges, self.config.hops)[videos.video]
        objects, _ = self.gn_gat(objects, objects, edges_by_head)
        return objects

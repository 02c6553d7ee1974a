"""SCGA's resolvers and video reasoner (Eq. 3 to 15), on the states of a pretrained encoder.

That encoder has read the caption, the history and the question as one text.

Shapes: N questions, S tokens of text, R turns, n nodes, K heads, d width, E the encoder's width.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from vqa.model.layers import masked_mean
from vqa.model.scga.config import ScgaConfig
from vqa.model.scga.encoders import HistorySelector, ObjectEncoder
from vqa.model.scga.graph import GraphAttention, neighbourhoods
from vqa.model.scga.lookup import Mentions
from vqa.model.scga.model import VideoGraphs

# The values of `Text.turns` for tokens that belong to no turn of history.
QUESTION = -1
PADDING = -2


class PromptBatch(NamedTuple):
    """A batch of prompts. Each holds a caption, the earlier turns and a question."""

    ids: Tensor  # (N, S)
    turns: Tensor  # (N, S): the turn that each token belongs to; the caption is turn 0
    turn_counts: Tensor  # (N,): the number of turns in each prompt
    max_turns: int  # R: the largest number of turns in any prompt
    mentions: Mentions | None = None

    def take(self, rows: slice, length: int, max_turns: int) -> "PromptBatch":
        """Return these prompts, which have at most `length` tokens and `max_turns` turns."""
        mentions = self.mentions
        if mentions is not None:
            mentions = Mentions(mentions.words, mentions.token_rows[rows, :length])
        ids, turns = self.ids[rows, :length], self.turns[rows, :length]
        return PromptBatch(ids, turns, self.turn_counts[rows], max_turns, mentions)


class Resolved(NamedTuple):
    """The text and the video's nodes, after the resolvers and the video reasoner."""

    words: Tensor  # (N, S, d), with q* in place of the question's tokens
    nodes: Tensor  # (N, n, d): v*_st
    valid: Tensor  # (N, n): the nodes to attend to; every slot if the video has no objects
    has_objects: Tensor  # (N, 1)
    turn: Tensor  # (N,): the chosen turn of history
    text_attention: Tensor | None  # (N, K, S, S)


class Resolvers(nn.Module):
    """The layers between the encoder and the decoder, named as they are in `Scga`."""

    def __init__(
        self,
        config: ScgaConfig,
        language_width: int,
        object_shape: tuple[int, ...],
        *,
        has_gaps: bool = False,
    ) -> None:
        """Build the co-reference resolvers and the video reasoner that the config switches on."""
        super().__init__()
        self.config = config
        width = config.width
        self.words = nn.Sequential(  # projects the encoder's states
            nn.LayerNorm(language_width), nn.Linear(language_width, width), nn.LayerNorm(width)
        )
        self.selector = HistorySelector(config) if config.textual_resolver else None
        self.textual = GraphAttention(config) if config.textual_resolver else None
        self.objects = ObjectEncoder(config, object_shape, has_gaps=has_gaps)
        self.visual = (
            GraphAttention(config, gated=config.visual_gate) if config.visual_resolver else None
        )
        self.gn_gat = GraphAttention(config) if config.video_reasoner else None
        self.node_norm = nn.LayerNorm(width)

    def resolve(
        self,
        text: PromptBatch,
        encoder_states: Tensor,  # (N, S, E)
        nodes: Tensor,  # (N, n, d): the embedded objects of each question's video
        videos: VideoGraphs,
    ) -> Resolved:
        """Run the textual resolver, the visual resolver and the video reasoner, in that order."""
        word_states = self.words(encoder_states.to(self.node_norm.weight.dtype))
        word_states, turn, attention = self._resolve_question(word_states, text)  # Eq. 3 to 10
        if self.visual is not None:  # Eq. 11 and 12
            token_mask = text.turns != PADDING
            nodes, _ = self.visual(nodes, word_states, token_mask[:, None, None])
        if self.gn_gat is not None:  # Eq. 14 and 15
            edges_by_head = neighbourhoods(videos.edges, self.config.hops)[videos.video]
            nodes, _ = self.gn_gat(nodes, nodes, edges_by_head)
        node_mask = videos.valid[videos.video]
        has_objects = node_mask.any(1, keepdim=True)
        node_mask = node_mask | ~has_objects  # A softmax over no nodes would be NaN.
        return Resolved(
            words=word_states,
            nodes=self.node_norm(nodes),
            valid=node_mask,
            has_objects=has_objects,
            turn=turn,
            text_attention=attention,
        )

    def _resolve_question(
        self, word_states: Tensor, text: PromptBatch
    ) -> tuple[Tensor, Tensor, Tensor | None]:
        """Eq. 3 to 10: choose an earlier turn, and let the question's tokens attend to it.

        It returns the states (N, S, d) with q* in place of the question, the chosen turn, and the
        attention. Without the resolver, the states are unchanged and the turn is the previous one.
        """
        if self.selector is None or self.textual is None:
            return word_states, text.turn_counts - 1, None
        in_question = text.turns == QUESTION
        turn_indices = torch.arange(text.max_turns, device=word_states.device)
        in_turn = text.turns[:, None] == turn_indices[:, None]  # (N, R, S)
        question_mean = masked_mean(word_states, in_question)
        turn_means = masked_mean(word_states[:, None], in_turn)
        one_hot_turn = self.selector.choose_turn(question_mean, turn_means, text.turn_counts)
        turn = one_hot_turn.argmax(1)

        # These weights are 1 in the chosen turn, and carry the gradient to the choice (Eq. 6).
        token_weights = (one_hot_turn[..., None] * in_turn).sum(1)
        key_history = word_states * token_weights[..., None]
        edges = (text.turns == turn[:, None])[:, None, None]
        resolved_states, attention = self.textual(word_states, key_history, edges)
        return torch.where(in_question[..., None], resolved_states, word_states), turn, attention

"""SCGA's resolvers and graph (Eq. 3 to 15), on the states of a pretrained encoder.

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

QUESTION, PADDING = -1, -2  # in `turns`


class Text(NamedTuple):
    ids: Tensor  # (N, S)
    turns: Tensor  # (N, S) the turn of history that each token is of; the caption is 0
    visible: Tensor  # (N,) how many turns there are
    most: int  # R
    mentions: Mentions | None = None


class Resolved(NamedTuple):
    words: Tensor  # (N, S, d), with q* in the question's place
    nodes: Tensor  # (N, n, d): v*_st
    valid: Tensor  # (N, n). If a video has no objects, its empty slots count, so no row is empty.
    has_objects: Tensor  # (N, 1)
    turn: Tensor  # (N,) the chosen turn of history
    text_attention: Tensor | None  # (N, K, S, S)


class Resolvers(nn.Module):
    def __init__(self, config: ScgaConfig, width: int, object_shape: tuple[int, ...]) -> None:
        """`width` is E."""
        super().__init__()
        self.config, d = config, config.width
        self.words = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, d), nn.LayerNorm(d))
        self.selector = HistorySelector(config) if config.textual_resolver else None
        self.textual = GraphAttention(config) if config.textual_resolver else None
        self.objects = ObjectEncoder(config, object_shape)
        self.visual = (
            GraphAttention(config, gated=config.visual_gate) if config.visual_resolver else None
        )
        self.gn_gat = GraphAttention(config) if config.video_reasoner else None
        self.node_norm = nn.LayerNorm(d)

    def _textual_resolver(self, words: Tensor, text: Text) -> tuple[Tensor, Tensor, Tensor | None]:
        """Eq. 3 to 10: the words with q* in the question's place, the turn, and the attention."""
        if self.selector is None or self.textual is None:
            return words, text.visible - 1, None
        asking = text.turns == QUESTION
        of_turn = text.turns[:, None] == torch.arange(text.most, device=words.device)[:, None]
        choice = self.selector.choose(
            masked_mean(words, asking), masked_mean(words[:, None], of_turn), text.visible
        )
        turn, weights = choice.argmax(1), (choice[..., None] * of_turn).sum(1)
        key = (text.turns == turn[:, None])[:, None, None]
        resolved, attention = self.textual(words, words * weights[..., None], key)
        return torch.where(asking[..., None], resolved, words), turn, attention

    def resolve(self, text: Text, states: Tensor, nodes: Tensor, videos: VideoGraphs) -> Resolved:
        """`nodes` (N, n, d) are the embedded objects of each question's video."""
        words = self.words(states.to(self.node_norm.weight.dtype))
        words, turn, attention = self._textual_resolver(words, text)
        if self.visual is not None:  # Eq. 11 and 12
            nodes = self.visual(nodes, words, (text.turns != PADDING)[:, None, None])[0]
        if self.gn_gat is not None:  # Eq. 14 and 15
            near = neighbourhoods(videos.edges, self.config.hops)[videos.video]
            nodes = self.gn_gat(nodes, nodes, near)[0]
        valid = videos.valid[videos.video]
        has_objects = valid.any(1, keepdim=True)
        valid = valid | ~has_objects
        return Resolved(words, self.node_norm(nodes), valid, has_objects, turn, attention)

"""SCGA's resolvers and graph, as a bridge into a pretrained decoder. This is ours, not the paper's.

The language model's encoder has read the caption, the history and the question as one text.
What the graph finds is added to those states, and to the logits of the answer's first token. Both
start at zero: training starts from the blind model, and `uses_video` can return to it.

Shapes: N questions, S tokens of text, R turns, n nodes, d width, E the language model's width.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from vqa.model.layers import attend, feed_forward, join_heads, masked_mean, split_heads
from vqa.model.scga.config import ScgaConfig
from vqa.model.scga.encoders import HistorySelector, ObjectEncoder
from vqa.model.scga.graph import GraphAttention, neighbourhoods
from vqa.model.scga.lookup import Likeness, Mentions, WordLookup
from vqa.model.scga.model import VideoGraphs

QUESTION, PADDING = -1, -2  # in `turns`
GENTLE = 0.05  # Of a state's own size, so that no early step drowns what the decoder knows.


class Text(NamedTuple):
    ids: Tensor  # (N, S)
    turns: Tensor  # (N, S) the turn of history that each token is of; the caption is 0
    visible: Tensor  # (N,) how many turns there are
    most: int  # R
    mentions: Mentions | None = None


class Bridged(NamedTuple):
    states: Tensor  # (N, S, E)
    first_word: Tensor | None  # (N, first words) to add to the decoder's logits
    turn: Tensor  # (N,) the chosen turn of history
    text_attention: Tensor | None  # (N, K, S, S)


class Bridge(nn.Module):
    uses_video: Tensor

    def __init__(
        self,
        config: ScgaConfig,
        width: int,
        object_shape: tuple[int, ...],
        vocabulary: int,
        first_words: Sequence[str],
        aligned: int = 0,
    ) -> None:
        """`aligned` is the width of the features' text tower, if words are looked for with it."""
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
        self.node_norm, self.nodes = nn.LayerNorm(d), feed_forward(d, config.hidden)
        self.query, self.norm = nn.Linear(d, d), nn.LayerNorm(d)
        self.out = nn.Linear(d, width, bias=False)
        nn.init.zeros_(self.out.weight)
        self.lookup = WordLookup(vocabulary, d, first_words) if config.first_word_weight else None
        self.likeness = Likeness(aligned) if aligned else None
        self.register_buffer("uses_video", torch.tensor(True))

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

    def forward(self, text: Text, states: Tensor, videos: VideoGraphs) -> Bridged:
        states, said = states.to(self.out.weight.dtype), text.turns != PADDING
        words, turn, attention = self._textual_resolver(self.words(states), text)
        nodes = self.objects(videos.features, videos.boxes_xywh).index_select(0, videos.video)
        if self.visual is not None:  # Eq. 11 and 12
            nodes = self.visual(nodes, words, said[:, None, None])[0]
        if self.gn_gat is not None:  # Eq. 14 and 15
            near = neighbourhoods(videos.edges, self.config.hops)[videos.video]
            nodes = self.gn_gat(nodes, nodes, near)[0]
        nodes, valid = self.node_norm(nodes), videos.valid[videos.video]
        some = valid.any(1, keepdim=True)  # A video may have no objects.
        valid = valid | ~some
        heard = some & self.uses_video
        if self.training:
            heard = heard & (
                torch.rand(some.shape, device=some.device) >= self.config.video_dropout
            )
        guess = None
        if self.lookup is not None:
            weight = self.config.first_word_weight * heard
            like = self.likeness and self.likeness(text.mentions, videos.features, videos.video)
            guess = weight * self.lookup(text.ids, said, nodes, valid, like)

        # Each token gets what is anywhere in the video, and what it attends to there.
        nodes = self.nodes(nodes)
        anywhere = nodes.masked_fill(~valid[..., None], -torch.inf).amax(1, keepdim=True)
        head = self.config.width // self.config.heads
        q, v = split_heads(self.query(words), head), split_heads(nodes, head)
        seen = self.norm(anywhere + join_heads(attend(q, v, v, valid[:, None, None])))
        size = GENTLE * states.square().mean(-1, keepdim=True).sqrt() * heard[..., None]
        return Bridged(states + size * self.out(seen), guess, turn, attention)

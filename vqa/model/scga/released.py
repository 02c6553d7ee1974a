"""The layers of version 1 of SCGA's preset `best`, kept so that its runs still answer.

Today's `best` is in `best.py`. This one adds what the graph finds to the encoder's states, and to
the logits of the answer's first token.

Shapes: N questions, S tokens of text, d width, E the language model's width.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from vqa.model.layers import attend, feed_forward, join_heads, split_heads, zero_linear
from vqa.model.scga.config import ScgaConfig
from vqa.model.scga.lookup import Likeness, WordLookup
from vqa.model.scga.model import VideoGraphs
from vqa.model.scga.resolvers import PADDING, Resolved, Resolvers, Text

GENTLE = 0.05  # Of a state's own size, so that no early step drowns what the decoder knows.


class Bridged(NamedTuple):
    states: Tensor  # (N, S, E)
    first_word: Tensor | None  # (N, first words) to add to the decoder's logits
    resolved: Resolved


class ReleasedBridge(Resolvers):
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
        super().__init__(config, width, object_shape)
        d = config.width
        self.nodes = feed_forward(d, config.hidden)
        self.query, self.norm = nn.Linear(d, d), nn.LayerNorm(d)
        self.out = zero_linear(d, width, bias=False)
        self.lookup = WordLookup(vocabulary, d, first_words) if config.first_word_weight else None
        self.likeness = Likeness(aligned) if aligned else None
        self.register_buffer("uses_video", torch.tensor(True))

    def forward(self, text: Text, states: Tensor, videos: VideoGraphs) -> Bridged:
        states = states.to(self.out.weight.dtype)
        objects = self.objects(videos.features, videos.boxes_xywh).index_select(0, videos.video)
        resolved = self.resolve(text, states, objects, videos)
        words, nodes, valid, has_objects, _, _ = resolved
        used = has_objects & self.uses_video
        if self.training:
            used = used & (torch.rand(used.shape, device=used.device) >= self.config.video_dropout)
        vote = None
        if self.lookup is not None:
            likeness = self.likeness and self.likeness(text.mentions, videos.features, videos.video)
            vote = self.lookup(text.ids, text.turns != PADDING, nodes, valid, likeness)
            vote = self.config.first_word_weight * used * vote

        # Each token gets what is anywhere in the video, and what it attends to there.
        nodes = self.nodes(nodes)
        anywhere = nodes.masked_fill(~valid[..., None], -torch.inf).amax(1, keepdim=True)
        head = self.config.width // self.config.heads
        q, v = split_heads(self.query(words), head), split_heads(nodes, head)
        seen = self.norm(anywhere + join_heads(attend(q, v, v, valid[:, None, None])))
        size = GENTLE * states.square().mean(-1, keepdim=True).sqrt() * used[..., None]
        return Bridged(states + size * self.out(seen), vote, resolved)

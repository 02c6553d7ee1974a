"""The layers of version 1 of SCGA's preset `best`, kept so that its saved runs still answer.

The current `best` is in `best.py`. Version 1 adds information from the video's graph to the
encoder's states, and to the logits of the reply's first token.

Shapes: N questions, S tokens of text, n nodes, F possible first tokens, d width, E the language
model's width.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from vqa.model.layers import (
    at_least_fp32,
    attend,
    feed_forward,
    join_heads,
    masked_mean,
    split_heads,
    zero_linear,
)
from vqa.model.scga.config import ScgaConfig
from vqa.model.scga.first_word import attention_of_vote, vote_on_first_word
from vqa.model.scga.lookup import WordFrameSimilarity, WordLookup
from vqa.model.scga.model import VideoGraphs
from vqa.model.scga.resolvers import QUESTION, PromptBatch, Resolved, Resolvers

# The video's update is scaled to this fraction of a state's size, so that it cannot overwhelm the
# pretrained decoder early in training.
UPDATE_SCALE = 0.05


class Bridged(NamedTuple):
    states: Tensor  # (N, S, E): the encoder's states with the video added
    first_word: Tensor | None  # (N, F): to add to the logits of the reply's first token
    resolved: Resolved


class ReleasedBridge(Resolvers):
    """Adds the video to a language model, between its encoder and its decoder."""

    uses_video: Tensor  # Validation sets it to false if the video does not help.

    def __init__(
        self,
        config: ScgaConfig,
        language_width: int,
        object_shape: tuple[int, ...],
        vocabulary_size: int,
        first_words: Sequence[str],
        aligned_width: int = 0,  # of the features' text tower, or 0 if that is not used
        *,
        has_gaps: bool = False,  # whether the features have sound, which may be missing
    ) -> None:
        """Build the resolvers, the layers that read their graph, and the first-token vote."""
        super().__init__(config, language_width, object_shape, has_gaps=has_gaps)
        width = config.width
        self.nodes = feed_forward(width, config.hidden)  # turns nodes into keys and values
        self.query = nn.Linear(width, width)
        self.norm = nn.LayerNorm(width)
        self.out = zero_linear(width, language_width, bias=False)
        self.lookup = None
        if config.first_word_weight:
            self.lookup = WordLookup(vocabulary_size, width, first_words)
        self.likeness = WordFrameSimilarity(aligned_width) if aligned_width else None
        self.register_buffer("uses_video", torch.tensor(True))

    def forward(self, text: PromptBatch, encoder_states: Tensor, videos: VideoGraphs) -> Bridged:
        """Add the video to the encoder's states (N, S, E), and vote on the reply's first token."""
        encoder_states = encoder_states.to(self.out.weight.dtype)
        objects = self.objects(videos.features, videos.boxes_xywh).index_select(0, videos.video)
        resolved = self.resolve(text, encoder_states, objects, videos)

        video_mask = resolved.has_objects & self.uses_video  # (N, 1)
        if self.training:
            draws = torch.rand(video_mask.shape, device=video_mask.device)
            video_mask = video_mask & (draws >= self.config.video_dropout)

        vote = None
        if self.lookup is not None:
            vote = vote_on_first_word(self.lookup, self.likeness, text, videos, resolved)
            vote = self.config.first_word_weight * video_mask * vote

        video_states = self._read_graph(resolved)
        state_size = encoder_states.square().mean(-1, keepdim=True).sqrt()
        update_size = UPDATE_SCALE * state_size * video_mask[..., None]
        return Bridged(encoder_states + update_size * self.out(video_states), vote, resolved)

    def node_attention(self, text: PromptBatch, videos: VideoGraphs, resolved: Resolved) -> Tensor:
        """Return the attention to each node (N, n) of the question's tokens, and of the vote."""
        head_width = self.config.width // self.config.heads
        queries = split_heads(self.query(resolved.words), head_width)
        keys = split_heads(self.nodes(resolved.nodes), head_width)
        scores = at_least_fp32(queries @ keys.mT) * head_width**-0.5
        attention = scores.masked_fill(~resolved.valid[:, None, None], -torch.inf).softmax(-1)
        weights = masked_mean(attention.mean(1), text.turns == QUESTION)
        if self.lookup is not None:
            weights += attention_of_vote(self.lookup, self.likeness, text, videos, resolved)
        return weights * self.uses_video

    def _read_graph(self, resolved: Resolved) -> Tensor:
        """For each token (N, S, d), add the maximum over all nodes to the nodes it attends to."""
        nodes = self.nodes(resolved.nodes)
        max_pooled = nodes.masked_fill(~resolved.valid[..., None], -torch.inf).amax(1, keepdim=True)
        head_width = self.config.width // self.config.heads
        queries = split_heads(self.query(resolved.words), head_width)
        node_heads = split_heads(nodes, head_width)
        attended = attend(queries, node_heads, node_heads, resolved.valid[:, None, None])
        return self.norm(max_pooled + join_heads(attended))

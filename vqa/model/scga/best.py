"""The video's part in SCGA's preset `best`. It is ours, and keeps the paper's resolvers and graph.

A pretrained language model writes the reply from the dialogue alone. The video then adds two terms
to its logits: what each token reads from the graph, and a prior over words. Neither sends the
language model a gradient, so that model is the blind twin's, and the video can only add to it.

Shapes: N questions, S tokens of text, L tokens of a reply, n nodes, W reply words, d width,
E the language model's width.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from vqa.model.layers import masked_mean, precise, split_heads, zero_linear
from vqa.model.scga.config import ScgaConfig
from vqa.model.scga.lookup import Likeness, WordLookup
from vqa.model.scga.model import VideoGraphs
from vqa.model.scga.resolvers import PADDING, QUESTION, Resolved, Resolvers, Text
from vqa.model.scga.word_prior import WordPrior

# Adam moves the weights of words that mean nothing visual as fast as any others. At full speed,
# that noise drowns the prior.
LEARNED_SCALE = 0.05
ATTENTION_SCALE = 4


class Evidence(NamedTuple):
    """All that the video says to each question, before its reply is written."""

    context: Tensor  # (N, d): the resolved question
    nodes: Tensor  # (N, n, d): v*_st
    valid: Tensor  # (N, n)
    affinity: Tensor  # (N, n, W): how well each word names each node
    first_word: Tensor  # (N, W), for the reply's first token
    prior: Tensor  # (N, W), for every token

    def take(self, rows: slice) -> "Evidence":
        return Evidence(*(part[rows] for part in self))


class GraphReader(nn.Module):
    """Each token of the reply attends to the graph, as in Eq. 19. A gate weighs each head.

    The scores are cosines, so they are bounded. Unbounded ones saturate on whatever helps while the
    language model is still poor, and then never move again.
    """

    def __init__(self, config: ScgaConfig, width: int) -> None:
        super().__init__()
        d, self.head_width = config.width, config.width // config.heads
        self.states = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, d))
        self.query, self.key = nn.Linear(d, d), nn.Linear(d, d, bias=False)
        self.gates = zero_linear(d, config.heads)

    def forward(self, decoder_states: Tensor, evidence: Evidence) -> Tensor:
        """(N, L, E) -> each token's weight on each node (N, L, n)"""
        tokens = self.states(decoder_states) + evidence.context[:, None]
        keys = self.key(evidence.nodes)
        keys = keys - masked_mean(keys, evidence.valid)[:, None]
        queries, keys = (
            functional.normalize(precise(split_heads(part, self.head_width)), dim=-1)
            for part in (self.query(tokens), keys)
        )
        scores = ATTENTION_SCALE * queries @ keys.mT
        attention = scores.masked_fill(~evidence.valid[:, None, None], -torch.inf).softmax(-1)
        return (self.gates(tokens).mT[..., None] * attention).mean(1)


class VideoLogits(nn.Module):
    words: Tensor
    column: Tensor
    graph_weight: Tensor
    prior_weight: Tensor

    def __init__(
        self,
        config: ScgaConfig,
        width: int,
        object_shape: tuple[int, ...],
        vocabulary: int,
        reply_words: Sequence[tuple[int, str]],
        aligned: int = 0,
    ) -> None:
        """`reply_words` are the tokens that the video may favour, as ids and text.

        `aligned` is the width of the features' text tower, if words are looked for with it.
        """
        super().__init__()
        self.config, (ids, texts), d = config, zip(*reply_words, strict=True), config.width
        self.prior = WordPrior(object_shape[-1], len(ids)) if config.word_prior else None
        self.looks = zero_linear(d, len(ids), bias=False)
        self.mark = nn.Parameter(torch.randn(d)) if config.video_reasoner else None
        self.resolvers = Resolvers(config, width, object_shape)
        self.reader = GraphReader(config, width)
        self.lookup = WordLookup(vocabulary, d, texts) if config.first_word_weight else None
        self.likeness = Likeness(aligned) if aligned else None
        column = torch.full((vocabulary,), len(ids))  # W for any other token
        column[list(ids)] = torch.arange(len(ids))
        self.register_buffer("words", torch.tensor(ids), persistent=False)
        self.register_buffer("column", column, persistent=False)
        # Validation chooses both.
        self.register_buffer("graph_weight", torch.tensor(1.0))
        self.register_buffer("prior_weight", torch.tensor(0.0))

    def _in_prompt(self, text: Text) -> Tensor:
        """(N, W): whether the dialogue so far has used each word."""
        count = len(self.words)
        columns = self.column[text.ids].masked_fill(text.turns == PADDING, count)
        return columns.new_zeros(len(columns), count + 1).scatter(1, columns, 1)[:, :count].bool()

    def _affinity(self, objects: Tensor, videos: VideoGraphs) -> tuple[Tensor, Tensor]:
        """How well each word names each node (V, n, W): by the prior, and with what is learned."""
        learned = LEARNED_SCALE * precise(self.looks(objects))
        prior = learned.detach() if self.prior is None else self.prior(videos.features)
        valid = videos.valid[..., None]
        return prior * valid, (learned if self.prior is None else prior + learned) * valid

    def _word_prior(self, videos: VideoGraphs, in_prompt: Tensor) -> Tensor:
        """(N, W). The language model already favours its prompt's words, so those get none."""
        if self.prior is None:
            return torch.zeros_like(in_prompt, dtype=self.prior_weight.dtype)
        prior = self.prior(masked_mean(precise(videos.features), videos.valid))
        return (prior * videos.valid.any(1, keepdim=True))[videos.video] * ~in_prompt

    def _first_word(self, text: Text, videos: VideoGraphs, resolved: Resolved) -> Tensor:
        if self.lookup is None:
            return resolved.nodes.new_zeros(len(text.ids), len(self.words))
        likeness = self.likeness and self.likeness(text.mentions, videos.features, videos.video)
        vote = self.lookup(
            text.ids, text.turns != PADDING, resolved.nodes, resolved.valid, likeness
        )
        return self.config.first_word_weight * vote * resolved.has_objects

    def look(self, text: Text, states: Tensor, videos: VideoGraphs) -> tuple[Evidence, Resolved]:
        """From the encoder's states (N, S, E)."""
        objects = self.resolvers.objects(videos.features, videos.boxes_xywh)
        by_prior, affinity = (part[videos.video] for part in self._affinity(objects, videos))
        in_prompt = self._in_prompt(text)
        nodes = objects.index_select(0, videos.video)
        if self.mark is not None:  # The graph starts from the objects that the dialogue has named.
            nodes = nodes + (by_prior * in_prompt[:, None]).amax(-1, keepdim=True) * self.mark
        resolved = self.resolvers.resolve(text, states.detach(), nodes, videos)
        evidence = Evidence(
            context=masked_mean(resolved.words, text.turns == QUESTION),
            nodes=resolved.nodes,
            valid=resolved.valid,
            affinity=affinity,
            first_word=self._first_word(text, videos, resolved),
            prior=self._word_prior(videos, in_prompt),
        )
        return evidence, resolved

    def from_graph(self, decoder_states: Tensor, evidence: Evidence, is_first: Tensor) -> Tensor:
        """(N, L, E) -> logits (N, L, W). `is_first` (L,) marks the reply's first token."""
        logits = precise(self.reader(decoder_states.detach(), evidence) @ evidence.affinity)
        return logits + is_first[:, None] * evidence.first_word[:, None]

    def forward(self, decoder_states: Tensor, evidence: Evidence, is_first: Tensor) -> Tensor:
        """What is added to the language model's logits of the reply words: (N, L, W)."""
        graph = self.from_graph(decoder_states, evidence, is_first)
        return self.graph_weight * graph + self.prior_weight * evidence.prior[:, None]


class BlindTokens(NamedTuple):
    """The language model's distribution for P true tokens, in all the detail that matters here."""

    losses: Tensor  # (P,)
    words: Tensor  # (P, W): log-probabilities of the reply words
    others: Tensor  # (P,): the log of the probability of all other tokens together
    columns: Tensor  # (P,): the true token's place among the reply words, or W

    @classmethod
    def of(cls, log_probabilities: Tensor, targets: Tensor, video: VideoLogits) -> "BlindTokens":
        """From (P, vocabulary) and (P,)."""
        losses = -log_probabilities.gather(1, targets[:, None])[:, 0]
        words = log_probabilities.index_select(1, video.words)
        others = (1 - words.exp().sum(1)).clamp(min=1e-12).log()
        return cls(losses, words, others, video.column[targets])

    def losses_with(self, added: Tensor) -> Tensor:
        """Each token's cross-entropy (P,), once `added` (P, W) is added to the words' logits."""
        total = torch.logaddexp((self.words + added).logsumexp(1), self.others)
        to_target = functional.pad(added, (0, 1)).gather(1, self.columns[:, None])[:, 0]
        return self.losses - to_target + total

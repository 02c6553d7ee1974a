"""The pointer-augmented transformer decoder (Eq. 16 to 21).

A source is a sequence that the decoder attends to: the key history, the question, the video or its
speech.
Whole answers are decoded in packed form (P, d). Beam search decodes one token a beam (N, B, d).

Shapes: N questions, L answer tokens, P real tokens in all, B beams, S tokens of a source,
H heads, W words in the vocabulary, d width.
"""

from functools import partial
from typing import NamedTuple, cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from vqa.model.layers import Residual, at_least_fp32, attend, feed_forward, join_heads, split_heads
from vqa.model.scga.config import ScgaConfig

PADDING_LOGIT = -1e4  # low enough for a probability of 0, and finite in fp16


class MaskedStates(NamedTuple):
    states: Tensor  # (N, S, d)
    mask: Tensor  # (N, S): false at padding

    def select(self, rows: Tensor) -> "MaskedStates":
        """Keep only these rows of the batch."""
        return MaskedStates(self.states[rows], self.mask[rows])


class Memory(NamedTuple):
    """A source's keys and values for one layer, computed once for all steps and beams."""

    keys: Tensor  # (N, H, S, d/H)
    values: Tensor  # (N, H, S, d/H)
    mask: Tensor  # (N, 1, 1, S)

    def select(self, rows: Tensor) -> "Memory":
        """Keep only these rows of the batch."""
        return Memory(self.keys[rows], self.values[rows], self.mask[rows])


class KeyValueCache:
    """One layer's keys and values (N * B, H, length, d/H) for the words generated so far."""

    def __init__(self) -> None:
        self.keys: Tensor | None = None
        self.values: Tensor | None = None

    def append(self, keys: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
        """Add the newest token's keys and values, and return those of all tokens so far."""
        if self.keys is not None and self.values is not None:
            keys = torch.cat([self.keys, keys], 2)
            values = torch.cat([self.values, values], 2)
        self.keys = keys
        self.values = values
        return keys, values

    def keep_rows(self, rows: Tensor) -> None:
        """Keep only the entries of these beams, in this order. A beam may be repeated."""
        assert self.keys is not None and self.values is not None
        self.keys = self.keys.index_select(0, rows)
        self.values = self.values.index_select(0, rows)


class Packing(NamedTuple):
    """Converts between padded answers (N, L, d) and their real tokens alone (P, d).

    Answers differ much in length, so the linear layers save time by skipping the padding.
    """

    places: Tensor  # (P,): each real token's index among the N * L padded ones
    rows: int  # N
    length: int  # L

    def unpack(self, packed: Tensor) -> Tensor:
        """Turn real tokens (P, d) into answers (N, L, d) that are padded with zeros."""
        zeros = packed.new_zeros(self.rows * self.length, packed.shape[-1])
        return zeros.index_copy(0, self.places, packed).unflatten(0, (self.rows, self.length))

    def pack(self, padded: Tensor) -> Tensor:
        """Pick the real tokens (P, d) out of padded answers (N, L, d)."""
        return padded.flatten(0, 1).index_select(0, self.places)


class Attention(nn.Module):
    """Multi-head attention of the answer's tokens, either to a source or to earlier tokens."""

    def __init__(self, config: ScgaConfig) -> None:
        super().__init__()
        self.head_width = config.width // config.heads
        self.query = nn.Linear(config.width, config.width)
        self.out = nn.Linear(config.width, config.width)
        self.key_value = nn.Linear(config.width, 2 * config.width, bias=False)

    def _split_keys_and_values(self, projected: Tensor) -> tuple[Tensor, ...]:
        """Split the output (N, S, 2d) of `key_value` into keys and values, each (N, H, S, d/H)."""
        return split_heads(projected, self.head_width).chunk(2, 1)

    def project_source(self, source: MaskedStates) -> Memory:
        """Compute the keys and values of a source, for `attend_to_source`."""
        keys, values = self._split_keys_and_values(self.key_value(source.states))
        # A video may have no objects. To avoid NaN its padding is then unmasked, with zero values.
        has_tokens = source.mask.any(1)[:, None, None, None]
        return Memory(keys, values * has_tokens, source.mask[:, None, None] | ~has_tokens)

    def attend_to_source(
        self, hidden_states: Tensor, memory: Memory, packing: Packing | None
    ) -> Tensor:
        """Eq. 17 to 19: attend to a source, from packed tokens (P, d) or from beams (N, B, d)."""
        queries = self.query(hidden_states)
        if packing is not None:
            queries = packing.unpack(queries)
        queries = split_heads(queries, self.head_width)
        attended = join_heads(attend(queries, memory.keys, memory.values, memory.mask))
        if packing is not None:
            attended = packing.pack(attended)
        return self.out(attended)

    def weights_on_source(self, queries: Tensor, memory: Memory) -> Tensor:
        """Return the attention (N, L, S) of projected queries (N, L, d), averaged over heads.

        Each weight is scaled by the length of its value (Kobayashi et al. 2020), since a head may
        attend to something that tells it nothing. `attend_to_source` does not give its weights.
        """
        scores = split_heads(queries, self.head_width) @ memory.keys.mT * self.head_width**-0.5
        weights = at_least_fp32(scores).masked_fill(~memory.mask, -torch.inf).softmax(-1)
        return (weights * memory.values.norm(dim=-1)[:, :, None]).mean(1)

    def attend_causally(self, hidden_states: Tensor, packing: Packing) -> Tensor:
        """Eq. 16 for whole answers (P, d): each token attends to itself and to earlier tokens."""
        queries = split_heads(packing.unpack(self.query(hidden_states)), self.head_width)
        keys, values = self._split_keys_and_values(packing.unpack(self.key_value(hidden_states)))
        causal_mask = queries.new_ones(packing.length, packing.length, dtype=torch.bool).tril()
        attended = join_heads(attend(queries, keys, values, causal_mask))
        return self.out(packing.pack(attended))

    def attend_to_cache(self, hidden_states: Tensor, cache: KeyValueCache) -> Tensor:
        """Eq. 16 for each beam's newest token (N, B, d), whose key and value join the cache."""
        newest_token = hidden_states.flatten(0, 1)[:, None]  # (N * B, 1, d)
        new_keys, new_values = self._split_keys_and_values(self.key_value(newest_token))
        keys, values = cache.append(new_keys, new_values)
        queries = split_heads(self.query(newest_token), self.head_width)
        attended = join_heads(attend(queries, keys, values))
        return self.out(attended).view_as(hidden_states)


class DecoderLayer(nn.Module):
    """Eq. 16 to 19, with a feed-forward block and a residual connection around each step."""

    def __init__(self, config: ScgaConfig, source_count: int) -> None:
        super().__init__()
        self.answer = Attention(config)  # the answer's self-attention
        self.sources = nn.ModuleList(Attention(config) for _ in range(source_count))
        self.feed_forward = feed_forward(config.width, config.hidden)
        self.residuals = nn.ModuleList(
            Residual(config.width, config.dropout, pre_norm=True) for _ in range(source_count + 2)
        )

    def project_sources(self, sources: list[MaskedStates]) -> list[Memory]:
        """Compute this layer's keys and values for each source."""
        attentions = cast(list[Attention], self.sources)
        return [
            attention.project_source(source)
            for attention, source in zip(attentions, sources, strict=True)
        ]

    def forward(
        self,
        hidden_states: Tensor,
        memories: list[Memory],
        *,
        packing: Packing | None = None,
        cache: KeyValueCache | None = None,
    ) -> Tensor:
        """Attend to the answer so far, then to each source, then apply the feed-forward block.

        Give `packing` for whole answers (P, d), or `cache` for each beam's newest token (N, B, d).
        """
        first_residual, *source_residuals, last_residual = self.residuals
        if cache is not None:
            self_attention = partial(self.answer.attend_to_cache, cache=cache)
        else:
            assert packing is not None
            self_attention = partial(self.answer.attend_causally, packing=packing)
        hidden_states = first_residual(hidden_states, self_attention)  # Eq. 16

        attentions = cast(list[Attention], self.sources)
        for residual, attention, memory in zip(source_residuals, attentions, memories, strict=True):
            source_attention = partial(attention.attend_to_source, memory=memory, packing=packing)
            hidden_states = residual(hidden_states, source_attention)  # Eq. 17 to 19
        return last_residual(hidden_states, self.feed_forward)


class PointerHead(nn.Module):
    """Eq. 20 and 21: scores each word of the vocabulary, and each question word for copying."""

    def __init__(self, config: ScgaConfig, vocabulary_size: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(config.width)
        self.scale = config.width**-0.5
        # The names are the paper's. g_voc gives the vocabulary's logits, g_q turns the question's
        # words into keys, and g_z turns the decoder's state into a query for them.
        self.g_voc = None
        if not config.tie_embeddings:
            self.g_voc = nn.Linear(config.width, vocabulary_size, bias=False)
        self.g_q = nn.Linear(config.width, config.width)
        self.g_z = nn.Linear(config.width, config.width)
        # Each logit goes through a sigmoid. With this bias the results start with a sum near 1.
        initial_bias = -torch.tensor(float(vocabulary_size)).log()
        self.bias = nn.Parameter(initial_bias.repeat(vocabulary_size))
        self.pointer_bias = nn.Parameter(initial_bias.clone())

    def project_question(self, question: MaskedStates) -> MaskedStates:
        """Compute the pointer's scaled key for each word of the question."""
        return MaskedStates(self.g_q(question.states) * self.scale, question.mask)

    def forward(
        self,
        hidden_states: Tensor,  # (P, d) with a packing, or (N, B, d) without
        pointer_keys: MaskedStates,
        word_embeddings: Tensor,  # (W, d): the output weights, if embeddings are tied
        packing: Packing | None,
    ) -> tuple[Tensor, Tensor]:
        """Return the logits of the vocabulary (..., W) and of the question's words (..., S)."""
        hidden_states = self.norm(hidden_states)
        output_weight = word_embeddings if self.g_voc is None else self.g_voc.weight
        word_logits = functional.linear(hidden_states, output_weight, self.bias)

        queries = self.g_z(hidden_states)
        if packing is not None:
            queries = packing.unpack(queries)
        pointer_logits = queries @ pointer_keys.states.mT + self.pointer_bias
        pointer_logits = pointer_logits.masked_fill(~pointer_keys.mask[:, None], PADDING_LOGIT)
        if packing is not None:
            pointer_logits = packing.pack(pointer_logits)
        return word_logits, pointer_logits

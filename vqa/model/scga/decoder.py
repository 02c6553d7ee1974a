"""The pointer-augmented transformer decoder (Eq. 16 to 21).

Shapes: N questions, L answer tokens, P real tokens in all, B beams, S tokens of a source,
H heads, W words in the vocabulary, d width.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from vqa.model.layers import Residual, attend, feed_forward, join_heads, split_heads
from vqa.model.scga.config import ScgaConfig


class MaskedStates(NamedTuple):
    states: Tensor  # (N, S, d)
    mask: Tensor  # (N, S)


class Memory(NamedTuple):
    """A source's keys and values for one layer, computed once for all steps and beams."""

    keys: Tensor  # (N, H, S, d/H)
    values: Tensor
    mask: Tensor  # (N, 1, 1, S)


class Packing(NamedTuple):
    """Answers differ much in length, so linear layers see only the real tokens (P, d)."""

    places: Tensor  # (P,) among N * L
    rows: int
    length: int

    def spread(self, x: Tensor) -> Tensor:
        padded = x.new_zeros(self.rows * self.length, x.shape[-1]).index_copy(0, self.places, x)
        return padded.unflatten(0, (self.rows, self.length))

    def gather(self, x: Tensor) -> Tensor:
        return x.flatten(0, 1).index_select(0, self.places)


class Attention(nn.Module):
    def __init__(self, config: ScgaConfig) -> None:
        super().__init__()
        self.head_width = config.width // config.heads
        self.query, self.out = (nn.Linear(config.width, config.width) for _ in range(2))
        self.key_value = nn.Linear(config.width, 2 * config.width, bias=False)

    def _keys_and_values(self, projected: Tensor) -> tuple[Tensor, ...]:
        return split_heads(projected, self.head_width).chunk(2, 1)

    def remember(self, source: MaskedStates) -> Memory:
        keys, values = self._keys_and_values(self.key_value(source.states))
        # A video may have no objects: attend to its padding, whose values are made nothing.
        some = source.mask.any(1)[:, None, None, None]
        return Memory(keys, values * some, source.mask[:, None, None] | ~some)

    def guided(self, x: Tensor, memory: Memory, packing: Packing | None) -> Tensor:
        """Eq. 17 to 19. Without `packing`, x is (N, B, d): beams share their question's memory."""
        query = packing.spread(self.query(x)) if packing else self.query(x)
        mixed = join_heads(attend(split_heads(query, self.head_width), *memory))
        return self.out(packing.gather(mixed) if packing else mixed)

    def causal(self, x: Tensor, packing: Packing) -> Tensor:
        """Eq. 16, for whole answers."""
        query = split_heads(packing.spread(self.query(x)), self.head_width)
        keys, values = self._keys_and_values(packing.spread(self.key_value(x)))
        earlier = x.new_ones(packing.length, packing.length, dtype=torch.bool).tril()
        mixed = attend(query, keys, values, earlier)
        return self.out(packing.gather(join_heads(mixed)))

    def step(self, x: Tensor, cache: list[Tensor]) -> Tensor:
        """Eq. 16, for the newest token (N, B, d). Its key and value are added to `cache`."""
        newest = x.flatten(0, 1)[:, None]
        fresh = self._keys_and_values(self.key_value(newest))
        cache[:] = (
            [torch.cat(pair, 2) for pair in zip(cache, fresh, strict=True)] if cache else fresh
        )
        query = split_heads(self.query(newest), self.head_width)
        mixed = attend(query, cache[0], cache[1])
        return self.out(join_heads(mixed)).view_as(x)


class DecoderLayer(nn.Module):
    def __init__(self, config: ScgaConfig, sources: int) -> None:
        super().__init__()
        self.answer = Attention(config)
        self.sources = nn.ModuleList(Attention(config) for _ in range(sources))
        self.feed_forward = feed_forward(config.width, config.hidden)
        self.residuals = nn.ModuleList(
            Residual(config.width, config.dropout, pre_norm=True) for _ in range(sources + 2)
        )

    def _attentions(self) -> list[Attention]:
        return [module for module in self.sources if isinstance(module, Attention)]

    def remember(self, sources: list[MaskedStates]) -> list[Memory]:
        return [
            one.remember(source) for one, source in zip(self._attentions(), sources, strict=True)
        ]

    def forward(self, x: Tensor, memories: list[Memory], past: Packing | list[Tensor]) -> Tensor:
        packing = past if isinstance(past, Packing) else None
        sublayers: list[Callable[[Tensor], Tensor]] = [
            partial(self.answer.causal, packing=past)
            if isinstance(past, Packing)
            else partial(self.answer.step, cache=past)
        ]
        for attention, memory in zip(self._attentions(), memories, strict=True):
            sublayers.append(partial(attention.guided, memory=memory, packing=packing))
        for residual, sublayer in zip(self.residuals, [*sublayers, self.feed_forward], strict=True):
            x = residual(x, sublayer)
        return x


class PointerHead(nn.Module):
    def __init__(self, config: ScgaConfig, vocabulary: int) -> None:
        super().__init__()
        self.norm, self.scale = nn.LayerNorm(config.width), config.width**-0.5
        self.g_voc = (
            None if config.tie_embeddings else nn.Linear(config.width, vocabulary, bias=False)
        )
        self.g_q, self.g_z = (nn.Linear(config.width, config.width) for _ in range(2))
        # With a sigmoid a slot, this makes the slots' probabilities sum to about 1 at the start.
        prior = -torch.tensor(float(vocabulary)).log()
        self.bias = nn.Parameter(prior.repeat(vocabulary))
        self.pointer_bias = nn.Parameter(prior.clone())

    def remember(self, question: MaskedStates) -> MaskedStates:
        return MaskedStates(self.g_q(question.states) * self.scale, question.mask)

    def forward(
        self, z: Tensor, question: MaskedStates, embeddings: Tensor, packing: Packing | None
    ) -> tuple[Tensor, Tensor]:
        """Eq. 20 and 21: logits of the vocabulary (..., W) and of the question's words (..., S)."""
        z = self.norm(z)
        words = functional.linear(
            z, embeddings if self.g_voc is None else self.g_voc.weight, self.bias
        )
        asking = packing.spread(self.g_z(z)) if packing else self.g_z(z)
        pointer = asking @ question.states.mT + self.pointer_bias
        pointer = pointer.masked_fill(~question.mask[:, None], -1e4)
        return words, packing.gather(pointer) if packing else pointer

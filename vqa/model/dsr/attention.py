"""DSR's transformer layers, and its dependency attention (Eq. 6 to 9).

Shapes: N sequences, L tokens, H heads, d width.
A token's governor is the token that it depends on in the dependency parse.
"""

from functools import partial

import torch
from torch import Tensor, nn

from vqa.model.dsr.config import DsrConfig
from vqa.model.layers import Dropout, Residual, attend, feed_forward, join_heads, split_heads


class SelfAttention(nn.Module):
    """Multi-head self-attention."""

    FORCED_HEADS = 0  # The number of leading heads with fixed attention, and so no query or key.

    def __init__(self, width: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.head_width = width // heads
        self.dropout = Dropout(dropout)
        learned_heads_width = width - self.head_width * self.FORCED_HEADS
        self.query = nn.Linear(width, learned_heads_width)
        self.key = nn.Linear(width, learned_heads_width, bias=False)
        self.value = nn.Linear(width, width)
        self.out = nn.Linear(width, width)

    def attend_heads(
        self,
        queries: Tensor,
        keys: Tensor,
        values: Tensor,
        token_mask: Tensor | None,
        governors: Tensor | None,
    ) -> Tensor:
        """Return each head's output (N, H, L, d/H). Only `DependencyAttention` uses `governors`."""
        key_mask = None if token_mask is None else token_mask[:, None, None]
        return attend(queries, keys, values, key_mask, self.dropout)

    def forward(
        self,
        hidden_states: Tensor,  # (N, L, d)
        token_mask: Tensor | None = None,  # (N, L): false at padding
        governors: Tensor | None = None,  # (N, L)
        *,
        first_only: bool = False,
    ) -> Tensor:
        """Return the output (N, L, d), or only the first token's (N, 1, d) if `first_only`."""
        query_states = hidden_states[:, :1] if first_only else hidden_states
        queries = split_heads(self.query(query_states), self.head_width)
        keys = split_heads(self.key(hidden_states), self.head_width)
        values = split_heads(self.value(hidden_states), self.head_width)
        head_outputs = self.attend_heads(queries, keys, values, token_mask, governors)
        return self.out(join_heads(head_outputs))


class DependencyAttention(SelfAttention):
    """Eq. 6 to 9: self-attention whose first head follows the dependency parse."""

    FORCED_HEADS = 1

    def attend_heads(
        self,
        queries: Tensor,
        keys: Tensor,
        values: Tensor,
        token_mask: Tensor | None,
        governors: Tensor | None,
    ) -> Tensor:
        """The first head copies the value of each token's governor. The others attend as usual."""
        assert governors is not None
        learned_heads = super().attend_heads(
            queries, keys, values[:, 1:], token_mask, governors=None
        )
        parse_head = values[:, :1].take_along_dim(governors[:, None, :, None], 2)
        return torch.cat([parse_head, learned_heads], 1)


class EncoderLayer(nn.Module):
    """A transformer encoder layer, with plain self-attention or with dependency attention."""

    def __init__(self, config: DsrConfig, *, pre_norm: bool, dependency: bool = False) -> None:
        super().__init__()
        attention_class = DependencyAttention if dependency else SelfAttention
        self.attention = attention_class(config.width, config.heads, config.attention_dropout)
        self.feed_forward = feed_forward(config.width, config.hidden)
        self.around_attention = Residual(config.width, config.dropout, pre_norm=pre_norm)
        self.around_feed_forward = Residual(config.width, config.dropout, pre_norm=pre_norm)

    def forward(
        self,
        hidden_states: Tensor,  # (N, L, d)
        token_mask: Tensor,  # (N, L): false at padding
        governors: Tensor | None = None,  # (N, L)
        *,
        first_only: bool = False,
    ) -> Tensor:
        """Apply attention, then the feed-forward block. `first_only` keeps just the first token."""
        attention = partial(
            self.attention, token_mask=token_mask, governors=governors, first_only=first_only
        )
        hidden_states = self.around_attention(hidden_states, attention)
        return self.around_feed_forward(hidden_states, self.feed_forward)

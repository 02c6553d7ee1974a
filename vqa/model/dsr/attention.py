"""DSR's transformer layers, and its dependency attention (Eq. 6 to 9).

Shapes: N sequences, L tokens, H heads, d width.
"""

import torch
from torch import Tensor, nn

from vqa.model.dsr.config import DsrConfig
from vqa.model.layers import Dropout, Residual, attend, feed_forward, join_heads, split_heads


class SelfAttention(nn.Module):
    FORCED_HEADS = 0  # leading heads whose attention is given, and which need no query or key

    def __init__(self, width: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.head_width, self.dropout = width // heads, Dropout(dropout)
        free = width - self.head_width * self.FORCED_HEADS
        self.query, self.key = nn.Linear(width, free), nn.Linear(width, free, bias=False)
        self.value, self.out = nn.Linear(width, width), nn.Linear(width, width)

    def heads(
        self, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, governors: Tensor | None
    ) -> Tensor:
        """Each (N, H, L, d/H)."""
        return attend(q, k, v, None if mask is None else mask[:, None, None], self.dropout)

    def forward(
        self,
        x: Tensor,
        mask: Tensor | None = None,
        governors: Tensor | None = None,
        *,
        first_only: bool = False,
    ) -> Tensor:
        asking = x[:, :1] if first_only else x
        q, k, v = (
            split_heads(part, self.head_width)
            for part in (self.query(asking), self.key(x), self.value(x))
        )
        return self.out(join_heads(self.heads(q, k, v, mask, governors)))


class DependencyAttention(SelfAttention):
    """Eq. 6 to 9. The parse is given, so the first head takes the value of a token's governor."""

    FORCED_HEADS = 1

    def heads(
        self, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, governors: Tensor | None
    ) -> Tensor:
        assert governors is not None
        learned = super().heads(q, k, v[:, 1:], mask, None)
        return torch.cat([v[:, :1].take_along_dim(governors[:, None, :, None], 2), learned], 1)


class EncoderLayer(nn.Module):
    def __init__(self, config: DsrConfig, *, pre_norm: bool, dependency: bool = False) -> None:
        super().__init__()
        kind = DependencyAttention if dependency else SelfAttention
        self.attention = kind(config.width, config.heads, config.attention_dropout)
        self.feed_forward = feed_forward(config.width, config.hidden)
        self.around_attention = Residual(config.width, config.dropout, pre_norm=pre_norm)
        self.around_feed_forward = Residual(config.width, config.dropout, pre_norm=pre_norm)

    def forward(
        self, x: Tensor, mask: Tensor, governors: Tensor | None = None, *, first_only: bool = False
    ) -> Tensor:
        x = self.around_attention(
            x, lambda y: self.attention(y, mask, governors, first_only=first_only)
        )
        return self.around_feed_forward(x, self.feed_forward)

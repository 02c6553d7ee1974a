"""Transformer parts that both models use.

Shapes: N sequences, L query tokens, S key tokens, H heads, d width.
"""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional


def split_heads(x: Tensor, head_width: int) -> Tensor:
    """(N, L, H * w) -> (N, H, L, w)"""
    return x.unflatten(-1, (-1, head_width)).transpose(1, 2)


def join_heads(x: Tensor) -> Tensor:
    return x.transpose(1, 2).flatten(2)


def masked_mean(x: Tensor, mask: Tensor) -> Tensor:
    """Over the last axis but one."""
    return (x * mask[..., None]).sum(-2) / mask.sum(-1, keepdim=True).clamp(min=1)


def precise(x: Tensor) -> Tensor:
    """In fp32 or better, whatever autocast made of it."""
    return x.to(torch.promote_types(x.dtype, torch.float32))


def sinusoids(length: int, width: int, longest: float = 10_000) -> Tensor:
    rates = longest ** -(torch.arange(0, width, 2) / width)
    angles = torch.arange(length)[:, None] * rates
    return torch.stack([angles.sin(), angles.cos()], -1).flatten(1)[:, :width]


class Dropout(nn.Module):
    """On a CPU, torch draws a random number for each element; this cuts four from each draw."""

    def __init__(self, share: float) -> None:
        super().__init__()
        self.share = share

    def forward(self, x: Tensor) -> Tensor:
        if not (self.training and self.share) or x.device.type != "cpu":
            return functional.dropout(x, self.share, self.training)
        draws = torch.empty((x.numel() + 3) // 4, dtype=torch.int64).random_(-(2**63), None)
        lots = draws.view(torch.int16)[: x.numel()].view(x.shape)
        kept = lots.ge_(min(round(2**16 * self.share) - 2**15, 2**15 - 1))
        return x * kept.float().div_(1 - self.share).to(x.dtype)


def bucket(size: int) -> int:
    """The next of 32, 64, 96, 128, 192, 256, 384 and so on. A lone row or token stays alone."""
    step = max(32, 1 << max(0, (size - 1).bit_length() - 2))
    return size if size == 1 else -(-size // step) * step


def attend_in_buckets(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, dropout: float
) -> Tensor:
    """cuDNN takes about a second to plan for each new shape, so it is shown only a few."""
    (rows, _, asking, _), keys = q.shape, k.shape[2]
    more_rows, more_asking, more_keys = (bucket(size) - size for size in (rows, asking, keys))
    if mask is None and more_keys:
        mask = q.new_ones(1, keys, dtype=torch.bool)
    if mask is not None:
        mask = functional.pad(mask[(None,) * (4 - mask.ndim)], (0, more_keys), value=False)
        # Added rows may attend anywhere: one that may not would be NaN, and so would the gradient.
        added_queries = more_asking if mask.shape[2] > 1 else 0
        added_rows = more_rows if mask.shape[0] > 1 else 0
        mask = functional.pad(mask, (0, 0, 0, added_queries, 0, 0, 0, added_rows), value=True)
    q, k, v = (
        functional.pad(x, (0, 0, 0, more, 0, 0, 0, more_rows)) if more or more_rows else x
        for x, more in ((q, more_asking), (k, more_keys), (v, more_keys))
    )
    return functional.scaled_dot_product_attention(q, k, v, mask, dropout)[:rows, :, :asking]


def attend(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None = None, dropout: Dropout | None = None
) -> Tensor:
    """Scaled dot-product attention. `mask` is true where a key may be attended to."""
    share = dropout.share if dropout is not None and dropout.training else 0.0
    if q.device.type == "cuda":
        return attend_in_buckets(q, k, v, mask, share)
    # The CPU's fused kernel has no dropout, and its bf16 backward pass is several times slower.
    if not (share or q.dtype == torch.bfloat16):
        return functional.scaled_dot_product_attention(q, k, v, mask, share)
    scores = (q * q.shape[-1] ** -0.5) @ k.mT
    if mask is not None:
        scores = scores + scores.new_zeros(mask.shape).masked_fill_(~mask, -torch.inf)
    weights = scores.softmax(-1)
    return (weights if dropout is None else dropout(weights)) @ v


def zero_linear(inputs: int, outputs: int, *, bias: bool = True) -> nn.Linear:
    """A layer that has no effect until it has learned one."""
    layer = nn.Linear(inputs, outputs, bias)
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer


def feed_forward(width: int, hidden: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(width, hidden), nn.GELU(), nn.Linear(hidden, width))


class Residual(nn.Module):
    """A skip connection around a sublayer, normalised after it as in BERT, or before it."""

    def __init__(self, width: int, dropout: float, *, pre_norm: bool) -> None:
        super().__init__()
        self.norm, self.dropout = nn.LayerNorm(width, eps=1e-12), Dropout(dropout)
        self.pre_norm = pre_norm

    def forward(self, x: Tensor, sublayer: Callable[[Tensor], Tensor]) -> Tensor:
        change = self.dropout(sublayer(self.norm(x) if self.pre_norm else x))
        if change.shape != x.shape:  # The sublayer answered for the first token alone.
            x = x[:, :1]
        return x + change if self.pre_norm else self.norm(x + change)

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


def converted(features: Tensor, weight: Tensor) -> Tensor:
    """A copy of stored float16 features, in the type that a layer with this weight works in."""
    kind = features.device.type
    dtype = torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else weight.dtype
    if kind != "cpu" or dtype != torch.bfloat16:
        return features.to(dtype, copy=True)
    # A CPU has vector instructions to and from fp32, and none between the two short types.
    result = torch.empty_like(features, dtype=dtype)
    for source, target in zip(features, result, strict=True):
        target.copy_(source.float())
    return result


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


class FeatureInput(nn.Module):
    """Stored features (V, ..., C) for a first layer, with aids for small training sets."""

    mean: Tensor
    scale: Tensor

    def __init__(self, channels: int, dropout: float, *, standardise: bool, power: float) -> None:
        super().__init__()
        self.dropout, self.standardise, self.power = Dropout(dropout), standardise, power
        if standardise:
            self.register_buffer("mean", torch.zeros(channels))
            self.register_buffer("scale", torch.ones(channels))

    def _compress(self, x: Tensor) -> Tensor:
        return x if self.power == 1 else x.abs().pow_(self.power).copysign_(x)

    def fit(self, sample: Tensor) -> None:
        """Take the channels' statistics from rows (n, C) of the training videos."""
        if self.standardise and len(sample) > 1:
            spread, mean = torch.std_mean(self._compress(sample.float()), 0)
            self.mean.copy_(mean)
            # A channel that is almost never active must not be blown up.
            self.scale.copy_(1 / (spread + 0.3 * spread.mean() + 1e-6))

    def forward(self, features: Tensor, weight: Tensor) -> Tensor:
        x = self._compress(converted(features, weight))
        # Whole channels of a video are dropped, as its other frames would give one away.
        scale = self.dropout(x.new_ones(len(x), *[1] * (x.ndim - 2), x.shape[-1]))
        if self.standardise:
            return x.sub_(self.mean.to(x.dtype)).mul_(scale * self.scale.to(x.dtype))
        return x.mul_(scale) if self.training and self.dropout.share else x


def attend(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None = None, dropout: Dropout | None = None
) -> Tensor:
    """Scaled dot-product attention. `mask` is true where a key may be attended to."""
    share = dropout.share if dropout is not None and dropout.training else 0.0
    # The CPU's fused kernel has no dropout, and its bf16 backward pass is several times slower.
    if q.device.type != "cpu" or not (share or q.dtype == torch.bfloat16):
        return functional.scaled_dot_product_attention(q, k, v, mask, share)
    scores = (q * q.shape[-1] ** -0.5) @ k.mT
    if mask is not None:
        scores = scores + scores.new_zeros(mask.shape).masked_fill_(~mask, -torch.inf)
    weights = scores.softmax(-1)
    return (weights if dropout is None else dropout(weights)) @ v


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


class SelfAttention(nn.Module):
    """With `forced_head`, the first head takes each token's governor and has no query or key."""

    def __init__(
        self, width: int, heads: int, dropout: float, *, forced_head: bool = False
    ) -> None:
        super().__init__()
        self.head_width, self.dropout = width // heads, Dropout(dropout)
        free = width - self.head_width * forced_head
        self.query, self.key = nn.Linear(width, free), nn.Linear(width, free, bias=False)
        self.value, self.out = nn.Linear(width, width), nn.Linear(width, width)
        self.forced_head = forced_head

    def forward(
        self, x: Tensor, mask: Tensor | None, governors: Tensor | None, first_only: bool
    ) -> Tensor:
        asking = x[:, :1] if first_only else x
        q, k, v = (
            split_heads(part, self.head_width)
            for part in (self.query(asking), self.key(x), self.value(x))
        )
        heads = attend(
            q,
            k,
            v[:, 1:] if self.forced_head else v,
            None if mask is None else mask[:, None, None],
            self.dropout,
        )
        if self.forced_head:
            assert governors is not None
            forced = v[:, :1].take_along_dim(governors[:, None, :, None], 2)  # DSR's Eq. 6 to 9
            heads = torch.cat([forced, heads], 1)
        return self.out(join_heads(heads))


class EncoderLayer(nn.Module):
    def __init__(
        self, attention: SelfAttention, width: int, hidden: int, dropout: float, *, pre_norm: bool
    ) -> None:
        super().__init__()
        self.attention, self.feed_forward = attention, feed_forward(width, hidden)
        self.around_attention = Residual(width, dropout, pre_norm=pre_norm)
        self.around_feed_forward = Residual(width, dropout, pre_norm=pre_norm)

    def forward(
        self, x: Tensor, mask: Tensor, governors: Tensor | None = None, *, first_only: bool = False
    ) -> Tensor:
        x = self.around_attention(x, lambda y: self.attention(y, mask, governors, first_only))
        return self.around_feed_forward(x, self.feed_forward)


def require(condition: bool, problem: str) -> None:
    if not condition:
        raise ValueError(problem)


def require_at_least(config: object, least: float, *names: str) -> None:
    for name in names:
        require(getattr(config, name) >= least, f"{name} must be at least {least}")


def require_share(config: object, *names: str) -> None:
    for name in names:
        require(0 <= getattr(config, name) < 1, f"{name} must be from 0 to below 1")

"""Transformer parts that both models use.

Shapes: N sequences, L query tokens, S key tokens, H heads, d width.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

SMALLEST_BUCKET = 32
INT16 = torch.iinfo(torch.int16)


def split_heads(x: Tensor, head_width: int) -> Tensor:
    """Reshape (N, L, d) to (N, H, L, d/H)."""
    return x.unflatten(-1, (-1, head_width)).transpose(1, 2)


def join_heads(x: Tensor) -> Tensor:
    """Reshape (N, H, L, d/H) to (N, L, d)."""
    return x.transpose(1, 2).flatten(2)


def masked_mean(x: Tensor, mask: Tensor) -> Tensor:
    """Average the vectors (..., L, d) where `mask` (..., L) is true. An empty mask gives zeros."""
    return (x * mask[..., None]).sum(-2) / mask.sum(-1, keepdim=True).clamp(min=1)


def at_least_fp32(x: Tensor) -> Tensor:
    """Convert an fp16 or bf16 tensor to fp32. An fp32 or fp64 tensor is returned as it is."""
    return x.to(torch.promote_types(x.dtype, torch.float32))


def sinusoids(length: int, width: int, max_timescale: float = 10_000) -> Tensor:
    """Return the Transformer's sinusoidal position embeddings, of shape (length, width)."""
    frequencies = max_timescale ** -(torch.arange(0, width, 2) / width)
    angles = torch.arange(length)[:, None] * frequencies
    return torch.stack([angles.sin(), angles.cos()], -1).flatten(1)[:, :width]


class Dropout(nn.Module):
    """Ordinary dropout, made faster on a CPU by cutting four 16-bit numbers from each draw."""

    def __init__(self, probability: float) -> None:
        super().__init__()
        self.probability = probability

    def forward(self, x: Tensor) -> Tensor:
        """In training, zero each entry with `probability`, and scale the others up to match."""
        is_active = self.training and self.probability > 0
        if not is_active or x.device.type != "cpu":
            return functional.dropout(x, self.probability, self.training)
        # Random draws are slow on a CPU, so each 64-bit draw is cut into four 16-bit numbers.
        random_int64 = torch.empty(math.ceil(x.numel() / 4), dtype=torch.int64)
        random_int64.random_(torch.iinfo(torch.int64).min, None)
        random_int16 = random_int64.view(torch.int16)[: x.numel()].view(x.shape)
        # A uniform int16 is below this threshold with the dropout's probability.
        threshold = min(INT16.min + round(2**16 * self.probability), INT16.max)
        keep_mask = random_int16.ge_(threshold)
        return x * keep_mask.float().div_(1 - self.probability).to(x.dtype)


def round_up_to_bucket(size: int) -> int:
    """Round a size up to one of 32, 64, 96, 128, 192, 256, 384 and so on. A size of 1 stays 1."""
    if size == 1:
        return 1
    next_power_of_two = 1 << (size - 1).bit_length()
    step = max(SMALLEST_BUCKET, next_power_of_two // 4)
    return math.ceil(size / step) * step


def _pad_rows_and_tokens(x: Tensor, extra_rows: int, extra_tokens: int) -> Tensor:
    """Append zeros to the N and L axes of a tensor (N, H, L, d/H)."""
    if not extra_rows and not extra_tokens:
        return x
    return functional.pad(x, (0, 0, 0, extra_tokens, 0, 0, 0, extra_rows))


def _pad_attention_mask(
    mask: Tensor, extra_rows: int, extra_queries: int, extra_keys: int
) -> Tensor:
    """Extend a mask that broadcasts to (N, H, L, S), so that real queries ignore the added keys."""
    while mask.ndim < 4:
        mask = mask[None]
    mask = functional.pad(mask, (0, extra_keys), value=False)
    # An axis of size 1 broadcasts, and needs no padding.
    if mask.shape[0] == 1:
        extra_rows = 0
    if mask.shape[2] == 1:
        extra_queries = 0
    # The added queries may attend to every key. With no key, outputs and gradients would be NaN.
    return functional.pad(mask, (0, 0, 0, extra_queries, 0, 0, 0, extra_rows), value=True)


def attend_in_buckets(
    queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None, dropout: float
) -> Tensor:
    """Compute attention on inputs padded to one of a few sizes, and cut the padding off again.

    cuDNN takes about a second to plan for each new shape, so it is given few distinct shapes.
    """
    row_count, _, query_count, _ = queries.shape
    key_count = keys.shape[2]
    extra_rows = round_up_to_bucket(row_count) - row_count
    extra_queries = round_up_to_bucket(query_count) - query_count
    extra_keys = round_up_to_bucket(key_count) - key_count
    if mask is None and extra_keys:
        mask = queries.new_ones(1, key_count, dtype=torch.bool)
    if mask is not None:
        mask = _pad_attention_mask(mask, extra_rows, extra_queries, extra_keys)
    queries = _pad_rows_and_tokens(queries, extra_rows, extra_queries)
    keys = _pad_rows_and_tokens(keys, extra_rows, extra_keys)
    values = _pad_rows_and_tokens(values, extra_rows, extra_keys)
    padded_output = functional.scaled_dot_product_attention(queries, keys, values, mask, dropout)
    return padded_output[:row_count, :, :query_count]


def attend(
    queries: Tensor,
    keys: Tensor,
    values: Tensor,
    mask: Tensor | None = None,
    dropout: Dropout | None = None,
) -> Tensor:
    """Compute scaled dot-product attention (N, H, L, d/H), in the fastest way for the device.

    `mask` broadcasts to (N, H, L, S), and is true where a query may attend to a key.
    """
    drop_probability = dropout.probability if dropout is not None and dropout.training else 0.0
    if queries.device.type == "cuda":
        return attend_in_buckets(queries, keys, values, mask, drop_probability)
    # The CPU's fused kernel has no dropout, and its bf16 backward pass is several times slower.
    if not drop_probability and queries.dtype != torch.bfloat16:
        return functional.scaled_dot_product_attention(queries, keys, values, mask)
    scores = (queries * queries.shape[-1] ** -0.5) @ keys.mT
    if mask is not None:
        scores = scores + scores.new_zeros(mask.shape).masked_fill_(~mask, -torch.inf)
    weights = scores.softmax(-1)
    if dropout is not None:
        weights = dropout(weights)
    return weights @ values


def zero_linear(in_features: int, out_features: int, *, bias: bool = True) -> nn.Linear:
    """Build a linear layer whose parameters start at zero, so that it has no effect at first."""
    layer = nn.Linear(in_features, out_features, bias)
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer


def feed_forward(width: int, hidden_width: int) -> nn.Sequential:
    """Build the two-layer feed-forward block of a transformer layer."""
    return nn.Sequential(nn.Linear(width, hidden_width), nn.GELU(), nn.Linear(hidden_width, width))


class Residual(nn.Module):
    """A skip connection with dropout and layer normalisation around a sublayer."""

    def __init__(self, width: int, dropout: float, *, pre_norm: bool) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width, eps=1e-12)
        self.dropout = Dropout(dropout)
        self.pre_norm = pre_norm

    def forward(self, x: Tensor, sublayer: Callable[[Tensor], Tensor]) -> Tensor:
        """Return x + sublayer(norm(x)) if pre-norm, or else norm(x + sublayer(x)) as in BERT."""
        update = self.dropout(sublayer(self.norm(x) if self.pre_norm else x))
        if update.shape != x.shape:  # The sublayer computed its output for the first token only.
            x = x[:, :1]
        return x + update if self.pre_norm else self.norm(x + update)

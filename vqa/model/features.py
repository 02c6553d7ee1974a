"""Stored features on their way into a model.

Shapes: V videos, C stored channels.
"""

import torch
from torch import Tensor, nn

from vqa.model.layers import Dropout


def _converted(features: Tensor, weight: Tensor) -> Tensor:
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


def signed_power(x: Tensor, power: float) -> Tensor:
    return x if power == 1 else x.abs().pow_(power).copysign_(x)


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

    def fit(self, sample: Tensor) -> None:
        """Take the channels' statistics from rows (n, C) of the training videos."""
        if self.standardise and len(sample) > 1:
            spread, mean = torch.std_mean(signed_power(sample.float(), self.power), 0)
            self.mean.copy_(mean)
            # A channel that is almost never active must not be blown up.
            self.scale.copy_(1 / (spread + 0.3 * spread.mean() + 1e-6))

    def forward(self, features: Tensor, weight: Tensor) -> Tensor:
        x = signed_power(_converted(features, weight), self.power)
        # Whole channels of a video are dropped, as its other frames would give one away.
        scale = self.dropout(x.new_ones(len(x), *[1] * (x.ndim - 2), x.shape[-1]))
        if self.standardise:
            return x.sub_(self.mean.to(x.dtype)).mul_(scale * self.scale.to(x.dtype))
        return x.mul_(scale) if self.training and self.dropout.share else x

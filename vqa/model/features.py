"""Prepares stored features for the first layer of a model.

Shapes: V videos, C stored channels.
"""

import torch
from torch import Tensor, nn

from vqa.model.layers import Dropout

STD_FLOOR = 0.3  # as a fraction of the mean standard deviation of all channels
SLOPE_FLOOR = (
    0.01  # Nearer to 0 than this, `signed_power` passes back the gradient that it has here.
)


def _copy_in_compute_dtype(features: Tensor, weight: Tensor) -> Tensor:
    """Copy float16 features into autocast's dtype, or into `weight`'s dtype if autocast is off."""
    device_type = features.device.type
    dtype = weight.dtype
    if torch.is_autocast_enabled(device_type):
        dtype = torch.get_autocast_dtype(device_type)
    if device_type != "cpu" or dtype != torch.bfloat16:
        return features.to(dtype, copy=True)
    # A CPU converts quickly to and from fp32, but slowly from fp16 to bf16. Going through fp32 one
    # video at a time keeps the temporary copy small.
    converted = torch.empty_like(features, dtype=dtype)
    for source, target in zip(features, converted, strict=True):
        target.copy_(source.float())
    return converted


def signed_power(x: Tensor, power: float) -> Tensor:
    """Return sign(x) * |x| ** power."""
    if power == 1:
        return x
    if not x.requires_grad:
        return x.abs().pow_(power).copysign_(x)
    # The true slope is infinite at 0, where a backbone leaves most features.
    value = x.detach()
    slope = power * value.abs().clamp(min=SLOPE_FLOOR).pow(power - 1)
    return signed_power(value, power) + slope * (x - value)


def standardising_scale(std: Tensor) -> Tensor:
    """Return the factor (C,) that brings channels with these standard deviations to one scale.

    The divisor has a floor, so that a channel that is almost never active is not magnified.
    """
    return 1 / (std + STD_FLOOR * std.mean() + 1e-6)


def std_mean_without_nan(sample: Tensor, correction: int = 1) -> tuple[Tensor, Tensor]:
    """Return the standard deviation and the mean (C,) of each channel's values that are not NaN."""
    is_known = ~sample.isnan()
    if is_known.all():
        return torch.std_mean(sample, 0, correction=correction)
    mean = sample.nanmean(0)
    variance = (sample - mean).square().nansum(0) / (is_known.sum(0) - correction)
    is_measured = is_known.sum(0) > 1  # Any other channel is left as it is.
    return variance.sqrt().where(is_measured, 1), mean.where(is_measured, 0)


class FeatureInput(nn.Module):
    """Applies a signed power, standardisation and channel dropout to stored features.

    All three are optional, and help on small training sets.

    A model that reads sound must pass `has_gaps=view.has_sound`, and read its features only through
    this module. Where a video has no sound, the sound's channels are NaN. They are left out of the
    fitted statistics, and are replaced by a learnt mask embedding, as in wav2vec 2.0 and BERT. It
    starts as adding nothing to the next layer.
    """

    mean: Tensor
    scale: Tensor

    def __init__(
        self,
        channels: int,
        dropout: float,
        *,
        standardise: bool,
        power: float,
        has_gaps: bool = False,
    ) -> None:
        super().__init__()
        self.dropout = Dropout(dropout)
        self.standardise = standardise
        self.power = power
        self.mask_embedding = nn.Parameter(torch.zeros(channels)) if has_gaps else None
        if standardise:
            self.register_buffer("mean", torch.zeros(channels))
            self.register_buffer("scale", torch.ones(channels))

    def fit(self, sample: Tensor) -> None:
        """Set each channel's mean and scale from a sample (n, C) of the training features."""
        if self.standardise and len(sample) > 1:
            std, mean = std_mean_without_nan(signed_power(sample.float(), self.power))
            self.mean.copy_(mean)
            self.scale.copy_(standardising_scale(std))

    def forward(self, features: Tensor, next_weight: Tensor) -> Tensor:
        """Transform features (V, ..., C). The next layer's weight is passed only for its dtype."""
        transformed = self._transform(features, next_weight)
        if self.mask_embedding is None:
            return transformed
        return torch.where(features.isnan(), self.mask_embedding.to(transformed.dtype), transformed)

    def _transform(self, features: Tensor, next_weight: Tensor) -> Tensor:
        features = signed_power(_copy_in_compute_dtype(features, next_weight), self.power)
        # A channel is dropped from the whole video, or the model would read it in another frame.
        inner_axes = [1] * (features.ndim - 2)
        mask_shape = (len(features), *inner_axes, features.shape[-1])
        dropout_mask = self.dropout(features.new_ones(mask_shape))
        if self.standardise:
            centred = features.sub_(self.mean.to(features.dtype))
            return centred.mul_(dropout_mask * self.scale.to(features.dtype))
        if self.training and self.dropout.probability:
            return features.mul_(dropout_mask)
        return features

"""Any of timm's image models as a backbone. The caller builds the model, and imports timm."""

import math
from typing import Any

from torch import Tensor, nn


class TimmFeatureMap(nn.Module):
    """Gives a timm model's last feature map as (N, C, h, w), whichever layout the model uses."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, images: Tensor) -> Tensor:
        """Return the images' last feature map (N, C, h, w), whichever layout timm gives it in."""
        features = self.model.forward_features(images)
        if features.ndim == 3:  # A transformer's tokens, which start with its class tokens.
            patches = features[:, getattr(self.model, "num_prefix_tokens", 0) :]
            return patches_to_map(patches, math.isqrt(patches.shape[1]))
        if getattr(self.model, "output_fmt", "NCHW") == "NHWC":
            return features.permute(0, 3, 1, 2)
        return features


def patches_to_map(patches: Tensor, side: int) -> Tensor:
    """Arrange a transformer's patch tokens (N, side * side, C) as a map (N, C, side, side)."""
    return patches.unflatten(1, (side, side)).permute(0, 3, 1, 2)

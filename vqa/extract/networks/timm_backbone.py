"""Grids of features from ResNet-50, or from any timm model with a spatial feature map."""

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import nn

from vqa.extract.networks import folding
from vqa.extract.networks.feature_maps import BATCH_FRAMES, split_by_clip, to_stored_grids
from vqa.extract.networks.pixels import to_device
from vqa.extract.networks.precision import DTYPES, InPrecision
from vqa.extract.networks.support import unsupported_backbone
from vqa.model.backbones.pixels import IMAGENET_MEAN, IMAGENET_STD, Normalise, resize
from vqa.model.backbones.timm_features import TimmFeatureMap
from vqa.pretrained import timm_models
from vqa.pretrained.weights import read_weights

if TYPE_CHECKING:
    from vqa.extract.extractors.grids import TimmRecipe


class TimmBackbone:
    """Resizes frames to a square, and computes their grids."""

    def __init__(
        self, recipe: "TimmRecipe", weights: Path, device: torch.device, precision: str
    ) -> None:
        """Load the recipe's ResNet-50 or timm model, with the pixel normalisation that it needs."""
        self.recipe = recipe
        self.device = device
        # BATCH_FRAMES is for frames of 224 px. Other sizes get as many pixels in a batch.
        self.batch_size = max(1, BATCH_FRAMES[device.type] * 224**2 // recipe.size**2)
        network: nn.Module
        if recipe.is_resnet50:
            resnet = folding.load_folded_resnet50(read_weights(weights), weights)
            network = folding.in_mixed_precision(resnet, DTYPES[precision])
            normalise = Normalise(IMAGENET_MEAN, IMAGENET_STD)
        else:
            model = timm_models.build(recipe.backbone, recipe.size, "--backbone", "--grid-size")
            timm_models.load_weights(model, read_weights(weights), weights, recipe.backbone)
            network = InPrecision(TimmFeatureMap(model), DTYPES[precision])
            normalise = Normalise(model.pretrained_cfg["mean"], model.pretrained_cfg["std"])
        self.network = network.eval().to(device)
        self.normalise = normalise.to(device)
        if not recipe.is_resnet50:
            self._require_feature_map()

    @torch.inference_mode()
    def __call__(self, clips: list[np.ndarray]) -> list[dict[str, np.ndarray]]:
        """Return `features` (T, h, w, C) for each clip's frames (T, H, W, 3).

        A batch may hold frames of several clips.
        """
        size = self.recipe.size, self.recipe.size
        frames = torch.cat([resize(to_device(pixels, self.device), size) for pixels in clips])
        grids = []
        for batch in frames.split(self.batch_size):
            maps = self.network(self.normalise(batch, torch.float32))
            grids.append(to_stored_grids(maps, self.recipe.cells))
        return [{"features": features} for features in split_by_clip(grids, clips)]

    def _require_feature_map(self) -> None:
        """Run a black frame through the model, and refuse a model that gives no feature map."""
        size = self.recipe.size
        try:
            self([np.zeros((1, size, size, 3), np.uint8)])
        except torch.OutOfMemoryError:
            raise
        except (RuntimeError, AssertionError, AttributeError) as error:
            reason = f"it gives no grid of features for an image at --grid-size {size}"
            raise unsupported_backbone(self.recipe.backbone, reason) from error

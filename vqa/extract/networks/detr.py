"""Object detection with DETR (Carion et al. 2020), with RoIAlign features from its ResNet.

Shapes: N frames, K objects kept in each.
"""

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor
from torchvision.ops import roi_align

from vqa.extract.networks.detections import Detections
from vqa.extract.networks.detr_transformer import load_detr_transformer
from vqa.extract.networks.folding import load_folded_resnet50
from vqa.extract.networks.pixels import to_device
from vqa.extract.networks.precision import DTYPES, autocast
from vqa.model.backbones.pixels import IMAGENET_MEAN, IMAGENET_STD, Normalise, resize
from vqa.pretrained.weights import read_weights

if TYPE_CHECKING:
    from vqa.extract.extractors.objects import ObjectRecipe

# Pixels in one batch, by device. A CPU is fastest while the activations fit its cache.
BATCH_PIXELS = {"cpu": 5 * 240 * 320, "cuda": 64 * 480 * 640}
RESNET_STRIDE = 32  # pixels for each cell of the last feature map
ROI_BINS = 3  # along each side of a box
_BACKBONE_PREFIX = "model.backbone.conv_encoder.model."


class Detr:
    def __init__(
        self, recipe: "ObjectRecipe", weights: Path, device: torch.device, precision: str
    ) -> None:
        """Load DETR's ResNet-50 and its transformer from one checkpoint, for inference."""
        self.recipe = recipe
        self.device = device
        self.dtype = DTYPES[precision]
        checkpoint = read_weights(weights)
        self.transformer = load_detr_transformer(checkpoint, weights).to(device)
        resnet_weights = {key.removeprefix(_BACKBONE_PREFIX): checkpoint[key] for key in checkpoint}
        self.backbone = load_folded_resnet50(resnet_weights, weights).to(device, self.dtype)
        self.normalise = Normalise(IMAGENET_MEAN, IMAGENET_STD).to(device)

    @torch.inference_mode()
    def __call__(self, pixels: np.ndarray) -> list[Detections]:
        """Detect the objects in each of the frames (N, H, W, 3), which are never enlarged."""
        height, width = pixels.shape[1:3]
        # The recipe's size is the most pixels that the shorter side may have.
        scale = min(1.0, self.recipe.size / min(height, width))
        height = max(1, round(height * scale))
        width = max(1, round(width * scale))
        batch_size = max(1, BATCH_PIXELS[self.device.type] // (height * width))
        detections = []
        for batch in to_device(pixels, self.device).split(batch_size):
            detections += self._detect(resize(batch, (height, width)))
        return detections

    def _detect(self, frames: Tensor) -> list[Detections]:
        """Return the best objects that reach the minimum score, in each frame of (N, 3, H, W)."""
        maps = self.backbone(self.normalise(frames, self.dtype))
        with autocast(self.device, self.dtype):
            query_states = self.transformer(maps)
        # Boxes are predicted in fp32, as bf16's rounding would move them by whole pixels.
        logits, corners = self.transformer.predict(query_states.float())

        scores, labels = logits.softmax(-1)[..., :-1].max(-1)  # The last class is "no object".
        objects_per_frame = self.recipe.objects
        scores, best_queries = scores.topk(objects_per_frame)
        labels = labels.gather(1, best_queries)
        corners = corners.take_along_dim(best_queries[..., None], dim=1).clamp(0, 1)
        height, width = frames.shape[2:]
        features = _pool_boxes(maps, corners, height, width)

        # The scores are sorted, so a frame's first `count` objects are the good enough ones.
        counts = (scores >= self.recipe.min_score).sum(1).tolist()
        return [
            Detections(
                corners=corners[frame, :count],
                labels=labels[frame, :count],
                scores=scores[frame, :count],
                features=features[frame, :count],
            )
            for frame, count in enumerate(counts)
        ]


def _pool_boxes(maps: Tensor, corners: Tensor, height: int, width: int) -> Tensor:
    """Average the ResNet's maps (N, C, h, w) within each box, giving (N, K, C).

    `corners` (N, K, 4) are shares of a frame of `height` by `width` pixels.
    """
    in_cells = corners * corners.new_tensor([width, height, width, height]) / RESNET_STRIDE
    pooled = roi_align(maps.float(), list(in_cells), ROI_BINS, sampling_ratio=2, aligned=True)
    return pooled.mean((2, 3)).unflatten(0, corners.shape[:2])

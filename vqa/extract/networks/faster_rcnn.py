"""Faster R-CNN through detectron2, returning each detected box with its region's features.

A C4 model has the ResNet's last stage, `res5`, as its box head. FPN and DC5 models have an MLP.
"""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.data.transforms import ResizeShortestEdge
from detectron2.layers import FrozenBatchNorm2d
from detectron2.modeling import build_model
from detectron2.modeling.backbone.resnet import BottleneckBlock
from detectron2.structures import Boxes, Instances
from torch import Tensor, nn

from vqa.extract.networks.detections import Detections
from vqa.extract.networks.detectron2_weights import read_checkpoint
from vqa.extract.networks.folding import ConvAndNorm, FoldedBottleneck
from vqa.extract.networks.pixels import to_device
from vqa.extract.networks.precision import DTYPES, InPrecision, autocast
from vqa.extract.networks.regions import roi_align
from vqa.extract.networks.zoo import read_config
from vqa.model.backbones.pixels import resize
from vqa.pretrained.weights import load_all_weights

if TYPE_CHECKING:
    from vqa.extract.extractors.objects import FasterRcnnRecipe

# By device. A CPU is fastest while a batch's activations fit its cache.
BATCH_FRAMES = {"cpu": 1, "cuda": 8}
BATCH_REGIONS = {"cpu": 32, "cuda": 500}


class FasterRcnn:
    def __init__(
        self, recipe: "FasterRcnnRecipe", weights: Path, device: torch.device, precision: str
    ) -> None:
        """Build detectron2's Faster R-CNN, load its weights, and speed it up for inference."""
        self.recipe = recipe
        self.device = device
        self.dtype = DTYPES[precision]
        self.config = _inference_config(recipe)
        self.model = build_model(self.config).eval()
        load_all_weights(self.model, read_checkpoint(weights), weights, "the detector's config")
        _fold_bottlenecks(self.model, self.dtype)

        self.heads = self.model.roi_heads
        # A C4 model's box head is the ResNet's last stage. Other models have an MLP.
        self.is_c4 = hasattr(self.heads, "res5")
        pooler_type = self.config.MODEL.ROI_BOX_HEAD.POOLER_TYPE
        self.uses_fast_pooling = self.is_c4 and pooler_type == "ROIAlignV2"
        self.bin_step = 1  # RoIAlign computes every bin, or with 2 every second one.
        if self.uses_fast_pooling and self.config.MODEL.RESNETS.STRIDE_IN_1X1:
            self._move_stride_into_pooling()
        self.model.to(device)

    def _move_stride_into_pooling(self) -> None:
        """Pool only every second bin, and make the C4 head's first convolutions read every bin.

        Those are 1x1 convolutions of stride 2, so the result is the same for a quarter of the work.
        """
        first_block = self.heads.res5[0]
        if isinstance(first_block, InPrecision):  # Only a folded block is known to be so built.
            bottleneck: Any = first_block.module
            bottleneck.conv1.stride = (1, 1)
            bottleneck.shortcut.stride = (1, 1)
            self.bin_step = 2

    @torch.inference_mode()
    def __call__(self, pixels: np.ndarray) -> list[Detections]:
        """Detect the objects in each of the frames (N, H, W, 3)."""
        height, width = pixels.shape[1:3]
        max_side = self.config.INPUT.MAX_SIZE_TEST
        size = ResizeShortestEdge.get_output_shape(height, width, self.recipe.size, max_side)
        detections = []
        for batch in to_device(pixels, self.device).split(BATCH_FRAMES[self.device.type]):
            detections += self._detect(resize(batch, size))
        return detections

    def _detect(self, frames: Tensor) -> list[Detections]:
        """Run the model on resized RGB frames (N, 3, H, W).

        Its stages are called one by one, because its `forward` does not say which proposed region
        each detection came from, and that region's features are what we store.
        """
        if self.config.INPUT.FORMAT == "BGR":
            frames = frames.flip(1)
        images = self.model.preprocess_image([{"image": frame} for frame in frames])
        with autocast(self.device, self.dtype):
            maps = self.model.backbone(images.tensor.contiguous(memory_format=torch.channels_last))
        maps = {name: level.float() for name, level in maps.items()}
        proposals, _losses = self.model.proposal_generator(images, maps)

        level_names = self.heads.in_features if self.is_c4 else self.heads.box_in_features
        region_features = []
        for index, frame_proposals in enumerate(proposals):
            frame_maps = [maps[name][index : index + 1] for name in level_names]
            region_features.append(self._encode_regions(frame_maps, frame_proposals.proposal_boxes))

        predictor = self.heads.box_predictor
        predictions = predictor(torch.cat(region_features))
        instances, region_indices = predictor.inference(predictions, proposals)
        return list(map(self._to_detections, instances, region_indices, region_features))

    def _encode_regions(self, maps: list[Tensor], boxes: Boxes) -> Tensor:
        """Return the box head's feature vector for each proposed region of one frame."""
        if self.uses_fast_pooling:  # It takes the one map of a C4 model, as (H, W, C).
            maps = [maps[0][0].permute(1, 2, 0).to(self.dtype)]
        maps = [level.contiguous() for level in maps]
        features = []
        for corners in boxes.tensor.split(BATCH_REGIONS[self.device.type]):
            pooled = self._pool_regions(maps, corners)
            with autocast(self.device, self.dtype):
                if self.is_c4:
                    region_maps = self.heads.res5(pooled).permute(0, 2, 3, 1)
                    features.append(region_maps.float().mean((1, 2)))
                else:
                    features.append(self.heads.box_head(pooled).float().flatten(1))
        return torch.cat(features)

    def _pool_regions(self, maps: list[Tensor], corners: Tensor) -> Tensor:
        """Cut regions, given by their corners in pixels, out of one frame's maps with RoIAlign."""
        pooler = self.heads.pooler if self.is_c4 else self.heads.box_pooler
        if not self.uses_fast_pooling:
            return pooler(maps, [Boxes(corners)])
        # Our own faster RoIAlign, with the settings of detectron2's.
        settings = pooler.level_poolers[0]
        return roi_align(
            maps[0],
            corners * settings.spatial_scale,
            bins=settings.output_size[0],
            bin_step=self.bin_step,
            samples=settings.sampling_ratio,
        )

    def _to_detections(
        self, instances: Instances, region_indices: Tensor, region_features: Tensor
    ) -> Detections:
        """Pair one frame's detections with the features of their regions, and drop empty boxes.

        Non-maximum suppression works within each class, so one region can be detected under
        several labels. Unless the recipe is an old one, only the best of those is kept.
        """
        keep = instances.pred_boxes.nonempty()
        if self.recipe.distinct_regions:
            same_region = region_indices[:, None] == region_indices
            # Detections are sorted by score, so the lower triangle compares each with better ones.
            has_better_duplicate = (same_region & keep).tril(-1).any(1)
            keep &= ~has_better_duplicate
        kept = instances[keep]
        height, width = instances.image_size
        corners = kept.pred_boxes.tensor
        corners = corners / corners.new_tensor([width, height, width, height])
        features = region_features[region_indices[keep]]
        return Detections(
            corners=corners, labels=kept.pred_classes, scores=kept.scores, features=features
        )


def _inference_config(recipe: "FasterRcnnRecipe") -> CfgNode:
    """Read the recipe's detectron2 config, and apply the recipe's settings to it."""
    config = read_config(recipe.sources["config"])
    config.MODEL.DEVICE = "cpu"  # The model moves to its device after it is folded.
    config.MODEL.RPN.POST_NMS_TOPK_TEST = recipe.proposals
    config.MODEL.ROI_HEADS.SCORE_THRESH_TEST = recipe.min_score
    # A mask or keypoint model is a Faster R-CNN once those heads are left out.
    config.MODEL.MASK_ON = False
    config.MODEL.KEYPOINT_ON = False
    detections_needed = recipe.objects
    if recipe.distinct_regions:  # Each region may be detected once for every class.
        detections_needed *= config.MODEL.ROI_HEADS.NUM_CLASSES
    config.TEST.DETECTIONS_PER_IMAGE = max(config.TEST.DETECTIONS_PER_IMAGE, detections_needed)
    return config


def _fold_bottlenecks(module: nn.Module, dtype: torch.dtype) -> None:
    """Replace each plain bottleneck block within `module` by a folded one that runs in `dtype`.

    Folding merges each batch norm into its convolution, which makes inference faster.
    """
    for name, child in module.named_children():
        if _is_plain_bottleneck(child):
            setattr(module, name, InPrecision(_fold_bottleneck(child), dtype))
        else:
            _fold_bottlenecks(child, dtype)


def _is_plain_bottleneck(block: Any) -> bool:
    """Return whether a module is an ordinary bottleneck with batch norms, which can be folded."""
    if type(block) is not BottleneckBlock:
        return False
    return isinstance(block.conv1.norm, FrozenBatchNorm2d | nn.BatchNorm2d)


def _fold_bottleneck(block: BottleneckBlock) -> FoldedBottleneck:
    """Return a copy of a ResNet block with each batch norm merged into its convolution."""
    main_path = [ConvAndNorm(conv, conv.norm) for conv in (block.conv1, block.conv2, block.conv3)]
    shortcut = ConvAndNorm(block.shortcut, block.shortcut.norm) if block.shortcut else None
    return FoldedBottleneck(main_path, shortcut)

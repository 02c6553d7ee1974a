"""Faster R-CNN through detectron2, with each kept box paired with its feature row."""

import pickle
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from vqa.common.errors import VqaError
from vqa.extract.networks import resnet
from vqa.extract.networks.detections import Found
from vqa.extract.networks.pixels import resize, upload
from vqa.extract.networks.regions import roi_align
from vqa.extract.networks.zoo import read_config
from vqa.pretrained.weights import load_all, read_weights
from vqa.stores.features.store import Recipe

REGIONS = {"cpu": 32, "cuda": 500}  # at once; on a CPU, their activations stay in the cache


class _ArraysOnly(pickle.Unpickler):
    """The model zoo's files are pickles. This reads their arrays and refuses all else."""

    ALLOWED = frozenset(
        {
            ("collections", "OrderedDict"),
            ("_codecs", "encode"),
            ("numpy", "ndarray"),
            ("numpy", "dtype"),
            ("numpy._core.multiarray", "_reconstruct"),
            ("numpy._core.multiarray", "scalar"),
            ("numpy._core.numeric", "_frombuffer"),
        }
    )

    def find_class(self, module: str, name: str) -> Any:
        module = module.replace("numpy.core.", "numpy._core.")
        if (module, name) not in self.ALLOWED:
            raise pickle.UnpicklingError(f"it would run {module}.{name}")
        return super().find_class(module, name)


def _read_checkpoint(path: Path) -> dict[str, Tensor]:
    if path.suffix.lower() != ".pkl":
        return read_weights(path)
    try:
        with path.open("rb") as file:
            arrays = _ArraysOnly(file, encoding="latin1").load()["model"]
        return {name: torch.tensor(array) for name, array in arrays.items()}
    except Exception as error:
        raise VqaError(
            f"{path} is not a detectron2 checkpoint of plain arrays ({error}). Give "
            "--detector-weights a whole model-zoo .pkl, .pth or safetensors file."
        ) from error


def _fold(module: nn.Module, dtype: torch.dtype) -> None:
    """Swap each plain bottleneck for its folded form. Other blocks run as they are."""
    from detectron2.layers import FrozenBatchNorm2d
    from detectron2.modeling.backbone.resnet import BottleneckBlock

    for name, child in module.named_children():
        block: Any = child
        if type(block) is BottleneckBlock and isinstance(
            block.conv1.norm, FrozenBatchNorm2d | nn.BatchNorm2d
        ):
            main = [(conv, conv.norm) for conv in (block.conv1, block.conv2, block.conv3)]
            shortcut = (block.shortcut, block.shortcut.norm) if block.shortcut else None
            setattr(module, name, resnet.InPrecision(resnet.Bottleneck(main, shortcut), dtype))
        else:
            _fold(child, dtype)


def _plan_pooling(heads: Any, config: Any) -> int:
    """Every which bin the C4 head reads, or 0 to leave the pooling to detectron2.

    The head starts with 1x1 convolutions of stride 2, so three bins in four need no pooling.
    """
    if not hasattr(heads, "res5") or config.MODEL.ROI_BOX_HEAD.POOLER_TYPE != "ROIAlignV2":
        return 0
    first = heads.res5[0]
    if not (isinstance(first, resnet.InPrecision) and config.MODEL.RESNETS.STRIDE_IN_1X1):
        return 1
    block: Any = first.part
    block.conv1.stride = block.shortcut.stride = (1, 1)
    return 2


class FasterRcnn:
    def __init__(self, recipe: Recipe, weights: Path, device: torch.device, precision: str) -> None:
        from detectron2.modeling import build_model

        config = read_config(recipe["sources"]["config"])
        config.MODEL.DEVICE = "cpu"
        config.MODEL.RPN.POST_NMS_TOPK_TEST = recipe["proposals"]
        config.MODEL.ROI_HEADS.SCORE_THRESH_TEST = recipe["min_score"]
        # A mask or keypoint model is a Faster R-CNN once those heads are left out.
        config.MODEL.MASK_ON = config.MODEL.KEYPOINT_ON = False
        # Every class of a region may come before the next region.
        each = config.MODEL.ROI_HEADS.NUM_CLASSES if "regions" in recipe else 1
        config.TEST.DETECTIONS_PER_IMAGE = max(
            config.TEST.DETECTIONS_PER_IMAGE, each * recipe["objects"]
        )
        self.model = build_model(config).eval()
        load_all(self.model, _read_checkpoint(weights), weights, "the detector's config")
        self.recipe, self.device, self.dtype = recipe, device, resnet.DTYPES[precision]
        self.bgr, self.max_size = config.INPUT.FORMAT == "BGR", config.INPUT.MAX_SIZE_TEST
        _fold(self.model, self.dtype)
        self.bin_step = _plan_pooling(self.model.roi_heads, config)
        self.model.to(device)

    def _autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, self.dtype, enabled=self.dtype != torch.float32)

    @torch.inference_mode()
    def __call__(self, pixels: np.ndarray) -> list[Found]:
        from detectron2.data.transforms import ResizeShortestEdge

        size = ResizeShortestEdge.get_output_shape(
            *pixels.shape[1:3], self.recipe["size"], self.max_size
        )
        parts = upload(pixels, self.device).split(8 if self.device.type == "cuda" else 1)
        return [found for part in parts for found in self._detect(resize(part, size))]

    def _detect(self, levels: Tensor) -> list[Found]:
        model, heads = self.model, self.model.roi_heads
        images = model.preprocess_image(
            [{"image": image} for image in (levels.flip(1) if self.bgr else levels)]
        )
        with self._autocast():
            maps = model.backbone(images.tensor.contiguous(memory_format=torch.channels_last))
        maps = {name: value.float() for name, value in maps.items()}
        proposals, _ = model.proposal_generator(images, maps)
        rows = [
            self._region_features([maps[name][i : i + 1] for name in self._inputs()], found)
            for i, found in enumerate(proposals)
        ]
        # The ROI heads' own forward drops these indices.
        results, kept = heads.box_predictor.inference(
            heads.box_predictor(torch.cat(rows)), proposals
        )
        scale = levels.new_tensor([levels.shape[3], levels.shape[2]] * 2)
        frames = []
        for result, indices, features in zip(results, kept, rows, strict=True):
            real = result.pred_boxes.nonempty()
            if "regions" in self.recipe:  # Suppression is by class, so a region can come again.
                real &= ~((indices[:, None] == indices) & real).tril(-1).any(1)
            best = result[real]
            corners = best.pred_boxes.tensor / scale
            frames.append(Found(corners, best.pred_classes, best.scores, features[indices[real]]))
        return frames

    def _inputs(self) -> list[str]:
        heads = self.model.roi_heads
        return list(heads.in_features if hasattr(heads, "res5") else heads.box_in_features)

    def _region_features(self, maps: list[Tensor], proposals: Any) -> Tensor:
        heads, boxes = self.model.roi_heads, proposals.proposal_boxes
        if self.bin_step:
            cells = maps[0][0].permute(1, 2, 0).to(self.dtype).contiguous()
        else:
            maps = [value.contiguous() for value in maps]
        rows = []
        for corners in boxes.tensor.split(REGIONS[self.device.type]):
            if self.bin_step:
                pooler = heads.pooler.level_poolers[0]
                bins, scaled = pooler.output_size[0], corners * pooler.spatial_scale
                regions = roi_align(cells, scaled, bins, self.bin_step, pooler.sampling_ratio)
            else:
                pooler = heads.pooler if hasattr(heads, "res5") else heads.box_pooler
                regions = pooler(maps, [type(boxes)(corners)])
            with self._autocast():
                if hasattr(heads, "res5"):
                    rows.append(heads.res5(regions).permute(0, 2, 3, 1).float().mean((1, 2)))
                else:
                    rows.append(heads.box_head(regions).float().flatten(1))
        return torch.cat(rows)

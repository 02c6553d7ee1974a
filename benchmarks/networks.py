"""The frozen networks alone. Their speed does not depend on their weights, so none are fetched."""

import importlib.util
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import torch

from benchmarks.timing import Row, median_seconds
from vqa.common.hardware import best_precision
from vqa.extract.networks.folding import fold_resnet, in_mixed_precision
from vqa.extract.networks.precision import DTYPES
from vqa.model.backbones.resnet import ResNet50

if TYPE_CHECKING:
    from detectron2.config import CfgNode


def network(device: torch.device) -> Iterator[Row]:
    """Compare the folded ResNet-50, in the device's best precision, with the plain one in fp32."""
    precision = best_precision(device.type)
    image_count, batch_size = (256, 256) if device.type == "cuda" else (32, 8)
    plain = ResNet50().eval()
    folded = in_mixed_precision(fold_resnet(plain), DTYPES[precision]).to(device)
    plain.to(device)
    images = torch.randn(image_count, 3, 224, 224, device=device)
    channels_last = images.contiguous(memory_format=torch.channels_last)
    with torch.inference_mode():
        folded_seconds, plain_seconds = median_seconds(
            lambda: [folded(batch) for batch in channels_last.split(batch_size)],
            lambda: [plain(batch) for batch in images.split(batch_size)],
        )
    label = f"ResNet-50, {precision} against fp32"
    yield Row(label, image_count / folded_seconds, image_count / plain_seconds, "frames/s")


def detector(device: torch.device) -> Iterator[Row]:
    """Compare our Faster R-CNN, in each precision, with detectron2's `DefaultPredictor`."""
    if importlib.util.find_spec("detectron2") is None:
        print("Faster R-CNN is left out: detectron2 is not installed.")
        return
    from detectron2.engine import DefaultPredictor

    from vqa.extract.extractors.objects import FasterRcnnRecipe, ObjectExtractor
    from vqa.extract.networks import zoo
    from vqa.extract.networks.faster_rcnn import FasterRcnn
    from vqa.extract.recipes import RecipeOptions

    config = zoo.read_config(zoo.DEFAULT_CONFIG)
    config.MODEL.DEVICE = str(device)
    precisions = list(dict.fromkeys(["fp32", best_precision(device.type)]))
    with tempfile.TemporaryDirectory() as folder:
        weights = Path(folder, "weights.pth")
        _save_random_weights(config, weights)
        options = RecipeOptions(detector="faster-rcnn", detector_weights=weights)
        recipe = ObjectExtractor().resolve(options, None).recipe
        assert isinstance(recipe, FasterRcnnRecipe)
        detectors = [FasterRcnn(recipe, weights, device, precision) for precision in precisions]
        config.MODEL.WEIGHTS = str(weights)
        predictor = DefaultPredictor(config)

    frame_count = 15 if device.type == "cuda" else 1
    frames = np.random.default_rng(0).integers(0, 255, (frame_count, 270, 480, 3), np.uint8)
    baseline_seconds, *our_seconds = median_seconds(
        lambda: [predictor(frame) for frame in frames],
        *(partial(detect, frames) for detect in detectors),
        rounds=1,
    )
    for precision, seconds in zip(precisions, our_seconds, strict=True):
        label = f"Faster R-CNN R50-C4, {precision} against fp32"
        yield Row(label, seconds / frame_count, baseline_seconds / frame_count, "s a frame")


def _save_random_weights(config: "CfgNode", path: Path) -> None:
    """Save an untrained detector, with its norms scaled down so that activations stay finite."""
    from detectron2.modeling import build_model

    weights = build_model(config).state_dict()
    for key, tensor in weights.items():
        if key.endswith("norm.weight"):
            tensor.fill_(0.02 if "stem" in key else 0.5)
    torch.save({"model": weights}, path)

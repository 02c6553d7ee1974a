"""The frozen networks alone. Their speed does not depend on their weights, so none are fetched."""

import importlib.util
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
import torchvision

from benchmarks.timing import Row, race
from vqa.common.hardware import best_precision
from vqa.extract.networks import resnet


def network(device: torch.device) -> Iterator[Row]:
    best, gpu = best_precision(device.type), device.type == "cuda"
    plain = torchvision.models.resnet50().eval()
    ours = resnet.mixed(resnet.fold(plain), resnet.DTYPES[best]).to(device)
    plain = torch.nn.Sequential(*list(plain.children())[:-2]).to(device)
    images = torch.randn(256 if gpu else 32, 3, 224, 224, device=device)
    ready = images.contiguous(memory_format=torch.channels_last)
    with torch.inference_mode():
        times = race(
            lambda: list(map(ours, ready.split(256 if gpu else 8))),
            lambda: list(map(plain, images.split(256 if gpu else 8))),
        )
    yield Row(f"ResNet-50, {best} against fp32", *(len(images) / t for t in times), "frames/s")


def detector(device: torch.device) -> Iterator[Row]:
    if importlib.util.find_spec("detectron2") is None:
        print("Faster R-CNN is left out: detectron2 is not installed.")
        return
    from detectron2.engine import DefaultPredictor
    from detectron2.modeling import build_model

    from vqa.extract.networks import zoo
    from vqa.extract.networks.faster_rcnn import FasterRcnn
    from vqa.extract.recipes import RecipeOptions, object_recipe

    config = zoo.read_config(zoo.DEFAULT_CONFIG)
    config.MODEL.DEVICE = str(device)
    state = build_model(config).state_dict()
    for key, value in state.items():  # Keeps untrained activations finite.
        if key.endswith("norm.weight"):
            value.fill_(0.02 if "stem" in key else 0.5)
    frames = np.random.default_rng(0).integers(
        0, 255, (15 if device.type == "cuda" else 1, 270, 480, 3), np.uint8
    )
    with tempfile.TemporaryDirectory() as folder:
        config.MODEL.WEIGHTS = str(weights := Path(folder, "weights.pth"))
        torch.save({"model": state}, weights)
        recipe = object_recipe(
            RecipeOptions(detector="faster-rcnn", detector_weights=weights), {}
        ).recipe
        precisions = list(dict.fromkeys(["fp32", best_precision(device.type)]))
        ours = [FasterRcnn(recipe, weights, device, precision) for precision in precisions]
        theirs = DefaultPredictor(config)
    works = [lambda one=one: one(frames) for one in ours]
    slow, *fast = race(lambda: list(map(theirs, frames)), *works, rounds=1)
    for precision, seconds in zip(precisions, fast, strict=True):
        yield Row(
            f"Faster R-CNN R50-C4, {precision} against fp32",
            seconds / len(frames),
            slow / len(frames),
            "s a frame",
        )

"""Frames to grids of features: ResNet-50, or any timm model with a spatial feature map."""

import inspect
import math
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from vqa.common.errors import VqaError
from vqa.extract.networks import resnet
from vqa.extract.networks.pixels import IMAGENET, Normalise, resize, upload
from vqa.extract.recipes import RESNET50
from vqa.pretrained.weights import load_all, read_weights
from vqa.stores.features.store import Recipe


class _TimmMap(nn.Module):
    """A timm model's last feature map as (N, C, H, W), whatever layout it works in."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, images: Tensor) -> Tensor:
        features = self.model.forward_features(images)
        if features.ndim == 3:
            patches = features[:, getattr(self.model, "num_prefix_tokens", 0) :]
            side = math.isqrt(patches.shape[1])
            return patches.unflatten(1, (side, side)).permute(0, 3, 1, 2)
        channels_last = getattr(self.model, "output_fmt", "NCHW") == "NHWC"
        return features.permute(0, 3, 1, 2) if channels_last else features


def _timm_network(name: str, size: int, weights: Path) -> tuple[nn.Module, Any]:
    import timm

    try:
        resizable = timm.get_pretrained_cfg_value(name, "fixed_input_size")
        model = timm.create_model(name, num_classes=0, **({"img_size": size} if resizable else {}))
    except (RuntimeError, TypeError, AssertionError) as error:
        raise VqaError(
            f"timm cannot build {name} at {size} px ({error}). Give --backbone a name from "
            "timm.list_models(), and --grid-size a size that it takes."
        ) from error
    state = read_weights(weights)
    # timm's own filter resamples position embeddings to the image size.
    module = inspect.getmodule(model)
    if adapt := getattr(module, "checkpoint_filter_fn", None):
        state = adapt(state, model)
    load_all(model, state, weights, name)
    return _TimmMap(model), (model.pretrained_cfg["mean"], model.pretrained_cfg["std"])


def stored_grid(maps: Tensor, cells: int | None) -> Tensor:
    """(N, C, H, W) -> (N, h, w, C) in float16, averaged down to at most `cells` a side."""
    if cells and max(maps.shape[2:]) > cells:
        sides = min(cells, maps.shape[2]), min(cells, maps.shape[3])
        maps = functional.adaptive_avg_pool2d(maps.float(), sides)
    return maps.permute(0, 2, 3, 1).half()


def by_video(parts: dict[str, list[Tensor]], videos: list[np.ndarray]) -> list[dict[str, Any]]:
    """Batches of frames, cut into the videos that they came from."""
    cuts = [torch.cat(part).cpu().split([len(one) for one in videos]) for part in parts.values()]
    return [
        {name: one.numpy() for name, one in zip(parts, own, strict=True)}
        for own in zip(*cuts, strict=True)
    ]


class GridNetwork:
    def __init__(
        self, network: nn.Module, statistics: Any, recipe: Recipe, device: torch.device
    ) -> None:
        size = recipe["size"]
        self.size, self.cells, self.device = size, recipe.get("cells"), device
        self.network = network.eval().to(device)
        self.normalise = Normalise(*statistics).to(device)
        # A CPU is fastest while a batch's activations stay in its cache.
        self.batch = max(1, (256 if device.type == "cuda" else 4) * 224**2 // size**2)

    @classmethod
    def load(
        cls, recipe: Recipe, weights: Path, device: torch.device, precision: str
    ) -> "GridNetwork":
        name, size, dtype = recipe["backbone"], recipe["size"], resnet.DTYPES[precision]
        if name == RESNET50:
            network = resnet.load_resnet50(read_weights(weights), weights)
            return cls(resnet.mixed(network, dtype), IMAGENET, recipe, device)
        other, statistics = _timm_network(name, size, weights)
        grids = cls(resnet.InPrecision(other, dtype), statistics, recipe, device)
        try:
            grids([np.zeros((1, size, size, 3), np.uint8)])
        except (RuntimeError, AssertionError, AttributeError) as error:
            raise VqaError(
                f"{name} gives no spatial feature map at {size} px ({error}). Choose another "
                "--backbone or --grid-size."
            ) from error
        return grids

    @torch.inference_mode()
    def __call__(self, videos: list[np.ndarray]) -> list[dict[str, Any]]:
        """For each video's frames (T, H, W, 3), `features` (T, h, w, C). Batches span videos."""
        size = self.size, self.size
        levels = torch.cat([resize(upload(one, self.device), size) for one in videos])
        maps = [
            stored_grid(self.network(self.normalise(part, torch.float32)), self.cells)
            for part in levels.split(self.batch)
        ]
        return by_video({"features": maps}, videos)

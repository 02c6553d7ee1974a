"""Frames to grids and pooled vectors, by a `transformers` model and its own preprocessing."""

import inspect
import math
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from vqa.common.errors import VqaError
from vqa.extract.networks.grids import by_video, stored_grid
from vqa.extract.networks.packed import pack
from vqa.extract.networks.pixels import upload
from vqa.extract.networks.resnet import DTYPES
from vqa.pretrained import models as pretrained
from vqa.stores.features.store import Recipe


def _feature_map(states: Tensor, side: int | None) -> Tensor:
    """A convolutional map as it is; a transformer's patches, less the tokens before them."""
    if states.ndim == 4:
        return states
    side = side or math.isqrt(states.shape[1])
    return states[:, -side * side :].unflatten(1, (side, side)).permute(0, 3, 1, 2)


def _resized(processor: Any, size: int) -> dict[str, Any]:
    """The processor's own steps, towards another size."""
    square = {"height": size, "width": size}
    if getattr(processor, "do_center_crop", False):
        return {"size": {"shortest_edge": size}, "crop_size": square}
    return {"size": {"shortest_edge": size} if processor.size.get("shortest_edge") else square}


class HubBackbone:
    def __init__(self, recipe: Recipe, folder: Path, device: torch.device, precision: str) -> None:
        self.processor = pretrained.load("AutoImageProcessor", folder, "--backbone")
        model = pretrained.load_model("AutoModel", folder, "--backbone")
        self.device, self.dtype, self.cells = device, DTYPES[precision], recipe["cells"]
        self.encode = getattr(model, "get_image_features", model.forward)
        self.patch = getattr(getattr(model.config, "vision_config", model.config), "patch_size", 0)
        if getattr(model.config, "depths", None):  # Each stage merges the patches before it.
            self.patch = 0
        self.sizes = _resized(self.processor, recipe["size"]) if recipe["size"] else {}
        stretches = "interpolate_pos_encoding" in inspect.signature(self.encode).parameters
        self.how = {"interpolate_pos_encoding": True} if self.sizes and stretches else {}
        if hasattr(model, "text_model"):
            del model.text_model
        if device.type == "cpu":
            pack(model, self.dtype)
        model.to(device)
        # A CPU is fastest while a batch's activations stay in its cache.
        self.batch = 256 if device.type == "cuda" else 4
        try:
            self([np.zeros((1, 64, 64, 3), np.uint8)])
        except (RuntimeError, ValueError, TypeError, AttributeError) as error:
            raise VqaError(
                f"{recipe['sources']['weights']} gives no spatial feature map ({error}). Choose "
                "another --backbone or --grid-size."
            ) from error

    def _images(self, pixels: np.ndarray) -> Tensor:
        frames = upload(pixels, self.device)
        return self.processor(
            images=frames, input_data_format="channels_first", return_tensors="pt", **self.sizes
        )["pixel_values"].to(self.device)

    @torch.inference_mode()
    def __call__(self, videos: list[np.ndarray]) -> list[dict[str, Any]]:
        """For each video's frames (T, H, W, 3): `features` (T, h, w, C) and `pooled` (T, D)."""
        parts: dict[str, list[Tensor]] = {"features": []}
        for images in torch.cat(list(map(self._images, videos))).split(self.batch):
            with torch.autocast(self.device.type, self.dtype, enabled=self.dtype != torch.float32):
                output = self.encode(pixel_values=images, **self.how)
            side = images.shape[-1] // self.patch if self.patch else None
            maps = _feature_map(output.last_hidden_state, side)
            parts["features"].append(stored_grid(maps, self.cells))
            if (pooled := getattr(output, "pooler_output", None)) is not None:
                parts.setdefault("pooled", []).append(pooled.flatten(1).half())
        return by_video(parts, videos)

"""Grids and pooled vectors from a `transformers` model, with the model's own preprocessing."""

import inspect
import math
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from vqa.extract.networks.feature_maps import BATCH_FRAMES, split_by_clip, to_stored_grids
from vqa.extract.networks.image_processors import ImageProcessor
from vqa.extract.networks.packed import pack
from vqa.extract.networks.pixels import to_device
from vqa.extract.networks.precision import DTYPES, autocast
from vqa.extract.networks.support import unsupported_backbone
from vqa.model.backbones.timm_features import patches_to_map
from vqa.pretrained import models as pretrained

if TYPE_CHECKING:
    from vqa.extract.extractors.grids import HubRecipe


class HubBackbone:
    """The image encoder of a `transformers` model, with its image processor."""

    def __init__(
        self, recipe: "HubRecipe", folder: Path, device: torch.device, precision: str
    ) -> None:
        """Load a `transformers` image encoder and its image processor, and check that they work."""
        self.recipe = recipe
        self.device = device
        self.dtype = DTYPES[precision]
        self.processor = ImageProcessor(recipe.sources["weights"], folder, recipe.size)
        model = pretrained.load_model("AutoModel", folder, option="--backbone")
        # A model of images and text, such as SigLIP, has a method for the image side alone.
        self.encode = getattr(model, "get_image_features", model.forward)
        self.patch_size = _output_patch_size(model.config)

        self.encode_options = {}
        # At another size than its own, a vision transformer must resize its position embeddings.
        if recipe.size and "interpolate_pos_encoding" in inspect.signature(self.encode).parameters:
            self.encode_options["interpolate_pos_encoding"] = True

        if hasattr(model, "text_model"):
            del model.text_model  # Extraction does not use it, so this frees its memory.
        if device.type == "cpu":
            # Swap in linear layers that are faster on a CPU.
            pack(model, self.dtype)
        model.to(device)
        self._require_feature_map()

    @torch.inference_mode()
    def __call__(self, clips: list[np.ndarray]) -> list[dict[str, np.ndarray]]:
        """Return `features` (T, h, w, C) for each clip's frames (T, H, W, 3).

        If the model has a pooled output, that is returned too, as `pooled` (T, D).
        """
        images = torch.cat([self._preprocess(pixels) for pixels in clips])
        grids = []
        pooled_vectors = []
        for batch in images.split(BATCH_FRAMES[self.device.type]):
            with autocast(self.device, self.dtype):
                output = self.encode(pixel_values=batch, **self.encode_options)
            maps = self._to_feature_maps(output.last_hidden_state, image_side=batch.shape[-1])
            grids.append(to_stored_grids(maps, self.recipe.cells))
            if getattr(output, "pooler_output", None) is not None:
                pooled_vectors.append(output.pooler_output.flatten(1).half())

        outputs = [{"features": features} for features in split_by_clip(grids, clips)]
        if pooled_vectors:
            for arrays, pooled in zip(outputs, split_by_clip(pooled_vectors, clips), strict=True):
                arrays["pooled"] = pooled
        return outputs

    def _preprocess(self, pixels: np.ndarray) -> Tensor:
        """Turn frames (T, H, W, 3) into the model's input, with its own image processor."""
        frames = to_device(pixels, self.device)
        if self.recipe.framing:  # The processor's own resizing would crop the frame.
            return self.processor.process_whole(frames)
        return self.processor.process(frames)

    def _to_feature_maps(self, hidden_states: Tensor, image_side: int) -> Tensor:
        """Return the last hidden states as maps (N, C, h, w), without any class tokens."""
        if hidden_states.ndim == 4:  # A convolutional model gives maps already.
            return hidden_states
        if self.patch_size:
            side = image_side // self.patch_size
        else:
            side = math.isqrt(hidden_states.shape[1])
        # Class tokens come first, so the patches are the last side * side tokens.
        return patches_to_map(hidden_states[:, -side * side :], side)

    def _require_feature_map(self) -> None:
        """Run a black frame through the model, and refuse a model that gives no feature map."""
        try:
            self([np.zeros((1, 64, 64, 3), np.uint8)])
        except torch.OutOfMemoryError:
            raise
        except (RuntimeError, ValueError, TypeError, AttributeError) as error:
            at_size = f" at --grid-size {self.recipe.size}" if self.recipe.size else ""
            reason = f"it gives no grid of features for an image{at_size}"
            raise unsupported_backbone(self.recipe.sources["weights"], reason) from error


def _output_patch_size(config: Any) -> int | None:
    """Return the side in pixels that one output token covers, if the model's config gives it."""
    if getattr(config, "depths", None):
        return None  # A model with stages, such as Swin, merges its patches on the way.
    vision_config = getattr(config, "vision_config", config)
    return getattr(vision_config, "patch_size", None)

"""Running a `transformers` model's image processor, and finding out what it does to a frame."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional

from vqa.extract.networks.pixels import to_device
from vqa.extract.networks.support import unsupported_backbone
from vqa.pretrained import models as pretrained
from vqa.pretrained.hub import summarise_error

_PROBE_SIDE = 256
_PROBE_EDGE = 2  # in pixels, which is less than any processor's crop takes off


class ImageProcessor:
    """A model's own preprocessing, for images of `size` px, or of its own size if that is None."""

    def __init__(self, name: str, folder: Path, size: int | None) -> None:
        """Load a model's image processor, and try it on a black frame to learn its output size.

        `size` replaces the model's own input size. `name` is the model's name in error messages.
        """
        self._processor = pretrained.from_local_folder(
            "AutoImageProcessor", folder, option="--backbone"
        )
        try:
            self._options = _options_for_size(self._processor, size) if size else {}
            probe = self._process_probe(np.zeros((_PROBE_SIDE, _PROBE_SIDE, 3), np.uint8))
        except (RuntimeError, ValueError, TypeError, AttributeError, LookupError) as error:
            reason = f"its processor cannot prepare a frame ({summarise_error(error, 200)})"
            raise unsupported_backbone(name, reason) from error
        if probe.ndim != 4 or probe.shape[:2] != (1, 3):
            raise unsupported_backbone(name, "it reads clips, tiles or patches, and not one image")
        self._output_size = (size, size) if size else tuple(probe.shape[2:])

    def process(self, frames: Tensor) -> Tensor:
        """Turn uint8 frames (T, 3, H, W) into model input as the library does, with any crop."""
        return self._run(frames, self._options)

    def process_whole(self, frames: Tensor) -> Tensor:
        """Turn uint8 frames (T, 3, H, W) into the model's input, resizing them without a crop."""
        is_bilinear = getattr(self._processor, "resample", None) == Image.Resampling.BILINEAR
        mode = "bilinear" if is_bilinear else "bicubic"
        if frames.device.type == "cpu":  # Only the CPU can interpolate uint8.
            resized = functional.interpolate(frames, self._output_size, mode=mode, antialias=True)
        else:
            floats = frames.float()
            resized = functional.interpolate(floats, self._output_size, mode=mode, antialias=True)
            resized = resized.round_().clamp_(0, 255).byte()
        return self._run(resized, {"do_resize": False, "do_center_crop": False})

    def keeps_whole_frame(self) -> bool:
        """Return whether the processor itself fits all of a wide frame into the model's input.

        This is tried out, since each family of processors has its own settings for cropping.
        """
        black = np.zeros((_PROBE_SIDE, 2 * _PROBE_SIDE, 3), np.uint8)
        marked = black.copy()
        marked[:, :_PROBE_EDGE] = 255
        processed = self._process_probe(black)
        if processed.shape[2:] != self._output_size:
            return False
        # The white stripe at the left edge changes the output only if it was not cropped off.
        return not torch.equal(processed, self._process_probe(marked))

    def _process_probe(self, pixels: np.ndarray) -> Tensor:
        return self.process(to_device(pixels[None], torch.device("cpu")))

    def _run(self, frames: Tensor, options: dict[str, Any]) -> Tensor:
        """Call the `transformers` processor on frames (T, 3, H, W), and return its pixel values."""
        processed = self._processor(
            images=frames, input_data_format="channels_first", return_tensors="pt", **options
        )
        return processed["pixel_values"].to(frames.device)


def _options_for_size(processor: Any, size: int) -> dict[str, Any]:
    """Return the arguments that make an image processor resize and crop as usual, but to `size`."""
    square = {"height": size, "width": size}
    if getattr(processor, "do_center_crop", False):
        return {"size": {"shortest_edge": size}, "crop_size": square}
    if processor.size.get("shortest_edge"):
        return {"size": {"shortest_edge": size}}
    return {"size": square}

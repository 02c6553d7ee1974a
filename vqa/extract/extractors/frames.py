"""`--features frames`: the sampled frames themselves, for models that read pixels."""

import io
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

from vqa.extract.extractors.base import Extractor, FeatureSpec, Network
from vqa.extract.inputs import FrameRequest
from vqa.extract.recipes import FrameRecipe, RecipeOptions, option_or
from vqa.media.frames import Frames
from vqa.media.sampling import shrink_to_fit
from vqa.stores.features.frames import StoredFrames
from vqa.stores.features.store import Recipe

if TYPE_CHECKING:
    import torch


@dataclass(frozen=True, kw_only=True)
class JpegRecipe(FrameRecipe):
    """Frames as JPEG files, with their colours at full resolution."""

    frames: int = 16
    size: int = 512  # A frame with a longer side, in pixels, is shrunk to this. None is enlarged.
    quality: int = 95


class FrameExtractor(Extractor[JpegRecipe]):
    name = "frames"
    kind = "frames"

    def parse_recipe(self, stored: Recipe) -> JpegRecipe:
        return JpegRecipe.from_stored(stored)

    def resolve(self, options: RecipeOptions, pinned: JpegRecipe | None) -> FeatureSpec[JpegRecipe]:
        """Build the recipe from the options. The set's `pinned` recipe fills in missing ones."""
        defaults = pinned or JpegRecipe()
        recipe = JpegRecipe(
            size=option_or(options.frame_size, defaults.size),
            quality=defaults.quality,
            **defaults.frame_settings(options.frame_count, options.folder_fps),
        )
        return FeatureSpec(extractor=self, recipe=recipe)

    def input_request(self, recipe: JpegRecipe) -> FrameRequest:
        return recipe.frame_request()

    def load_network(
        self, spec: FeatureSpec[JpegRecipe], device: "torch.device", precision: str
    ) -> Network:
        """Return the function that compresses frames. There is no network to load."""
        return partial(_compress_clips, spec.recipe)


def _compress_clips(recipe: JpegRecipe, clips: Sequence[Frames]) -> list[StoredFrames]:
    return [
        StoredFrames.from_files(
            files=[_compress_frame(recipe, frame) for frame in clip.pixels],
            seconds=clip.seconds,
            interval=np.array(clip.interval, np.float64),
        )
        for clip in clips
    ]


def _compress_frame(recipe: JpegRecipe, pixels: np.ndarray) -> bytes:
    """Shrink one RGB frame to the recipe's size, and return it as the bytes of a JPEG file."""
    picture = Image.fromarray(pixels)
    size = shrink_to_fit(picture.width, picture.height, recipe.size)
    file = io.BytesIO()
    picture.resize(size, Image.Resampling.LANCZOS).save(
        file, format="JPEG", quality=recipe.quality, subsampling="4:4:4"
    )
    return file.getvalue()

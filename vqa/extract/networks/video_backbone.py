"""Grids and pooled vectors from a `transformers` video model.

Shapes: N clips, T frames or tubelets in a clip, P patches in a frame, and C channels.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from vqa.extract.networks.feature_maps import BATCH_FRAMES, to_stored_grids
from vqa.extract.networks.packed import pack
from vqa.extract.networks.pixels import to_device
from vqa.extract.networks.precision import DTYPES, autocast
from vqa.media.sampling import Clips
from vqa.model.backbones.timm_features import patches_to_map
from vqa.pretrained import folders
from vqa.pretrained import models as pretrained
from vqa.stores.features.kinds import Grids

if TYPE_CHECKING:
    from vqa.extract.extractors.motion import MotionRecipe


class VideoBackbone:
    """The encoder of a video model, which turns each clip into one grid."""

    def __init__(
        self, recipe: "MotionRecipe", folder: Path, device: torch.device, precision: str
    ) -> None:
        """Load a video model, and learn from its processor how it normalises colours."""
        self.recipe = recipe
        self.device = device
        self.dtype = DTYPES[precision]
        black, white = _normalised_black_and_white(folder).to(device)
        self.black = black
        self.step_per_level = (white - black) / 255
        self.model = pretrained.load_model("AutoModel", folder, option="--backbone")
        for unused_part in ("text_model", "predictor"):
            if hasattr(self.model, unused_part):
                delattr(self.model, unused_part)
        if device.type == "cpu":
            pack(self.model, self.dtype)  # Swap in linear layers that are faster on a CPU.
        self.model.to(device)

    def __call__(self, videos: Sequence[Clips]) -> list[Grids]:
        """Return the grids of each video or span, with the times that were sampled."""
        return [self._encode_video(clips) for clips in videos]

    @torch.inference_mode()
    def _encode_video(self, clips: Clips) -> Grids:
        """Return a grid for each clip. A clip that a short video repeats is computed once."""
        _, distinct, original_rows = np.unique(
            clips.rows, axis=0, return_index=True, return_inverse=True
        )
        batch_size = max(1, BATCH_FRAMES[self.device.type] // self.recipe.clip_frames)
        grids = []
        pooled_vectors = []
        for first in range(0, len(distinct), batch_size):
            pixels = clips.pixels(distinct[first : first + batch_size])
            with autocast(self.device, self.dtype):
                output = self._run_model(self._normalise(pixels))
            maps = self._average_over_time(output.last_hidden_state.float(), len(pixels))
            grids.append(to_stored_grids(maps, self.recipe.cells))
            if getattr(output, "pooler_output", None) is not None:
                pooled_vectors.append(output.pooler_output.half())

        rows = original_rows.ravel()
        start, end = clips.interval
        return Grids(
            features=torch.cat(grids).cpu().numpy()[rows],
            seconds=start + (np.arange(len(rows)) + 0.5) * (end - start) / len(rows),
            pooled=torch.cat(pooled_vectors).cpu().numpy()[rows] if pooled_vectors else None,
        )

    def _normalise(self, pixels: np.ndarray) -> Tensor:
        """Turn uint8 clips (N, T, height, width, 3) into floats (N, T, 3, height, width)."""
        frames = to_device(pixels.reshape(-1, *pixels.shape[2:]), self.device).contiguous()
        normalised = frames.float().mul_(self.step_per_level).add_(self.black)
        return normalised.unflatten(0, pixels.shape[:2])

    def _run_model(self, clips: Tensor) -> Any:
        if self.recipe.backbone == "xclip":
            return self.model.get_video_features(pixel_values=clips)
        if self.recipe.backbone == "vjepa2":
            return self.model.encoder(pixel_values_videos=clips)
        return self.model(pixel_values=clips)

    def _average_over_time(self, tokens: Tensor, clip_count: int) -> Tensor:
        """Turn the last hidden states into maps (N, C, rows, columns), without class tokens."""
        config = getattr(self.model.config, "vision_config", self.model.config)
        is_vivit = self.recipe.backbone == "vivit"
        side = self.recipe.size // (config.tubelet_size[-1] if is_vivit else config.patch_size)
        class_token_count = tokens.shape[1] % side**2
        tokens = tokens[:, class_token_count:]
        channels = tokens.shape[-1]
        if self.recipe.backbone == "timesformer" and config.attention_type != "space_only":
            patches = tokens.reshape(clip_count, side**2, -1, channels).mean(2)  # from (N, P, T, C)
        else:
            patches = tokens.reshape(clip_count, -1, side**2, channels).mean(1)  # from (N, T, P, C)
        return patches_to_map(patches, side)


def _normalised_black_and_white(folder: Path) -> Tensor:
    """Return what the model's processor makes of a black and of a white pixel, as (2, 3, 1, 1).

    Each family has its own settings for rescaling, but all map the levels between these linearly.
    """
    frames = np.zeros((2, 64, 64, 3), np.uint8)
    frames[1] = 255
    if folders.video_processor_settings(folder):
        processor = pretrained.from_local_folder("AutoVideoProcessor", folder, option="--backbone")
        outputs = processor(videos=[frames], do_sample_frames=False, return_tensors="pt")
    else:
        processor = pretrained.from_local_folder("AutoImageProcessor", folder, option="--backbone")
        outputs = processor(images=list(frames), return_tensors="pt")
    (pixel_values,) = outputs.values()
    return pixel_values.reshape(2, 3, -1).median(-1).values[:, :, None, None]

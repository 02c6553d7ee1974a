"""Motion: grids from a `transformers` video model, which reads a clip around each sampled time."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from vqa.common.errors import VqaError
from vqa.extract.networks.support import require_known_video_model, video_config
from vqa.extract.recipes import FrameRecipe, RecipeOptions
from vqa.pretrained import folders, hub

# A config does not give the frame rate that its model was trained at, so each family's published
# rate is listed here. Kinetics has 30 frames a second, of which the models took every nth.
_FPS_BY_MODEL_TYPE = {
    "videomae": 30 / 4,
    "vivit": 30 / 2,
    "vjepa2": 4.0,
    "timesformer": 30 / 32,
    "xclip": 30 / 4,  # It was trained on frames spread over whole videos, at no fixed rate.
}
_TIMESFORMER_FPS_BY_CLIP_FRAMES = {16: 30 / 16, 96: 30 / 4}  # TimeSformer-HR and TimeSformer-L


@dataclass(frozen=True, kw_only=True)
class MotionRecipe(FrameRecipe):
    """Grids from a video model: one for each clip, which is the mean over the clip's frames."""

    frames: int = 8  # the number of sampled times, each of which gets a clip
    library: str = "transformers"
    backbone: str = ""  # the `model_type` in its config
    weights_sha256: str = ""
    text_tower: bool = False  # The model can encode text too.
    clip_frames: int = 0
    clip_fps: float = 0.0
    size: int = 0  # Whole frames are resized to a square with this side.
    cells: int = 4  # Grids are pooled to this many rows and columns.
    preprocessing: dict[str, Any] = field(default_factory=dict)  # its processor's config


def resolve_video_model(
    source: str, config: dict[str, Any], options: RecipeOptions, pinned: MotionRecipe | None
) -> tuple[MotionRecipe, Path]:
    """Return the recipe and the folder of a video model, which is downloaded if need be.

    `config` is the model's. `pinned` is the recipe that the feature set already has, if any.
    """
    require_known_video_model(source, config, known_types=list(_FPS_BY_MODEL_TYPE))
    vision_config = video_config(config)
    size = vision_config.get("crop_size") or vision_config.get("image_size", 224)
    if options.grid_size not in (None, size):
        raise VqaError(f"{source} reads only frames of {size} px. Leave out --grid-size.")
    source = hub.pinned_source(source, option="--backbone", needs="video processor")
    folder = hub.pretrained_folder(source, option="--backbone", needs="video processor")
    processor = folders.video_processor_settings(folder) or folders.image_processor_settings(folder)
    clip_frames = vision_config.get("num_frames") or vision_config["frames_per_clip"]
    defaults = pinned or MotionRecipe()
    recipe = MotionRecipe(
        backbone=config["model_type"],
        weights_sha256=hub.weights_hash(folder),
        text_tower="text_config" in config,
        clip_frames=clip_frames,
        clip_fps=processor.get("fps") or _published_fps(config["model_type"], clip_frames),
        size=size,
        cells=options.grid_cells or defaults.cells,
        preprocessing={key: processor[key] for key in processor if not key.startswith("_")},
        sources={"weights": source},
        **defaults.frame_settings(options.grid_frames, options.folder_fps),
    )
    return recipe, folder


def _published_fps(model_type: str, clip_frames: int) -> float:
    """Return the frame rate of the clips that a family of models was trained on."""
    if model_type == "timesformer" and clip_frames in _TIMESFORMER_FPS_BY_CLIP_FRAMES:
        return _TIMESFORMER_FPS_BY_CLIP_FRAMES[clip_frames]
    return _FPS_BY_MODEL_TYPE[model_type]

"""Recipes, which record everything that decides a feature set's values, and their options.

An option that is left out takes its value from the set's pinned recipe, which is the one in the
store, and otherwise from the default.
"""

from collections.abc import Sequence
from dataclasses import MISSING, asdict, dataclass, field, fields
from pathlib import Path
from typing import Any, Self, TypedDict, TypeVar

from vqa.common.errors import RecipeError, VqaError
from vqa.extract.inputs import ClipRequest, FrameRequest
from vqa.media.frames import MAX_FRAMES
from vqa.media.reading_rules import ReadingRule, rules_lacking
from vqa.media.sampling import FOLDER_FPS, ClipSampling, DecodeSettings
from vqa.stores.features.store import Recipe

T = TypeVar("T")

DETECTORS = ("auto", "faster-rcnn", "detr")
MAX_SIDE = 1344  # Frames are shrunk to this as they are decoded, so 4K needs no more memory.
_OPTION_RANGES = {
    "grid_frames": (1, MAX_FRAMES),
    "object_frames": (1, MAX_FRAMES),
    "frame_count": (1, MAX_FRAMES),
    "frame_size": (32, MAX_SIDE),
    "grid_size": (32, MAX_SIDE),
    "grid_cells": (1, 96),
    "object_size": (32, MAX_SIDE),
    "objects": (1, 100),
    "proposals": (1, 10_000),
    "min_score": (0, 1),
    "folder_fps": (0.001, 1000),
}


@dataclass(frozen=True, kw_only=True)
class RecipeOptions:
    """The flags of `vqa extract` that go into recipes. None means that a flag was left out."""

    backbone: str | Sequence[str] | None = None
    backbone_weights: Path | str | None = None
    grid_frames: int | None = None
    grid_size: int | None = None
    grid_cells: int | None = None
    detector: str = "auto"
    detector_config: Path | str | None = None
    detector_weights: Path | str | None = None
    object_frames: int | None = None
    objects: int | None = None
    object_size: int | None = None
    proposals: int | None = None
    min_score: float | None = None
    frame_count: int | None = None
    frame_size: int | None = None
    audio_encoder: Path | str | None = None
    transcriber: Path | str | None = None
    subtitles: Path | str | None = None
    folder_fps: float | None = None

    def __post_init__(self) -> None:
        """Refuse a numeric option that is out of its range, and an unknown detector."""
        for name, (low, high) in _OPTION_RANGES.items():
            value = getattr(self, name)
            if value is not None and not low <= value <= high:
                flag = "--" + name.replace("_", "-")
                raise VqaError(f"{flag} must be from {low} to {high}, not {value}.")
        if self.detector not in DETECTORS:
            raise VqaError(f"--detector is one of {', '.join(DETECTORS)}, not {self.detector}.")

    @property
    def backbones(self) -> list[str]:
        """The values of `--backbone`, which may be repeated."""
        if not self.backbone:
            return []
        return [self.backbone] if isinstance(self.backbone, str) else list(self.backbone)


def optional_key(default: Any = None) -> Any:
    """Declare a recipe field whose key is absent from the stored recipe when its value is None.

    A field that is added to a recipe later must be declared so, to leave older sets as they are.
    """
    return field(default=default, metadata={"optional_key": True})


@dataclass(frozen=True, kw_only=True)
class BaseRecipe:
    """The typed form of a stored recipe. Its fields are the stored keys, and hold JSON values.

    Values are never converted: recipes are hashed as JSON, in which 3 and 3.0 differ.
    """

    # Where the files were read from. Comparisons ignore this, so that the files may move.
    sources: dict[str, Any] = field(default_factory=dict)

    @property
    def lacking_rules(self) -> list[ReadingRule]:
        """The rules of decoding that are newer than this recipe, whose videos it must refuse."""
        return []

    def to_stored(self) -> Recipe:
        """Return the plain dict that stores and runs hold."""
        stored = asdict(self)
        for recipe_field in fields(self):
            if recipe_field.metadata.get("optional_key") and stored[recipe_field.name] is None:
                del stored[recipe_field.name]
        return stored

    @classmethod
    def from_stored(cls, stored: Recipe) -> Self:
        """Build the typed recipe from a stored one. Keys that are not fields are left out."""
        values = {}
        for recipe_field in fields(cls):
            name = recipe_field.name
            if name in stored:
                values[name] = stored[name]
            # Its absence means None, and not the default that a new recipe would get.
            elif recipe_field.metadata.get("optional_key"):
                values[name] = None
            elif recipe_field.default is MISSING and recipe_field.default_factory is MISSING:
                raise RecipeError(f"The stored recipe lacks {name}. Extract with another --name.")
        return cls(**values)


class FrameSettings(TypedDict):
    frames: int
    folder_fps: float
    hdr: str | None
    clock: str | None
    transparency: str | None


@dataclass(frozen=True, kw_only=True)
class FrameRecipe(BaseRecipe):
    """The part of a recipe that says how frames are sampled."""

    frames: int = 32
    frame_rule: str = "segment midpoints"
    max_side: int = MAX_SIDE
    folder_fps: float = FOLDER_FPS
    # One key for each of `READING_RULES`. A set that is older than a rule lacks its key.
    hdr: str | None = optional_key("tone-mapped")
    clock: str | None = optional_key("a player's")
    transparency: str | None = optional_key("over white")

    @property
    def lacking_rules(self) -> list[ReadingRule]:
        return rules_lacking(self.to_stored())

    def frame_request(self) -> FrameRequest:
        return FrameRequest(self.frames, DecodeSettings(self.max_side, self.folder_fps))

    def clip_request(self, frames_per_clip: int, fps: float, size: int) -> ClipRequest:
        """Ask for a clip of square frames around each time at which a frame would be sampled."""
        sampling = ClipSampling(self.frames, frames_per_clip, fps, width=size, height=size)
        return ClipRequest(sampling, self.frame_request().settings)

    def frame_settings(self, frames: int | None, folder_fps: float | None) -> FrameSettings:
        """Return the frame fields for a new recipe: the given options, or else this recipe's."""
        return {
            "frames": option_or(frames, self.frames),
            "folder_fps": option_or(folder_fps, self.folder_fps),
            "hdr": self.hdr,
            "clock": self.clock,
            "transparency": self.transparency,
        }


def option_or(option: T | None, fallback: T) -> T:
    """Return the option's value, even if that is 0, or `fallback` if the option was left out."""
    return fallback if option is None else option

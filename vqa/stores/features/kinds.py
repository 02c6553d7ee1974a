"""The kinds of feature that a set may hold, as one video's arrays."""

import hashlib
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from vqa.common.errors import VqaError

Kind = Literal["grids", "objects", "vectors"]
DEFAULT_SETS: tuple[Kind, ...] = ("grids", "objects")  # Each is named after its kind.
PARTS = ("seconds", "pooled", "boxes", "labels", "scores", "valid")  # beside `features`
NOT_FEATURES = ("work", "inputs", "failures", "records", "parses")


def listed(given: str | Sequence[str] | None) -> list[str]:
    """Names of sets, from one value with commas or from several."""
    values = [given] if isinstance(given, str) else given or ()
    return [one.strip().lower() for value in values for one in value.split(",") if one.strip()]


def set_name(name: str, kind: Kind | None = None) -> str:
    """A feature set's name as it is stored, which is in lower case."""
    name = name.strip().lower()
    if not re.fullmatch(r"[^\W_][\w.-]{0,63}", name) or name in (*NOT_FEATURES, "zarr.json"):
        raise VqaError(
            f"{name!r} cannot name a feature set. Use up to 64 letters, digits, dots and dashes, "
            f"and none of: {', '.join(NOT_FEATURES)}."
        )
    if name.endswith(tuple(f"_{part}" for part in PARTS)):
        raise VqaError(f"An export would mistake {name} for part of another set. Choose another.")
    if kind and name in DEFAULT_SETS and name != kind:
        raise VqaError(f"The name {name} is kept for {name}, and these are {kind}. Choose another.")
    return name


def _require_shapes(value: object, **shapes: tuple[int, ...]) -> None:
    for part, shape in shapes.items():
        if (found := getattr(value, part).shape) != shape:
            raise ValueError(f"{part} has the shape {found}, and its features need {shape}")


@dataclass(frozen=True)
class Grids:
    features: np.ndarray  # (frames, height, width, channels) float16
    seconds: np.ndarray  # (frames,); NaN where an import did not say
    pooled: np.ndarray | None = None  # (frames, width) float16: the backbone's own summary

    def __post_init__(self) -> None:
        frames, _, _, _ = self.features.shape
        _require_shapes(self, seconds=(frames,))
        if self.pooled is not None:
            _require_shapes(self, pooled=(frames, self.pooled.shape[-1]))


@dataclass(frozen=True)
class Objects:
    features: np.ndarray  # (frames, objects, channels) float16
    boxes: np.ndarray  # (frames, objects, 4): left, top, width, height, as shares of the frame
    labels: np.ndarray  # (frames, objects); -1 where not valid
    scores: np.ndarray  # (frames, objects)
    valid: np.ndarray  # (frames, objects) bool
    seconds: np.ndarray  # (frames,)

    def __post_init__(self) -> None:
        frames, objects, _ = self.features.shape
        slots = frames, objects
        _require_shapes(
            self, boxes=(*slots, 4), labels=slots, scores=slots, valid=slots, seconds=(frames,)
        )


@dataclass(frozen=True)
class Vectors:
    features: np.ndarray  # (time, channels) or (clips, frames, channels) float16


Features = Grids | Objects | Vectors


def arrays_of(value: Features) -> dict[str, np.ndarray]:
    return {part: array for part, array in vars(value).items() if array is not None}


def content_hash(value: Features) -> str:
    hashed = hashlib.sha256()
    for array in arrays_of(value).values():
        hashed.update(f"{array.dtype}{array.shape}".encode() + array.tobytes())
    return hashed.hexdigest()


def assemble(kind: Kind, parts: Mapping[str, Any]) -> Features:
    """From arrays, or from the lists that a store's attributes hold."""
    features = parts["features"]
    if kind == "vectors":
        return Vectors(features)
    seconds = np.array(parts.get("seconds", [np.nan] * len(features)))
    if kind == "grids":
        return Grids(features, seconds, parts.get("pooled"))
    types = {"boxes": np.float32, "labels": np.int64, "scores": np.float32, "valid": bool}
    slots = {part: np.array(parts[part], dtype) for part, dtype in types.items()}
    return Objects(features, **slots, seconds=seconds)

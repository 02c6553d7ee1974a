"""The kinds of features, and the names that a set may have."""

import hashlib
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from vqa.common.errors import VqaError
from vqa.stores.features.frames import StoredFrames
from vqa.stores.features.speech import Speech

Kind = Literal["grids", "objects", "vectors", "frames", "sound", "speech"]
DEFAULT_SETS: tuple[Kind, ...] = ("grids", "objects")  # Each is named after its kind.
# These names are kept for their kinds too, but earlier releases let any set have them.
_NEWER_KINDS: tuple[Kind, ...] = ("frames", "sound", "speech")
# The arrays that an export keeps beside a video's `features`.
PARTS = ("seconds", "pooled", "boxes", "labels", "scores", "valid")
# The folders of a store that are not feature sets.
RESERVED_NAMES = ("work", "inputs", "failures", "records", "parses")
_VALID_SET_NAME = re.compile(r"[^\W_][\w.-]{0,63}")


def split_set_names(option: str | Sequence[str] | None) -> list[str]:
    """Split an option such as "grids,objects", or a list of such, into lower-case set names."""
    if option is None:
        return []
    joined = option if isinstance(option, str) else ",".join(option)
    names = (name.strip().lower() for name in joined.split(","))
    return [name for name in names if name]


def checked_set_name(name: str, kind: Kind | None = None, *, is_new: bool = True) -> str:
    """Return a feature set's name in lower case. Raise VqaError if a set cannot have that name.

    A set that is not new may have been named by an earlier release, which kept fewer names.
    """
    name = name.strip().lower()
    if not _VALID_SET_NAME.fullmatch(name) or name in (*RESERVED_NAMES, "zarr.json"):
        raise VqaError(
            f"{name!r} cannot name a feature set. Use up to 64 letters, digits, dots and dashes, "
            f"and none of: {', '.join(RESERVED_NAMES)}."
        )
    for part in PARTS:
        if name.endswith(f"_{part}"):
            raise VqaError(
                f"{name!r} cannot name a feature set, because an export uses names that end in "
                f"_{part} for a part of another set. Choose another name."
            )
    kept_names = (*DEFAULT_SETS, *_NEWER_KINDS) if is_new else DEFAULT_SETS
    if kind and name in kept_names and name != kind:
        raise VqaError(
            f"The name {name} is kept for {name}, and these features are {kind}. Choose another "
            "name."
        )
    return name


def _require_shapes(value: object, **expected_shapes: tuple[int, ...]) -> None:
    """Raise ValueError unless each named array of `value` has the given shape."""
    for part, expected in expected_shapes.items():
        actual = getattr(value, part).shape
        if actual != expected:
            raise ValueError(f"{part} has the shape {actual}, and its features need {expected}")


@dataclass(frozen=True)
class Grids:
    """A backbone's feature map for each sampled frame of one video."""

    features: np.ndarray  # (frames, height, width, channels) float16
    seconds: np.ndarray  # (frames,); NaN if the features were imported without times
    pooled: np.ndarray | None = None  # (frames, channels) float16: the backbone's pooled output

    def __post_init__(self) -> None:
        """Check that all the arrays have the same number of frames."""
        frames, _, _, _ = self.features.shape
        _require_shapes(self, seconds=(frames,))
        if self.pooled is not None:
            _require_shapes(self, pooled=(frames, self.pooled.shape[-1]))


@dataclass(frozen=True)
class Objects:
    """The objects that a detector found in each sampled frame of one video."""

    features: np.ndarray  # (frames, objects, channels) float16
    boxes: np.ndarray  # (frames, objects, 4): left, top, width, height, as fractions of the frame
    labels: np.ndarray  # (frames, objects); -1 where not valid
    scores: np.ndarray  # (frames, objects)
    valid: np.ndarray  # (frames, objects) bool; False where a slot holds no object
    seconds: np.ndarray  # (frames,)

    def __post_init__(self) -> None:
        """Check that all the arrays have the same numbers of frames and objects."""
        frames, objects, _ = self.features.shape
        slots = (frames, objects)
        _require_shapes(
            self, boxes=(*slots, 4), labels=slots, scores=slots, valid=slots, seconds=(frames,)
        )


@dataclass(frozen=True)
class Vectors:
    """A sequence of feature vectors for one video, such as imported I3D or audio features."""

    features: np.ndarray  # (time, channels) or (clips, frames, channels) float16


@dataclass(frozen=True)
class Sound:
    """An audio encoder's vectors for one video. A video without a sound track has none."""

    features: np.ndarray  # (time, channels) float16
    seconds: np.ndarray  # (time,): the middle of the stretch of sound that each vector describes

    def __post_init__(self) -> None:
        """Check that there is one time for each vector."""
        steps, _ = self.features.shape
        _require_shapes(self, seconds=(steps,))

    @property
    def has_track(self) -> bool:
        """Whether there is any vector. Stores and exports keep no other mark of a missing track."""
        return len(self.features) > 0


Features = Grids | Objects | Vectors | StoredFrames | Sound | Speech


def arrays_of(value: Features) -> dict[str, np.ndarray]:
    """Return a video's arrays by field name, without the fields that hold no array."""
    return {part: array for part, array in vars(value).items() if isinstance(array, np.ndarray)}


def take_rows(value: Features, rows: slice) -> Features:
    """Return a copy of some time steps of each of a video's arrays."""
    parts: dict[str, Any] = {part: array[rows].copy() for part, array in arrays_of(value).items()}
    return type(value)(**parts)


def content_hash(value: Features) -> str:
    """Return the SHA-256 of the types, shapes and values of a video's arrays."""
    hasher = hashlib.sha256()
    for array in arrays_of(value).values():
        hasher.update(f"{array.dtype}{array.shape}".encode() + array.tobytes())
    return hasher.hexdigest()


def assemble(kind: Kind, parts: Mapping[str, Any]) -> Features:
    """Build features of any kind from their fields by name. Small fields may be lists."""
    features = parts["features"]
    if kind == "vectors":
        return Vectors(features)
    seconds = np.array(parts.get("seconds", [np.nan] * len(features)), np.float64)
    if kind == "sound":
        return Sound(features=features, seconds=seconds)
    if kind == "frames":
        return StoredFrames(
            features=features,
            sizes=np.array(parts["sizes"], np.int64),
            seconds=seconds,
            interval=np.array(parts["interval"], np.float64),
        )
    if kind == "speech":
        return Speech(
            features=features,
            sizes=np.array(parts["sizes"], np.int64),
            seconds=seconds,
            ends=np.array(parts["ends"], np.float64),
            origin=parts.get("decoder"),
        )
    if kind == "grids":
        return Grids(features=features, seconds=seconds, pooled=parts.get("pooled"))
    return Objects(
        features,
        boxes=np.array(parts["boxes"], np.float32),
        labels=np.array(parts["labels"], np.int64),
        scores=np.array(parts["scores"], np.float32),
        valid=np.array(parts["valid"], bool),
        seconds=seconds,
    )

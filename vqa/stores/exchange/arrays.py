"""Converts imported arrays to the axis order and the number type that a store uses.

An axis order is a string with a letter for each axis: t (time), k (clips), f (frames), h (height),
w (width) and c (channels).
"""

from collections import Counter
from contextlib import suppress
from pathlib import Path

import numpy as np

from vqa.common.console import warn
from vqa.common.errors import VideoError, VqaError
from vqa.stores.exchange.sources import VideoArrays

STORED_AXES = {2: "tc", 3: "kfc", 4: "thwc"}  # by the number of axes
_SHAPES_TO_SAMPLE = 15
_FLOAT16_SMALLEST = float(np.finfo(np.float16).tiny)
_FLOAT16_LARGEST = float(np.finfo(np.float16).max)

Shape = tuple[int, ...]


def typical_shape(entries: list[VideoArrays]) -> Shape | None:
    """Load a sample of the arrays, and return a shape with their most common rank and last axis.

    One array would not be enough, as it might be a faulty one. Return None if none can be loaded.
    """
    step = max(1, len(entries) // _SHAPES_TO_SAMPLE)
    shapes = []
    for entry in entries[::step]:
        with suppress(VideoError):
            shapes.append(np.atleast_2d(entry.load()).shape)
    counts = Counter((len(shape), shape[-1]) for shape in shapes)
    return max(shapes, key=lambda shape: counts[len(shape), shape[-1]], default=None)


def check_axes(axes: str, shape: Shape) -> None:
    """Raise VqaError unless the user's --axes has the right letters for an array of this shape."""
    if sorted(axes) != sorted(STORED_AXES.get(len(shape), "")):
        raise VqaError(
            f"--axes needs a letter for each axis of {shape}: tc (time, channels), kfc (clips, "
            "frames, channels) or thwc (time, height, width, channels), in any order."
        )


def guess_axes(shape: Shape, path: Path) -> str:
    """Return the likely axis order of the arrays in `path`, from their typical shape."""
    if len(shape) not in STORED_AXES:
        raise VqaError(
            f"The arrays in {path} have {len(shape)} axes, {shape}. Pool them to at most four."
        )
    ends_in_small_square = len(shape) == 4 and shape[2] == shape[3] < shape[1]
    if ends_in_small_square:
        warn(f"Reading {shape} as time, channels, height and width. If that is wrong, give --axes.")
        return "tchw"
    return STORED_AXES[len(shape)]


def to_stored_order(array: np.ndarray, axes: str) -> np.ndarray:
    """Transpose an array whose axis order is `axes` into the order that a store uses."""
    array = np.atleast_2d(array)
    if array.ndim != len(axes):
        raise VideoError(f"its shape is {array.shape}, and the others have {len(axes)} axes.")
    return array.transpose([axes.index(letter) for letter in STORED_AXES[len(axes)]])


def frame_shape(shape: Shape, axes: str) -> list[int]:
    """Return the shape of one frame: [height, width, channels] for grids, or else [channels]."""
    size_by_letter = dict(zip(axes, shape, strict=True))
    return [size_by_letter[letter] for letter in "hwc" if letter in size_by_letter]


def to_float16(array: np.ndarray) -> np.ndarray:
    """Convert an array to float16. Raise VideoError if its values would not survive that."""
    is_real = array.dtype.kind in "biuf"  # boolean, signed, unsigned or floating point
    if not is_real or array.size == 0:
        raise VideoError(f"it holds no numbers ({array.dtype}, {array.shape}). Compute it again.")
    if not np.isfinite(array).all():
        raise VideoError("it holds values that are not finite. Compute it again.")
    largest = max(float(array.max()), -float(array.min()))
    overflows = largest > _FLOAT16_LARGEST
    underflows = 0 < largest < _FLOAT16_SMALLEST and array.dtype != np.float16
    if overflows or underflows:
        raise VideoError(
            f"its values reach {largest:.3g}, which float16 cannot hold. Rescale the whole set."
        )
    return np.ascontiguousarray(array, np.float16)

"""Bringing the rows of a feature set to a model's time steps, by position or by timestamp."""

from dataclasses import replace

import numpy as np

from vqa.stores.features.attributes import Provenance
from vqa.stores.features.kinds import Features, Grids, Objects, Vectors

# A row of sound describes the time up to half the rows' spacing away. A little more is allowed,
# since timestamps are rounded.
SOUND_REACH = 0.51


def evenly_spaced_rows(length: int, count: int) -> np.ndarray:
    """Cut `length` rows into `count` equal parts, and return the row at the middle of each."""
    return (2 * np.arange(count) + 1) * length // (2 * count)


def resample_axis(array: np.ndarray, axis: int, length: int) -> np.ndarray:
    """Stretch an axis by repeating entries, or shrink it by averaging, so that none is dropped."""
    old_length = array.shape[axis]
    if old_length == length:
        return array
    if old_length < length:
        return array.take(evenly_spaced_rows(old_length, length), axis)
    # Each new entry is the mean of a run of consecutive old ones.
    starts = np.arange(length) * old_length // length
    counts = np.diff(starts, append=old_length).astype(np.float32)
    sums = np.add.reduceat(array, starts, axis, np.float32)
    return (sums.swapaxes(axis, -1) / counts).swapaxes(axis, -1)


def spans_time(seconds: np.ndarray) -> bool:
    """Whether these timestamps are known, and are not all one moment."""
    return len(seconds) > 1 and bool(seconds[-1] > seconds[0])  # NaN compares as false.


def step_edges(seconds: np.ndarray, count: int) -> np.ndarray:
    """Cut rows with these timestamps into `count` equal parts, and return the parts' borders.

    The result has `count + 1` times. A timestamp is taken as the middle of its row.
    """
    spacing = (seconds[-1] - seconds[0]) / max(1, len(seconds) - 1)
    times = [seconds[0] - spacing, *seconds, seconds[-1] + spacing]
    row_middles = np.arange(-1, len(seconds) + 1) + 0.5
    return np.interp(np.linspace(0, len(seconds), count + 1), row_middles, times)


def even_step_edges(seconds: np.ndarray, count: int) -> np.ndarray:
    """Return the borders of `count` steps of equal duration over the time that these rows cover."""
    margin = _usual_spacing(seconds) / 2
    return np.linspace(seconds[0] - margin, seconds[-1] + margin, count + 1)


def step_middles(edges: np.ndarray) -> np.ndarray:
    return (edges[:-1] + edges[1:]) / 2


def _usual_spacing(seconds: np.ndarray) -> float:
    """The median time between rows, which a gap does not change. It is 0 for a single row."""
    return float(np.median(np.diff(seconds))) if len(seconds) > 1 else 0.0


def resample_by_time(
    rows: np.ndarray, seconds: np.ndarray, edges: np.ndarray, *, masks_gaps: bool = False
) -> np.ndarray:
    """Return the mean of the rows whose `seconds` lie in each of the steps between `edges`.

    Rows before the first step or after the last count towards that step, so that none is dropped.
    A step without a row takes the nearest. With `masks_gaps` it does so only if that row describes
    the step's time, and is NaN otherwise.
    """
    borders = [0, *np.searchsorted(seconds, edges[1:-1]), len(seconds)]
    reach = SOUND_REACH * _usual_spacing(seconds) if masks_gaps else np.inf
    steps = np.full((len(edges) - 1, *rows.shape[1:]), np.nan, np.float32)
    for step, middle in enumerate(step_middles(edges)):
        rows_in_step = rows[borders[step] : borders[step + 1]]
        if len(rows_in_step):
            steps[step] = rows_in_step.mean(0, np.float32)
            continue
        distances = np.abs(seconds - middle)
        if distances.min() <= reach:
            steps[step] = rows[distances.argmin()]
    return steps


def as_one_cell_grids(vectors: np.ndarray, seconds: np.ndarray | None = None) -> Grids:
    """Treat each vector (..., channels) as a grid of one cell. Without `seconds`, times are NaN."""
    cells = vectors.reshape(-1, 1, 1, vectors.shape[-1])
    return Grids(cells, np.full(len(cells), np.nan) if seconds is None else seconds)


def with_imported_times(features: Features, provenance: Provenance) -> Features:
    """Give features that were imported with times their `seconds`. Vectors become grids for it."""
    timing = provenance.get("timing")
    if timing is None:
        return features
    start, stop = provenance.get("rows", [0, len(features.features)])  # A span has only some rows.
    if "fps" in timing:
        seconds = (np.arange(start, stop) + 0.5) / timing["fps"]
    else:
        seconds = np.array(timing["seconds"][start:stop])
    if isinstance(features, Vectors):
        if features.features.ndim == 3:  # Each row is a clip, whose frames share its time.
            clips, frames, _ = features.features.shape
            seconds = step_middles(step_edges(seconds, clips * frames))
        return as_one_cell_grids(features.features, seconds)
    if isinstance(features, Grids | Objects) and np.isnan(features.seconds).all():
        return replace(features, seconds=seconds)
    return features

"""The times of the rows of imported features, and the rows that a span of the video selects.

A row is an entry on the first axis of a video's array.
"""

from typing import TypedDict

import numpy as np

from vqa.datasets.records import Span


class Timing(TypedDict, total=False):
    """When a video's rows occur. It has one of the two keys."""

    fps: float  # Row i covers the seconds from i / fps to (i + 1) / fps.
    seconds: list[float]  # The time of each row, in rising order.


def timing_from_seconds(seconds: np.ndarray, row_count: int) -> Timing | None:
    """Return the timing that an array gives, or None unless it has a rising time for each row.

    A row may also have a start and an end, and its time is then their middle.
    """
    if seconds.shape not in ((row_count,), (row_count, 1), (row_count, 2)):
        return None
    times = seconds.reshape(row_count, -1).mean(axis=1)
    if not np.isfinite(times).all() or (np.diff(times) <= 0).any():
        return None
    return Timing(seconds=times.round(6).tolist())


def rows_of_span(timing: Timing, row_count: int, span: Span) -> slice | None:
    """Return the feature rows whose times lie in a span: a start and an end in seconds.

    If the span falls between two rows, return the nearest. Return None if it lies outside the time
    that the rows cover.
    """
    if "fps" in timing:
        # A row's time is the middle of the stretch that it covers.
        times = (np.arange(row_count) + 0.5) / timing["fps"]
        covered_from, covered_to = 0.0, row_count / timing["fps"]
    else:
        times = np.array(timing["seconds"])
        # A timestamp may mark the start or the end of its row, so a step is allowed each way.
        step = (times[-1] - times[0]) / max(1, row_count - 1)
        covered_from, covered_to = times[0] - step, times[-1] + step
    start, end = span
    if end is None:
        end = np.inf
    first, stop = np.searchsorted(times, [start, end]).tolist()
    if first < stop:
        return slice(first, stop)
    if start >= covered_to or end <= covered_from:
        return None
    middle = (start + min(end, covered_to)) / 2
    nearest = int(np.abs(times - middle).argmin())
    return slice(nearest, nearest + 1)

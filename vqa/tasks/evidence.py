"""Turns a model's weights over time into the span that its answer rests on.

All times are in seconds of the whole video.
"""

import numpy as np

from vqa.datasets.records import Record
from vqa.tasks.resampling import step_edges

# A weight this close to the mean counts as above it, so that even weights give the whole clip.
MEAN_TOLERANCE = 1e-4


def step_spans(seconds: np.ndarray, record: Record) -> np.ndarray:
    """Return the start and end (T, 2) of the time steps that have these timestamps.

    A step reaches halfway to its neighbours, and stays inside the record's span. The result is NaN
    if the times are unknown.
    """
    if np.isnan(seconds).any():
        return np.full((len(seconds), 2), np.nan)
    # Steps share a timestamp if the video had fewer frames than the model has steps.
    moments, moment_of_step = np.unique(seconds, return_inverse=True)
    if len(moments) > 1:
        edges = step_edges(moments, len(moments))
    else:  # A single frame is sampled from the middle of its clip.
        start = record.start or 0.0
        edges = np.array([start, record.end or max(start, 2 * moments[0] - start)])
    spans = np.stack([edges[:-1], edges[1:]], 1)
    return clip_to_record(spans[moment_of_step], record)


def clip_to_record(seconds: np.ndarray, record: Record) -> np.ndarray:
    """Move any time that lies outside the record's span to the nearer end of that span."""
    return seconds.clip(record.start or 0.0, record.end)


def evidence_span(weights: np.ndarray, spans: np.ndarray) -> tuple[float, float] | None:
    """Return the span of the consecutive steps whose `weights` (T,) most exceed an even spread.

    `spans` (T, 2) holds each step's start and end. The result is None if those are unknown, or if
    no step has any weight.
    """
    if not weights.sum() > 0 or np.isnan(spans).any():
        return None
    excess = weights.astype(np.float64) - (1 - MEAN_TOLERANCE) * float(weights.mean())
    # This is the maximum subarray problem. The excess of steps i to j - 1 is totals[j] - totals[i].
    totals = np.concatenate([[0], excess.cumsum()])
    stop = (totals - np.minimum.accumulate(totals)).argmax()
    first = totals[:stop].argmin()
    chosen = spans[first:stop]
    return round(float(chosen.min()), 3), round(float(chosen.max()), 3)

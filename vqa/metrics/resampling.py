"""Intervals and tests that resample whole videos, as questions about one video are correlated."""

from collections.abc import Callable
from typing import TypedDict

import numpy as np

RESAMPLES = 2000
_BLOCK_SIZE = 250  # resamples drawn at a time, which bounds the memory
_BLOCKS = RESAMPLES // _BLOCK_SIZE
_ROUNDING_TOLERANCE = 1e-9

SumsByVideo = dict[str, list[float]]  # for each video, a sum of scores and a count
Statistic = Callable[[np.ndarray], np.ndarray]  # from totals along the last axis to a score


class PairedTest(TypedDict):
    difference: float
    interval: list[float] | None  # 95%
    p: float


def sum_over_count(totals: np.ndarray) -> np.ndarray:
    """Return the mean, given a sum and a count along the last axis."""
    return totals[..., 0] / totals[..., 1]


def bootstrap_interval(
    sums: np.ndarray, statistic: Statistic = sum_over_count
) -> list[float] | None:
    """Return the 95% percentile bootstrap interval of a statistic, or None for a single video.

    `sums` has a row for each video. The statistic is applied to the column totals of each resample.
    """
    video_count = len(sums)
    if video_count < 2:
        return None
    generator = np.random.default_rng(0)
    totals = []
    for _ in range(_BLOCKS):
        drawn_videos = generator.integers(video_count, size=(_BLOCK_SIZE, video_count))
        totals.append(sums[drawn_videos].sum(1))
    return list(np.quantile(statistic(np.concatenate(totals)), [0.025, 0.975]).tolist())


def _sign_flip_p_value(differences: np.ndarray) -> float:
    """Return how often random signs make the differences sum at least as far from zero.

    If two runs were equally good, each video's difference would be as likely to have either sign.
    """
    generator = np.random.default_rng(0)
    threshold = abs(differences.sum()) - _ROUNDING_TOLERANCE
    extreme_count = 0
    for _ in range(_BLOCKS):
        # Each sign is +1 or -1 at random.
        signs = 1 - 2 * generator.integers(2, size=(_BLOCK_SIZE, len(differences)), dtype=np.int8)
        extreme_count += int((abs((signs * differences).sum(1)) >= threshold).sum())
    # The observed signs count as one more resample, so that p is never zero.
    return (extreme_count + 1) / (RESAMPLES + 1)


def paired_test(first: SumsByVideo, second: SumsByVideo) -> PairedTest:
    """Test the first run's mean score minus the second's, over the same examples.

    Each argument maps a video to its sum of scores and its count. The result has the difference,
    its 95% interval and a p-value.
    """
    if first.keys() == second.keys():
        second_rows = [second[video] for video in first]
    else:  # A blind run may know a video by its other name, so the videos are paired by position.
        second_rows = list(second.values())
    pairs = zip(first.values(), second_rows, strict=True)
    differences_and_counts = np.array(
        [[first_sum - second_sum, count] for (first_sum, count), (second_sum, _) in pairs]
    )
    return {
        "difference": float(sum_over_count(differences_and_counts.sum(0))),
        "interval": bootstrap_interval(differences_and_counts),
        "p": _sign_flip_p_value(differences_and_counts[:, 0]),
    }

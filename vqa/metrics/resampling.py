"""Intervals and tests that resample whole videos, as questions about one video are correlated."""

from collections.abc import Callable
from typing import TypedDict

import numpy as np

RESAMPLES = 2000
_BLOCK_SIZE = 250  # resamples drawn at a time, which bounds the memory
_BLOCKS = RESAMPLES // _BLOCK_SIZE
_TIE_DECIMALS = 12
MIN_VIDEOS = 10  # With fewer, resampling says too little: there is no interval and no conclusion.
SIGNIFICANCE_LEVEL = 0.05
_FLIPS_TO_ACCEPT = round(SIGNIFICANCE_LEVEL * RESAMPLES)  # so many extreme flips give p > 0.05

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
    """Return the 95% percentile bootstrap interval of a statistic, or None for too few videos.

    `sums` has a row for each video. The statistic is applied to the column totals of each resample.
    """
    video_count = len(sums)
    if video_count < MIN_VIDEOS:
        return None
    generator = np.random.default_rng(0)
    totals = []
    for _ in range(_BLOCKS):
        drawn_videos = generator.integers(video_count, size=(_BLOCK_SIZE, video_count))
        totals.append(sums[drawn_videos].sum(1))
    return list(np.quantile(statistic(np.concatenate(totals)), [0.025, 0.975]).tolist())


def _means_of_random_halves(sums: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Split the videos in two at random, many times, and return each run's mean on either side.

    `sums` is (runs, videos), and `counts` is (videos,). Both results are (runs, resamples). The
    mean of a side without videos is NaN.
    """
    generator = np.random.default_rng(0)
    rows = np.vstack([sums, counts]).astype(float)
    blocks = []
    for _ in range(_BLOCKS):
        is_chosen = generator.integers(2, size=(len(counts), _BLOCK_SIZE), dtype=np.int8)
        blocks.append(rows @ is_chosen.astype(float))
    chosen = np.hstack(blocks)
    others = rows.sum(1, keepdims=True) - chosen
    with np.errstate(divide="ignore", invalid="ignore"):
        chosen_means, other_means = (
            np.where(side[-1] > 0, side[:-1] / side[-1], np.nan) for side in (chosen, others)
        )
    return chosen_means, other_means


class PairedTests:
    """Sign-flip tests between any two of some runs, each with the interval that the test implies.

    If two runs differ by d, then each video's difference, less d, is as likely to have either
    sign. Flipping the signs of some videos gives a total at least as large as the observed one
    exactly if d lies between the mean differences of the flipped videos and of the others. The
    p-value counts the flips for which 0 does. The interval holds each d that would not be rejected,
    so it excludes 0 exactly if p < 0.05, and never reaches past a difference that some video has.
    """

    def __init__(self, sums: np.ndarray, counts: np.ndarray) -> None:
        """`sums` has each run's score on each video, and `counts` each video's number of items."""
        self._video_count = len(counts)
        self._means = sums.sum(1) / counts.sum()
        self._halves = _means_of_random_halves(sums, counts)

    def between(self, first: int, second: int) -> PairedTest:
        """Test the mean of the run with the first index, minus that of the run with the second."""
        # Rounding keeps an exact tie from looking like a difference. Adding 0.0 removes -0.0.
        flipped, unflipped = (
            (means[first] - means[second]).round(_TIE_DECIMALS) + 0.0 for means in self._halves
        )
        # Flipping all the signs, or none, gives the observed total for any difference.
        lows = np.nan_to_num(np.minimum(flipped, unflipped), nan=-np.inf)
        highs = np.nan_to_num(np.maximum(flipped, unflipped), nan=np.inf)
        extreme_count = int(((lows <= 0) & (highs >= 0)).sum())
        interval = None
        if self._video_count >= MIN_VIDEOS:
            low = np.sort(lows)[_FLIPS_TO_ACCEPT - 1]
            high = np.sort(highs)[-_FLIPS_TO_ACCEPT]
            interval = [float(low), float(high)]
        return {
            "difference": float(self._means[first] - self._means[second]),
            "interval": interval,
            # The observed signs count as one more resample, so that p is never zero.
            "p": (extreme_count + 1) / (RESAMPLES + 1),
        }


def paired_test(first: SumsByVideo, second: SumsByVideo) -> PairedTest:
    """Test the first run's mean score minus the second's, over the same examples.

    Each argument maps a video to its sum of scores and its count. The result has the difference,
    its 95% interval and a p-value. With too few videos there is no interval.
    """
    if first.keys() == second.keys():
        videos = sorted(first)
        rows = [[sums[video] for video in videos] for sums in (first, second)]
    else:  # A blind run may know a video by its other name, so the videos are paired by position.
        rows = [list(first.values()), list(second.values())]
    sums_and_counts = np.array(rows, float)  # (2 runs, videos, sum and count)
    return PairedTests(sums_and_counts[..., 0], sums_and_counts[0, :, 1]).between(0, 1)


def is_significant(test: PairedTest) -> bool:
    """Return whether a difference is beyond chance. With too few videos, it never is."""
    return test["interval"] is not None and test["p"] < SIGNIFICANCE_LEVEL

"""Uncertainty, by resampling whole videos: questions about one video are not independent."""

from collections.abc import Callable, Iterator

import numpy as np

RESAMPLES = 2000
_BLOCK = 250  # resamples at a time, which bounds the memory


def _blocks() -> Iterator[np.random.Generator]:
    generator = np.random.default_rng(0)
    return (generator for _ in range(RESAMPLES // _BLOCK))


def ratio(totals: np.ndarray) -> np.ndarray:
    return totals[..., 0] / totals[..., 1]


def interval(
    sums: np.ndarray, statistic: Callable[[np.ndarray], np.ndarray] = ratio
) -> list[float] | None:
    """The 95% percentile interval of a statistic of column totals. `sums` has a row a video."""
    videos = len(sums)
    if videos < 2:
        return None
    totals = [sums[rng.integers(videos, size=(_BLOCK, videos))].sum(1) for rng in _blocks()]
    return list(np.quantile(statistic(np.concatenate(totals)), [0.025, 0.975]).tolist())


def paired_test(one: dict[str, list[float]], other: dict[str, list[float]]) -> dict[str, object]:
    """`one` minus `other`, each a video's score sum and count, on the same examples.

    If the runs were equally good, each video's difference could as well have the other sign.
    """
    # By position if need be: a blind run may know a video by its other name.
    theirs = map(other.__getitem__, one) if one.keys() == other.keys() else other.values()
    pairs = zip(one.values(), theirs, strict=True)
    sums = np.array([[ours - their, count] for (ours, count), (their, _) in pairs])
    observed, as_far = abs(sums[:, 0].sum()), 0
    for rng in _blocks():
        signs = 1 - 2 * rng.integers(2, size=(_BLOCK, len(sums)), dtype=np.int8)
        as_far += int((abs((signs * sums[:, 0]).sum(1)) >= observed - 1e-9).sum())
    return {
        "difference": float(ratio(sums.sum(0))),
        "interval": interval(sums),
        "p": (as_far + 1) / (RESAMPLES + 1),
    }

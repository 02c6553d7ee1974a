"""The arrays that feature extractors save beside features: timestamps, frame rates and so on."""

from collections.abc import Iterable

import numpy as np

from vqa.common.errors import VideoError
from vqa.stores.exchange.sources import ArrayLoader

# The names of arrays of timestamps, each with the number of its units in a second.
UNITS_BY_TIMESTAMP_NAME = {
    "timestamps_ms": 1000,
    "timestamp_ms": 1000,
    "times_ms": 1000,
    "timestamps": 1,
    "timestamp": 1,
    "times": 1,
    "seconds": 1,
}
COMPANION_NAMES = (*UNITS_BY_TIMESTAMP_NAME, "fps", "duration")


def without_companions(names: Iterable[str]) -> list[str]:
    """Return the names of the arrays that may be features."""
    return [name for name in names if name.lower() not in COMPANION_NAMES]


def find_timestamps(names: Iterable[str]) -> str | None:
    """Return the name of the array of timestamps, if one of these is that."""
    return next((name for name in names if name.lower() in UNITS_BY_TIMESTAMP_NAME), None)


def load_seconds(name: str, load: ArrayLoader) -> np.ndarray | None:
    """Read an array of timestamps with this name, in seconds. Return None if it is unusable."""
    try:
        times = load()
    except VideoError:
        return None
    if times.dtype.kind not in "iuf":
        return None
    return times.astype(np.float64) / UNITS_BY_TIMESTAMP_NAME[name.lower()]

"""Reading videos' features as a model takes them, with the latest ones kept in memory."""

import threading

from cachetools import LRUCache, cached

from vqa.runtime.inputs import RunInputs
from vqa.stores.features.kinds import Grids, Objects, arrays_of
from vqa.tasks.base import VideoReader
from vqa.tasks.feature_view import FeatureView


def _size_in_bytes(features: Grids | Objects) -> int:
    return sum(array.nbytes for array in arrays_of(features).values())


def cached_reader(
    inputs: RunInputs, view: FeatureView | None, cache_gb: float
) -> VideoReader | None:
    """A function that reads a video by its id, from any thread. A blind model gets None."""
    if view is None:
        return None

    @cached(LRUCache(maxsize=cache_gb * 1e9, getsizeof=_size_in_bytes), lock=threading.Lock())
    def read_video(video: str) -> Grids | Objects:
        return view({name: inputs.read(name, video) for name in view.sets})

    return read_video

"""How a task reads a clip by its id, and how the controls give it a wrong one."""

import threading
import zlib
from collections.abc import Callable, Collection, Mapping
from copy import copy
from dataclasses import replace
from typing import Self

import numpy as np
from cachetools import LRUCache, cached

from vqa.stores.features.frames import StoredFrames
from vqa.stores.features.kinds import Features, Grids, Objects, arrays_of
from vqa.stores.features.speech import Speech
from vqa.tasks.feature_view import FeatureView
from vqa.tasks.resampling import evenly_spaced_rows

SetReader = Callable[[str, str], Features]  # takes a feature set's name and a clip's id


class VideoReader:
    """Reads the feature sets of a view, from any thread.

    Calling it gives a clip's joined features, of which the latest `cache_gb` are kept in memory.
    Frames and speech are not joined with the others, and have methods of their own.
    """

    def __init__(self, view: FeatureView, read_set: SetReader, cache_gb: float = 0) -> None:
        self.view = view
        self._read_set = read_set
        self._replacements: Mapping[str, str] = {}
        self._swapped_sets: Collection[str] = ()
        self._shuffles = False
        cache: LRUCache = LRUCache(maxsize=cache_gb * 1e9, getsizeof=_size_in_bytes)
        self._cached_join = cached(cache, lock=threading.Lock())(self._join)

    def __call__(self, clip: str) -> Grids | Objects:
        """Return the clip's features, joined and in the shape that the model takes."""
        source_clips = [self._source_clip(name, clip) for name in self.view.joined_sets]
        features = self._cached_join(*source_clips)
        if not self._shuffles:
            return features
        order = _shuffled_order(clip, len(features.features))
        arrays = {name: array[order] for name, array in arrays_of(features).items()}
        arrays["seconds"] = features.seconds  # Shuffled timestamps would reveal the true order.
        return type(features)(**arrays)

    def frames(self, clip: str) -> StoredFrames:
        """Return as many of the clip's stored frames as the view has time steps."""
        name = self.view.frames_set
        assert name is not None, "Only a task whose view has frames asks for them."
        frames = self._read_set(name, self._source_clip(name, clip))
        assert isinstance(frames, StoredFrames)
        rows = evenly_spaced_rows(len(frames.seconds), self.view.shape[0])
        if not self._shuffles:
            return frames.take(rows)
        shuffled = frames.take(rows[_shuffled_order(clip, len(rows))])
        return replace(shuffled, seconds=frames.seconds[rows])

    def speech(self, clip: str) -> Speech:
        """Return what is said in the clip."""
        name = self.view.speech_set
        assert name is not None, "Only a task whose view has speech asks for it."
        speech = self._read_set(name, self._source_clip(name, clip))
        assert isinstance(speech, Speech)
        return speech

    def clip_shown(self, clip: str) -> str:
        """Return the id of the clip that is read for `clip`: another if every set is swapped."""
        swaps_all = set(self._swapped_sets) == set(self.view.sets)
        return self._replacements[clip] if swaps_all else clip

    def swapped(self, replacements: Mapping[str, str], sets: Collection[str]) -> Self:
        """Return a reader that takes these feature sets from each clip's replacement."""
        reader = copy(self)
        reader._replacements = replacements
        reader._swapped_sets = sets
        return reader

    def shuffled(self) -> Self:
        """Return a reader that gives each clip's time steps in a random order."""
        reader = copy(self)
        reader._shuffles = True
        return reader

    def _source_clip(self, set_name: str, clip: str) -> str:
        return self._replacements[clip] if set_name in self._swapped_sets else clip

    def _join(self, *source_clips: str) -> Grids | Objects:
        """Join the view's sets, each of which comes from its own one of `source_clips`.

        Two clips' timestamps have nothing in common, so a set is aligned within its own clip.
        """
        names = self.view.joined_sets
        aligned_by_clip = {
            clip: self.view.align({name: self._read_set(name, clip) for name in names})
            for clip in set(source_clips)
        }
        pairs = zip(names, source_clips, strict=True)
        return self.view.concatenate({name: aligned_by_clip[clip][name] for name, clip in pairs})


def _size_in_bytes(features: Grids | Objects) -> int:
    return sum(array.nbytes for array in arrays_of(features).values())


def _shuffled_order(clip: str, length: int) -> np.ndarray:
    """Return a random order of a clip's time steps, which is the same on every call.

    It is never the true order, which chance would give for half of all clips of two steps.
    """
    generator = np.random.default_rng(zlib.crc32(clip.encode(errors="surrogatepass")))
    while True:
        order = generator.permutation(length)
        if length < 2 or (order != np.arange(length)).any():
            return order

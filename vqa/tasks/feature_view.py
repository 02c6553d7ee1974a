"""The form in which a model gets a video: one feature set, or several joined on one time axis.

Where a video has no sound, the channels of a set of sound are NaN. `FeatureInput` masks them.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from vqa.stores.features.kinds import Features, Grids, Kind, Objects, Sound, arrays_of
from vqa.stores.features.store import Recipe
from vqa.stores.runs.manifests import Manifest
from vqa.tasks import resampling
from vqa.tasks.resampling import evenly_spaced_rows, resample_axis

UNJOINED_KINDS = ("frames", "speech")  # A model reads each of these in a way of its own.
Shape = tuple[int, ...]


@dataclass(frozen=True)
class FeatureView:
    sets: Mapping[str, Kind]
    recipes: Mapping[str, Recipe]
    # (frames, height, width, channels), or (frames, objects, channels). With stored frames it is
    # (frames,), and with speech alone it is empty.
    shape: Shape
    # The set whose pooled vectors the model also gets, and their width.
    pooled: tuple[str, int] | None = None
    # False for a run of an earlier release, which took every set to cover the whole video.
    joins_by_time: bool = True

    @property
    def has_sound(self) -> bool:
        return "sound" in self.sets.values()

    @property
    def has_boxes(self) -> bool:
        return "objects" in self.sets.values()

    @property
    def joined_sets(self) -> list[str]:
        """The names of the sets that are joined into one array: all but frames and speech."""
        return [name for name, kind in self.sets.items() if kind not in UNJOINED_KINDS]

    @property
    def frames_set(self) -> str | None:
        return next((name for name, kind in self.sets.items() if kind == "frames"), None)

    @property
    def speech_set(self) -> str | None:
        return next((name for name, kind in self.sets.items() if kind == "speech"), None)

    @classmethod
    def of_run(cls, manifest: Manifest) -> "FeatureView | None":
        """The view that a run was trained with. A blind run has none."""
        if manifest.shape is None:
            return None
        recipes = {name: manifest.recipes[name] for name in manifest.features}
        return cls(
            manifest.features, recipes, manifest.shape, manifest.pooled, manifest.joins_by_time
        )

    def __call__(self, stored: Mapping[str, Features]) -> Grids | Objects:
        """Resample one video's feature sets to the view's shape, and concatenate their channels."""
        return self.concatenate(self.align(stored))

    def align(self, stored: Mapping[str, Features]) -> dict[str, Grids | Objects]:
        """Resample each of one video's joined sets to the view's time steps and grid.

        One set leads: its rows decide the time of each step. The others are matched to it by
        timestamp. A set without timestamps is taken to cover the same time as the leader.
        """
        parts = {name: _as_grids_or_objects(stored[name]) for name in self.joined_sets}
        if self._needs_no_change(parts):
            return parts
        leader = self._choose_leader(parts)
        seconds = self._step_seconds(leader, parts[leader].seconds)
        aligned: dict[str, Grids | Objects] = {}
        for name, part in parts.items():
            if isinstance(part, Objects):
                aligned[name] = _select_frames(part, count=self.shape[0])
            else:
                edges = self._step_edges(name, leader, parts)
                aligned[name] = self._align_grids(name, part, edges, seconds)
        return aligned

    def concatenate(self, aligned: Mapping[str, Grids | Objects]) -> Grids | Objects:
        """Concatenate the channels of sets that `align` has resampled."""
        parts = [aligned[name] for name in self.joined_sets]
        if len(parts) == 1 and parts[0].features.dtype == np.float16:  # This saves a copy.
            return parts[0]
        *positions, _ = self.shape
        channels = []
        for part in parts:
            is_shared_by_objects = self.has_boxes and isinstance(part, Grids)
            cells = part.features[:, 0] if is_shared_by_objects else part.features
            channels.append(np.broadcast_to(cells, (*positions, cells.shape[-1])))
        features = np.concatenate(channels, -1, dtype=np.float16)
        pooled = None
        for part in parts:
            if isinstance(part, Objects):
                return replace(part, features=features)
            if part.pooled is not None:
                pooled = part.pooled
        return Grids(features, parts[0].seconds, pooled)

    def arrays(self, video: Grids | Objects) -> dict[str, np.ndarray]:
        """Return a joined video's arrays by name. With sound, `has_sound` (frames,) is its mask."""
        if not self.has_sound:
            return arrays_of(video)
        is_masked = np.isnan(video.features).reshape(len(video.features), -1).any(1)
        return arrays_of(video) | {"has_sound": ~is_masked}

    def _needs_no_change(self, parts: Mapping[str, Grids | Objects]) -> bool:
        """Whether there is just one set, which has the view's shape and cannot have gaps."""
        shapes = [part.features.shape for part in parts.values()]
        return shapes == [self.shape] and not self.has_sound

    def _choose_leader(self, parts: Mapping[str, Grids | Objects]) -> str:
        """Prefer objects, then any set but sound, then a set with timestamps, then the first."""

        def rank(name: str) -> tuple[bool, bool, bool]:
            kind = self.sets[name]
            has_times = self.joins_by_time and resampling.spans_time(parts[name].seconds)
            return kind == "objects", kind != "sound", has_times

        return max(parts, key=rank)

    def _step_seconds(self, leader: str, seconds: np.ndarray) -> np.ndarray:
        """The time of each step, given the `seconds` of the leader's rows."""
        count = self.shape[0]
        if not len(seconds):
            return np.full(count, np.nan)
        if self.sets[leader] == "sound":
            return resampling.step_middles(resampling.even_step_edges(seconds, count))
        return seconds[evenly_spaced_rows(len(seconds), count)]

    def _step_edges(
        self, name: str, leader: str, parts: Mapping[str, Grids | Objects]
    ) -> np.ndarray | None:
        """The borders in time of the steps that a set is cut into, or None to cut it evenly."""
        count = self.shape[0]
        seconds, leader_seconds = parts[name].seconds, parts[leader].seconds
        if not self.joins_by_time or not len(seconds) or np.isnan(seconds).any():
            return None
        if self.sets[name] == "sound":
            if not resampling.spans_time(leader_seconds):
                return resampling.even_step_edges(seconds, count)
            if self.sets[leader] == "sound":
                return resampling.even_step_edges(leader_seconds, count)
            return resampling.step_edges(leader_seconds, count)
        # Extractors sample their pictures evenly from the same stretch of time. So their sets
        # already agree, more exactly than the timestamps of the frames that happened to be shown.
        is_imported = any("imported" in self.recipes.get(key, {}) for key in (name, leader))
        if name != leader and is_imported and resampling.spans_time(leader_seconds):
            return resampling.step_edges(leader_seconds, count)
        return None

    def _align_grids(
        self, name: str, grids: Grids, edges: np.ndarray | None, seconds: np.ndarray
    ) -> Grids:
        """Resample a set to the steps that `edges` border, whose times are `seconds`."""

        def resample_time(rows: np.ndarray) -> np.ndarray:
            if not len(rows):  # The video has no sound track.
                return np.full((len(seconds), *rows.shape[1:]), np.nan, np.float16)
            if edges is None:
                return resample_axis(rows, axis=0, length=len(seconds))
            masks_gaps = self.sets[name] == "sound"
            return resampling.resample_by_time(rows, grids.seconds, edges, masks_gaps=masks_gaps)

        features = grids.features
        if self.has_boxes:  # Every object of a frame gets the mean of that frame's grid.
            features = features.mean((1, 2), np.float32, keepdims=True)
        features = resample_time(features)
        # A grid of one cell is left as it is, since `concatenate` repeats it.
        if features.shape[1:3] != (1, 1):
            _, height, width, _ = self.shape
            features = resample_axis(features, axis=1, length=height)
            features = resample_axis(features, axis=2, length=width)
        pooled = None
        if self.pooled and self.pooled[0] == name and grids.pooled is not None:
            pooled = resample_time(grids.pooled).astype(np.float16)
        return Grids(features, seconds, pooled)


def _select_frames(objects: Objects, count: int) -> Objects:
    """Keep `count` evenly spaced frames of each of the video's arrays."""
    if len(objects.features) == count:
        return objects
    rows = evenly_spaced_rows(len(objects.features), count)
    return Objects(**{name: array[rows] for name, array in arrays_of(objects).items()})


def _as_grids_or_objects(features: Features) -> Grids | Objects:
    """Turn vectors and sound into grids of one cell."""
    if isinstance(features, Grids | Objects):
        return features
    seconds = features.seconds if isinstance(features, Sound) else None
    return resampling.as_one_cell_grids(features.features, seconds)

"""The form in which a model gets a video: one feature set, or several joined on one time axis."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from math import prod

import numpy as np

from vqa.common.errors import VqaError
from vqa.stores.features.kinds import Features, Grids, Kind, Objects, arrays_of
from vqa.stores.features.store import Recipe
from vqa.stores.runs.manifests import Manifest

# Vectors, and features whose length differs by video, are cut down to this many time steps unless
# data.frames says otherwise.
MAX_DEFAULT_FRAMES = 32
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
        return cls(manifest.features, recipes, manifest.shape, manifest.pooled)

    def __call__(self, stored: Mapping[str, Features]) -> Grids | Objects:
        """Resample one video's feature sets to the view's shape, and concatenate their channels.

        Each set spans the whole video, so the same share of each one's length is the same moment.
        """
        parts = [_vectors_as_grids(stored[name]) for name in self.joined_sets]
        if len(parts) == 1 and parts[0].features.shape == self.shape:  # Nothing needs to change.
            return parts[0]
        # The objects, or else the first set, supply the timestamps and any boxes.
        objects = [part for part in parts if isinstance(part, Objects)]
        leader = _select_frames(objects[0] if objects else parts[0], count=self.shape[0])
        channels = [
            leader.features if isinstance(part, Objects) else self._resample_grids(part.features)
            for part in parts
        ]
        features = np.concatenate(channels, -1, dtype=np.float16)
        if isinstance(leader, Objects):
            return replace(leader, features=features)
        return Grids(features, leader.seconds, self._resample_pooled(stored))

    def _resample_grids(self, grids: np.ndarray) -> np.ndarray:
        """Resample grids (frames, height, width, channels) to `self.shape`, keeping channels."""
        if self.has_boxes:  # Every object of a frame gets the mean of that frame's grid.
            grids = grids.mean((1, 2), np.float32)[:, None]
        for axis, length in enumerate(self.shape[:-1]):
            grids = _resample_axis(grids, axis, length)
        return grids

    def _resample_pooled(self, stored: Mapping[str, Features]) -> np.ndarray | None:
        """The pooled vectors, one for each of the view's frames, if the model gets any."""
        if self.pooled is None:
            return None
        set_name, _ = self.pooled
        grids = stored[set_name]
        if not isinstance(grids, Grids) or grids.pooled is None:
            return None
        return _resample_axis(grids.pooled, axis=0, length=self.shape[0]).astype(np.float16)


def evenly_spaced_rows(length: int, count: int) -> np.ndarray:
    """Cut `length` rows into `count` equal parts, and return the row at the middle of each."""
    return (2 * np.arange(count) + 1) * length // (2 * count)


def _select_frames(features: Grids | Objects, count: int) -> Grids | Objects:
    """Keep `count` evenly spaced frames of each of the video's arrays."""
    rows = evenly_spaced_rows(len(features.features), count)
    return type(features)(**{name: array[rows] for name, array in arrays_of(features).items()})


def _vectors_as_grids(features: Features) -> Grids | Objects:
    """Treat each vector as a grid of one cell, whose time is unknown."""
    if isinstance(features, Grids | Objects):
        return features
    cells = features.features.reshape(-1, 1, 1, features.features.shape[-1])
    return Grids(cells, np.full(len(cells), np.nan))


def _resample_axis(array: np.ndarray, axis: int, length: int) -> np.ndarray:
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


def _default_frames(kind: Kind, shapes: Sequence[Shape]) -> int:
    """Choose how many time steps to resample a feature set to, given each video's array shape.

    Videos of one common length keep it. Otherwise, and for vectors, the longest is used, up to
    `MAX_DEFAULT_FRAMES`.
    """
    if kind == "vectors":  # They may have an axis of clips and one of frames.
        return min(max(prod(shape[:-1]) for shape in shapes), MAX_DEFAULT_FRAMES)
    lengths = {shape[0] for shape in shapes}
    return max(lengths) if len(lengths) == 1 else min(max(lengths), MAX_DEFAULT_FRAMES)


def _choose_pooled(
    widths: Mapping[str, int], recipes: Mapping[str, Recipe]
) -> tuple[str, int] | None:
    """Choose the feature set whose pooled frame vectors the model gets; return its name and width.

    `widths` lists the sets that have such vectors. One whose backbone also encodes text is best.
    """
    with_text_tower = [name for name in widths if recipes[name].get("text_tower")]
    candidates = with_text_tower or list(widths)
    return (candidates[0], widths[candidates[0]]) if candidates else None


def plan_view(
    sets: Mapping[str, Kind],
    recipes: Mapping[str, Recipe],
    shapes: Mapping[str, Sequence[Shape]],
    pooled_widths: Mapping[str, int],
    frames: int,
) -> FeatureView:
    """Choose the view for a new run, from the `shapes` of each set's training videos.

    Objects keep their shape. Otherwise the view has the longest time axis and the finest grid of
    any set. `frames`, unless it is 0, sets the length of the time axis instead.
    """
    view = FeatureView(sets, recipes, shape=())
    if view.frames_set:
        (stored_count,) = shapes[view.frames_set][0]
        return replace(view, shape=(frames or stored_count,))
    if not view.joined_sets:
        return view
    # A set's videos differ only in length.
    first_shapes = {name: shapes[name][0] for name in view.joined_sets}
    channels = sum(shape[-1] for shape in first_shapes.values())
    object_sets = [name for name, kind in sets.items() if kind == "objects"]
    if len(object_sets) > 1:
        raise VqaError(
            f"{' and '.join(object_sets)} both have boxes, which cannot be joined. Choose one."
        )
    if object_sets:
        object_shapes = shapes[object_sets[0]]
        frames = frames or _default_frames("objects", object_shapes)
        objects_per_frame = object_shapes[0][1]
        return FeatureView(sets, recipes, shape=(frames, objects_per_frame, channels))
    frames = frames or max(_default_frames(sets[name], shapes[name]) for name in view.joined_sets)
    grid_sizes = [first_shapes[name][1:3] for name, kind in sets.items() if kind == "grids"]
    height, width = max(grid_sizes, key=prod, default=(1, 1))
    shape = frames, height, width, channels
    return FeatureView(sets, recipes, shape, _choose_pooled(pooled_widths, recipes))

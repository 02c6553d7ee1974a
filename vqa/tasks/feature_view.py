"""What a model sees of a video: one feature set, or several brought onto one time axis."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from math import prod

import numpy as np

from vqa.common.errors import VqaError
from vqa.stores.features.kinds import Features, Grids, Kind, Objects, Vectors, arrays_of
from vqa.stores.features.store import Recipe
from vqa.stores.runs.manifests import Manifest

MOST_FRAMES = 32  # of features without a length of their own, unless data.frames says otherwise
Shape = tuple[int, ...]


@dataclass(frozen=True)
class FeatureView:
    sets: Mapping[str, Kind]
    recipes: Mapping[str, Recipe]
    shape: Shape  # (frames, height, width, channels), or (frames, objects, channels)
    pooled: tuple[str, int] | None = None  # the set whose pooled vectors come along; their width

    @property
    def has_boxes(self) -> bool:
        return "objects" in self.sets.values()

    @classmethod
    def of_run(cls, manifest: Manifest) -> "FeatureView | None":
        if manifest.shape is None:
            return None
        recipes = {name: manifest.recipes[name] for name in manifest.features}
        return cls(manifest.features, recipes, manifest.shape, manifest.pooled)

    def __call__(self, values: Mapping[str, Features]) -> Grids | Objects:
        """Each set spans the whole video, so equal shares of their lengths are one moment."""
        frames, parts = self.shape[0], {name: _as_grids(values[name]) for name in self.sets}
        first = next(iter(parts.values()))
        if len(parts) == 1 and first.features.shape == self.shape:
            return first
        lead = next((one for one in parts.values() if isinstance(one, Objects)), first)
        rows = nearest(len(lead.features), frames)
        lead = type(lead)(**{part: array[rows] for part, array in arrays_of(lead).items()})
        channels = [
            lead.features if isinstance(one, Objects) else self._fitted(one.features)
            for one in parts.values()
        ]
        features = np.concatenate(channels, -1, dtype=np.float16)
        if isinstance(lead, Objects):
            return replace(lead, features=features)
        pooled = getattr(values[self.pooled[0]], "pooled", None) if self.pooled else None
        if pooled is not None:
            pooled = _resampled(pooled, 0, frames).astype(np.float16)
        return Grids(features, lead.seconds, pooled)

    def _fitted(self, grids: np.ndarray) -> np.ndarray:
        if self.has_boxes:  # Every object of a frame gets that frame's mean.
            grids = grids.mean((1, 2), np.float32)[:, None]
        for axis, length in enumerate(self.shape[:-1]):
            grids = _resampled(grids, axis, length)
        return grids


def nearest(have: int, wanted: int) -> np.ndarray:
    """The rows at the middles of `wanted` equal parts."""
    return (2 * np.arange(wanted) + 1) * have // (2 * wanted)


def _as_grids(value: Features) -> Grids | Objects:
    if not isinstance(value, Vectors):
        return value
    cells = value.features.reshape(-1, 1, 1, value.features.shape[-1])
    return Grids(cells, np.full(len(cells), np.nan))


def _resampled(array: np.ndarray, axis: int, length: int) -> np.ndarray:
    """Longer axes are averaged in even parts, so that no moment is dropped; shorter ones repeat."""
    have = array.shape[axis]
    if have <= length:
        return array if have == length else array.take(nearest(have, length), axis)
    starts = np.arange(length) * have // length
    sums = np.add.reduceat(array, starts, axis, np.float32).swapaxes(axis, -1)
    return (sums / np.diff(starts, append=have).astype(np.float32)).swapaxes(axis, -1)


def plan(
    sets: Mapping[str, Kind],
    recipes: Mapping[str, Recipe],
    shapes: Mapping[str, Sequence[Shape]],
    pooled: Mapping[str, int],
    frames: int,
) -> FeatureView:
    """`shapes` are those of each set's training videos; `pooled`, the widths of such vectors."""
    boxed = [name for name, kind in sets.items() if kind == "objects"]
    if len(boxed) > 1:
        raise VqaError(
            f"{' and '.join(boxed)} both have boxes, which cannot be joined. Choose one."
        )
    lengths = []
    for name in boxed or sets:
        vectors = sets[name] == "vectors"
        own = {prod(shape[:-1]) if vectors else shape[0] for shape in shapes[name]}
        lengths.append(min(max(own), MOST_FRAMES) if vectors or len(own) > 1 else max(own))
    grids = [shapes[name][0][1:3] for name, kind in sets.items() if kind == "grids"]
    cells = shapes[boxed[0]][0][1:2] if boxed else max(grids, key=prod, default=(1, 1))
    shape = frames or max(lengths), *cells, sum(shapes[name][0][-1] for name in sets)
    aligned = sorted(pooled.items(), key=lambda item: not recipes[item[0]].get("text_tower"))
    return FeatureView(sets, recipes, shape, aligned[0] if aligned and not boxed else None)

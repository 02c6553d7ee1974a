"""Decides how the arrays of an import are read, and which feature set they become."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from vqa.common.console import working
from vqa.common.errors import VideoError, VqaError
from vqa.stores.exchange import arrays
from vqa.stores.exchange.sources import ImportSource, VideoArrays
from vqa.stores.features.kinds import Features, Kind, assemble
from vqa.stores.features.store import Recipe, Store

# Only an export has these kinds. They may be empty, so their hashes are checked, not their shapes.
_KINDS_TAKEN_AS_EXPORTED = ("frames", "sound", "speech")


@dataclass(frozen=True)
class ImportPlan:
    """How the arrays of one import are read, and the feature set that they become."""

    name: str
    kind: Kind
    recipe: Recipe
    key: str | None
    axes: str  # the axis order in the files
    frame_shape: list[int]  # which every video must have; empty if it is not checked
    fps: float | None  # the rows in each second, if the user gave that

    @property
    def options(self) -> str:
        """--key and --axes as one string. With other options, a file gives other features."""
        return f"{self.key or ''} {self.axes}"


def _require_typical_shape(source: ImportSource, path: Path) -> arrays.Shape:
    """Return the typical shape of the arrays. If none can be read, raise an error that says why."""
    with working(f"Reading a sample of the arrays in {path}"):
        shape = arrays.typical_shape(source.entries)
    if shape is not None:
        return shape
    if source.entries:
        first = source.entries[0]
        try:
            first.load()
        except VideoError as error:
            message = f"Nothing can be imported. {first.file}, {first.video}: {error}"
            raise VqaError(message) from None
    raise VqaError(f"{path} holds no arrays, or .npy, .npz, .pt or .pth files, that can be read.")


def _choose_axes(source: ImportSource, shape: arrays.Shape, axes: str | None, path: Path) -> str:
    """Return the files' axis order: the store's own for an export, else --axes, else a guess."""
    if source.recipe:  # Only an export by vqa has one.
        return arrays.STORED_AXES[len(shape)]
    if not axes:
        return arrays.guess_axes(shape, path)
    arrays.check_axes(axes.lower(), shape)
    return axes.lower()


def _kind_of(source: ImportSource, shape: arrays.Shape) -> Kind:
    """Return "objects" if the source has boxes, "grids" if it has four axes, or else "vectors"."""
    if "boxes" in source.entries[0].parts:
        return "objects"
    return "grids" if len(shape) == 4 else "vectors"


def plan_import(
    source: ImportSource,
    path: Path,
    name: str,
    store: Store | None,
    key: str | None,
    axes: str | None,
    fps: float | None,
) -> ImportPlan:
    """Work out the axis order, the kind and the recipe of a set from a sample of its arrays.

    A recipe is the stored record of how a feature set was made. `name` is the set to import into.
    `key` (which array to read), `axes` and `fps` are the user's options, or None.
    """
    if fps and source.recipe and "imported" not in source.recipe:
        raise VqaError(
            f"vqa extracted the features in {path}, and extracts each span by itself, so --fps "
            "does not apply. For spans, run `vqa extract --videos DIR` after the import."
        )
    kind = source.exported_kind
    if source.recipe and kind and kind in _KINDS_TAKEN_AS_EXPORTED:
        return ImportPlan(
            name=name, kind=kind, recipe=source.recipe, key=key, axes="", frame_shape=[], fps=None
        )
    shape = _require_typical_shape(source, path)
    axes = _choose_axes(source, shape, axes, path)
    frame_shape = arrays.frame_shape(shape, axes)
    # The recipe of features from outside vqa has the key "imported", and their frame shape as
    # "each".
    stored_recipe = store.usable_recipe(name) if store else None
    if source.recipe:  # Only an export by vqa has one.
        recipe = source.recipe
    elif stored_recipe and "imported" in stored_recipe:  # New videos must fit the stored ones.
        recipe = stored_recipe
        frame_shape = stored_recipe["each"]
    else:
        recipe = {"imported": name, "each": frame_shape}
    return ImportPlan(
        name=name,
        kind=_kind_of(source, shape),
        recipe=recipe,
        key=key,
        axes=axes,
        frame_shape=frame_shape,
        fps=fps,
    )


def _load_converted(entry: VideoArrays, plan: ImportPlan) -> np.ndarray:
    """Load a video's array in the store's axis order and type, and check its width."""
    features = arrays.to_float16(arrays.to_stored_order(entry.load(), plan.axes))
    frame_shape = arrays.frame_shape(features.shape, arrays.STORED_AXES[features.ndim])
    if frame_shape != plan.frame_shape:
        raise VideoError(
            f"its width changes: a frame is {frame_shape}, and {plan.frame_shape} in the rest of "
            "the set. If time is not the first axis, give --axes."
        )
    return features


def load_features(entry: VideoArrays, plan: ImportPlan) -> Features:
    """Load one video's arrays as a store keeps them. Raise VideoError if they do not fit."""
    if entry.load_whole:
        return entry.load_whole()
    features = entry.load() if plan.kind == "sound" else _load_converted(entry, plan)
    parts = {part: load() for part, load in entry.parts.items()}  # such as times and boxes
    try:
        return assemble(plan.kind, parts | {"features": features})
    except (ValueError, KeyError) as error:
        raise VideoError(f"its parts do not fit together ({error}). Export it again.") from None

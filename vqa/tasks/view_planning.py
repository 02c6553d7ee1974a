"""Choosing the shape in which a new run gets its feature sets."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from math import prod

from vqa.common.errors import VqaError
from vqa.stores.features.kinds import Kind
from vqa.stores.features.store import Recipe
from vqa.tasks.feature_view import FeatureView, Shape

# Vectors, sound, and features whose length differs by video, are cut down to this many time steps
# unless data.frames says otherwise.
MAX_DEFAULT_FRAMES = 32


def check_combination(sets: Mapping[str, Kind]) -> None:
    """Raise if one model cannot read these sets together."""
    for kind, contents in (("objects", "boxes"), ("frames", "frames"), ("speech", "speech")):
        names = [name for name in sets if sets[name] == kind]
        if len(names) > 1:
            raise VqaError(
                f"{' and '.join(names)} both have {contents}, which cannot be joined. Choose one."
            )
    view = FeatureView(sets, recipes={}, shape=())
    if view.frames_set and view.joined_sets:
        raise VqaError(
            f"{view.frames_set} holds pictures, which cannot be joined with the vectors of "
            f"{' and '.join(view.joined_sets)}. Choose one or the other with --features."
        )


def _default_frames(kind: Kind, shapes: Sequence[Shape]) -> int:
    """Choose how many time steps to resample a feature set to, given each video's array shape.

    Videos of one common length keep it. Otherwise, and for vectors and sound, the longest is
    used, up to `MAX_DEFAULT_FRAMES`.
    """
    if kind in ("vectors", "sound"):  # Vectors may have an axis of clips and one of frames.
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
    any set, though sound adapts to the others. `frames`, unless it is 0, sets the length of the
    time axis instead.
    """
    check_combination(sets)
    view = FeatureView(sets, recipes, shape=())
    if view.frames_set:
        (stored_count,) = shapes[view.frames_set][0]
        return replace(view, shape=(frames or stored_count,))
    if not view.joined_sets:
        return view
    sound_sets = [name for name, kind in sets.items() if kind == "sound"]
    for name in sound_sets:
        if not any(steps for steps, _ in shapes[name]):
            raise VqaError(f"No training video has a sound track. Leave {name} out of --features.")
    # A set's videos differ only in length.
    first_shapes = {name: shapes[name][0] for name in view.joined_sets}
    channels = sum(shape[-1] for shape in first_shapes.values())
    object_sets = [name for name, kind in sets.items() if kind == "objects"]
    if object_sets:
        object_shapes = shapes[object_sets[0]]
        frames = frames or _default_frames("objects", object_shapes)
        objects_per_frame = object_shapes[0][1]
        return FeatureView(sets, recipes, shape=(frames, objects_per_frame, channels))
    leading_sets = [name for name in view.joined_sets if name not in sound_sets] or sound_sets
    frames = frames or max(_default_frames(sets[name], shapes[name]) for name in leading_sets)
    grid_sizes = [first_shapes[name][1:3] for name, kind in sets.items() if kind == "grids"]
    height, width = max(grid_sizes, key=prod, default=(1, 1))
    shape = frames, height, width, channels
    return FeatureView(sets, recipes, shape, _choose_pooled(pooled_widths, recipes))

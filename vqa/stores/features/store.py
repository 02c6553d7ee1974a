"""A feature store: its feature sets, their recipes, and the features of each video."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, cast

import numpy as np

from vqa.common.errors import (
    DamageError,
    RecipeError,
    VqaError,
    describe_differences,
    list_first_few,
)
from vqa.common.files import json_digest
from vqa.datasets.records import parse_clip_id
from vqa.media.reading_rules import READING_RULES
from vqa.stores.features import node_files, nodes, root
from vqa.stores.features.attributes import Provenance
from vqa.stores.features.frames import StoredFrames, decode_jpeg
from vqa.stores.features.kinds import (
    DEFAULT_SETS,
    RESERVED_NAMES,
    Features,
    Kind,
    arrays_of,
    assemble,
    take_rows,
)
from vqa.stores.features.root import FORMAT_VERSION
from vqa.stores.features.timing import rows_of_span

# The work folder is a group too, or else zarr would warn of an unknown member of the store.
_STANDARD_GROUPS = (nodes.WORK, "inputs", "failures", "records")
_PROVENANCE_KEYS = ("decoder", "precision", "recipe", "source", "timing")

Recipe = dict[str, Any]  # the settings that a feature set was made with, as plain JSON


def comparable_recipe(recipe: Recipe) -> Recipe:
    """Return the part of a recipe that must be equal for two feature sets to be interchangeable.

    `sources` is left out because the weights' hash identifies them wherever they came from. The
    keys of the reading rules are left out because each affects only some videos, which are checked
    one by one.
    """
    ignored = {"sources", *(rule.recipe_key for rule in READING_RULES)}
    return {key: value for key, value in recipe.items() if key not in ignored}


def require_same_recipe(
    feature: str, expected: Recipe, actual: Recipe, owner: str, remedy: str
) -> None:
    """Raise RecipeError if two recipes differ. `owner` names a store or run in the message."""
    if changed := describe_differences(comparable_recipe(expected), comparable_recipe(actual)):
        raise RecipeError(
            f"{owner} has another recipe for {feature}: {list_first_few(changed)}. {remedy}"
        )


def write_features(folder: Path, value: Features, provenance: Mapping[str, Any]) -> None:
    """Write one video's features as a zarr array, with times, boxes and so on as its attributes."""
    arrays = arrays_of(value)
    features = arrays.pop("features")
    pooled = arrays.pop("pooled", None)
    # Unknown timestamps are all NaN, which JSON cannot hold.
    attributes = {part: array.tolist() for part, array in arrays.items() if not _all_nan(array)}
    if pooled is not None:
        attributes["has_pooled"] = True
    node_files.write_array(folder, features, attributes | dict(provenance))
    if pooled is not None:
        node_files.write_array(folder / "pooled", pooled, {})


def _all_nan(array: np.ndarray) -> bool:
    return array.size > 0 and bool(np.isnan(array).all())


def _assemble_stored(kind: Kind, parts: Mapping[str, Any]) -> Features:
    """Build a video's features from what the store holds. Raise DamageError if that fails."""
    try:
        return assemble(kind, parts)
    except (ValueError, KeyError):
        raise DamageError("its array does not fit its attributes") from None


class Store:
    """A zarr group of feature sets, records and parses, which many jobs may write at once.

    In the methods, `feature` is the name of a feature set, such as "grids". Opening and reading
    never change the store.
    """

    def __init__(self, path: Path | str) -> None:
        self.path = Path(path)
        self.version = root.read_version(self.path)
        self._kinds: dict[str, Kind] = {name: name for name in DEFAULT_SETS}

    @classmethod
    def find(cls, path: Path) -> "Store | None":
        """Open the store at `path`, or return None if the path is free for a new store."""
        if root.is_vacant(path):
            return None
        if (path / node_files.METADATA).exists():
            return cls(path)
        raise VqaError(f"{path} exists and is not a vqa store. Choose another --store.")

    @classmethod
    def create(cls, path: Path) -> "Store":
        """Open the store at `path`, and create it if there is none. Jobs may race to do so."""
        if cls.find(path) is None:
            path.mkdir(parents=True, exist_ok=True)
            root.write_newest_version(path)
        store = cls(path)
        nodes.ensure_work_folder(path)
        for group in _STANDARD_GROUPS:
            store.ensure_group(store.node(group), {})
        return store

    def node(self, *names: str) -> Path:
        """Return the folder of a group or array, such as `node("grids", video)`."""
        return self.path.joinpath(*map(nodes.escape_name, names))

    # Changing nodes. Each of these methods raises an old store's format version first.

    def _raise_format_version(self) -> None:
        """Mark an old store as having the newest format, before something is written to it."""
        if self.version == FORMAT_VERSION:
            return
        # Read it again, since another job may have raised it, even past what this vqa knows.
        if root.read_version(self.path) < FORMAT_VERSION:
            root.write_newest_version(self.path)
        self.version = FORMAT_VERSION

    def publish(
        self, target: Path, write: Callable[[Path], object], keep_existing: Callable[[], bool]
    ) -> None:
        """Create the node `target` atomically, from the files that `write` puts in a folder.

        A node that is already at `target` is replaced, unless `keep_existing` returns True.
        """
        self._raise_format_version()
        nodes.publish(self.path, target, write, keep_existing)

    def remove(self, target: Path) -> None:
        """Delete a node atomically, if it exists."""
        if target.exists():
            self._raise_format_version()
            nodes.remove(self.path, target)

    def replace_attributes(self, group: Path, attributes: Mapping[str, Any]) -> None:
        """Replace a group's attributes atomically, and keep its members."""
        self._raise_format_version()
        nodes.replace_attributes(self.path, group, attributes)

    def ensure_group(self, group: Path, attributes: Mapping[str, Any]) -> None:
        """Create a group that is missing, or repair one whose attributes are damaged.

        If several jobs create the group at once, the first job's attributes are kept.
        """
        if not group.is_dir():
            write = partial(node_files.write_group, attributes=attributes)
            self.publish(group, write, keep_existing=lambda: True)
        elif not node_files.has_intact_attributes(group):
            self.replace_attributes(group, attributes)

    @contextmanager
    def explaining_damage(self, summary: str) -> Iterator[None]:
        """Add `summary`, the store's path and the remedy to a DamageError raised in the block."""
        try:
            yield
        except DamageError as error:
            raise DamageError(
                error.fault,
                f"{summary} in {self.path}: {error.fault}. Run `vqa store verify`, then the same "
                "`vqa extract` or `vqa store import` again to repair it.",
            ) from None

    # Feature sets and their recipes

    def sets(self) -> list[str]:
        """Return the names of the feature sets: the default sets first, then the others sorted."""
        folders = {name for name in nodes.children(self.path) if self.node(name).is_dir()}
        default_sets = [name for name in DEFAULT_SETS if name in folders]
        other_folders = sorted(folders - {*RESERVED_NAMES, *DEFAULT_SETS})
        named_sets = [
            name for name in other_folders if (self.node(name) / node_files.METADATA).exists()
        ]
        return [*default_sets, *named_sets]

    def kind(self, feature: str) -> Kind:
        """Return what a set holds, such as grids or frames. Refuse an unknown named set."""
        if feature not in self._kinds:
            if feature not in self.sets():
                available = ", ".join(self.sets()) or "none"
                raise VqaError(f"{self.path} has no feature set {feature}. It has: {available}.")
            with self.explaining_damage(f"The recipe of {feature} is damaged"):
                self._kinds[feature] = node_files.read_attributes(self.node(feature))["kind"]
        return self._kinds[feature]

    def recipe(self, feature: str) -> Recipe | None:
        """Return a set's recipe, or None if there is no such set. Raise if it is damaged."""
        if not self.node(feature).is_dir():
            return None
        with self.explaining_damage(f"The recipe of {feature} is damaged"):
            return dict(node_files.read_attributes(self.node(feature))["recipe"])

    def usable_recipe(self, feature: str) -> Recipe | None:
        """Return a set's recipe, or None if the set is missing or its recipe is damaged."""
        if not node_files.has_intact_attributes(self.node(feature)):
            return None
        return self.recipe(feature)

    def check_recipe(self, feature: str, recipe: Recipe) -> None:
        """Raise an error if the store has this feature set, made with a different recipe."""
        stored_recipe = self.usable_recipe(feature)
        if stored_recipe is None:
            self._check_recipe_of_first_video(feature, recipe)
            return
        flag = "--store" if feature == "parses" else "--name"
        remedy = f"Use the store's settings, or another {flag}."
        require_same_recipe(feature, stored_recipe, recipe, str(self.path), remedy)

    def _check_recipe_of_first_video(self, feature: str, recipe: Recipe) -> None:
        """Refuse to repair a set's damaged recipe with one that its videos were not made with."""
        videos = self.videos(feature)
        provenance = self.attributes(feature, videos[0]) if videos else None
        if provenance is None or "recipe" not in provenance:
            return
        if provenance["recipe"] != json_digest(comparable_recipe(recipe)):
            raise VqaError(
                f"The recipe of {feature} in {self.path} is damaged, and these settings are not "
                "the ones it was made with. Repeat the original `vqa extract`."
            )

    def ensure_set(self, feature: str, recipe: Recipe, kind: Kind | None = None) -> None:
        """Create a feature set with this recipe (its settings), or check that it has the same."""
        self.check_recipe(feature, recipe)
        attributes: dict[str, Any] = {"recipe": recipe}
        # A default set is named after its kind, and parses have none.
        if feature not in (*DEFAULT_SETS, "parses"):
            attributes["kind"] = kind
        self.ensure_group(self.node(feature), attributes)
        self.check_recipe(feature, recipe)  # A racing job may have stored another recipe first.

    # The features of each video

    def videos(self, feature: str) -> list[str]:
        """Return the sorted ids of the videos and spans in a set, even those that are damaged."""
        return nodes.children(self.node(feature))

    def attributes(self, feature: str, video: str) -> Provenance | None:
        """Return a video's provenance and shape, without reading its features.

        Return None if the video or its chunk is missing, or its attributes are damaged.
        """
        try:
            attributes = node_files.read_attributes_and_shape(self.node(feature, video))
        except DamageError:
            return self._attributes_of_span(feature, video)
        return cast(Provenance, attributes)

    def _attributes_of_span(self, feature: str, clip: str) -> Provenance | None:
        """Return the provenance, row range and shape of a span (a part of a video), or None.

        A span of imported features is not stored itself, but is cut from its video's rows by their
        times. Return None if `clip` is not such a span.
        """
        video, span = parse_clip_id(clip)
        whole = self.attributes(feature, video) if span else None
        if span is None or whole is None or "timing" not in whole:
            return None
        row_count, *row_shape = whole["shape"]
        rows = rows_of_span(whole["timing"], row_count, span)
        # If the span has a folder of its own, that is damaged, and rows must not stand in for it.
        if rows is None or self.node(feature, clip).exists():
            return None
        shape = [rows.stop - rows.start, *row_shape]
        return {**whole, "rows": [rows.start, rows.stop], "shape": shape}

    def _read_parts(self, feature: str, video: str) -> dict[str, Any]:
        """Return a video's attributes, with its arrays added as `features` and `pooled`."""
        folder = self.node(feature, video)
        features, attributes = node_files.read_array(folder)
        pooled = None
        if attributes.get("has_pooled"):
            pooled = node_files.read_array(folder / "pooled").data
        return attributes | {"features": features, "pooled": pooled}

    def find_damage(self, feature: str, video: str) -> str | None:
        """Read a video's features, and return what is wrong with them, or None if nothing is."""
        try:
            parts = self._read_parts(feature, video)
            if self.usable_recipe(feature) is None:  # Then the set's kind is unknown too.
                return None
            value = _assemble_stored(self.kind(feature), parts)
            if isinstance(value, StoredFrames):
                for file in value.files:
                    decode_jpeg(file)
        except DamageError as error:
            return error.fault
        return None

    def read_with_provenance(self, feature: str, video: str) -> tuple[Features, Provenance]:
        """Return a video's features, and the record of how they were made."""
        kind = self.kind(feature)
        if not self.node(feature, video).is_dir():
            return self._read_span(feature, video)
        with self.explaining_damage(f"The {feature} of video {video} are damaged"):
            parts = self._read_parts(feature, video)
            value = _assemble_stored(kind, parts)
        provenance = {key: parts[key] for key in _PROVENANCE_KEYS if key in parts}
        return value, cast(Provenance, provenance)

    def _read_span(self, feature: str, clip: str) -> tuple[Features, Provenance]:
        """Return the rows of a video's imported features that a span selects."""
        attributes = self._attributes_of_span(feature, clip)
        if attributes is None:
            is_imported = "imported" in (self.usable_recipe(feature) or {})
            command = (
                "`vqa store import`, with --fps for a span" if is_imported else "`vqa extract`"
            )
            raise VqaError(f"{self.path} has no {feature} for video {clip}. Run {command}.")
        video, _ = parse_clip_id(clip)
        features, provenance = self.read_with_provenance(feature, video)
        rows = attributes["rows"]  # [start, stop]
        return take_rows(features, slice(*rows)), {**provenance, "rows": rows}

    def read(self, feature: str, video: str) -> Any:
        """Return a video's features in the class of the set's kind, such as Grids or Sound."""
        features, _ = self.read_with_provenance(feature, video)
        return features

    def write(
        self, feature: str, video: str, value: Features, provenance: Mapping[str, Any]
    ) -> None:
        """Store a video's features atomically. `provenance` has the keys of `Provenance`.

        Stored features are kept if they are undamaged, come from the same files and lack no timing.
        """

        def is_already_stored() -> bool:
            """Return whether the store has these features undamaged, with any timing given."""
            stored = self.attributes(feature, video)
            if stored is None or stored["source"]["sha256"] != provenance["source"]["sha256"]:
                return False
            if stored["source"].get("companion") != provenance["source"].get("companion"):
                return False
            has_timing = provenance.get("timing") in (None, stored.get("timing"))
            return has_timing and self.find_damage(feature, video) is None

        write = partial(write_features, value=value, provenance=provenance)
        self.publish(self.node(feature, video), write, keep_existing=is_already_stored)

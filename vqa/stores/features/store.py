"""A store's root, its feature sets with their recipes, and the features of each video."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from vqa.common.errors import DamageError, RecipeError, VqaError, differences, some
from vqa.common.files import digest
from vqa.stores.features import nodes
from vqa.stores.features.kinds import (
    DEFAULT_SETS,
    NOT_FEATURES,
    Features,
    Kind,
    arrays_of,
    assemble,
)

FORMAT_VERSION = 2
_GROUPS = (nodes.WORK, "inputs", "failures", "records")

Recipe = dict[str, Any]


def identity(recipe: Recipe) -> Recipe:
    """What decides the features. Where the weights came from does not: their hash does.

    `hdr` changes HDR videos alone, so it is checked by video, and SDR features stay comparable.
    """
    return {key: value for key, value in recipe.items() if key not in ("sources", "hdr")}


def require_same_recipe(feature: str, was: Recipe, now: Recipe, owner: str, remedy: str) -> None:
    if changed := differences(identity(was), identity(now)):
        raise RecipeError(f"{owner} has another recipe for {feature}: {some(changed)}. {remedy}")


def write_features(folder: Path, value: Features, provenance: Mapping[str, Any]) -> None:
    arrays = arrays_of(value)
    features, pooled = arrays.pop("features"), arrays.pop("pooled", None)
    small = {part: array.tolist() for part, array in arrays.items() if not np.isnan(array).all()}
    if pooled is not None:
        small["has_pooled"] = True
    nodes.write_array(folder, features, small | dict(provenance))
    if pooled is not None:
        nodes.write_array(folder / "pooled", pooled, {})


class Store:
    def __init__(self, path: Path | str) -> None:
        self.path = Path(path)
        self._kinds: dict[str, Kind] = {name: name for name in DEFAULT_SETS}
        try:
            root = json.loads(nodes.retrying((self.path / nodes.METADATA).read_bytes))
            self.version = root["attributes"]["vqa_store_version"]
        except (FileNotFoundError, NotADirectoryError, ValueError, KeyError, TypeError):
            raise VqaError(
                f"There is no vqa store at {self.path}. Make one with `vqa extract`, or name "
                "another with --store."
            ) from None
        if self.version not in range(1, FORMAT_VERSION + 1):
            raise VqaError(
                f"{self.path} has store format {self.version}, and this vqa reads formats up to "
                f"{FORMAT_VERSION}. Upgrade vqa."
            )

    @classmethod
    def find(cls, path: Path) -> "Store | None":
        """The store at `path`, or None if one may be created there."""
        if not path.exists():
            return None
        if path.is_dir():
            entries = {entry.name for entry in path.iterdir()}
            if not entries or (entries == {nodes.WORK} and nodes.is_our_work(path / nodes.WORK)):
                return None
            if (path / nodes.METADATA).exists():  # Asked again, as a racing job may be making it.
                return cls(path)
        raise VqaError(f"{path} exists and is not a vqa store. Choose another --store.")

    @classmethod
    def create(cls, path: Path) -> "Store":
        """Open a store for writing, making it if need be. Safe to race."""
        if cls.find(path) is None:
            nodes.ensure_work(path)
            nodes.restore_metadata(path, path, {"vqa_store_version": FORMAT_VERSION})
        store = cls(path)
        nodes.ensure_work(path)
        for group in _GROUPS:
            nodes.ensure_group(path, path / group)
        return store

    def upgrade(self) -> None:
        """Called before writing what format 1 could not hold, which an older vqa would misread."""
        if self.version < FORMAT_VERSION:
            nodes.restore_metadata(self.path, self.path, {"vqa_store_version": FORMAT_VERSION})
            self.version = FORMAT_VERSION

    def node(self, *names: str) -> Path:
        return self.path.joinpath(*map(nodes.key_of, names))

    @contextmanager
    def naming_damage(self, what: str) -> Iterator[None]:
        try:
            yield
        except DamageError as error:
            raise DamageError(
                error.fault,
                f"{what} in {self.path}: {error.fault}. Run `vqa store verify`, then the same "
                "`vqa extract` or `vqa store import` again to repair it.",
            ) from None

    def sets(self) -> list[str]:
        """The names of the feature sets, the default ones first."""
        names = {name for name in nodes.children(self.path) if self.node(name).is_dir()}
        others = sorted(names - {*NOT_FEATURES, *DEFAULT_SETS})
        named = [name for name in others if (self.node(name) / nodes.METADATA).exists()]
        return [*(name for name in DEFAULT_SETS if name in names), *named]

    def kind(self, feature: str) -> Kind:
        if feature not in self._kinds:
            if feature not in self.sets():
                held = ", ".join(self.sets()) or "none"
                raise VqaError(f"{self.path} has no feature set {feature}. It has: {held}.")
            with self.naming_damage(f"The recipe of {feature} is damaged"):
                self._kinds[feature] = nodes.read_attributes(self.node(feature))["kind"]
        return self._kinds[feature]

    def recipe(self, feature: str) -> Recipe | None:
        if not self.node(feature).is_dir():
            return None
        with self.naming_damage(f"The recipe of {feature} is damaged"):
            return dict(nodes.read_attributes(self.node(feature))["recipe"])

    def usable_recipe(self, feature: str) -> Recipe | None:
        """The recipe, or None where `pin` would have to write it."""
        return self.recipe(feature) if nodes.intact(self.node(feature)) else None

    def check_recipe(self, feature: str, recipe: Recipe) -> None:
        if (pinned := self.usable_recipe(feature)) is not None:
            other = "--store" if feature == "parses" else "--name"
            remedy = f"Use the store's settings, or another {other}."
            require_same_recipe(feature, pinned, recipe, str(self.path), remedy)
            return
        # A damaged recipe may be written again only if it is the one its members were made with.
        for name in self.videos(feature)[:1]:
            made_with = (self.attributes(feature, name) or {}).get("recipe")
            if made_with not in (None, digest(identity(recipe))):
                raise VqaError(
                    f"The recipe of {feature} in {self.path} is damaged, and these settings are "
                    "not the ones it was made with. Repeat the original `vqa extract`."
                )

    def pin(self, feature: str, recipe: Recipe, kind: Kind | None = None) -> None:
        self.check_recipe(feature, recipe)
        attributes: dict[str, Any] = {"recipe": recipe}
        if feature not in (*DEFAULT_SETS, "parses"):
            attributes["kind"] = kind
        if "kind" in attributes or recipe.keys() & {
            "imported",
            "library",
            "cells",
            "hdr",
            "regions",
        }:
            self.upgrade()
        nodes.ensure_group(self.path, self.node(feature), attributes)
        self.check_recipe(feature, recipe)  # A racing job may have pinned another.

    def videos(self, feature: str) -> list[str]:
        return nodes.children(self.node(feature))

    def attributes(self, feature: str, video: str) -> dict[str, Any] | None:
        """None if the video is absent or visibly incomplete. Does not read the features."""
        try:
            return nodes.describe(self.node(feature, video))
        except DamageError:
            return None

    def _parts(self, feature: str, video: str) -> dict[str, Any]:
        folder = self.node(feature, video)
        features, attributes = nodes.read_array(folder)
        pooled = nodes.read_array(folder / "pooled")[0] if attributes.get("has_pooled") else None
        return attributes | {"features": features, "pooled": pooled}

    def damage(self, feature: str, video: str) -> str | None:
        try:
            self._parts(feature, video)
        except DamageError as error:
            return error.fault
        return None

    def read_with_provenance(self, feature: str, video: str) -> tuple[Features, dict[str, Any]]:
        kind = self.kind(feature)
        if not self.node(feature, video).is_dir():
            raise VqaError(f"{self.path} has no {feature} for video {video}. Run `vqa extract`.")
        with self.naming_damage(f"The {feature} of video {video} are damaged"):
            parts = self._parts(feature, video)
        known = parts.keys() & {"source", "recipe", "precision", "decoder"}
        return assemble(kind, parts), {key: parts[key] for key in sorted(known)}

    def read(self, feature: str, video: str) -> Any:
        return self.read_with_provenance(feature, video)[0]

    def write(
        self, feature: str, video: str, value: Features, provenance: Mapping[str, Any]
    ) -> None:
        """Store one video whole. `provenance` holds its `source`, `recipe` and `precision`."""

        def already_there() -> bool:
            found = self.attributes(feature, video)
            same = found is not None and found["source"]["sha256"] == provenance["source"]["sha256"]
            return same and self.damage(feature, video) is None

        nodes.publish(
            self.path,
            self.node(feature, video),
            lambda folder: write_features(folder, value, provenance),
            already_there,
        )

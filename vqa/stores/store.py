"""A store's root, its recipes, and the features of each video."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from vqa.errors import DamageError, VqaError, differences, some
from vqa.files import digest
from vqa.stores import nodes

FORMAT_VERSION = 1
FEATURES = ("grids", "objects")
WITH_RECIPES = (*FEATURES, "parses")
DIMENSIONS = {"grids": 4, "objects": 3}
_GROUPS = (nodes.WORK, "inputs", "failures", "records")

Recipe = dict[str, Any]


def _require_shapes(value: object, **shapes: tuple[int, ...]) -> None:
    for part, shape in shapes.items():
        if (found := getattr(value, part).shape) != shape:
            raise ValueError(f"{part} has the shape {found}, and its features need {shape}")


@dataclass(frozen=True)
class Grids:
    features: np.ndarray  # (frames, height, width, channels) float16
    seconds: np.ndarray  # (frames,)

    def __post_init__(self) -> None:
        frames, _, _, _ = self.features.shape
        _require_shapes(self, seconds=(frames,))


@dataclass(frozen=True)
class Objects:
    features: np.ndarray  # (frames, objects, channels) float16
    boxes: np.ndarray  # (frames, objects, 4): left, top, width, height, as shares of the frame
    labels: np.ndarray  # (frames, objects); -1 where not valid
    scores: np.ndarray  # (frames, objects)
    valid: np.ndarray  # (frames, objects) bool
    seconds: np.ndarray  # (frames,)

    def __post_init__(self) -> None:
        frames, objects, _ = self.features.shape
        slots = frames, objects
        _require_shapes(
            self, boxes=(*slots, 4), labels=slots, scores=slots, valid=slots, seconds=(frames,)
        )


def identity(recipe: Recipe) -> Recipe:
    """What decides the features. Where the weights came from does not: their hash does."""
    return {key: value for key, value in recipe.items() if key != "sources"}


def require_same_recipe(feature: str, was: Recipe, now: Recipe, owner: str, remedy: str) -> None:
    if changed := differences(identity(was), identity(now)):
        raise VqaError(f"{owner} has another recipe for {feature}: {some(changed)}. {remedy}")


class Store:
    def __init__(self, path: Path | str) -> None:
        self.path = Path(path)
        try:
            root = json.loads((self.path / nodes.METADATA).read_bytes())
            version = root["attributes"]["vqa_store_version"]
        except (FileNotFoundError, NotADirectoryError, ValueError, KeyError, TypeError):
            raise VqaError(
                f"There is no vqa store at {self.path}. Make one with `vqa extract`, or name "
                "another with --store."
            ) from None
        if version != FORMAT_VERSION:
            raise VqaError(
                f"{self.path} has store format {version}, and this vqa reads format "
                f"{FORMAT_VERSION}. Upgrade vqa."
            )

    @classmethod
    def find(cls, path: Path) -> "Store | None":
        """The store at `path`, or None if one may be created there."""
        if not path.exists():
            return None
        if path.is_dir():
            entries = {entry.name for entry in path.iterdir()}
            if entries <= {nodes.WORK}:
                return None
            if nodes.METADATA in entries:
                return cls(path)
        raise VqaError(f"{path} exists and is not a vqa store. Choose another --store.")

    @classmethod
    def create(cls, path: Path) -> "Store":
        """Open a store for writing, making it if need be. Safe to race."""
        if cls.find(path) is None:
            (path / nodes.WORK).mkdir(parents=True, exist_ok=True)
            nodes.restore_metadata(path, path, {"vqa_store_version": FORMAT_VERSION})
        store = cls(path)
        (path / nodes.WORK).mkdir(exist_ok=True)
        for group in _GROUPS:
            nodes.ensure_group(path, path / group)
        return store

    def node(self, *names: str) -> Path:
        return self.path.joinpath(*map(nodes.key_of, names))

    @contextmanager
    def naming_damage(self, what: str) -> Iterator[None]:
        try:
            yield
        except DamageError as error:
            raise DamageError(
                f"{what} in {self.path}: {error}. Run `vqa store verify`, then the same "
                "`vqa extract` again to repair it."
            ) from None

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
            remedy = "Use the store's settings, or another --store."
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

    def pin(self, feature: str, recipe: Recipe) -> None:
        self.check_recipe(feature, recipe)
        nodes.ensure_group(self.path, self.node(feature), {"recipe": recipe})
        self.check_recipe(feature, recipe)  # A racing job may have pinned another.

    def videos(self, feature: str) -> list[str]:
        return nodes.children(self.node(feature))

    def attributes(self, feature: str, video: str) -> dict[str, Any] | None:
        """None if the video is absent or visibly incomplete. Does not read the features."""
        folder = self.node(feature, video)
        if feature in DIMENSIONS and not nodes.chunk_file(folder, DIMENSIONS[feature]).exists():
            return None
        try:
            return nodes.read_attributes(folder)
        except DamageError:
            return None

    def damage(self, feature: str, video: str) -> str | None:
        try:
            nodes.read_array(self.node(feature, video))
        except DamageError as error:
            return str(error)
        return None

    def _read(self, feature: str, video: str) -> tuple[np.ndarray, dict[str, Any]]:
        folder = self.node(feature, video)
        if not folder.is_dir():
            raise VqaError(f"{self.path} has no {feature} for video {video}. Run `vqa extract`.")
        with self.naming_damage(f"The {feature} of video {video} are damaged"):
            return nodes.read_array(folder)

    def grids(self, video: str) -> Grids:
        features, attributes = self._read("grids", video)
        return Grids(features, np.array(attributes["seconds"]))

    def objects(self, video: str) -> Objects:
        features, attributes = self._read("objects", video)
        return Objects(
            features,
            np.array(attributes["boxes"], np.float32),
            np.array(attributes["labels"], np.int64),
            np.array(attributes["scores"], np.float32),
            np.array(attributes["valid"], bool),
            np.array(attributes["seconds"]),
        )

    def read(self, feature: str, video: str) -> Grids | Objects:
        return self.grids(video) if feature == "grids" else self.objects(video)

    def write(
        self, feature: str, video: str, value: Grids | Objects, provenance: Mapping[str, Any]
    ) -> None:
        """Store one video whole. `provenance` holds its `source`, `recipe` and `precision`."""
        small = {name: array.tolist() for name, array in vars(value).items() if name != "features"}

        def already_there() -> bool:
            found = self.attributes(feature, video)
            same = found is not None and found["source"]["sha256"] == provenance["source"]["sha256"]
            return same and self.damage(feature, video) is None

        nodes.publish(
            self.path,
            self.node(feature, video),
            lambda folder: nodes.write_array(folder, value.features, small | dict(provenance)),
            already_there,
        )

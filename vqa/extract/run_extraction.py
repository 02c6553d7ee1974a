"""Extraction on behalf of a finished run: by its recipes, and at no cost to what a store holds."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from vqa.common.errors import VqaError, some
from vqa.datasets.source import AnnotationSource
from vqa.extract.annotations import Tables
from vqa.extract.recipes import RESOLVERS, RecipeOptions, Resolved
from vqa.media.discover import content_hash
from vqa.stores.features import tables
from vqa.stores.features.names import Stored
from vqa.stores.features.store import Store, require_same_recipe
from vqa.stores.runs.manifests import Manifest

REMEDY = "Give the files that it was trained with."


def recipes_of(
    manifest: Manifest, owner: str, weights: str | None, detector_config: str | None
) -> dict[str, Resolved]:
    """A run's networks. `weights` and `detector_config` say where its local files are now."""
    specs = {}
    if weights and len(manifest.features) > 1:
        raise VqaError("--weights is for a run with one feature set. Move the files back.")
    for name, kind in manifest.features.items():
        if "imported" in (pinned := manifest.recipes[name]):
            raise VqaError(
                f"{owner} reads {name}, which were imported and cannot be computed here. Bring "
                f"the new videos' in with `vqa store import PATH --name {name}`, and run `vqa "
                "predict` without --videos."
            )
        options = RecipeOptions(
            backbone_weights=weights,
            detector_weights=weights,
            detector_config=detector_config,
            detector=pinned.get("detector", "auto"),
        )
        specs[name] = RESOLVERS[kind](options, pinned)
        require_same_recipe(name, pinned, specs[name].recipe, owner, REMEDY)
        pinned["sources"] = specs[name].recipe["sources"]  # Its text tower is there too.
    return specs


@dataclass
class RunExtraction:
    specs: dict[str, Resolved]
    kind: str  # of records
    brought: list[AnnotationSource] = field(default_factory=list)

    def sources(self, found: list[AnnotationSource]) -> list[AnnotationSource]:
        """A sheet that names no split is there to be predicted, not trained on."""
        named = [source for source in found if not source.nearby] or found
        self.brought = [replace(one, split="test") if one.assumed else one for one in named]
        return self.brought

    def admit(self, store: Store | None, read: Tables, found: Mapping[str, Path]) -> None:
        if store is None:
            return
        for (dataset, split), table in read.items():
            held = tables.datasets(store).get(dataset, {})
            same_file = table.attributes["source"]["name"] in {
                f["source"]["name"] for f in held.values()
            }
            if "train" in held and (split in held or same_file):
                raise VqaError(
                    f"This would replace records of {dataset}, which {store.path} holds for "
                    "training. Choose another --dataset NAME, or another --store."
                )
        stored = Stored(store, store.sets())
        others = [
            video
            for video, path in found.items()
            if (old := stored.source(video)) and old["path"] != str(path.absolute())
            if path.is_file() and old["sha256"] != content_hash(path)
        ]
        if others:
            raise VqaError(
                f"{store.path} holds other videos named {some(others)}, and this "
                "would mix them up. Choose another --store."
            )

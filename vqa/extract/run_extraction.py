"""Extracting new videos for a trained run: with its recipes, and overwriting nothing in a store."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from vqa.common.errors import VqaError, list_first_few
from vqa.datasets.source import AnnotationSource
from vqa.extract.extractors.base import FeatureSpecs
from vqa.extract.extractors.table import extractor_for_recipe
from vqa.extract.recipes import RecipeOptions
from vqa.extract.replacing import Tables
from vqa.media.discover import content_hash
from vqa.stores.features import tables
from vqa.stores.features.names import StoredVideos
from vqa.stores.features.store import Store, require_same_recipe
from vqa.stores.runs.manifests import Manifest

SAME_FILES_REMEDY = "Give the files that it was trained with."


def feature_specs_of_run(
    manifest: Manifest, run_name: str, weights: str | None, detector_config: str | Path | None
) -> FeatureSpecs:
    """Return the spec of each feature set that a run reads, and check that its files are the same.

    `weights` and `detector_config` say where the run's local files are, if they have moved. The
    manifest is updated with those places, because a model may load its text encoder from them.
    """
    if weights and len(manifest.features) > 1:
        raise VqaError("--weights is for a run with one feature set. Move the files back.")
    moved_files = RecipeOptions(
        backbone_weights=weights, detector_weights=weights, detector_config=detector_config
    )
    specs = {}
    for name in manifest.features:
        run_recipe = manifest.recipes[name]
        was_imported = "imported" in run_recipe
        if was_imported:
            raise VqaError(
                f"{run_name} reads {name}, which were imported and cannot be computed here. Import "
                f"the new videos' features with `vqa store import PATH --name {name}`, and run "
                "`vqa predict` without --videos."
            )
        extractor = extractor_for_recipe(name, run_recipe)
        typed_recipe = extractor.parse_recipe(run_recipe)
        spec = extractor.resolve_for_run(moved_files, typed_recipe)
        require_same_recipe(name, run_recipe, spec.stored_recipe(), run_name, SAME_FILES_REMEDY)
        run_recipe["sources"] = spec.recipe.sources
        specs[name] = spec
    return specs


@dataclass
class RunExtraction:
    """What `vqa predict --videos` does differently from `vqa extract`."""

    specs: FeatureSpecs
    sources: list[AnnotationSource] = field(default_factory=list)  # set by `choose_sources`

    def choose_sources(self, candidates: list[AnnotationSource]) -> list[AnnotationSource]:
        """Choose and remember the annotation files whose records the run is to answer.

        Files that lie among the videos count only if the user named none. A file that names no
        split becomes the test split.
        """
        named_by_user = [source for source in candidates if not source.found_among_videos]
        self.sources = [
            replace(source, split="test") if source.split_is_assumed else source
            for source in named_by_user or candidates
        ]
        return self.sources

    def refuse_overwriting(
        self, store: Store, new_tables: Tables, video_paths: Mapping[str, Path]
    ) -> None:
        """Raise an error if the new records or videos would replace those of the store."""
        _refuse_replacing_training_records(store, new_tables)
        _refuse_other_videos_of_same_name(store, video_paths)


def _refuse_replacing_training_records(store: Store, new_tables: Tables) -> None:
    """Refuse to replace a split, or a file's records, in a data set that has a training split."""
    for (dataset, split), table in new_tables.items():
        stored_splits = tables.datasets(store).get(dataset, {})
        stored_files = {attributes["source"]["name"] for attributes in stored_splits.values()}
        would_replace = split in stored_splits or table.attributes["source"]["name"] in stored_files
        if would_replace and "train" in stored_splits:
            raise VqaError(
                f"This would replace records of {dataset}, which {store.path} holds for "
                "training. Choose another --dataset NAME, or another --store."
            )


def _refuse_other_videos_of_same_name(store: Store, video_paths: Mapping[str, Path]) -> None:
    """Refuse video files whose ids the store has given to files of other paths and contents."""
    stored = StoredVideos(store, store.sets())
    clashing = []
    for video, path in video_paths.items():
        source = stored.source(video)
        if not source or source["path"] == str(path.absolute()):
            continue
        if path.is_file() and source["sha256"] != content_hash(path):
            clashing.append(video)
    if clashing:
        raise VqaError(
            f"{store.path} holds other videos named {list_first_few(clashing)}, and this "
            "would mix them up. Choose another --store."
        )

"""Giving a run the features that a store already has, for `vqa ask` with a video's id."""

import math
import os
from collections.abc import Mapping
from pathlib import Path

from vqa.common.errors import VqaError
from vqa.datasets.records import Span, clip_id, normalise_accents
from vqa.evaluate.loading import TrainedRun
from vqa.media.discover import content_hash
from vqa.stores.features.kinds import Features
from vqa.stores.features.names import StoredVideos
from vqa.stores.features.store import Store
from vqa.stores.runs.exports import is_placeholder
from vqa.tasks.feature_view import FeatureView
from vqa.tasks.resampling import with_imported_times
from vqa.tasks.video_reader import VideoReader
from vqa.workflows import matching


def find_local_weights(
    run: TrainedRun, store: Store, stored_names: Mapping[str, str], weights: str | None
) -> None:
    """Tell the run where its backbones are, as a model may load a text tower from one.

    That is `weights`, if given. An exported run, which has no paths, otherwise takes the store's.
    `stored_names` maps each of the run's feature sets to its name in the store.
    """
    for name, stored_name in stored_names.items():
        recipe = run.manifest.recipes[name]
        if not recipe.get("text_tower"):
            continue
        if weights:
            recipe["sources"]["weights"] = weights
        elif is_placeholder(recipe["sources"]["weights"]):
            recipe["sources"] = (store.recipe(stored_name) or recipe)["sources"]


def default_store(run: TrainedRun) -> Path:
    """Return $VQA_STORE, or else the run's own store if it is still there, or ./features.zarr."""
    if named := os.environ.get("VQA_STORE"):
        return Path(named)
    return Path(run.manifest.store if os.path.isdir(run.manifest.store) else "features.zarr")


def has_video(store_path: Path, video: str) -> bool:
    """Return whether any feature set of a store has a video of this id, or a span of it."""
    store = Store(store_path)
    video = normalise_accents(video)
    if any(store.node(name, video).is_dir() for name in store.sets()):
        return True
    return video in StoredVideos(store, store.sets()).members


class StoredFeatures:
    """The feature sets of a store that have a run's recipes."""

    def __init__(self, run: TrainedRun, path: Path) -> None:
        self.store = Store(path)
        self.stored_names = {
            name: matching.stored_name(self.store, run, name, requested=())
            for name in run.manifest.features
        }

    def reader(self, video: str, span: Span | None, view: FeatureView) -> VideoReader:
        """Return a reader that gives this video's features, whatever id it is asked for."""
        clip = clip_id(normalise_accents(video), *(span or (None, None)))
        features_by_set = {name: self._read(name, clip) for name in self.stored_names}
        return VideoReader(view, lambda name, _: features_by_set[name], cache_gb=math.inf)

    def _read(self, name: str, clip: str) -> Features:
        return with_imported_times(*self.store.read_with_provenance(self.stored_names[name], clip))

    def video_file(self, video: str) -> Path:
        """Return the file that a video's features were extracted from, if it is unchanged."""
        for stored_name in self.stored_names.values():
            attributes = self.store.attributes(stored_name, normalise_accents(video))
            if attributes and "stamp" in attributes["source"]:  # Imported features have no stamp.
                path = Path(attributes["source"]["path"])
                if path.exists() and content_hash(path) == attributes["source"]["sha256"]:
                    return path
        raise VqaError(
            f"A picture needs the frames of {video}, and {self.store.path} knows of no file that "
            "has them. Give the video's file in place of its id, or leave --explain out."
        )

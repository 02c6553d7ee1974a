"""The stages as Python functions. Each skips what is done, and imports its stage when called."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from vqa.errors import VqaError
from vqa.stores import tables
from vqa.stores.store import FEATURES, Grids, Objects, Store

if TYPE_CHECKING:
    from vqa.datasets.records import Dialogue, Question
    from vqa.extract.job import Extraction

PathLike = str | os.PathLike[str]


def _store(path: PathLike | None) -> Path:
    return Path(path or os.environ.get("VQA_STORE") or "features.zarr")


class FeatureStore:
    """A read-only view of a store. Every read checks its checksum."""

    def __init__(self, store: Store) -> None:
        self._store = store

    def videos(self, features: str = "grids") -> list[str]:
        """The ids of the videos that have `grids`, or `objects`."""
        if features not in FEATURES:
            raise VqaError(f"features is grids or objects, not {features}.")
        return self._store.videos(features)

    def grids(self, video: str) -> Grids:
        return self._store.grids(video)

    def objects(self, video: str) -> Objects:
        return self._store.objects(video)

    def datasets(self) -> dict[str, list[str]]:
        """Each data set's splits."""
        return {name: list(splits) for name, splits in tables.datasets(self._store).items()}

    def records(self, dataset: str, split: str) -> "Sequence[Question | Dialogue]":
        return tables.read_table(self._store, dataset, split)


def open_store(path: PathLike | None = None) -> FeatureStore:
    return FeatureStore(Store(_store(path)))


def extract_features(
    videos: PathLike | None = None,
    annotations: PathLike | Sequence[PathLike] = (),
    store: PathLike | None = None,
    *,
    features: str | Sequence[str] = FEATURES,
    detector: str | None = None,
    **options: Any,
) -> "Extraction":
    """`vqa extract`. `options` are its other flags, with underscores: `grid_frames=16`.

    A bad video raises nothing: it is named in the result's `failed`.
    """
    from vqa.extract.job import Options, extract

    files = [annotations] if isinstance(annotations, str | os.PathLike) else annotations
    names = features.split(",") if isinstance(features, str) else features
    return extract(
        Options(
            videos=None if videos is None else Path(videos),
            annotations=[os.fspath(file) for file in files],
            store=_store(store),
            features=[name.strip().lower() for name in names],
            detector=detector or os.environ.get("VQA_DETECTOR") or "auto",
            **options,
        )
    )


def train_model(
    model: str,
    store: PathLike | None = None,
    *,
    dataset: str | None = None,
    run: PathLike | None = None,
    preset: str | None = None,
    config: PathLike | None = None,
    settings: Mapping[str, Any] | None = None,
    seed: int | None = None,
    devices: int = 1,
    nodes: int = 1,
    blind: bool = False,
    allow_missing: bool = False,
) -> Path:
    """`vqa train`, with `settings` for `--set`. Returns the folder of the finished run."""
    from vqa.train.run import Request, train

    request = Request(
        model=model,
        store=_store(store),
        dataset=dataset,
        run=None if run is None else Path(run),
        preset=preset,
        config=None if config is None else Path(config),
        overrides={**(settings or {}), **({} if seed is None else {"train.seed": seed})},
        devices=devices,
        nodes=nodes,
        blind=blind,
        allow_missing=allow_missing,
    )
    return train(request).path

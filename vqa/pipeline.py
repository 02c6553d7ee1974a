"""The stages as Python functions. Each skips what is done, and imports its stage when called."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from vqa.stores.features import tables
from vqa.stores.features.kinds import Features, Grids, Objects, listed
from vqa.stores.features.store import Store

if TYPE_CHECKING:
    from vqa.datasets.records import Dialogue, Question
    from vqa.extract.job import Extraction
    from vqa.stores.exchange.importing import Imported

PathLike = str | os.PathLike[str]


def _store(path: PathLike | None) -> Path:
    return Path(path or os.environ.get("VQA_STORE") or "features.zarr")


def _path(path: PathLike | None) -> Path | None:
    return None if path is None else Path(path)


def _files(given: PathLike | Sequence[PathLike]) -> list[str]:
    return [os.fspath(one) for one in ([given] if isinstance(given, str | os.PathLike) else given)]


class FeatureStore:
    """A read-only view of a store. Every read checks its checksum."""

    def __init__(self, store: Store) -> None:
        self._store = store

    def features(self) -> dict[str, str]:
        """Each feature set's kind: grids, objects or vectors."""
        return {name: self._store.kind(name) for name in self._store.sets()}

    def videos(self, features: str = "grids") -> list[str]:
        """The ids of the videos that are in a feature set."""
        self._store.kind(features)  # Refuses a set that the store lacks.
        return self._store.videos(features)

    def read(self, video: str, features: str) -> Features:
        return self._store.read(features, video)

    def grids(self, video: str) -> Grids:
        return self._store.read("grids", video)

    def objects(self, video: str) -> Objects:
        return self._store.read("objects", video)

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
    features: str | Sequence[str] = (),
    detector: str | None = None,
    **options: Any,
) -> "Extraction":
    """`vqa extract`. `options` are its other flags, with underscores: `grid_frames=16`.

    A bad video raises nothing: it is named in the result's `failed`.
    """
    from vqa.extract.job import Options, extract

    return extract(
        Options(
            videos=_path(videos),
            annotations=_files(annotations),
            store=_store(store),
            features=features,
            detector=detector or os.environ.get("VQA_DETECTOR") or "auto",
            **options,
        )
    )


def import_features(
    path: PathLike,
    name: str,
    store: PathLike | None = None,
    *,
    key: str | None = None,
    axes: str | None = None,
) -> "Imported":
    """`vqa store import`. A bad array raises nothing: its video is in the result's `failed`."""
    from vqa.stores.exchange import importing

    return importing.import_features(Path(path), name, _store(store), key=key, axes=axes)


def train_model(
    model: PathLike,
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
    features: str | Sequence[str] = (),
    init: PathLike | None = None,
    device: str | None = None,
) -> Path:
    """`vqa train`, with `settings` for `--set`. Returns the folder of the finished run."""
    from vqa.workflows.request import TrainingRequest
    from vqa.workflows.training import train

    request = TrainingRequest(
        model=os.fspath(model),
        store=_store(store),
        dataset=dataset,
        features=listed(features),
        run=_path(run),
        init=_path(init),
        preset=preset,
        config=_path(config),
        overrides={**(settings or {}), **({} if seed is None else {"train.seed": seed})},
        device=device,
        devices=devices,
        nodes=nodes,
        blind=blind,
        allow_missing=allow_missing,
    )
    return train(request).path


def predict(
    run: PathLike,
    store: PathLike | None = None,
    *,
    dataset: str | None = None,
    split: str | None = None,
    features: str | Sequence[str] = (),
    settings: Mapping[str, Any] | None = None,
    name: str | None = None,
    out: PathLike | None = None,
    videos: PathLike | None = None,
    annotations: PathLike | Sequence[PathLike] = (),
    columns: Sequence[str] = (),
    spans: bool | None = None,
    unlabelled: Sequence[str] = (),
    video_names: str | None = None,
    model: PathLike | None = None,
    weights: PathLike | None = None,
    detector_config: PathLike | None = None,
    parser: str | None = None,
    device: str | None = None,
    devices: int = 1,
    nodes: int = 1,
    allow_missing: bool = False,
) -> list[dict[str, Any]]:
    """`vqa predict`, with `settings` for `--set`. Returns what its `--json` prints."""
    from vqa.report import collect
    from vqa.workflows import prediction

    request = prediction.PredictionRequest(
        run=Path(run),
        store=_path(store),
        dataset=dataset,
        split=split,
        features=listed(features),
        overrides=settings or {},
        name=name,
        out=_path(out),
        videos=_path(videos),
        annotations=_files(annotations),
        reading={
            "columns": columns,
            "spans": spans,
            "unlabelled": unlabelled,
            "video_names": video_names,
        },
        model=_path(model),
        weights=os.fspath(weights) if weights else None,
        detector_config=os.fspath(detector_config) if detector_config else None,
        parser=parser,
        device=device,
        devices=devices,
        nodes=nodes,
        allow_missing=allow_missing,
    )
    return collect.public(collect.collect([prediction.predict(request)]))

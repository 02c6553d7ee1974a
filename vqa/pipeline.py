"""The commands as Python functions.

Each function skips work that is already finished, and imports heavy libraries only when called.
"""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from vqa.common.errors import VqaError
from vqa.stores.features import tables
from vqa.stores.features.kinds import Features, Grids, Objects, split_set_names
from vqa.stores.features.store import Store

if TYPE_CHECKING:
    from vqa.datasets.records import Dialogue, Question
    from vqa.extract.job import Extraction
    from vqa.stores.exchange.importing import Imported

PathLike = str | os.PathLike[str]


def _store_path(path: PathLike | None) -> Path:
    """Return the path if there is one, else $VQA_STORE, else features.zarr."""
    return Path(path or os.environ.get("VQA_STORE") or "features.zarr")


def _optional_path(path: PathLike | None) -> Path | None:
    return None if path is None else Path(path)


def _path_strings(paths: PathLike | Sequence[PathLike]) -> list[str]:
    """Convert one path, or a sequence of paths, to a list of strings."""
    if isinstance(paths, str | os.PathLike):
        return [os.fspath(paths)]
    return [os.fspath(path) for path in paths]


class FeatureStore:
    """A read-only view of a store. Every read is verified against its checksum."""

    def __init__(self, store: Store) -> None:
        self._store = store

    def features(self) -> dict[str, str]:
        """Map the name of each feature set to its kind: grids, objects or vectors."""
        return {name: self._store.kind(name) for name in self._store.sets()}

    def videos(self, features: str = "grids") -> list[str]:
        """Return the ids of the videos in a feature set."""
        self._store.kind(features)  # Raises an error if the store has no such set.
        return self._store.videos(features)

    def read(self, video: str, features: str) -> Features:
        """Return a video's arrays from the feature set named `features`."""
        return self._store.read(features, video)

    def grids(self, video: str) -> Grids:
        """Return a video's arrays from the feature set named "grids"."""
        return self._store.read("grids", video)

    def objects(self, video: str) -> Objects:
        """Return a video's arrays from the feature set named "objects"."""
        return self._store.read("objects", video)

    def datasets(self) -> dict[str, list[str]]:
        """Map the name of each data set to the names of its splits."""
        return {name: list(splits) for name, splits in tables.datasets(self._store).items()}

    def records(self, dataset: str, split: str) -> "Sequence[Question | Dialogue]":
        """Return the questions or dialogues of one split of a data set."""
        return tables.read_table(self._store, dataset, split)


def open_store(path: PathLike | None = None) -> FeatureStore:
    """Open a store for reading. The path defaults to $VQA_STORE, or else to features.zarr."""
    return FeatureStore(Store(_store_path(path)))


def extract_features(
    videos: PathLike | None = None,
    annotations: PathLike | Sequence[PathLike] = (),
    store: PathLike | None = None,
    *,
    features: str | Sequence[str] = (),
    detector: str | None = None,
    **options: Any,
) -> "Extraction":
    """Extract features from videos and add questions to a store, as `vqa extract` does.

    `options` are the command's other flags, written with underscores: `grid_frames=16`. A video
    that cannot be read raises no error, and is listed in the result's `failed`.
    """
    from vqa.extract.job import extract
    from vqa.extract.options import Options

    return extract(
        Options(
            videos=_optional_path(videos),
            annotations=_path_strings(annotations),
            store=_store_path(store),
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
    fps: float | None = None,
    ids: PathLike | None = None,
    replace: bool = False,
) -> "Imported":
    """Add features that another program computed to a store, as `vqa store import` does.

    `name` is the name of the new feature set. An array that cannot be used raises no error, and
    its video is listed in the result's `failed`.
    """
    from vqa.stores.exchange import importing

    return importing.import_features(
        Path(path),
        name,
        _store_path(store),
        key=key,
        axes=axes,
        fps=fps,
        ids=_optional_path(ids),
        replace=replace,
    )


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
    """Train and test a model, as `vqa train` does, and return the folder of the finished run.

    `settings` takes the place of `--set`, as in `{"train.epochs": 5}`.
    """
    from vqa.workflows.request import TrainingRequest
    from vqa.workflows.training import train

    overrides = dict(settings or {})
    if seed is not None:
        overrides["train.seed"] = seed
    request = TrainingRequest(
        model=os.fspath(model),
        store=_store_path(store),
        dataset=dataset,
        features=split_set_names(features),
        run=_optional_path(run),
        init=_optional_path(init),
        preset=preset,
        config=_optional_path(config),
        overrides=overrides,
        device=device,
        devices=devices,
        nodes=nodes,
        blind=blind,
        allow_missing=allow_missing,
    )
    return train(request).path


def predict(
    run: PathLike | None = None,
    store: PathLike | None = None,
    *,
    vlm: PathLike | None = None,
    blind: bool = False,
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
    skip_bad_rows: bool = False,
    video_names: str | None = None,
    model: PathLike | None = None,
    weights: PathLike | None = None,
    detector_config: PathLike | None = None,
    parser: str | None = None,
    text_model: PathLike | None = None,
    device: str | None = None,
    devices: int = 1,
    nodes: int = 1,
    allow_missing: bool = False,
) -> list[dict[str, Any]]:
    """Answer questions with a finished run and score the answers, as `vqa predict` does.

    In place of `run`, `vlm` names a vision-language model to score without training. `settings`
    takes the place of `--set`. The result is what `vqa predict --json` prints.
    """
    from vqa.report import collect
    from vqa.workflows import prediction, zero_shot

    reading = {
        "columns": columns,
        "spans": spans,
        "unlabelled": unlabelled,
        "skip_bad_rows": skip_bad_rows,
        "video_names": video_names,
    }
    if vlm is not None:
        if any([run, name, model, weights, detector_config, parser, text_model]):
            raise VqaError(
                "--vlm makes a new run, in --out. Leave out the run, --name, and the flags that "
                "say where a run's files are."
            )
        zero_shot_request = zero_shot.ZeroShotRequest(
            vlm=os.fspath(vlm),
            store=_store_path(store),
            dataset=dataset,
            split=split,
            features=split_set_names(features),
            overrides=settings or {},
            out=_optional_path(out),
            blind=blind,
            videos=_optional_path(videos),
            annotations=_path_strings(annotations),
            reading=reading,
            device=device,
            devices=devices,
            nodes=nodes,
            allow_missing=allow_missing,
        )
        run_folder = zero_shot.predict_zero_shot(zero_shot_request)
        return collect.to_json(collect.collect([run_folder]))
    if run is None:
        raise VqaError("Name a finished run, or a vision-language model with --vlm.")
    if blind:
        raise VqaError("--blind goes with --vlm. For a model of ours, use `vqa train --blind`.")
    request = prediction.PredictionRequest(
        run=Path(run),
        store=_optional_path(store),
        dataset=dataset,
        split=split,
        features=split_set_names(features),
        overrides=settings or {},
        name=name,
        out=_optional_path(out),
        videos=_optional_path(videos),
        annotations=_path_strings(annotations),
        reading=reading,
        model=_optional_path(model),
        weights=os.fspath(weights) if weights else None,
        detector_config=os.fspath(detector_config) if detector_config else None,
        parser=parser,
        text_model=Path(text_model) if text_model else None,
        device=device,
        devices=devices,
        nodes=nodes,
        allow_missing=allow_missing,
    )
    output_folder = prediction.predict(request)
    return collect.to_json(collect.collect([output_folder]))

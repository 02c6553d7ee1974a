"""`vqa predict --vlm`: a vision-language model is scored as it comes, into a run of its own."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from vqa.common.hardware import choose_device
from vqa.stores.features.store import Store
from vqa.stores.runs.folders import RunFolder
from vqa.tasks.base import AnyTask, TaskContext
from vqa.tasks.feature_view import FeatureView
from vqa.tasks.table import TASKS
from vqa.workflows.request import TrainingRequest
from vqa.workflows.training import train

MODEL = "vlm"
PRESET = "zero-shot"


@dataclass(frozen=True, kw_only=True)
class ZeroShotRequest:
    """The arguments of `vqa predict --vlm`."""

    vlm: str
    store: Path
    dataset: str | None = None
    split: str | None = None
    features: Sequence[str] = ()
    overrides: Mapping[str, Any] = field(default_factory=dict)
    out: Path | None = None
    blind: bool = False
    videos: Path | None = None
    annotations: Sequence[str] = ()
    reading: Mapping[str, Any] = field(default_factory=dict)  # how to read `annotations`
    device: str | None = None
    devices: int = 1
    nodes: int = 1
    allow_missing: bool = False


def load_untuned(vlm: str, frame_count: int | None, device: str | None) -> tuple[AnyTask, Any]:
    """Load a model with its task, outside any run. Without `frame_count` it reads text alone."""
    spec = TASKS[MODEL]
    settings = spec.settings(PRESET, {"model.name": vlm})
    view = None
    if frame_count is not None:
        view = FeatureView(sets={"frames": "frames"}, recipes={}, shape=(frame_count,))
    context = TaskContext(settings, view, device=torch.device(choose_device(device)))
    task = spec.choose_task_class(settings).create(context, train=None, parent=None)
    return task, task.build_model()


def _extract_new_data(request: ZeroShotRequest) -> tuple[str, list[str]]:
    """Extract `--videos` and `--annotations`. Return their data set's name and their splits."""
    # Predicting from stored frames must work on a node that has no decoder.
    from vqa.extract.job import extract
    from vqa.extract.options import Options
    from vqa.extract.run_extraction import RunExtraction
    from vqa.extract.sets import resolve_sets
    from vqa.workflows.new_videos import dataset_from_files

    options = Options(
        store=request.store,
        videos=None if request.blind and request.annotations else request.videos,
        annotations=request.annotations,
        dataset=request.dataset,
        device=request.device,
        **request.reading,
    )
    specs = {}
    if options.videos:
        load_untuned(request.vlm, 2, request.device)  # It refuses a model that cannot work.
        features = request.features or ["frames"]
        specs = resolve_sets(Store.find(request.store), features, names=(), options=options)
    extraction = RunExtraction(specs)
    extract(options, extraction)
    return dataset_from_files(options, extraction.sources, TASKS[MODEL].record_kinds)


def _default_folder(request: ZeroShotRequest) -> Path:
    """Return a folder such as runs/smolvlm2-256m-video-instruct-blind."""
    model_name = Path(request.vlm).name
    features = [] if list(request.features) == ["frames"] or request.blind else request.features
    words = [model_name, *features, request.dataset, request.split]
    if request.blind:
        words.append("blind")
    name = re.sub(r"[^\w.]+", "-", "-".join(word for word in words if word).lower())
    return Path("runs", name.strip(".-")[:100])


def predict_zero_shot(request: ZeroShotRequest) -> RunFolder:
    """Make the run of an untuned model, or resume it, and return its folder."""
    dataset, split = request.dataset, request.split
    if request.videos or request.annotations:
        dataset, new_splits = _extract_new_data(request)
        if split is None and len(new_splits) == 1:
            (split,) = new_splits
    return train(
        TrainingRequest(
            model=MODEL,
            preset=PRESET,
            store=request.store,
            dataset=dataset,
            split=split,
            features=request.features,
            run=request.out or _default_folder(request),
            overrides={**request.overrides, "model.name": request.vlm, "model.rank": 0},
            device=request.device,
            devices=request.devices,
            nodes=request.nodes,
            blind=request.blind,
            allow_missing=request.allow_missing,
        )
    )

"""One `vqa predict`: a finished run on any records, into a folder of its own."""

import os
import re
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from vqa.common.console import say, warn
from vqa.common.errors import VqaError, differences, some
from vqa.common.files import digest, sha256, sole_writer, write_json
from vqa.datasets.records import split_word
from vqa.evaluate.loading import Trained
from vqa.evaluate.scoring import say_scores
from vqa.evaluate.split import Evaluator
from vqa.runtime.distributed_context import DistributedContext
from vqa.runtime.inputs import Inputs
from vqa.stores.features import tables
from vqa.stores.features.stamps import changes as changed_features
from vqa.stores.features.store import Store, require_same_recipe
from vqa.stores.runs.folders import EvaluationFolder, write_sealed
from vqa.stores.runs.manifests import EvaluationManifest
from vqa.tasks.settings import changes
from vqa.train import splits
from vqa.workflows import matching, parents
from vqa.workflows.parses import parser_for


@dataclass(frozen=True, kw_only=True)
class PredictionRequest:
    run: Path
    store: Path | None = None
    dataset: str | None = None
    split: str | None = None
    features: Sequence[str] = ()
    overrides: Mapping[str, Any] = field(default_factory=dict)
    name: str | None = None
    out: Path | None = None
    videos: Path | None = None
    annotations: Sequence[str] = ()
    reading: Mapping[str, Any] = field(default_factory=dict)  # as `extract` takes them
    model: Path | None = None
    weights: str | None = None
    detector_config: str | None = None
    parser: str | None = None
    device: str | None = None
    devices: int = 1
    nodes: int = 1
    allow_missing: bool = False

    def __post_init__(self) -> None:
        if self.name is not None and not re.fullmatch(r"\w[\w .,=+-]{0,99}", self.name):
            raise VqaError(
                "--name takes up to 100 letters, digits, dots and dashes. For a path, use --out."
            )


def _store_path(request: PredictionRequest, run: Trained) -> Path:
    if given := request.store or os.environ.get("VQA_STORE"):
        return Path(given)
    own, here = Path(run.manifest.store), Path("features.zarr")
    if request.videos or request.annotations or not own.is_dir():
        return here
    elsewhere = request.dataset and here.is_dir() and not tables.splits(Store(own), request.dataset)
    return here if elsewhere else own


def _extracted(request: PredictionRequest, run: Trained, path: Path) -> tuple[str, list[str]]:
    from vqa.extract.job import Options
    from vqa.workflows.new_videos import bring_in

    given = {key: getattr(request, key) for key in ("videos", "annotations", "dataset")}
    given |= {key: getattr(request, key) for key in ("parser", "detector_config", "device")}
    return bring_in(
        run, Options(store=path, **given, **request.reading), request.features, request.weights
    )


def _records(
    request: PredictionRequest, run: Trained, store: Store, dataset: str, among: Sequence[str]
) -> splits.Splits:
    """With only the splits to score."""
    own, how = matching.own_splits(store, run, dataset), run.settings.data
    held = list(own.parts) if own else tables.splits(store, dataset)
    if request.split:
        word = request.split.strip().lower()
        wanted = [split_word(word) or word]
        if wanted[0] not in held:
            raise VqaError(f"{dataset} has no {request.split} split. It has: {', '.join(held)}.")
    else:
        among = among or held
        tests = [split for split in among if split.startswith("test")]
        wanted = (
            own.scored if own and not tests else tests or ["val" if "val" in among else among[0]]
        )
    if own is None:  # A run's protocol and fraction belong to the data that it trained on.
        same = dataset == run.manifest.dataset
        how = how if same else how.model_copy(update={"protocol": "balanced", "fraction": 1.0})
        return replace(splits.as_stored(store, dataset, how, wanted), scored=wanted)
    notes = [note for note in own.notes if any(note.startswith(f"{s} carved") for s in wanted)]
    if "val" in wanted:
        notes.append("val also chose the checkpoint")
    return replace(
        own, parts={split: own.parts[split] for split in wanted}, scored=wanted, notes=notes
    )


def _deciding(manifest: EvaluationManifest) -> dict[str, Any]:
    return {
        "weights": manifest.weights_sha256[:12],
        "code": manifest.code and manifest.code[:12],
        "dataset": manifest.dataset,
        "eval": manifest.eval,
        "splits": ",".join(manifest.scored),
    }


def _differences(folder: EvaluationFolder, now: EvaluationManifest, inputs: Inputs) -> list[str]:
    if not folder.manifest_file.exists():
        ours = {folder.inputs_file} if (folder.path / ".lock").exists() else set()
        if folder.path.is_file() or set(folder.path.glob("[!.]*")) - ours:
            raise VqaError(f"{folder.path} exists and is not an evaluation. Choose another --out.")
        return []
    was = folder.manifest()
    changed = differences(_deciding(was), _deciding(now))
    if not changed and was.scored != now.scored:
        changed = ["its records are others"]
    if not changed and was.inputs != now.inputs:
        stamps = folder.read(folder.inputs_file)["stamps"], inputs.stamps(inputs.parts)
        changed = changed_features(*stamps) or ["it had other videos"]
    return changed


def _folder(
    request: PredictionRequest, run: Trained, now: EvaluationManifest, inputs: Inputs
) -> EvaluationFolder:
    """A name of our choosing steps aside for an earlier evaluation; the user's is refused."""
    folder = EvaluationFolder(request.out or run.folder.evaluations_folder / now.name)
    if not (changed := _differences(folder, now, inputs)):
        return folder
    if request.name or request.out:
        raise VqaError(
            f"{folder.path} holds an evaluation that differs: {some(changed)}. Choose another "
            f"{'--out' if request.out else '--name'}."
        )
    warn(f"Note: {folder.path} differs ({some(changed)}), and is left as it is.")
    now.name += f"-{digest([_deciding(now), now.scored, now.inputs])[:6]}"
    return EvaluationFolder(run.folder.evaluations_folder / now.name)


def _describe(
    request: PredictionRequest, run: Trained, store: Store, data: splits.Splits, inputs: Inputs
) -> EvaluationManifest:
    manifest, notes = run.manifest, list(data.notes)
    changed = changes(run.spec.settings(None, manifest.settings), run.settings)
    if idle := [key for key in run.spec.unused(run.settings) if key in changed]:
        notes.append(f"{', '.join(idle)}: no effect on {run.spec.name}")
    notes += [f"{key}={value}" for key, value in changed.items() if key not in idle]
    if manifest.inputs:
        trained, read = parents.trained_files(run.folder), run.folder.read(run.folder.inputs_file)
        seen = {split: parents.already_seen(trained, inputs, split) for split in data.scored}
        notes += [f"the run trained on {n:,} of these {s} videos" for s, n in seen.items() if n]
        if data.dataset == manifest.dataset:
            since = changed_features(read["stamps"], inputs.stamps(inputs.parts))
            notes += [f"since training, {change}" for change in since]
    words = [data.dataset, *data.scored, *(f"{k[5:]}={v}" for k, v in changed.items())]
    default = (
        request.out.resolve().name if request.out else re.sub(r"[^\w=.]+", "-", "-".join(words))
    )
    return EvaluationManifest(
        name=request.name or default.lstrip(".-")[:100],
        run=str(request.run),
        manifest=manifest,
        weights_sha256=sha256(run.folder.weights_file),
        dataset=data.dataset,
        store=str(store.path.absolute()),
        eval=run.settings.eval.model_dump(mode="json"),
        scored={s: t.attributes["source"]["fingerprint"] for s, t in inputs.parts.items()},
        inputs=digest(inputs.stamps(inputs.parts)),
        data=data.chosen,
        code=run.spec.code,
        notes=notes,
    )


def predict(request: PredictionRequest) -> EvaluationFolder:
    run = Trained.open(request.run, request.model, request.overrides)
    world, path = (
        DistributedContext(request.devices, request.nodes, request.device),
        _store_path(request, run),
    )
    dataset, among = request.dataset, list[str]()
    if request.videos or request.annotations:
        dataset, among = _extracted(request, run, path)
    store, manifest = Store(path), run.manifest
    dataset = splits.choose_dataset(store, run.spec.records, dataset, manifest.dataset)
    sets = {n: matching.stored_name(store, run, n, request.features) for n in manifest.features}
    data, parser = _records(request, run, store, dataset, among), None
    inputs = Inputs(store, dataset, sets, data.parts, allow_missing=request.allow_missing)
    matching.require_one_decoding(run, inputs)
    if pinned := manifest.recipes.get("parses"):
        parser = parser_for(store, dataset, data.parts, "")
        remedy = "Extract these records into a store with the run's --parser."
        require_same_recipe("parses", pinned, store.recipe("parses") or {}, str(path), remedy)
    described = _describe(request, run, store, data, inputs)
    folder = _folder(request, run, described, inputs)
    if folder.finished:
        if world.is_main:
            say(f"{folder.path} is already finished, and is left as it is.")
        return folder

    task, model = run.load(parser, world.device)
    described.notes += task.notes(inputs.parts)
    if (priors := matching.priors_of(run, store)) is None:
        described.notes.append("no commonest answers: the run's training records were not found")
    elif "options" in (first := next(iter(inputs.parts.values()))).columns:
        priors = priors if priors.choices == any(first.columns["options"].used()) else None
    videos = inputs.reader(task.view, run.settings.job.cache_gb)
    for table in inputs.parts.values():
        task.prepare(table, predicting=True)
    busy = f"Another job is writing {folder.path}. Wait for it, or choose another --name."
    with world.launched(), sole_writer(folder.path, busy) if world.is_main else nullcontext():
        if world.is_main:
            if folder.finished or _differences(folder, described, inputs):
                raise VqaError(f"Another job has just written {folder.path}. Run this again.")
            write_json(folder.inputs_file, {"stamps": inputs.stamps(inputs.parts)})
            described.files = folder.hashes([folder.inputs_file])
            write_sealed(folder.manifest_file, described)
            for note in described.notes:
                warn(f"Note: {note}.")
        weights = f"{described.weights_sha256} {described.code}"
        evaluator = Evaluator(world, task, model, weights, priors, dataset, inputs, videos, folder)
        evaluator.run(data.scored, run.folder.training())
    if world.is_main:
        say_scores(folder)
        say(f"Finished {folder.path}.")
    return folder

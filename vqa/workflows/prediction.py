"""One `vqa predict`: a finished run answers any records, into a folder of its own."""

import os
import re
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from vqa.common.console import say, warn
from vqa.common.errors import VqaError
from vqa.common.files import json_digest, lock_folder, sha256, write_json
from vqa.evaluate.evaluator import Evaluator
from vqa.evaluate.loading import TrainedRun
from vqa.evaluate.priors import Priors
from vqa.evaluate.scoring import say_scores
from vqa.runtime.distributed_context import DistributedContext
from vqa.runtime.inputs import RunInputs
from vqa.stores.features import tables
from vqa.stores.features.stamps import describe_feature_changes
from vqa.stores.features.store import Store, require_same_recipe
from vqa.stores.runs.folders import EvaluationFolder, write_with_checksum
from vqa.stores.runs.manifests import EvaluationManifest
from vqa.tasks.base import Parser
from vqa.tasks.settings import changed_settings_between
from vqa.train import splits
from vqa.workflows import matching, parents
from vqa.workflows.evaluation_folder import choose_evaluation_folder, evaluation_differences
from vqa.workflows.parses import stored_parser
from vqa.workflows.seen_videos import settle_seen_videos
from vqa.workflows.stored_videos import find_local_weights


@dataclass(frozen=True, kw_only=True)
class PredictionRequest:
    """The arguments of `vqa predict`."""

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
    reading: Mapping[str, Any] = field(default_factory=dict)  # how to read `annotations`
    model: Path | None = None
    weights: str | None = None
    detector_config: str | None = None
    parser: str | None = None
    text_model: Path | None = None
    device: str | None = None
    devices: int = 1
    nodes: int = 1
    allow_missing: bool = False

    def __post_init__(self) -> None:
        """Refuse a `--name` that would not be a safe name for a folder."""
        if self.name is not None and not re.fullmatch(r"\w[\w .,=+-]{0,99}", self.name):
            raise VqaError(
                "--name takes up to 100 letters, digits, dots and dashes. For a path, use --out."
            )


def _choose_store(request: PredictionRequest, run: TrainedRun) -> Path:
    """The store that the user names; or else the run's own, if it will do; or ./features.zarr."""
    if named := request.store or os.environ.get("VQA_STORE"):
        return Path(named)
    run_store = Path(run.manifest.store)
    local_store = Path("features.zarr")
    if request.videos or request.annotations or not run_store.is_dir():
        return local_store  # New data is never written to the run's store unasked.
    run_store_lacks_dataset = (
        request.dataset
        and local_store.is_dir()
        and not tables.splits(Store(run_store), request.dataset)
    )
    return local_store if run_store_lacks_dataset else run_store


def _extract_new_data(
    request: PredictionRequest, run: TrainedRun, store: Path
) -> tuple[str, list[str]]:
    """Extract `--videos` and `--annotations`. Returns their data set's name and their splits."""
    # Predicting from stored features must work on a node that has no decoder.
    from vqa.extract.options import Options
    from vqa.workflows.new_videos import extract_for_run

    options = Options(
        store=store,
        videos=request.videos,
        annotations=request.annotations,
        dataset=request.dataset,
        parser=request.parser,
        detector_config=request.detector_config,
        device=request.device,
        **request.reading,
    )
    return extract_for_run(run, options, request.features, request.weights)


def _default_splits(candidates: Sequence[str], run_splits: splits.Splits | None) -> list[str]:
    """The test splits; or else those that the run was scored on; or else val, or the first."""
    tests = [split for split in candidates if split.startswith("test")]
    if tests:
        return tests
    if run_splits:
        return run_splits.scored
    return ["val"] if "val" in candidates else [candidates[0]]


def _choose_splits(
    request: PredictionRequest,
    run: TrainedRun,
    store: Store,
    dataset: str,
    new_splits: Sequence[str],
) -> splits.Splits:
    """Read the splits to predict. `new_splits` are those that this command has just extracted."""
    # On the run's own data set, these are the splits as it trained with them. Otherwise None.
    run_splits = matching.training_splits(store, run, dataset)
    available = list(run_splits.by_split) if run_splits else tables.splits(store, dataset)
    if request.split:
        names = [splits.named_split(request.split, dataset, available)]
    else:
        names = _default_splits(new_splits or available, run_splits)

    if run_splits:
        return run_splits.only(names)
    settings = run.settings.data
    if dataset != run.manifest.dataset:  # The run's subset of its own data does not apply here.
        settings = settings.model_copy(update={"protocol": "balanced", "fraction": 1.0})
    return replace(splits.as_stored(store, dataset, settings, names), scored=names)


def _find_parser(run: TrainedRun, store: Store, data: splits.Splits) -> Parser | None:
    """A lookup of the stored parses, if the run reads any. They must be from the run's parser."""
    run_recipe = run.manifest.recipes.get("parses")
    if not run_recipe:
        return None
    parser = stored_parser(store, data.dataset, data.by_split)
    remedy = "Extract these records into a store with the run's --parser."
    require_same_recipe("parses", run_recipe, store.recipe("parses") or {}, str(store.path), remedy)
    return parser


def _notes_on_changed_features(run: TrainedRun, dataset: str, inputs: RunInputs) -> list[str]:
    """Notes on videos of the run's own data set whose features have changed since it trained.

    A stamp is a value that changes whenever a video's features do.
    """
    if not run.manifest.inputs or dataset != run.manifest.dataset:
        return []
    run_stamps = run.folder.read(run.folder.inputs_file)["stamps"]
    changes = describe_feature_changes(run_stamps, inputs.stamps(inputs.by_split))
    return [f"since training, {change}" for change in changes]


def _evaluation_name(
    request: PredictionRequest, data: splits.Splits, changed_settings: Mapping[str, Any]
) -> str:
    """`--name`; or the name of `--out`; or one such as "agqa-test-beam=1"."""
    if request.name:
        return request.name
    if request.out:
        name = request.out.resolve().name
    else:
        settings = [f"{key.partition('.')[2]}={value}" for key, value in changed_settings.items()]
        name = re.sub(r"[^\w=.]+", "-", "-".join([data.dataset, *data.scored, *settings]))
    return name.lstrip(".-")[:100]


def _make_manifest(
    request: PredictionRequest,
    run: TrainedRun,
    data: splits.Splits,
    inputs: RunInputs,
    leak_notes: list[str],
) -> EvaluationManifest:
    """Describe the requested evaluation, for evaluation.json.

    `leak_notes` say which of its videos the run has already learned from.
    """
    trained_settings = run.spec.settings(None, run.manifest.settings)
    # Of the settings changed since training, some have an effect, and the others get a note.
    effective, ignored_notes = run.spec.effective_changes(trained_settings, run.settings)
    return EvaluationManifest(
        name=_evaluation_name(
            request, data, changed_settings_between(trained_settings, run.settings)
        ),
        run=run.folder.name,
        manifest=run.manifest,
        weights_sha256=sha256(run.folder.weights_file),
        dataset=data.dataset,
        store=str(inputs.store.path.absolute()),
        eval=run.settings.eval.model_dump(mode="json"),
        scored={
            split: table.attributes["source"]["fingerprint"]
            for split, table in inputs.by_split.items()
        },
        inputs=json_digest(inputs.stamps(inputs.by_split)),
        evidence={
            split: table.attributes.get("evidence", "")
            for split, table in inputs.by_split.items()
            if "gold_evidence" in table.columns
        },
        data=data.subset_settings,
        code=run.spec.code,
        notes=[
            *data.notes(),
            *leak_notes,
            *ignored_notes,
            *(f"{key}={value}" for key, value in effective.items()),
            *_notes_on_changed_features(run, data.dataset, inputs),
        ],
    )


def _priors_apply(priors: Priors, inputs: RunInputs) -> bool:
    """Whether the run's most common training answers are a baseline for these records.

    The commonest option's number is no baseline for open questions, nor the reverse.
    """
    columns = next(iter(inputs.by_split.values())).columns
    return "options" not in columns or priors.choices == any(columns["options"].values_in_use())


def _write_description(
    folder: EvaluationFolder, manifest: EvaluationManifest, inputs: RunInputs
) -> None:
    """Write inputs.json and evaluation.json. The caller holds the folder's lock."""
    if folder.finished or evaluation_differences(folder, manifest, inputs):
        raise VqaError(f"Another job has just written {folder.path}. Run this again.")
    write_json(folder.inputs_file, {"stamps": inputs.stamps(inputs.by_split)})
    manifest.files = folder.hashes([folder.inputs_file])
    write_with_checksum(folder.manifest_file, manifest)
    for note in manifest.notes:
        warn(f"Note: {note}.")


def _evaluate(
    world: DistributedContext,
    run: TrainedRun,
    parser: Parser | None,
    inputs: RunInputs,
    manifest: EvaluationManifest,
    folder: EvaluationFolder,
) -> None:
    """Load the run's model, and fill the folder with its predictions and scores."""
    task, model = run.load(parser, world.device)
    manifest.notes += task.check_splits(inputs.by_split)
    videos = inputs.reader(task.view, run.settings.job.cache_gb)
    if videos is not None:
        task.check_videos(inputs.videos(inputs.by_split), videos)
    priors = matching.find_priors(run, inputs.store)
    if priors is None:
        manifest.notes.append("no commonest answers: the run's training records were not found")
    elif not _priors_apply(priors, inputs):
        priors = None
    for table in inputs.by_split.values():
        task.precompute(table, predicting=True)
    evaluator = Evaluator(
        world=world,
        task=task,
        model=model,
        model_hashes=(manifest.weights_sha256, manifest.code),
        priors=priors,
        inputs=inputs,
        videos=videos,
        folder=folder,
        calibration=run.calibration_for(next(iter(inputs.by_split.values())).attributes["kind"]),
    )
    busy = f"Another job is writing {folder.path}. Wait for it, or choose another --name."
    with world.launched(), lock_folder(folder.path, busy) if world.is_main else nullcontext():
        if world.is_main:
            _write_description(folder, manifest, inputs)
        evaluator.run(list(manifest.scored), run.folder.training())


def predict(request: PredictionRequest) -> EvaluationFolder:
    """Do the work of `vqa predict`, or resume it, and return the folder with its results."""
    run = TrainedRun.open(request.run, request.model, request.overrides, request.text_model)
    world = DistributedContext(request.devices, request.nodes, request.device)
    store_path = _choose_store(request, run)
    dataset = request.dataset
    new_splits: list[str] = []
    if request.videos or request.annotations:
        dataset, new_splits = _extract_new_data(request, run, store_path)

    store = Store(store_path)
    dataset = splits.choose_dataset(
        store, record_kinds=[run.manifest.records], name=dataset, preferred=run.manifest.dataset
    )
    feature_sets = {
        name: matching.stored_name(store, run, name, request.features)
        for name in run.manifest.features
    }
    find_local_weights(run, store, feature_sets, request.weights)
    data = _choose_splits(request, run, store, dataset, new_splits)
    data, leak_notes = settle_seen_videos(run, store, data)
    inputs = RunInputs(
        store, dataset, feature_sets, data.by_split, allow_missing=request.allow_missing
    )
    if "val" in inputs.missing and parents.was_trained_on(run.manifest, store, dataset):
        # Training left these records out of its validation score, and the two must agree.
        val = inputs.by_split["val"]
        inputs.by_split["val"] = val.take(inputs.has_video(val))
    matching.check_reading_rules(run, inputs)
    parser = _find_parser(run, store, data)

    manifest = _make_manifest(request, run, data, inputs, leak_notes)
    folder = choose_evaluation_folder(
        run.folder, manifest, inputs, request.out, named=request.name is not None
    )
    if folder.finished:
        if world.is_main:
            say(f"{folder.path} is already finished, and is left as it is.")
        return folder
    _evaluate(world, run, parser, inputs, manifest, folder)
    if world.is_main:
        say_scores(folder)
        say(f"Finished {folder.path}.")
    return folder

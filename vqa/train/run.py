"""One `vqa train`: check everything, train or resume, then predict and score."""

import fcntl
import importlib.util
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import tomli_w

from vqa import __version__
from vqa.console import duration, say, warn
from vqa.errors import VqaError, differences, some
from vqa.files import write_json, write_text
from vqa.runs import FORMAT_VERSION, RunFolder
from vqa.stores.parses import Parses
from vqa.stores.store import Store, identity
from vqa.train import models, settings, splits
from vqa.train.evaluate import evaluate
from vqa.train.feed import VideoCache
from vqa.train.loop import Loop
from vqa.train.settings import Settings
from vqa.train.team import Team, device_type


@dataclass(frozen=True, kw_only=True)
class Request:
    model: str
    store: Path
    dataset: str | None = None
    run: Path | None = None
    preset: str | None = None
    config: Path | None = None
    overrides: Mapping[str, Any] = field(default_factory=dict)
    devices: int = 1
    nodes: int = 1
    blind: bool = False
    allow_missing: bool = False

    def chosen_preset(self) -> str:
        return self.preset or ("paper" if device_type() == "cuda" else "small")

    def settings(self) -> Settings[Any]:
        chosen = settings.resolve(self.model, self.chosen_preset(), self.config, self.overrides)
        if chosen.job.tensorboard and not importlib.util.find_spec("tensorboard"):
            raise VqaError("job.tensorboard needs TensorBoard. Run `pip install tensorboard`.")
        return chosen


def _parses(store: Store, data: splits.Splits) -> Parses:
    parses = Parses(store)
    for table in (data.train, data.val, *data.scored.values()):
        options = (text for offered in table.columns["options"].used() for text in offered if text)
        texts = {*table.columns["question"].used(), *options}
        if absent := sum(text not in parses for text in texts):
            raise VqaError(
                f"{absent:,} texts of {data.dataset} have no parse. Run the same `vqa extract` "
                "again with a parser, or train with --set model.dependency=false."
            )
    return parses


def _require_one_kind(data: splits.Splits) -> None:
    tables = (data.train, data.val, *data.scored.values())
    if len({bool(offered) for t in tables for offered in t.columns["options"].used()}) > 1:
        raise VqaError(
            f"Some splits of {data.dataset} have options and others do not. Extract each kind "
            "under its own --dataset NAME."
        )


def _deciding(manifest: Mapping[str, Any], *, finished: bool) -> dict[str, Any]:
    """What makes two runs the same run. Settings newer than a run take their defaults."""
    chosen = settings.validate(manifest["model"], manifest["settings"])
    return {
        **{key: manifest[key] for key in ("dataset", "blind")},
        **chosen.model_dump(mode="json", exclude={"job"} if finished else {"job", "eval"}),
        "recipe": {name: identity(recipe) for name, recipe in manifest["recipes"].items()},
        "training data": manifest["data"],
    }


def _check_folder(folder: RunFolder, manifest: Mapping[str, Any]) -> None:
    if not folder.manifest_file.exists():
        if folder.path.is_file() or any(folder.path.glob("[!.]*")):
            raise VqaError(f"{folder.path} exists and is not a run. Choose another --run.")
        return
    was = folder.manifest()
    if folder.finished or folder.checkpoint_file.exists():  # Otherwise there is nothing to lose.
        named = was["model"] != manifest["model"] and [f"it is {was['model']}"]
        then, now = (_deciding(one, finished=folder.finished) for one in (was, manifest))
        changed = named or differences(then, now)
        if folder.finished and not changed and was["scored"] != manifest["scored"]:
            changed = ["it was scored on other test files"]
        if changed:
            state = "a finished" if folder.finished else "an unfinished"
            raise VqaError(
                f"{folder.path} holds {state} run that differs: {some(changed)}. Choose another "
                "--run, or repeat its settings."
            )


@contextmanager
def _sole_writer(folder: RunFolder, team: Team) -> Iterator[None]:
    if not team.leads:
        yield
        return
    folder.path.mkdir(parents=True, exist_ok=True)
    with (folder.path / ".lock").open("a") as lock:
        with suppress(OSError):  # Some cluster file systems have no locks.
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise VqaError(
                    f"Another job is training {folder.path}. Choose another --run."
                ) from None
        yield


def _describe(
    request: Request, chosen: Settings[Any], store: Store, data: splits.Splits
) -> dict[str, Any]:
    feature, recipes, shape, precision = splits.FEATURE[request.model], {}, None, None
    if not request.blind:
        first = data.train[0].video
        shape = list(store.read(feature, first).features.shape)
        precision = (store.attributes(feature, first) or {})["precision"]
        recipes[feature] = store.recipe(feature)
    if request.model == "dsr" and chosen.model.dependency:
        recipes["parses"] = store.recipe("parses")
    return {
        "vqa_run_version": FORMAT_VERSION,
        "vqa_version": __version__,
        "model": request.model,
        "dataset": data.dataset,
        "blind": request.blind,
        "preset": request.chosen_preset(),
        "settings": chosen.model_dump(mode="json"),
        "recipes": recipes,
        "shape": shape,
        "feature_precision": precision,
        "store": str(store.path.absolute()),
        "data": data.fingerprint,
        "scored": {
            split: t.attributes["source"]["fingerprint"] for split, t in data.scored.items()
        },
        "training_records": len(data.train),
        "notes": data.notes,
    }


def _default_folder(request: Request, chosen: Settings[Any]) -> Path:
    seed = chosen.train.seed
    return Path("runs", request.model + "-blind" * request.blind + f"-seed{seed}" * bool(seed))


def train(request: Request) -> RunFolder:
    chosen = request.settings()
    team = Team(request.devices, request.nodes, chosen.train.precision)
    folder = RunFolder(request.run or _default_folder(request, chosen))
    if team.leads:
        say(
            f"Training {request.model}{' blind' * request.blind} with preset "
            f"{request.chosen_preset()} on {device_type()}{f' x{team.size}' * (team.size > 1)} "
            f"({team.precision}), in {folder.path}."
        )
    store = Store(request.store)
    dataset = splits.choose_dataset(store, request.model, request.dataset)
    feature = None if request.blind else splits.FEATURE[request.model]
    data = splits.load(store, feature, dataset, chosen.data, allow_missing=request.allow_missing)
    parser = None
    if request.model == "dsr":
        _require_one_kind(data)
        if chosen.model.dependency and store.recipe("parses") is None:
            tree = chosen.model_dump()
            tree["model"]["dependency"] = False
            chosen = settings.validate("dsr", tree)
            data.notes.append("dependency head off: the store has no parses")
        if chosen.model.dependency:
            parser = _parses(store, data).__getitem__
    manifest = _describe(request, chosen, store, data)
    _check_folder(folder, manifest)
    if folder.finished:
        if team.leads:
            say(f"{folder.path} is already finished, and is left as it is. See `vqa report`.")
        return folder

    resuming = folder.checkpoint_file.exists()
    if resuming:
        task = models.restore_task(folder, chosen, parser)
    else:
        shape = manifest["shape"] and tuple(manifest["shape"])
        task = models.fit_task(request.model, chosen, data.train, shape, parser)
    videos = VideoCache(store, feature, chosen.job.cache_gb * 1e9) if feature else None
    loop = Loop(team, task, chosen, folder, (data.train, data.val), videos)
    with team.launched(), _sole_writer(folder, team):
        if team.leads:
            if folder.finished or folder.checkpoint_file.exists() != resuming:
                raise VqaError(f"Another job has just written {folder.path}. Run this again.")
            write_json(folder.manifest_file, manifest)
            write_text(folder.settings_file, tomli_w.dumps(manifest["settings"]))
            task.save(folder)
            counts = {"train": data.train, "val": data.val, **data.scored}
            say(f"{dataset}: {', '.join(f'{len(t):,} {name}' for name, t in counts.items())}.")
            for note in data.notes:
                warn(f"Note: {note}.")
        _finish(loop, data)
    return folder


def _finish(loop: Loop, data: splits.Splits) -> None:
    at, folder = loop.run(), loop.folder
    scores = [evaluate(loop, data, split) for split in data.scored]
    if not loop.team.leads:
        return
    training = {
        "steps": at.step,
        "epochs": at.epoch,
        "best_epoch": at.best_epoch,
        "seconds": at.seconds,
        "device": loop.team.device.type,
        "processes": loop.team.size,
        "precision": loop.team.precision,
        "parameters": sum(parameter.numel() for parameter in loop.model.parameters()),
    }
    write_json(folder.results_file, {"training": training, "splits": scores})
    folder.checkpoint_file.unlink()  # Three times the weights' size, and only for resuming.
    for score in filter(None, scores):
        headline = {
            k: v for k, v in score["metrics"].items() if k in ("accuracy", "cider", "exact_match")
        }
        shown = ", ".join(f"{name} {value:.3f}" for name, value in headline.items())
        where = f"unlabelled; predictions are in {folder.predictions_file(score['split'])}"
        say(f"{score['split']} ({score['examples']:,}): {shown or where}")
    say(f"Finished {folder.path}: {duration(at.seconds)} of training, best epoch {at.best_epoch}.")

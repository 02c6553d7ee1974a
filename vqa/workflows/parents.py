"""`--init`: what a new run takes over from a finished one."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import nn

from vqa.common.errors import VqaError, some
from vqa.runtime.inputs import Inputs
from vqa.runtime.weights import read_weights
from vqa.stores import migrations
from vqa.stores.features import tables
from vqa.stores.features.stamps import file_of
from vqa.stores.features.store import Store, identity
from vqa.stores.runs.folders import RunFolder
from vqa.stores.runs.manifests import Manifest
from vqa.tasks.base import Task
from vqa.tasks.feature_view import FeatureView
from vqa.tasks.settings import flatten

# These say how one run went, or which part of one data set it took.
_NOT_INHERITED = ("train.seed", "train.max_steps", "train.accumulate", "train.precision")
_OF_ITS_DATA = ("data.protocol", "data.fraction")


def open_parent(path: Any, model: str) -> RunFolder:
    parent = RunFolder(path)
    if (theirs := parent.manifest().model) != model:
        raise VqaError(f"{path} is a run of {theirs}, not of {model}. Give --init another.")
    if not parent.trained:
        raise VqaError(f"{path} is not finished. Run its `vqa train` again to resume it.")
    return parent


def trained_on(store: Store, dataset: str, manifest: Manifest) -> bool:
    """Whether these are the run's training and validation records, whatever they are called."""
    held = tables.datasets(store)[dataset]
    sources = [held[s]["source"]["fingerprint"] if s in held else None for s in ("train", "val")]
    return migrations.are_training_records(sources, manifest.records_digest, manifest.data)


def inherited_settings(parent: RunFolder, store: Store, dataset: str) -> dict[str, Any]:
    manifest = parent.manifest()
    left = list(_NOT_INHERITED)
    if not trained_on(store, dataset, manifest):
        left += _OF_ITS_DATA
    return {
        key: value
        for key, value in flatten(manifest.settings).items()
        if key not in left and not key.startswith("job.")
    }


def _same_features(one: FeatureView | None, other: FeatureView | None) -> bool:
    recipes = [seen and list(map(identity, seen.recipes.values())) for seen in (one, other)]
    return recipes[0] == recipes[1]


@torch.no_grad()
def carry_over(parent: RunFolder, task: Task, model: nn.Module) -> list[str]:
    """Copy what fits, and say what did and did not. Vocabularies only grow, at their ends."""
    theirs, earlier = read_weights(parent.weights_file), parent.vocabulary()
    lists = {
        name: (len(earlier[name]), len(entries) - len(earlier[name]))
        for name, entries in task.vocabulary.items()
        if isinstance(entries, list) and isinstance(earlier.get(name), list)
    }
    growth = {0, *(added for _, added in lists.values())}
    same = _same_features(FeatureView.of_run(parent.manifest()), task.view)
    state, fresh = model.state_dict(), []
    for name, ours in state.items():
        old = theirs.get(name)
        if (
            old is not None
            and old.ndim == ours.ndim
            and all(now - was in growth for was, now in zip(old.shape, ours.shape, strict=True))
            and (same or not name.startswith(task.feature_layers))
            and task.inherits(name, earlier)
        ):
            ours[tuple(map(slice, old.shape))] = old.to(ours.device)
        else:
            fresh.append(name)
    if len(fresh) == len(state):
        raise VqaError(f"No weight of {parent.path} fits this model. Keep its `model` settings.")
    said = [
        f"From {parent.path}: {len(state) - len(fresh):,} of {len(state):,} tensors carried over."
    ]
    said += [f"  {name}: {kept:,} kept, {added:,} new." for name, (kept, added) in lists.items()]
    if not same:
        said.append("  Its features were others, so what it learned of them may not hold.")
    if fresh:
        said.append(f"  Not carried over, and so new: {some(fresh)}.")
    if unused := [name for name in theirs if name not in state]:
        said.append(f"  Left behind, as this model lacks them: {some(unused)}.")
    return [*said, "  The optimiser and its schedule start anew."]


def trained_files(run: RunFolder) -> set[str]:
    """Hashes of the videos that a run and its forebears trained on, where it knows them."""
    return set(run.read(run.inputs_file)["trained_on"]) if run.manifest().inputs else set()


def files_in(inputs: Inputs, split: str) -> Mapping[str, set[str]]:
    stamps = inputs.stamps([split])
    return {v: {file_of(own[v]) for own in stamps.values()} for v in inputs.videos([split])}


def already_seen(trained: set[str], inputs: Inputs, split: str) -> int:
    return sum(bool(files & trained) for files in files_in(inputs, split).values())

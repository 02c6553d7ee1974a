"""`--init`: what a new run takes over from a finished one, which is called its parent."""

from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from vqa.common.errors import VqaError, list_first_few
from vqa.evaluate.run_sources import find_run
from vqa.runtime.weights import read_weights
from vqa.stores import migrations
from vqa.stores.features import tables
from vqa.stores.features.store import Store, comparable_recipe
from vqa.stores.runs.folders import RunFolder
from vqa.stores.runs.manifests import Manifest
from vqa.tasks.feature_view import FeatureView
from vqa.tasks.settings import flatten
from vqa.tasks.trainable import AnyTrainableTask
from vqa.tasks.trains_backbone import BACKBONE_PREFIX, TrainsBackbone
from vqa.tasks.vocabulary import Vocabulary
from vqa.train.split_plan import SeenVideos

# These settings describe how one job went, and not the model.
_NEVER_INHERITED = ("train.seed", "train.max_steps", "train.accumulate", "train.precision")
# These were chosen for one data set, and mean nothing for another.
_SUBSET_SETTINGS = ("data.protocol", "data.fraction", "data.shared_videos")


def open_parent(path: Path, model: str) -> RunFolder:
    """Open the run that `--init` names, which must be a trained run of the same model."""
    parent = find_run(path)
    parent_model = parent.manifest().model
    if parent_model != model:
        raise VqaError(f"{path} is a run of {parent_model}, not of {model}. Give --init another.")
    if not parent.trained:
        raise VqaError(f"{path} is not finished. Run its `vqa train` again to resume it.")
    return parent


def was_trained_on(manifest: Manifest, store: Store, dataset: str) -> bool:
    """Whether this data set has the run's train and val records, whatever name it goes by."""
    stored = tables.datasets(store)[dataset]
    fingerprints = [
        stored[split]["source"]["fingerprint"] if split in stored else None
        for split in ("train", "val")
    ]
    return migrations.are_training_records(fingerprints, manifest.records_digest, manifest.data)


def recorded_videos(run: RunFolder) -> SeenVideos:
    """The videos that a run and its ancestors learned from, as far as it recorded them."""
    if not run.manifest().inputs:
        return SeenVideos()
    recorded = run.read(run.inputs_file)
    return SeenVideos(
        trained=frozenset(recorded["trained_on"]),
        validated=frozenset(recorded.get("validated_on", ())),
    )


def inherited_settings(parent: RunFolder, store: Store, dataset: str) -> dict[str, Any]:
    """Return the settings, by dotted name, that a new run takes over from its `--init` run.

    Those that select a subset of the data are left out if the data set is another one.
    """
    manifest = parent.manifest()
    left_out = list(_NEVER_INHERITED)
    if not was_trained_on(manifest, store, dataset):
        left_out += _SUBSET_SETTINGS
    return {
        key: value
        for key, value in flatten(manifest.settings).items()
        if key not in left_out and not key.startswith("job.")
    }


def inherited_feature_sets(parent: RunFolder | None, store: Store) -> list[str]:
    """The parent's feature sets if the store has them all, and otherwise none."""
    if parent is None:
        return []
    names = list(parent.manifest().features)
    return names if set(names) <= set(store.sets()) else []


def _have_same_recipes(first: FeatureView | None, second: FeatureView | None) -> bool:
    """Whether two runs' features were extracted alike. None stands for a blind run."""
    if first is None or second is None:
        return first is second
    return list(map(comparable_recipe, first.recipes.values())) == list(
        map(comparable_recipe, second.recipes.values())
    )


class _Growth(NamedTuple):
    """How one list of the vocabulary, such as the answers, has grown from the parent's."""

    kept: int
    added: int


def _vocabulary_growth(parent: RunFolder, vocabulary: Vocabulary) -> dict[str, _Growth]:
    """For each list that both vocabularies have, count the parent's entries and the new ones."""
    inherited = parent.vocabulary()
    return {
        name: _Growth(kept=len(inherited[name]), added=len(entries) - len(inherited[name]))
        for name, entries in vocabulary.lists().items()
        if isinstance(inherited.get(name), list)
    }


def _fits_within(old: Tensor, new: Tensor, growth: dict[str, _Growth]) -> bool:
    """Whether the tensor `old` can be copied into the start of `new`.

    Each axis must have the same size, or have grown by just as many entries as one of the
    vocabulary's lists.
    """
    allowed = {0, *(grown.added for grown in growth.values())}
    return old.ndim == new.ndim and all(
        new_size - old_size in allowed
        for old_size, new_size in zip(old.shape, new.shape, strict=True)
    )


@torch.no_grad()
def copy_weights(parent: RunFolder, task: AnyTrainableTask, model: nn.Module) -> str:
    """Copy into the model each tensor of the `--init` run that fits, and return a summary.

    A vocabulary grows only at its end, so a smaller tensor goes into the first rows of a larger.
    Layers that read the video's features are copied only if both runs' features were made alike.
    """
    parent_tensors = read_weights(parent.weights_file)
    growth = _vocabulary_growth(parent, task.vocabulary)
    if isinstance(task, TrainsBackbone):
        same_features = task.has_backbone_of(parent)
    else:
        same_features = _have_same_recipes(FeatureView.of_run(parent.manifest()), task.view)
    tensors = task.tensors_to_save(model)
    not_copied = []
    for name, tensor in tensors.items():
        old = parent_tensors.get(name)
        if (
            old is not None
            and _fits_within(old, tensor, growth)
            and (same_features or not name.startswith(task.feature_layers))
            and task.inherits(name, parent)
        ):
            leading_block = tuple(slice(size) for size in old.shape)
            tensor[leading_block] = old.to(tensor.device)
        else:
            not_copied.append(name)
    copied = len(tensors) - len(not_copied)
    if not copied:
        raise VqaError(f"No weight of {parent.path} fits this model. Keep its `model` settings.")

    lines = [f"From {parent.path}: {copied:,} of {len(tensors):,} tensors carried over."]
    lines += [
        f"{name}: {grown.kept:,} kept, {grown.added:,} new." for name, grown in growth.items()
    ]
    if not same_features:
        lines.append("It was trained on other features, so what it learned of them may not hold.")
    if isinstance(task, TrainsBackbone):
        pretrained = {name for name in tensors if name.startswith(BACKBONE_PREFIX)}
        if pretrained <= set(not_copied):
            lines.append("The backbone starts from its pretrained weights.")
        not_copied = [name for name in not_copied if name not in pretrained]
    if not_copied:
        lines.append(f"Not carried over, and so new: {list_first_few(not_copied)}.")
    if unused := [name for name in parent_tensors if name not in tensors]:
        lines.append(f"Left behind, as this model lacks them: {list_first_few(unused)}.")
    lines.append("The optimiser and its schedule start anew.")
    return "\n  ".join(lines)

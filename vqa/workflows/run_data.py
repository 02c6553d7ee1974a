"""Choosing and checking the records and features of a new run."""

from collections.abc import Sequence
from dataclasses import dataclass

from vqa.common.console import say
from vqa.common.errors import VqaError
from vqa.common.process import is_first_process
from vqa.runtime.inputs import MissingVideos, RunInputs
from vqa.stores.features.store import Store
from vqa.stores.features.tables import Table
from vqa.tasks.settings import DataSettings
from vqa.tasks.spec import ModelSpec
from vqa.tasks.view_planning import check_combination
from vqa.train.split_plan import SeenVideos
from vqa.train.splits import Splits
from vqa.workflows import parents, resuming
from vqa.workflows.request import TrainingRequest
from vqa.workflows.run_splits import choose_scoring_splits, choose_training_splits

# Frames are far slower to train on than features, and sound and speech change what a score means.
_DEFAULT_ORDER = (("grids", "objects", "vectors"), ("frames",), ("sound", "speech"))


@dataclass(frozen=True)
class RunData:
    splits: Splits
    inputs: RunInputs
    # The records of train and val that have both a video and an answer. This is empty for a
    # model that needs no training.
    learning_splits: dict[str, Table]
    seen: SeenVideos  # the videos that this run and its ancestors learn from

    @property
    def dropped(self) -> dict[str, MissingVideos]:
        """The train and val records that are left out because their videos are missing."""
        missing = self.inputs.missing
        return {split: missing[split] for split in self.learning_splits if split in missing}

    def notes(self) -> list[str]:
        """What a reader of the run's scores should know about its data."""
        notes = self.splits.notes()
        for split, missing in self.dropped.items():
            notes.append(f"{missing.records:,} {split} records dropped: no video")
        for split in self.learning_splits:
            unlabelled = int((~self.inputs.by_split[split].labelled()).sum())
            if unlabelled:
                notes.append(f"{unlabelled:,} {split} records dropped: no label")
        return notes


def _check_requested_sets(store: Store, spec: ModelSpec, requested: Sequence[str]) -> list[str]:
    """The sets that `--features` names, each once. The model must be able to read them."""
    for name in requested:
        if store.kind(name) not in spec.features:
            raise VqaError(
                f"{name} holds {store.kind(name)}, and {spec.name} reads "
                f"{' or '.join(spec.features)}. Choose other --features."
            )
    check_combination({name: store.kind(name) for name in requested})
    return list(dict.fromkeys(requested))


def _default_candidates(store: Store, spec: ModelSpec) -> list[str]:
    """The store's sets that the model reads, in the first of `_DEFAULT_ORDER` that has any."""
    readable = [
        name for name in store.sets() if store.videos(name) and store.kind(name) in spec.features
    ]
    for kinds in _DEFAULT_ORDER:
        if candidates := [name for name in readable if store.kind(name) in kinds]:
            return candidates
    return []


def _choose_default_set(store: Store, spec: ModelSpec, *, compares_with_text: bool) -> str:
    """The feature set to read when the user names none. Raises if several are equally good.

    A model that compares frames with text does much better on a backbone with a text tower. It
    takes such a set unless its default set is of another kind, as SCGA's objects are.
    """
    default = spec.features[0]
    candidates = _default_candidates(store, spec)
    with_text_tower = [name for name in candidates if (store.recipe(name) or {}).get("text_tower")]
    # A set with a text tower may replace the default only if it is of the same kind.
    if default in candidates:
        with_text_tower = [name for name in with_text_tower if store.kind(name) == default]
    if compares_with_text and with_text_tower and len(candidates) > 1:
        candidates = with_text_tower
        if len(candidates) == 1 and is_first_process():
            say(f"Reading {candidates[0]}, whose backbone can compare frames with text.")
    if default in candidates or not candidates:
        return default
    if len(candidates) > 1:
        raise VqaError(
            f"Choose with --features, or join some with commas: {', '.join(candidates)}."
        )
    return candidates[0]


def _choose_feature_sets(request: TrainingRequest, store: Store) -> list[str]:
    """Choose the feature sets: from `--features`, or else the `--init` run's, or a default."""
    if request.blind:
        return []
    requested = request.features or parents.inherited_feature_sets(request.parent, store)
    if requested:
        return _check_requested_sets(store, request.spec, requested)
    folder = request.folder()
    if folder.manifest_file.is_file() and resuming.has_progress(folder):
        # A set that was added since the run began must not change its default.
        begun_with = parents.inherited_feature_sets(folder, store)
        if len(begun_with) == 1 and store.kind(begun_with[0]) in request.spec.features:
            return begun_with
    is_best = request.chosen_preset() == "best"
    return [_choose_default_set(store, request.spec, compares_with_text=is_best)]


def _usable_records(inputs: RunInputs, split: str) -> Table:
    """Return the split's records that have both a video and an answer. Raise if none has."""
    table = inputs.by_split[split]
    usable = table.take(inputs.has_video(table) & table.labelled())
    if not len(usable):
        needed = " and ".join(inputs.sets) or "text"
        raise VqaError(f"No {split} record has a label and {needed}. Extract them.")
    return usable


def load_run_data(
    request: TrainingRequest, store: Store, settings: DataSettings, *, trains: bool
) -> RunData:
    """Read the run's splits, and find their videos' features in the store."""
    dataset = request.choose_dataset(store)
    if trains:
        chosen_splits, seen = choose_training_splits(request, store, dataset, settings)
    else:
        chosen_splits = choose_scoring_splits(store, dataset, settings, request.split)
        seen = SeenVideos()
    feature_sets = _choose_feature_sets(request, store)
    inputs = RunInputs(
        store,
        dataset,
        sets={name: name for name in feature_sets},  # A new run uses the store's own names.
        by_split=chosen_splits.by_split,
        allow_missing=request.allow_missing,
    )
    learning_splits = {}
    if trains:
        learning_splits = {split: _usable_records(inputs, split) for split in ("train", "val")}
    return RunData(chosen_splits, inputs, learning_splits, seen)

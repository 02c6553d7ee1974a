"""Choosing and checking the records and features of a new run."""

from collections.abc import Sequence
from dataclasses import dataclass

from vqa.common.errors import VqaError
from vqa.runtime.inputs import MissingVideos, RunInputs
from vqa.stores.features.store import Store
from vqa.stores.features.tables import Table
from vqa.tasks.settings import DataSettings
from vqa.tasks.spec import ModelSpec
from vqa.train import splits
from vqa.train.splits import Splits
from vqa.workflows import parents
from vqa.workflows.request import TrainingRequest


@dataclass(frozen=True)
class RunData:
    splits: Splits
    inputs: RunInputs
    # The records of train and val that have both a video and an answer. This is empty for a
    # model that needs no training.
    learning_splits: dict[str, Table]

    @property
    def dropped(self) -> dict[str, MissingVideos]:
        """The train and val records that are left out because their videos are missing."""
        missing = self.inputs.missing
        return {split: missing[split] for split in self.learning_splits if split in missing}

    def training_file_hashes(self) -> set[str]:
        """The hashes of the video files that the run trains on."""
        if not self.learning_splits:
            return set()
        return set().union(*self.inputs.file_hashes("train").values())

    def notes(self) -> list[str]:
        """What a reader of the run's scores should know about its data."""
        return [*self.splits.notes, *self._notes_on_dropped_records(), *self._notes_on_leaks()]

    def _notes_on_dropped_records(self) -> list[str]:
        notes = [
            f"{missing.records:,} {split} records dropped: no video"
            for split, missing in self.dropped.items()
        ]
        for split in self.learning_splits:
            unlabelled = int((~self.inputs.parts[split].labelled()).sum())
            if unlabelled:
                notes.append(f"{unlabelled:,} {split} records dropped: no label")
        return notes

    def _notes_on_leaks(self) -> list[str]:
        """A note for each split that shares videos with train, by name or else by content."""
        if not self.learning_splits:
            return []
        parts = self.inputs.parts
        train_videos = set(parts["train"].columns["video"].used())
        train_hashes = self.training_file_hashes()
        notes = []
        for split in dict.fromkeys([*self.splits.scored, "val"]):
            shared = train_videos & set(parts[split].columns["video"].used())
            copies = self.inputs.count_videos_among(split, train_hashes)
            if shared:
                notes.append(f"{len(shared):,} {split} videos are also in train")
            elif copies:
                notes.append(f"{copies:,} {split} videos are copies of ones in train")
        return notes


def choose_feature_sets(store: Store, spec: ModelSpec, requested: Sequence[str]) -> list[str]:
    """The requested sets; or else the model's default set; or else the only usable one."""
    for name in requested:
        if store.kind(name) not in spec.features:
            raise VqaError(
                f"{name} holds {store.kind(name)}, and {spec.name} reads "
                f"{' or '.join(spec.features)}. Choose other --features."
            )
    if requested:
        return list(dict.fromkeys(requested))
    default = spec.features[0]
    usable = [
        name for name in store.sets() if store.videos(name) and store.kind(name) in spec.features
    ]
    if default in usable or not usable:
        return [default]
    if len(usable) > 1:
        raise VqaError(f"Choose with --features, or join some with commas: {', '.join(usable)}.")
    return usable


def _usable_records(inputs: RunInputs, split: str) -> Table:
    """The split's records that have both a video and an answer. There must be some."""
    table = inputs.parts[split]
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
    choose_splits = splits.for_training if trains else splits.for_scoring
    chosen_splits = choose_splits(store, dataset, settings)
    feature_sets = []
    if not request.blind:
        requested = request.features or parents.inherited_feature_sets(request.parent, store)
        feature_sets = choose_feature_sets(store, request.spec, requested)
    inputs = RunInputs(
        store,
        dataset,
        {name: name for name in feature_sets},
        chosen_splits.parts,
        allow_missing=request.allow_missing,
    )
    learning_splits = {}
    if trains:
        learning_splits = {split: _usable_records(inputs, split) for split in ("train", "val")}
    return RunData(chosen_splits, inputs, learning_splits)

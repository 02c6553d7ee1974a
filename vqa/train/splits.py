"""Which records a run trains on, validates on and is scored on.

To "carve" a split is to make it from a share of the training videos, where the data set lacks it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from hashlib import blake2b

import numpy as np

from vqa.common.errors import VqaError
from vqa.datasets.benchmarks import find_benchmark
from vqa.stores.features import tables
from vqa.stores.features.store import Store
from vqa.stores.features.tables import Table
from vqa.tasks.settings import DataSettings

VAL_ALSO_CHOSE_NOTE = "val also chose the checkpoint"


@dataclass
class Splits:
    dataset: str
    parts: dict[str, Table]  # by the split's name
    scored: list[str]  # the test splits, and val if none of them has answers
    fingerprints: dict[str, str]  # of the file behind each stored split
    subset_settings: dict[str, str | float]  # the settings that select a subset of the records
    carved: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def only(self, names: Sequence[str]) -> "Splits":
        """Just these splits, all of them to be scored."""
        carved = [name for name in self.carved if name in names]
        return replace(
            self,
            parts={name: self.parts[name] for name in names},
            scored=list(names),
            carved=carved,
            notes=[_carved_note(name) for name in carved],
        )


def _carved_note(split: str) -> str:
    return f"{split} carved from train by video"


def choose_dataset(
    store: Store, record_kinds: Sequence[str], name: str | None, preferred: str | None = None
) -> str:
    """Find the store's data set to use, among those with records that the model can take.

    It is the one that the user has named; or else `preferred`; or else the only candidate.
    """
    stored = tables.datasets(store)
    candidates = [
        dataset
        for dataset, splits in stored.items()
        if any(attributes["kind"] in record_kinds for attributes in splits.values())
    ]
    if not candidates:
        raise VqaError(
            f"{store.path} has no {' or '.join(record_kinds)}, which this model needs. Add them "
            "with `vqa extract --annotations PATH`."
        )
    if name:
        # A benchmark that has both kinds of record stores its dialogues under the last name.
        for spelling in (name, name.lower(), f"{name.lower()}-dialogue"):
            if spelling in candidates:
                return spelling
    elif preferred is not None and preferred in candidates:
        return preferred
    else:
        with_train = [dataset for dataset in candidates if "train" in stored[dataset]]
        if len(with_train or candidates) == 1:
            return (with_train or candidates)[0]
    raise VqaError(f"Choose a data set with --dataset: {', '.join(candidates)}.")


def _shuffle_key(name: str, seed: int) -> int:
    """A seeded hash. Sorting by it shuffles names in a way that their order cannot affect."""
    text = f"{seed} {name}".encode(errors="surrogatepass")
    return int.from_bytes(blake2b(text, digest_size=7).digest())


def _carve(train: Table, settings: DataSettings, purpose: str) -> tuple[Table, Table]:
    """Set a share of the videos aside. Returns the records that remain, and those set aside."""
    video_column = train.columns["video"]
    videos = sorted(video_column.used(), key=lambda name: _shuffle_key(name, settings.split_seed))
    if len(videos) < 2:
        raise VqaError(f"Too few training videos to set a {purpose} split aside. Add more videos.")
    held_out = set(videos[: max(1, round(settings.holdout * len(videos)))])
    is_held_out = video_column.map(lambda name: name in held_out, bool)
    return train.take(~is_held_out), train.take(is_held_out)


def _select_protocol(table: Table, split: str, protocol: str) -> Table:
    """Apply one of AGQA's protocols, which test on flagged questions and train on the others."""
    if protocol in ("balanced", table.attributes.get("subset")):
        return table
    flags = None
    if "tags" in table.columns:
        flags = table.columns["tags"].map(lambda tags: int(tags.get(protocol, -1)), int)
    if flags is None or (flags < 0).any():
        raise VqaError(
            f"data.protocol={protocol} needs AGQA's JSON files, in which every question has that "
            "flag. The CSV files and other data sets have none."
        )
    wanted_flag = 1 if split.startswith("test") else 0
    return table.take(flags == wanted_flag)


def _select_fraction(table: Table, settings: DataSettings) -> Table:
    """A seeded share of the records, in their stored order."""
    if settings.fraction == 1:
        return table
    keys = table.columns["id"].map(lambda name: _shuffle_key(name, settings.split_seed), np.int64)
    count = max(1, round(settings.fraction * len(table)))
    return table.take(np.sort(keys.argsort()[:count]))


def as_stored(
    store: Store, dataset: str, settings: DataSettings, names: Sequence[str] = ()
) -> Splits:
    """The data set's stored splits, or only those named. Nothing is carved."""
    parts, fingerprints = {}, {}
    for split, table in tables.read_dataset(store, dataset, names).items():
        selected = _select_protocol(table, split, settings.protocol)
        if not len(selected):
            raise VqaError(f"No {split} question is left under data.protocol={settings.protocol}.")
        parts[split] = _select_fraction(selected, settings)
        fingerprints[split] = table.attributes["source"]["fingerprint"]
    tests = sorted(split for split in parts if split.startswith("test"))
    subset_settings = settings.model_dump(include={"protocol", "fraction"})
    return Splits(dataset, parts, tests, fingerprints, subset_settings)


def _use_official_val_as_test(splits: Splits) -> None:
    """Some benchmarks hide their test's answers, so papers report their validation split."""
    attributes = splits.parts["train"].attributes
    description = find_benchmark(attributes["benchmark"], attributes["kind"])
    if description.scored_on_val and "val" in splits.parts:
        splits.parts["test_official_val"] = splits.parts.pop("val")
        splits.scored.insert(0, "test_official_val")


def _unused_test_notes(store: Store, dataset: str) -> list[str]:
    """A note for each data set that has a test but no train split, as it may be this one's test."""
    return [
        f"the test split of {other} is not used: if it belongs here, extract it with "
        f"--dataset {dataset}"
        for other, other_splits in tables.datasets(store).items()
        if "test" in other_splits and "train" not in other_splits
    ]


def for_training(
    store: Store, dataset: str, settings: DataSettings, test_carved: bool | None = None
) -> Splits:
    """A train split, a val split and at least one split to score. Missing ones are carved.

    To get the splits of an existing run, pass its `test_carved`. They are then the same as they
    were, even if the store has since gained or lost a test split.
    """
    stored_splits = tables.splits(store, dataset)
    if "train" not in stored_splits:
        raise VqaError(
            f"{dataset} has no train split (it has {', '.join(stored_splits)}). Add one with `vqa "
            "extract --annotations train=FILE`, or score a finished run on it with `vqa predict`."
        )
    splits = as_stored(store, dataset, settings)
    parts = splits.parts
    _use_official_val_as_test(splits)
    if splits.scored:
        if test_carved:  # The run never trained on the videos that it set aside.
            parts["train"], _ = _carve(parts["train"], settings, "test")
    elif "val" not in parts and test_carved is not False:
        parts["train"], parts["test"] = _carve(parts["train"], settings, "test")
        splits.scored.append("test")
        splits.carved.append("test")
        splits.notes += [_carved_note("test"), *_unused_test_notes(store, dataset)]
    if "val" not in parts:
        parts["train"], parts["val"] = _carve(parts["train"], settings, "validation")
        splits.carved.append("val")
        splits.notes.append(_carved_note("val"))
    if not any(parts[split].attributes["labelled"] for split in splits.scored):
        splits.scored.append("val")
        splits.notes.append(VAL_ALSO_CHOSE_NOTE)
    return splits


def for_scoring(store: Store, dataset: str, settings: DataSettings) -> Splits:
    """The splits for a model that needs no training: those that a trained one is scored on."""
    if "train" in tables.splits(store, dataset):
        splits = for_training(store, dataset, settings)
    else:
        splits = as_stored(store, dataset, settings)
    return splits.only(splits.scored or list(splits.parts))

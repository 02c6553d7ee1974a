"""Which records a run trains on, validates on and is scored on."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from vqa.common.console import format_count
from vqa.common.errors import VqaError
from vqa.datasets.benchmarks import find_benchmark
from vqa.datasets.records import split_named_by
from vqa.stores.features import tables
from vqa.stores.features.store import Store
from vqa.stores.features.tables import Table
from vqa.stores.runs.exports import plan_with_video_names
from vqa.stores.runs.folders import RunFolder
from vqa.tasks.settings import DataSettings
from vqa.train.split_plan import (
    VAL_AS_TEST,
    SeenVideos,
    SplitPlan,
    SplitPlanner,
    plan_of_unrecorded_run,
    shuffle_key,
)
from vqa.train.video_identity import Identities, identify_videos


@dataclass
class Splits:
    dataset: str
    by_split: dict[str, Table]  # each split's records
    scored: list[str]  # the names of the splits to predict and score
    fingerprints: dict[str, str]  # of the file behind each stored split
    subset_settings: dict[str, str | float]  # the settings that select a subset of the records
    plan: SplitPlan = field(default_factory=SplitPlan)  # that made these from the stored splits

    def only(self, names: Sequence[str]) -> "Splits":
        """Just these splits, all of them to be scored."""
        return replace(
            self, by_split={name: self.by_split[name] for name in names}, scored=list(names)
        )

    def notes(self) -> list[str]:
        """Say how these splits differ from the stored ones."""
        notes = [
            f"{split} carved from train by video"
            for split in self.plan.carved
            if split in self.by_split
        ]
        for split, videos in self.plan.dropped.items():
            if split in self.by_split:
                count = format_count(len(videos), "video")
                notes.append(f"data.shared_videos=drop took {count} out of {split}")
        for split, table in self.by_split.items():
            skipped = table.attributes.get("skipped_rows")
            # A carved split only repeats train's count, and a scored one reports its own.
            if skipped and split not in self.plan.carved and split not in self.scored:
                notes.append(f"{format_count(skipped, 'bad row')} of the {split} file skipped")
        if "val" in self.scored:
            notes.append("val also chose the checkpoint")
        return notes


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


def named_split(name: str, dataset: str, available: Sequence[str]) -> str:
    """The split that `--split` means, in any of its usual spellings."""
    word = name.strip().lower()
    split = split_named_by(word) or word
    if split not in available:
        raise VqaError(f"{dataset} has no {name} split. It has: {', '.join(available)}.")
    return split


def _select_protocol(table: Table, split: str, protocol: str) -> Table:
    """Apply one of AGQA's protocols, which test on flagged questions and train on the others."""
    # "balanced" takes every question. So does a protocol for which the file was already filtered.
    if protocol in ("balanced", table.attributes.get("subset")):
        return table
    flags = None
    if "tags" in table.columns:
        flags = table.columns["tags"].map(lambda tags: int(tags.get(protocol, -1)), int)  # -1: none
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
    # Each record's id is hashed with the seed, and the records with the lowest hashes are kept.
    keys = table.columns["id"].map(lambda name: shuffle_key(name, settings.split_seed), np.int64)
    count = max(1, round(settings.fraction * len(table)))
    return table.take(np.sort(keys.argsort()[:count]))


def as_stored(
    store: Store, dataset: str, settings: DataSettings, names: Sequence[str] = ()
) -> Splits:
    """Read the data set's splits, or only those named, without making any that are missing.

    Only the records that `settings.protocol` and `settings.fraction` select are kept.
    """
    by_split, fingerprints = {}, {}
    for split, table in tables.read_dataset(store, dataset, names).items():
        selected = _select_protocol(table, split, settings.protocol)
        if not len(selected):
            raise VqaError(f"No {split} question is left under data.protocol={settings.protocol}.")
        by_split[split] = _select_fraction(selected, settings)
        fingerprints[split] = table.attributes["source"]["fingerprint"]
    tests = sorted(split for split in by_split if split.startswith("test"))
    subset_settings = settings.model_dump(include={"protocol", "fraction"})
    return Splits(
        dataset=dataset,
        by_split=by_split,
        scored=tests,
        fingerprints=fingerprints,
        subset_settings=subset_settings,
    )


def _papers_score_val(stored: Splits) -> bool:
    """Whether the benchmark hides its test's answers, so that papers report its val split."""
    attributes = stored.by_split["train"].attributes
    return find_benchmark(attributes["benchmark"], attributes["kind"]).scored_on_val


def _has_labelled_test(splits: Splits) -> bool:
    return any(splits.by_split[split].attributes["labelled"] for split in splits.scored)


def is_about(table: Table, videos: Collection[str]) -> np.ndarray:
    """For each record, whether its video is one of these."""
    names = set(videos)
    return table.columns["video"].map(lambda name: name in names, bool)


def apply_plan(stored: Splits, plan: SplitPlan) -> Splits:
    """Make a run's splits from the stored ones, by renaming, dropping and moving as planned.

    The plan may turn val into a test, leave videos out of splits, and "carve" new splits from the
    training videos.
    """
    by_split = dict(stored.by_split)
    if plan.val_is_test and "val" in by_split:
        by_split[VAL_AS_TEST] = by_split.pop("val")
    for split, videos in plan.dropped.items():
        by_split[split] = by_split[split].take(~is_about(by_split[split], videos))
    for split, videos in plan.carved.items():
        is_carved = is_about(by_split["train"], videos)
        # If the store has since gained a test of this name, that one is scored instead.
        if not len(by_split.get(split, ())):
            by_split[split] = by_split["train"].take(is_carved)
        by_split["train"] = by_split["train"].take(~is_carved)
    tests = [split for split in by_split if split.startswith("test")]
    # A val split that serves as the test comes first, and the other tests follow by name.
    tests.sort(key=lambda split: (split != VAL_AS_TEST, split))
    splits = replace(stored, by_split=by_split, scored=tests, plan=plan)
    if not _has_labelled_test(splits):  # Only a run that kept no plan can lack one.
        splits.scored.append("val")
    return splits


def read_with_train(store: Store, dataset: str, settings: DataSettings) -> Splits:
    """The data set's stored splits, which must include train."""
    stored_splits = tables.splits(store, dataset)
    if "train" not in stored_splits:
        raise VqaError(
            f"{dataset} has no train split (it has {', '.join(stored_splits)}). Add one with `vqa "
            "extract --annotations train=FILE`, or score a finished run on it with `vqa predict`."
        )
    return as_stored(store, dataset, settings)


def plan_new_run(
    stored: Splits, videos: Identities, settings: DataSettings, parent: SeenVideos
) -> SplitPlan:
    """Plan splits whose tests are unseen. Raises if they overlap and no setting allows it."""
    return SplitPlanner(videos, settings, parent).make_plan(
        has_labelled_test=_has_labelled_test(stored), papers_score_val=_papers_score_val(stored)
    )


def plan_of_run(run: RunFolder, stored: Splits) -> SplitPlan:
    """Return how an existing run made its splits from `stored`, the splits in the store.

    The run recorded this plan, unless it is from an earlier release. Then it is worked out again.
    """
    manifest = run.manifest()
    recorded = run.read(run.inputs_file).get("splits") if manifest.inputs else None
    if recorded and manifest.exported:
        columns = [table.columns["video"] for table in stored.by_split.values()]
        videos = [video for column in columns for video in column.values_in_use()]
        recorded = plan_with_video_names(recorded, videos)
    if recorded:
        return SplitPlan(**recorded)
    has_val = "val" in stored.by_split
    train = stored.by_split["train"]
    return plan_of_unrecorded_run(
        train_videos=train.columns["video"].values_in_use(),
        settings=DataSettings(**manifest.settings["data"]),
        val_is_test=has_val and _papers_score_val(stored),
        test_carved=manifest.test_carved,
        has_val=has_val,
    )


def for_training(store: Store, dataset: str, settings: DataSettings) -> Splits:
    """The splits that a new run without `--init` would get."""
    stored = read_with_train(store, dataset, settings)
    videos = identify_videos(store, stored.by_split)
    return apply_plan(stored, plan_new_run(stored, videos, settings, SeenVideos()))

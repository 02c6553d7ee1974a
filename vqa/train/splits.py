"""Which records a run trains on, selects with and is scored on."""

from dataclasses import dataclass, field
from hashlib import blake2b
from typing import Any

import numpy as np

from vqa.errors import VqaError, some
from vqa.files import digest
from vqa.stores import ledger, tables
from vqa.stores.store import Store
from vqa.stores.tables import Column, Table
from vqa.train.settings import Data

KIND = {"dsr": "questions", "scga": "dialogues"}
FEATURE = {"dsr": "grids", "scga": "objects"}


@dataclass
class Splits:
    dataset: str
    train: Table
    val: Table
    scored: dict[str, Table]  # the test splits, and val if none of them is labelled
    available: set[str] | None  # videos with features; None for a blind run
    fingerprint: str
    notes: list[str] = field(default_factory=list)

    def has_video(self, table: Table) -> np.ndarray:
        available = self.available
        return table.columns["video"].map(lambda name: available is None or name in available, bool)


def choose_dataset(store: Store, model: str, name: str | None) -> str:
    held = tables.datasets(store)
    fitting = [
        key for key, parts in held.items() if any(p["kind"] == KIND[model] for p in parts.values())
    ]
    if name:
        for candidate in (name, name.lower(), f"{name.lower()}-dialogue"):
            if candidate in fitting:
                return candidate
    elif len(trainable := [key for key in fitting if "train" in held[key]] or fitting) == 1:
        return trainable[0]
    if not fitting:
        raise VqaError(
            f"{store.path} has no {KIND[model]}, which {model} trains on. Add them with "
            "`vqa extract --annotations PATH`."
        )
    raise VqaError(f"Choose a data set for {model} with --dataset: {', '.join(fitting)}.")


def _lot(name: str, seed: int) -> int:
    """A random rank that depends on the name alone, not on the order of a file."""
    text = f"{seed} {name}".encode(errors="surrogatepass")
    return int.from_bytes(blake2b(text, digest_size=7).digest())


def _carve(table: Table, data: Data, purpose: str) -> tuple[Table, Table]:
    videos = sorted(table.columns["video"].used(), key=lambda name: _lot(name, data.split_seed))
    if len(videos) < 2:
        raise VqaError(f"Too few training videos to set a {purpose} split aside. Add more videos.")
    held = set(videos[: max(1, round(data.holdout * len(videos)))])
    out = table.columns["video"].map(held.__contains__, bool)
    return table.take(~out), table.take(out)


def _apply_protocol(table: Table, split: str, data: Data) -> Table:
    if data.protocol != "balanced":
        wanted = int(split.startswith("test"))
        tags = table.columns.get("tags")
        flags = tags.map(lambda t: int(t.get(data.protocol, -1)), int) if tags else np.array([-1])
        if (flags < 0).any():
            raise VqaError(
                f"data.protocol={data.protocol} needs AGQA's JSON files, in which every question "
                "has that flag. The CSV files and other data sets have none."
            )
        table = table.take(flags == wanted)
    if data.fraction < 1 and len(table):
        lots = table.columns["id"].map(lambda name: _lot(name, data.split_seed), np.int64)
        table = table.take(np.sort(lots.argsort()[: max(1, round(data.fraction * len(table)))]))
    if not len(table):
        raise VqaError(f"No {split} question is left under data.protocol={data.protocol}.")
    return table


def with_stored_names(table: Table, available: set[str]) -> Table:
    """Name each video as the store does, where a data set knows it by two names."""
    video, alias = table.columns["video"], table.columns.get("alias")
    if alias is None:
        return table
    names, aliases, values = video.distinct(), alias.distinct(), video.values.copy()
    codes, first = np.unique(video.codes, return_index=True)
    for code, other in zip(codes, alias.codes[first], strict=True):
        if names[code] not in available and aliases[other] in available:
            values[code] = alias.values[other]
    return Table(table.columns | {"video": Column(video.codes, values)}, table.attributes)


def _missing_message(
    store: Store, feature: str, lacking: dict[str, tuple[int, int, list[str]]]
) -> str:
    videos = sorted({name for _, _, names in lacking.values() for name in names})
    failed = len(set(videos) & set(ledger.failures(store)))
    counts = ", ".join(f"{n:,} of {of:,} in {split}" for split, (n, of, _) in lacking.items())
    message = (
        f"{len(videos):,} videos have no {feature} ({failed:,} failed, {len(videos) - failed:,} "
        f"not extracted): {some(videos)}. Records affected: {counts}. Extract them, or pass "
        "--allow-missing to train without them and count them as wrong in a test."
    )
    relaxed = {name.lower().lstrip("0"): name for name in store.videos(feature)}
    for name in videos:
        if (near := relaxed.get(name.lower().lstrip("0"), name)) != name:
            return f"{message} The store has {near}: did a spreadsheet turn it into {name}?"
    return message


def load(
    store: Store, feature: str | None, dataset: str, data: Data, *, allow_missing: bool
) -> Splits:
    """`feature` is what the model reads of a video, or None if it is blind."""
    parts = {
        split: tables.read_table(store, dataset, split) for split in tables.splits(store, dataset)
    }
    if "train" not in parts:
        raise VqaError(
            f"{dataset} has no train split (it has {', '.join(parts)}). Add one with "
            "`vqa extract --annotations train=FILE`."
        )
    sources = {split: table.attributes["source"]["fingerprint"] for split, table in parts.items()}
    parts = {split: _apply_protocol(table, split, data) for split, table in parts.items()}
    tests, notes = sorted(split for split in parts if split.startswith("test")), []
    if dataset == "tvqa-dialogue" and "val" in parts:
        parts["test_official_val"] = parts.pop("val")
        tests.insert(0, "test_official_val")
    if not tests and "val" not in parts:
        parts["train"], parts["test"] = _carve(parts["train"], data, "test")
        tests = ["test"]
        notes.append("test carved from train by video")
        for other, held in tables.datasets(store).items():
            if "test" in held and "train" not in held:
                notes.append(
                    f"the test split of {other} is not used: if it belongs here, extract it with "
                    f"--dataset {dataset}"
                )
    if "val" not in parts:
        parts["train"], parts["val"] = _carve(parts["train"], data, "validation")
        notes.append("val carved from train by video")
    if not any(parts[split].attributes["labelled"] for split in tests):
        tests.append("val")
        notes.append("val also chose the checkpoint")
    seen = set(parts["train"].columns["video"].used())
    for split in tests:
        if shared := seen & set(parts[split].columns["video"].used()):
            notes.append(f"{len(shared):,} {split} videos are also in train")

    available = None
    if feature:
        available = ledger.usable(store, feature)
        if not available:
            raise VqaError(
                f"{store.path} has no {feature}. Run `vqa extract --videos DIR "
                f"--features {feature}`, or train on the text alone with --blind."
            )
        parts = {split: with_stored_names(table, available) for split, table in parts.items()}
    splits = Splits(
        dataset, parts["train"], parts["val"], {s: parts[s] for s in tests}, available, "", notes
    )
    lacking = {}
    for split, table in parts.items():
        if not (present := splits.has_video(table)).all():
            lacking[split] = (
                int((~present).sum()),
                len(table),
                table.take(~present).columns["video"].used(),
            )
    if feature and lacking and not allow_missing:
        raise VqaError(_missing_message(store, feature, lacking))
    splits.train, splits.val = (t.take(splits.has_video(t)) for t in (splits.train, splits.val))
    if not len(splits.train) or not len(splits.val):
        raise VqaError(
            f"No {'val' if len(splits.train) else 'train'} video has {feature}. Extract them."
        )
    dropped: dict[str, Any] = {s: lacking[s] for s in ("train", "val") if s in lacking}
    notes += [
        f"{count:,} {split} records dropped: no video" for split, (count, *_) in dropped.items()
    ]
    splits.fingerprint = digest([sources["train"], sources.get("val"), dropped])
    return splits

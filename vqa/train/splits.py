"""Which records a run trains on, selects with and is scored on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from hashlib import blake2b
from typing import Any

import numpy as np

from vqa.common.errors import VqaError
from vqa.datasets.benchmarks import benchmark, layout_of
from vqa.stores.features import tables
from vqa.stores.features.store import Store
from vqa.stores.features.tables import Table
from vqa.tasks.settings import Data


@dataclass
class Splits:
    dataset: str
    parts: dict[str, Table]
    scored: list[str]  # the test splits, and val if none of them is labelled
    test_carved: bool = False
    notes: list[str] = field(default_factory=list)
    sources: dict[str, str] = field(default_factory=dict)  # the fingerprint of each stored split
    chosen: dict[str, Any] = field(default_factory=dict)  # the settings that took a part of them


def choose_dataset(store: Store, kind: str, name: str | None, prefer: str | None = None) -> str:
    """`prefer` is taken, if it fits and no `name` is given."""
    held = tables.datasets(store)
    fitting = [key for key, parts in held.items() if any(p["kind"] == kind for p in parts.values())]
    if name:
        for candidate in (name, name.lower(), f"{name.lower()}-dialogue"):
            if candidate in fitting:
                return candidate
    elif prefer in fitting:
        return str(prefer)
    elif len(trainable := [key for key in fitting if "train" in held[key]] or fitting) == 1:
        return trainable[0]
    if not fitting:
        raise VqaError(
            f"{store.path} has no {kind}, which this model needs. Add them with `vqa extract "
            "--annotations PATH`."
        )
    raise VqaError(f"Choose a data set with --dataset: {', '.join(fitting)}.")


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
    if data.protocol not in ("balanced", table.attributes.get("subset")):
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


def as_stored(store: Store, dataset: str, data: Data, names: Sequence[str] = ()) -> Splits:
    """The splits as they were extracted, or those named. No training split is needed."""
    stored = tables.read_dataset(store, dataset, names)
    parts = {split: _apply_protocol(table, split, data) for split, table in stored.items()}
    sources = {split: table.attributes["source"]["fingerprint"] for split, table in stored.items()}
    tests = sorted(split for split in parts if split.startswith("test"))
    chosen = data.model_dump(include={"protocol", "fraction"})
    return Splits(dataset, parts, tests, sources=sources, chosen=chosen)


def for_training(store: Store, dataset: str, data: Data, test_carved: bool | None = None) -> Splits:
    """With train, val and something to score, carved by video where they are lacking.

    `test_carved` repeats what a run did, whichever test splits the store has gained or lost since.
    """
    if "train" not in (held := tables.splits(store, dataset)):
        raise VqaError(
            f"{dataset} has no train split (it has {', '.join(held)}). Add one with `vqa extract "
            "--annotations train=FILE`, or score a finished run on it with `vqa predict`."
        )
    splits = as_stored(store, dataset, data)
    parts, tests, notes = splits.parts, splits.scored, splits.notes
    facts = parts["train"].attributes
    if benchmark(layout_of(dataset, facts), facts["kind"]).scored_on_val and "val" in parts:
        parts["test_official_val"] = parts.pop("val")
        tests.insert(0, "test_official_val")
    if test_carved and tests:
        parts["train"] = _carve(parts["train"], data, "test")[0]
    elif not tests and "val" not in parts and test_carved is not False:
        parts["train"], parts["test"] = _carve(parts["train"], data, "test")
        tests.append("test")
        splits.test_carved = True
        notes.append("test carved from train by video")
        for other, theirs in tables.datasets(store).items():
            if "test" in theirs and "train" not in theirs:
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
    return splits


def leaks(parts: Mapping[str, Table], tests: Sequence[str]) -> list[str]:
    seen = set(parts["train"].columns["video"].used())
    shared = {split: seen & set(parts[split].columns["video"].used()) for split in tests}
    return [
        f"{len(one):,} {split} videos are also in train" for split, one in shared.items() if one
    ]

"""Records in a store: a group for each split, with two arrays a field.

`FIELD.values` holds the field's distinct values as JSON, and `FIELD` each record's index into
them. Millions of questions then fit in memory, and become objects only a batch at a time.
"""

import json
from array import array
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from pathlib import Path
from typing import Any, overload

import numpy as np

from vqa.common.errors import DamageError, VqaError
from vqa.datasets.records import Dialogue, Question, Record, clip_id, is_labelled, shared_id
from vqa.stores.features import nodes
from vqa.stores.features.store import Store

KINDS: dict[str, type[Question] | type[Dialogue]] = {"questions": Question, "dialogues": Dialogue}
# Fields that format 1 lacks. A table has each only if one of its records uses it.
OPTIONAL = ("other_answers", "start", "end", "path", "where")
encode = json.JSONEncoder().encode


def _tuples(value: Any) -> Any:
    return tuple(map(_tuples, value)) if isinstance(value, list) else value


@dataclass(frozen=True)
class Column:
    codes: np.ndarray
    values: np.ndarray

    def distinct(self) -> list[Any]:
        """Every value that `codes` may point to."""
        decoded: list[Any] = []
        for start in range(0, len(self.values), 100_000):
            decoded += json.loads(f"[{','.join(self.values[start : start + 100_000])}]")
        return decoded

    def used(self) -> list[Any]:
        return Column(self.codes, self.values[np.unique(self.codes)]).distinct()

    def map(self, function: Callable[[Any], Any], dtype: type = object) -> np.ndarray:
        """`function` of each record's value, computed once for each distinct one."""
        return np.fromiter(map(function, self.distinct()), dtype, len(self.values))[self.codes]


class Table(Sequence[Any]):
    def __init__(self, columns: Mapping[str, Column], attributes: Mapping[str, Any]) -> None:
        self.columns, self.attributes = dict(columns), dict(attributes)

    def __len__(self) -> int:
        return len(self.columns["video"].codes)

    @overload
    def __getitem__(self, index: int) -> Any: ...
    @overload
    def __getitem__(self, index: slice) -> "Table": ...
    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return self.take(index)
        encoded = ",".join(column.values[column.codes[index]] for column in self.columns.values())
        cells = zip(self.columns, _tuples(json.loads(f"[{encoded}]")), strict=True)
        return KINDS[self.attributes["kind"]](**dict(cells))

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def combined(self, *names: str) -> Column:
        """The named fields as one column of lists. A field that the table lacks is null."""
        columns = [self.columns.get(name) for name in names]
        codes = np.stack([one.codes for one in columns if one], 1)
        _, first, joint = (
            np.unique(codes, return_index=True, return_inverse=True, axis=0)
            if codes.shape[1] > 1
            else np.unique(codes[:, 0], True, True)
        )
        cells = ([c.values[c.codes[row]] if c else "null" for c in columns] for row in first)
        return Column(joint.ravel(), np.array([f"[{','.join(own)}]" for own in cells], object))

    @cached_property
    def clips(self) -> Column:
        """What each record sees: its video, or a span of it."""
        if "start" not in self.columns:
            return self.columns["video"]
        spans = self.combined("video", "start", "end")
        return Column(
            spans.codes, np.array([encode(clip_id(*one)) for one in spans.distinct()], object)
        )

    def labelled(self) -> np.ndarray:
        if self.attributes["labelled"] in (0, self.attributes["records"]):
            return np.full(len(self), bool(self.attributes["labelled"]))
        if "references" in self.columns:
            return self.columns["references"].map(bool, bool)
        return self.combined("answer", "choice").map(lambda given: given != [None, None], bool)

    def take(self, rows: np.ndarray | slice) -> "Table":
        columns = {name: Column(c.codes[rows], c.values) for name, c in self.columns.items()}
        return Table(columns, self.attributes)


class TableBuilder:
    def __init__(self, first: Record) -> None:
        self.kind = next(name for name, kind in KINDS.items() if isinstance(first, kind))
        self.fields: list[tuple[str, dict[str, int], array[int]]] = [
            (field.name, {}, array("i")) for field in fields(first)
        ]
        self.labelled = 0
        self.repeats: list[str] = []  # ids of records that came again, unchanged

    def add(self, record: Record, path: Path) -> None:
        for name, values, codes in self.fields:
            value = getattr(record, name)
            text = "null" if value is None else "[]" if value == () else encode(value)
            codes.append(values.setdefault(text, len(values)))
        if len(self.fields[0][1]) < len(self.fields[0][2]):
            first = self.fields[0][2][-1]  # Ids are distinct, so an id's code is its row.
            differing = [name for name, _, codes in self.fields if codes.pop() != codes[first]]
            if set(differing) - {"where"}:
                raise shared_id(path, record)
            self.repeats.append(record.id)
        else:
            self.labelled += is_labelled(record)

    def build(self, attributes: Mapping[str, Any]) -> Table:
        columns = {
            name: Column(np.array(codes, np.int32), np.array(list(values), object))
            for name, values, codes in self.fields
            if name not in OPTIONAL or values.keys() - {"null", "[]"}
        }
        counts = {
            "fields": [name for name in columns if name in OPTIONAL],
            "kind": self.kind,
            "records": len(columns["id"].codes),
            "labelled": self.labelled,
            "videos": len(columns["video"].values),
        }
        return Table(columns, {**attributes, **counts})


def splits(store: Store, dataset: str) -> list[str]:
    return nodes.children(store.node("records", dataset))


def split_attributes(store: Store, dataset: str, split: str) -> dict[str, Any]:
    with store.naming_damage(f"The {split} split of {dataset} is damaged"):
        return nodes.read_attributes(store.node("records", dataset, split))


def datasets(store: Store) -> dict[str, dict[str, dict[str, Any]]]:
    """Data set -> split -> its counts and source."""
    return {
        name: {split: split_attributes(store, name, split) for split in splits(store, name)}
        for name in nodes.children(store.node("records"))
        if splits(store, name)
    }


def read_column(store: Store, dataset: str, split: str, name: str) -> Column:
    folder = store.node("records", dataset, split)
    with store.naming_damage(f"The {split} split of {dataset} is damaged"):
        return Column(*(nodes.read_array(folder / key)[0] for key in (name, f"{name}.values")))


def read_table(store: Store, dataset: str, split: str) -> Table:
    if split not in splits(store, dataset):
        held = [f"{name} ({', '.join(parts)})" for name, parts in datasets(store).items()]
        raise VqaError(
            f"{store.path} has no {split} split of {dataset}. It has: {'; '.join(held)}."
        )
    attributes = split_attributes(store, dataset, split)
    names = [field.name for field in fields(KINDS[attributes["kind"]])]
    names = [name for name in names if name not in OPTIONAL or name in attributes.get("fields", ())]
    return Table({name: read_column(store, dataset, split, name) for name in names}, attributes)


def read_dataset(store: Store, dataset: str, names: Sequence[str] = ()) -> dict[str, Table]:
    """The named splits, or all. Those of one file must all be of one version of it."""
    read = {split: read_table(store, dataset, split) for split in names or splits(store, dataset)}
    require_one_version(store, dataset, read)
    return read


def require_one_version(store: Store, dataset: str, read: Mapping[str, Table]) -> None:
    held = {split: split_attributes(store, dataset, split) for split in splits(store, dataset)}
    held |= {split: table.attributes for split, table in read.items()}
    for split, facts in held.items():
        own = facts["source"]
        for other in own["splits"]:
            theirs = held[other]["source"] if other in held else None
            if theirs is None or (
                theirs["name"] == own["name"] and len(theirs["splits"]) > 1 and theirs != own
            ):
                raise DamageError(
                    f"its {split} and {other} splits are not of one version of {own['name']}",
                    f"The {split} and {other} splits of {dataset} are not of one version of "
                    f"{own['name']}: an extraction was cut short, or is running. Run that `vqa "
                    "extract` again.",
                )


def sound_attributes(store: Store, dataset: str, split: str) -> dict[str, Any] | None:
    """The split's attributes, if it is there and passes every checksum."""
    try:
        return (
            read_table(store, dataset, split).attributes
            if split in splits(store, dataset)
            else None
        )
    except DamageError:
        return None


def write_table(store: Store, dataset: str, split: str, table: Table) -> None:
    def write(folder: Path) -> None:
        nodes.write_group(folder, table.attributes)
        for name, column in table.columns.items():
            nodes.write_array(folder / name, column.codes, {})
            nodes.write_array(folder / f"{name}.values", column.values, {})

    if table.attributes.get("fields") or 0 < table.attributes["labelled"] < len(table):
        store.upgrade()
    nodes.ensure_group(store.path, store.node("records", dataset))
    nodes.publish(
        store.path,
        store.node("records", dataset, split),
        write,
        lambda: sound_attributes(store, dataset, split) == table.attributes,
    )


def remove_table(store: Store, dataset: str, split: str) -> None:
    nodes.remove(store.path, store.node("records", dataset, split))


def naming(store: Store, dataset: str, split: str) -> Table:
    """Only the fields that say which video, and which part of it, each record is about."""
    attributes = split_attributes(store, dataset, split)
    names = [
        "video",
        *(["alias"] if attributes["kind"] == "questions" else []),
        *attributes.get("fields", ()),
    ]
    return Table({name: read_column(store, dataset, split, name) for name in names}, attributes)

"""Tables of records (questions or dialogues), and how a store keeps them.

Each split is a group with two arrays for each field. `FIELD.values` holds the field's distinct
values as JSON, and `FIELD` holds each record's index into them. So millions of questions fit in
memory, and become Python objects only a batch at a time.
"""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from pathlib import Path
from typing import Any, cast, overload

import numpy as np

from vqa.common.console import working
from vqa.common.errors import DamageError, VqaError
from vqa.datasets.records import Dialogue, GoldEvidence, Question, clip_id
from vqa.stores import migrations
from vqa.stores.features import node_files, nodes
from vqa.stores.features.attributes import AnnotationFile, SplitAttributes
from vqa.stores.features.store import Store

RECORD_TYPES: dict[str, type[Question | Dialogue]] = {"questions": Question, "dialogues": Dialogue}
# A table has a column for one of these fields only if one of its records uses the field.
OPTIONAL_FIELDS = ("other_answers", "start", "end", "path", "where", "gold_evidence")
_VALUES_DECODED_AT_ONCE = 100_000

to_json = json.JSONEncoder().encode


def _json_list(json_texts: Iterable[str]) -> str:
    """Join JSON texts into the JSON text of a list."""
    return f"[{','.join(json_texts)}]"


def _lists_to_tuples(value: Any) -> Any:
    """Turn a list, and the lists nested in it, into tuples. Return any other value unchanged."""
    return tuple(map(_lists_to_tuples, value)) if isinstance(value, list) else value


@dataclass(frozen=True)
class Column:
    """One field of every record in a table, with each distinct value kept once."""

    codes: np.ndarray  # (records,) indices into `values`
    values: np.ndarray  # (distinct values,) JSON texts

    def distinct(self) -> list[Any]:
        """Return all the decoded values, even those that no record of a sliced table has."""
        decoded: list[Any] = []
        for start in range(0, len(self.values), _VALUES_DECODED_AT_ONCE):
            decoded += json.loads(_json_list(self.values[start : start + _VALUES_DECODED_AT_ONCE]))
        return decoded

    def values_in_use(self) -> list[Any]:
        """Return the distinct decoded values that at least one record has."""
        return Column(self.codes, self.values[np.unique(self.codes)]).distinct()

    def map(self, function: Callable[[Any], Any], dtype: type = object) -> np.ndarray:
        """Return `function(value)` for each record. It is called once for each distinct value."""
        results: np.ndarray = np.fromiter(map(function, self.distinct()), dtype, len(self.values))
        return results[self.codes]


class Table(Sequence[Any]):
    """The records of a split, kept as columns. Indexing builds a Question or a Dialogue.

    Models are given these records, so gold evidence is left out of them.
    """

    def __init__(self, columns: Mapping[str, Column], attributes: SplitAttributes) -> None:
        self.columns = dict(columns)
        self._record_columns = {
            name: column for name, column in columns.items() if name != "gold_evidence"
        }
        self.attributes = attributes.copy()  # These describe the whole split, even in a slice.

    def __len__(self) -> int:
        return len(self.columns["video"].codes)

    @overload
    def __getitem__(self, index: int) -> Any: ...
    @overload
    def __getitem__(self, index: slice) -> "Table": ...
    def __getitem__(self, index: int | slice) -> Any:
        """Return the record at an index, or a table of the records in a slice."""
        if isinstance(index, slice):
            return self.take(index)
        columns = self._record_columns
        json_cells = (column.values[column.codes[index]] for column in columns.values())
        cells = _lists_to_tuples(json.loads(_json_list(json_cells)))
        record_type = RECORD_TYPES[self.attributes["kind"]]
        return record_type(**dict(zip(columns, cells, strict=True)))

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def gold_evidence(self, index: int) -> GoldEvidence | None:
        """Return the gold evidence of the record at an index, if it has any."""
        column = self.columns.get("gold_evidence")
        stored = json.loads(column.values[column.codes[index]]) if column else None
        return GoldEvidence(*_lists_to_tuples(stored)) if stored else None

    def combined(self, *names: str) -> Column:
        """Return a column in which each record's value is a list of its values for these fields.

        A field that the table has no column for is None in each list.

        A column holds each distinct value once as JSON, and a code (an index into those) for each
        record.
        """
        columns = [self.columns.get(name) for name in names]
        codes = np.stack([column.codes for column in columns if column], axis=1)
        axis = 0 if codes.shape[1] > 1 else None  # One column is much faster to sort flattened.
        _, first_rows, combined_codes = np.unique(
            codes, return_index=True, return_inverse=True, axis=axis
        )
        values = []
        for row in first_rows:
            cells = [column.values[column.codes[row]] if column else "null" for column in columns]
            values.append(_json_list(cells))
        return Column(combined_codes.ravel(), np.array(values, object))

    @cached_property
    def clips(self) -> Column:
        """The id under which each record's features are stored: its video, or a span of it."""
        if "start" not in self.columns:
            return self.columns["video"]
        spans = self.combined("video", "start", "end")
        clip_ids = [to_json(clip_id(video, start, end)) for video, start, end in spans.distinct()]
        return Column(spans.codes, np.array(clip_ids, object))

    def labelled(self) -> np.ndarray:
        """Return a boolean mask of the records that have an answer."""
        labelled_count = self.attributes["labelled"]
        # If none or all of the split's records are labelled, no column need be read.
        if labelled_count in (0, self.attributes["records"]):
            return np.full(len(self), labelled_count > 0)
        if "references" in self.columns:  # dialogues
            return self.columns["references"].map(bool, dtype=bool)
        # A question has either an answer as text, or the number of the right option.
        return self.combined("answer", "choice").map(lambda pair: pair != [None, None], dtype=bool)

    def take(self, rows: np.ndarray | slice) -> "Table":
        """Return a table of the records that a slice, a boolean mask or an index array selects."""
        columns = {
            name: Column(column.codes[rows], column.values) for name, column in self.columns.items()
        }
        return Table(columns, self.attributes)


def splits(store: Store, dataset: str) -> list[str]:
    """Return the sorted names of a data set's stored splits."""
    return nodes.children(store.node("records", dataset))


def split_attributes(store: Store, dataset: str, split: str) -> SplitAttributes:
    """Return a split's counts and source file in the newest format, without reading records."""
    with store.explaining_damage(f"The {split} split of {dataset} is damaged"):
        stored = node_files.read_attributes(store.node("records", dataset, split))
    return cast(SplitAttributes, migrations.upgrade_split_attributes(stored, dataset))


def readable_splits(store: Store, dataset: str) -> dict[str, SplitAttributes]:
    """Return the attributes of each split of a data set, except where they are damaged."""
    return {
        split: split_attributes(store, dataset, split)
        for split in splits(store, dataset)
        if node_files.has_intact_attributes(store.node("records", dataset, split))
    }


def datasets(store: Store) -> dict[str, dict[str, SplitAttributes]]:
    """Return the attributes of every stored split, by data set and then by split."""
    return {
        dataset: _attributes_by_split(store, dataset)
        for dataset in nodes.children(store.node("records"))
        if splits(store, dataset)
    }


def _attributes_by_split(store: Store, dataset: str) -> dict[str, SplitAttributes]:
    return {split: split_attributes(store, dataset, split) for split in splits(store, dataset)}


def read_column(store: Store, dataset: str, split: str, name: str) -> Column:
    """Read one field of all the records of a stored split."""
    folder = store.node("records", dataset, split)
    with store.explaining_damage(f"The {split} split of {dataset} is damaged"):
        codes = node_files.read_array(folder / name).data
        values = node_files.read_array(folder / f"{name}.values").data
    return Column(codes, values)


def read_table(store: Store, dataset: str, split: str) -> Table:
    """Read all the records of a split. If there is no such split, say which splits there are."""
    if split not in splits(store, dataset):
        available = [f"{name} ({', '.join(parts)})" for name, parts in datasets(store).items()]
        raise VqaError(
            f"{store.path} has no {split} split of {dataset}. It has: {'; '.join(available)}."
        )
    attributes = split_attributes(store, dataset, split)
    columns = {}
    with working(f"Reading the {split} split of {dataset}"):
        for field in fields(RECORD_TYPES[attributes["kind"]]):
            # "fields" lists the optional columns that this split has.
            if field.name not in OPTIONAL_FIELDS or field.name in attributes["fields"]:
                columns[field.name] = read_column(store, dataset, split, field.name)
    return Table(columns, attributes)


def read_video_columns(store: Store, dataset: str, split: str) -> Table:
    """Read only the columns of a split that say which video, and which span, each record is about.

    The table's columns can be used, but it has too few of them to build records.
    """
    attributes = split_attributes(store, dataset, split)
    names = ["video", "alias"] if attributes["kind"] == "questions" else ["video"]
    names += attributes["fields"]  # the optional columns, such as a span's start and end
    return Table({name: read_column(store, dataset, split, name) for name in names}, attributes)


def read_dataset(store: Store, dataset: str, names: Sequence[str] = ()) -> dict[str, Table]:
    """Read the named splits of a data set, or all of them, and check that they belong together."""
    tables = {split: read_table(store, dataset, split) for split in names or splits(store, dataset)}
    require_one_version(store, dataset, tables)
    return tables


def _are_versions_of_one_file(source: AnnotationFile, other: AnnotationFile) -> bool:
    """Return whether `other` is a different version of the same file of several splits."""
    return other["name"] == source["name"] and len(other["splits"]) > 1 and other != source


def require_one_version(store: Store, dataset: str, loaded: Mapping[str, Table]) -> None:
    """Raise DamageError unless the splits of each annotation file are all stored, in one version.

    A mixture could put a record in both train and test. A table in `loaded` is checked in place
    of its stored split, which another job may have replaced since the table was read.
    """
    attributes_by_split = _attributes_by_split(store, dataset)
    attributes_by_split |= {split: table.attributes for split, table in loaded.items()}
    sources = {split: attributes["source"] for split, attributes in attributes_by_split.items()}
    for split, source in sources.items():
        for sibling in source["splits"]:
            if sibling not in sources or _are_versions_of_one_file(source, sources[sibling]):
                raise DamageError(
                    f"its {split} and {sibling} splits are not of one version of {source['name']}",
                    f"The {split} and {sibling} splits of {dataset} are not of one version of "
                    f"{source['name']}: an extraction was cut short, or is running. Run that `vqa "
                    "extract` again.",
                )


def verified_attributes(store: Store, dataset: str, split: str) -> SplitAttributes | None:
    """Read a whole split and return its attributes, or None if it is missing or damaged."""
    if split not in splits(store, dataset):
        return None
    try:
        return read_table(store, dataset, split).attributes
    except DamageError:
        return None


def lacks_split(store: Store, dataset: str, split: str, attributes: SplitAttributes) -> bool:
    """Return whether a split is missing or damaged, or lacks a field such as the gold evidence."""
    stored = verified_attributes(store, dataset, split)
    return stored is None or set(stored["fields"]) < set(attributes["fields"])


def write_table(store: Store, dataset: str, split: str, table: Table) -> None:
    """Store a split atomically. A stored split is kept if it is the same and is undamaged."""

    def write_columns(folder: Path) -> None:
        """Write each column as two arrays: its distinct values, and each record's index."""
        node_files.write_group(folder, table.attributes)
        for name, column in table.columns.items():
            node_files.write_array(folder / name, column.codes, {})
            node_files.write_array(folder / f"{name}.values", column.values, {})

    def is_already_stored() -> bool:
        return verified_attributes(store, dataset, split) == table.attributes

    store.ensure_group(store.node("records", dataset), {})
    with working(f"Storing the {split} split of {dataset}"):
        store.publish(
            store.node("records", dataset, split),
            write=write_columns,
            keep_existing=is_already_stored,
        )

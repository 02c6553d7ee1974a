"""Builds a table from records that are read one at a time."""

from array import array
from collections.abc import Mapping
from dataclasses import fields
from json.encoder import encode_basestring_ascii
from pathlib import Path
from typing import Any, cast

import numpy as np

from vqa.datasets.records import Question, Record, duplicate_id_error, is_labelled
from vqa.stores.features.attributes import SplitAttributes
from vqa.stores.features.tables import OPTIONAL_FIELDS, Column, Table, to_json


class _ColumnBuilder:
    """Collects one field's values, and gives each distinct value the next free code."""

    def __init__(self) -> None:
        self.code_by_json: dict[str, int] = {}
        self.codes = array("i")

    def append(self, value: object) -> None:
        """Add the next record's value as a code. Values with the same JSON text share one code."""
        # Most values are empty or texts, and the JSON encoder is slow to call.
        if value is None:
            text = "null"
        elif isinstance(value, str):
            text = encode_basestring_ascii(value)
        elif value == ():
            text = "[]"
        elif value == {}:
            text = "{}"
        else:
            text = to_json(value)
        self.codes.append(self.code_by_json.setdefault(text, len(self.code_by_json)))

    def has_only_empty_values(self) -> bool:
        return self.code_by_json.keys() <= {"null", "[]"}

    def build(self) -> Column:
        return Column(np.array(self.codes, np.int32), np.array(list(self.code_by_json), object))


class TableBuilder:
    """Collects the records of one split. `example` only shows which type of record they are."""

    def __init__(self, example: Record) -> None:
        self.kind = "questions" if isinstance(example, Question) else "dialogues"
        self.labelled_count = 0
        self.repeated_ids: list[str] = []
        self._columns = {field.name: _ColumnBuilder() for field in fields(example)}

    def add(self, record: Record, path: Path) -> None:
        """Add a record from the file `path`. A record that repeats an earlier one is kept once."""
        for name, column in self._columns.items():
            column.append(getattr(record, name))
        ids = self._columns["id"]
        id_is_repeated = len(ids.code_by_json) < len(ids.codes)  # fewer distinct ids than rows
        if id_is_repeated:
            self._drop_repeated_record(record, path)
        elif is_labelled(record):
            self.labelled_count += 1

    def _drop_repeated_record(self, record: Record, path: Path) -> None:
        """Remove the last row, which repeats an id. Raise an error if the two records differ."""
        earlier_row = self._columns["id"].codes[-1]  # Ids are distinct, so an id's code is its row.
        for name, column in self._columns.items():
            repeated_code = column.codes.pop()
            # `where` is the record's place in the file, which differs even for an exact repeat.
            if name != "where" and repeated_code != column.codes[earlier_row]:
                raise duplicate_id_error(path, record)
        self.repeated_ids.append(record.id)

    def build(self, file_attributes: Mapping[str, Any]) -> Table:
        """Return the table. Its attributes are `file_attributes` and the table's own counts."""
        columns = {
            name: column.build()
            for name, column in self._columns.items()
            if name not in OPTIONAL_FIELDS or not column.has_only_empty_values()
        }
        attributes = {
            **file_attributes,
            "fields": [name for name in columns if name in OPTIONAL_FIELDS],  # those in use
            "kind": self.kind,
            "records": len(columns["id"].codes),
            "labelled": self.labelled_count,
            "videos": len(columns["video"].values),  # A column keeps each distinct value once.
        }
        return Table(columns, cast(SplitAttributes, attributes))

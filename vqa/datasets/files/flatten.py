"""Flattening nested data into a row for each innermost record.

A record inherits the fields of the objects around it, and remembers the keys that lead to it.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import Any

from vqa.datasets.files.record_shapes import (
    TURN_FIELDS,
    Member,
    RecordShape,
    is_split_table,
    members_of,
)
from vqa.datasets.files.rows import Row, Unreadable, normalise_cells, normalise_column_name
from vqa.datasets.files.table_rows import rows_of_lists
from vqa.datasets.records import split_named_by

Item = tuple[str, Any]  # a list's item, after its place for messages, such as "record 3"


@dataclass(frozen=True)
class Place:
    """What lies around a value in nested data."""

    where: str = ""  # the list item that the value is inside of, if any
    keys: tuple[str, ...] = ()  # outermost first
    fields: dict[str, Any] = field(default_factory=dict)  # of the objects around the value
    # The outermost object's fields, which usually describe the file and not its records.
    file_fields: dict[str, Any] = field(default_factory=dict)

    def describe(self, position: str | int, keys: tuple[str, ...]) -> str:
        """Say where a record is, as in "record 2 of train.data"."""
        where = f"record {position} of {'.'.join(keys)}" if keys else f"record {position}"
        return f"{self.where}, {where}" if self.where else where


def numbered_items(items: Iterable[Any], place: Place) -> Iterator[Item]:
    """Pair each item of a list with its place, counting from 1."""
    for number, item in enumerate(items, 1):
        yield place.describe(number, place.keys), item


@dataclass(frozen=True)
class Flattener:
    """Turns the nested values of one file into rows."""

    path: Path
    shape: RecordShape

    def rows_of_document(self, document: list[Any] | dict[str, Any]) -> Iterable[Row]:
        """Return a row for each record in a whole JSON document, however deeply it is nested.

        `Place` carries the keys and fields around a value, and is empty at the top.
        """
        if isinstance(document, list):
            return self.rows_of_items(numbered_items(document, Place()), Place())
        # A split table is pandas' {"columns": [...], "data": [[...]]}.
        if is_split_table(document) or self._is_single_record(document):
            return self.rows_of_value(document, where="line 1", place=Place())
        fields, children = self._separate_fields(document, has_ids=True)
        return self.rows_of_members(children, Place(file_fields=fields))

    def _is_single_record(self, document: dict[str, Any]) -> bool:
        """Return whether the outermost object is itself the file's only record."""
        cells = normalise_cells(document)
        lists = [
            value
            for name, value in cells.items()
            if isinstance(value, list) and name not in TURN_FIELDS
        ]
        if self.shape.has_records(lists):
            return False
        if self.shape.bare_value_column:  # The object may instead map ids to plain values.
            return self.shape.is_record(cells) and self.shape.has_required_columns(cells)
        return self.shape.is_record(cells) or not self.shape.has_records(document)

    def rows_of_items(self, items: Iterator[Item], place: Place) -> Iterator[Row]:
        """Yield a row for each record in a JSON list. A list of plain lists is read as a table.

        Each item is (its position for messages, its value). `place` has the keys and fields around
        it.
        """
        first_item = next(items, None)
        if first_item is None:
            return
        items = chain([first_item], items)
        _, first_value = first_item
        if isinstance(first_value, list) and not self.shape.has_records(first_value):
            yield from rows_of_lists(self.path, items, self.shape.required_columns)
            return
        for where, value in items:
            yield from self.rows_of_value(value, where, place)

    def rows_of_members(self, members: Iterable[Member], place: Place) -> Iterator[Row]:
        """Yield a row for each record among a JSON object's (key, value) pairs, at any depth.

        `place` has the keys and fields around the object, which its records inherit.
        """
        for key, value in members:
            where = place.describe(key, place.keys)
            if isinstance(value, dict) and self.shape.is_record(cells := normalise_cells(value)):
                yield from self._rows_of_record(cells, where, place, key)
            elif self.shape.has_records(value):
                inner_place = replace(place, keys=(*place.keys, key))
                yield from self.rows_of_value(value, place.where, inner_place)
            elif self._is_incomplete_record(value):
                yield self._make_row(normalise_cells(value), where, place, key)
            elif self.shape.bare_value_column:  # A plain value is a record, as in {"q1": "cat"}.
                yield self._make_row({self.shape.bare_value_column: value}, where, place, key)

    def rows_of_value(self, value: Any, where: str, place: Place) -> Iterable[Row]:
        """Return a row for each record in a JSON value, or a bad row if it can hold none.

        `where` is its position for messages, such as "record 3". `place` has the keys and fields
        around it, which its records inherit.
        """
        if isinstance(value, list):
            inner_place = replace(place, where=where)
            return self.rows_of_items(numbered_items(value, inner_place), inner_place)
        if isinstance(value, Unreadable):
            return [Row(self.path, where, cells={}, problem=value.problem)]
        if not isinstance(value, dict):
            return [
                Row(self.path, where, cells={}, problem="expected an object with named fields.")
            ]

        cells = normalise_cells(value)
        if self.shape.is_record(cells):
            return self._rows_of_record(cells, where, place)
        if is_split_table(value):  # as pandas writes one; its column names become the first row
            rows = numbered_items(value["data"], place)
            return self.rows_of_items(chain([("columns", value["columns"])], rows), place)
        if self.shape.has_records(value):
            fields, children = self._separate_fields(value, has_ids=False)
            inner_place = replace(place, where=where, fields=_inherit(place.fields, fields))
            return self.rows_of_members(children, inner_place)
        if any(cell == [] for cell in cells.values()) and "answer" not in cells:
            return []  # It is a parent without records, such as a video without questions.
        return [self._make_row(cells, where, place)]

    def _separate_fields(
        self, parent: dict[str, Any], *, has_ids: bool
    ) -> tuple[dict[str, Any], list[Member]]:
        """Split a JSON object into its plain fields, and the (key, value) pairs that hold records.

        `has_ids` says that any key may be a record's id, whatever it looks like.
        """
        if self.shape.bare_value_column:  # A plain value may be a record, as in {"q1": "cat"}.
            has_ids = has_ids or self.shape.is_values_by_id(parent)
            if has_ids and not any(map(self._is_collection, parent.values())):
                return {}, list(members_of(parent))
        fields = {}
        children = []
        for key, value in members_of(parent):
            if self.shape.has_records(value) or (has_ids and self._is_incomplete_record(value)):
                children.append((key, value))
            else:
                fields[normalise_column_name(key)] = value
        return fields, children

    def _is_collection(self, value: object) -> bool:
        """Return whether a value holds records, and is not one itself."""
        if not self.shape.has_records(value):
            return False
        return not (isinstance(value, dict) and self.shape.is_record(normalise_cells(value)))

    def _is_incomplete_record(self, value: object) -> bool:
        """Return whether an object was meant as a record, although it lacks a record's field."""
        if not isinstance(value, dict):
            return False
        if self.shape.bare_value_column:  # Any value under an id is then a record.
            return True
        usual_fields = {"answer", *chain(*self.shape.required_columns)}
        return not usual_fields.isdisjoint(normalise_cells(value))

    def _rows_of_record(
        self, cells: dict[str, Any], where: str, place: Place, key: str | None = None
    ) -> list[Row]:
        """Return a record's row, or a row for each question if it lists several questions.

        `where` is its position for messages, `place` has the keys and fields around it, and `key`
        is the JSON key that it is stored under, if any.
        """
        questions = cells.get("questions", cells.get("question"))
        if isinstance(questions, str) or self.shape.bare_value_column or not _is_column(questions):
            return [self._make_row(cells, where, place, key)]
        return [
            self._make_row(row_cells, f"{where}, question {number}", place, key)
            for number, row_cells in enumerate(_transpose(cells, questions), 1)
        ]

    def _make_row(
        self, cells: dict[str, Any], where: str, place: Place, key: str | None = None
    ) -> Row:
        """Build a row from a record's own cells, and the fields of the JSON objects around it.

        `place` has those fields and the keys above the record. `where` is its position for
        messages, and `key` is the JSON key that it is stored under, if any.
        """
        if place.fields:
            cells = _inherit(place.fields, cells)
        # The outermost object's fields usually describe the file, so they are a last resort.
        if place.file_fields and not self.shape.has_required_columns(cells):
            cells = _inherit(place.file_fields, cells)
        if place.keys and (split := _split_in_keys(place.keys)):
            cells.setdefault("split", split)
        return Row(path=self.path, where=where, cells=cells, key=key, outer_keys=place.keys)


def _inherit(parent_fields: dict[str, Any], own_fields: dict[str, Any]) -> dict[str, Any]:
    """Add a parent's fields to its child's. Its id, and any that clash, become parent_NAME."""
    fields = dict(own_fields)
    for name, value in parent_fields.items():
        is_parents_own = name == "id" or name in own_fields
        fields.setdefault(f"parent_{name}" if is_parents_own else name, value)
    return fields


def _is_column(value: object) -> bool:
    """Return whether a value is a list of texts, or texts by row number as pandas writes them."""
    if isinstance(value, dict):
        return bool(value) and all(key.isdigit() for key in value)
    return isinstance(value, list) and bool(value) and isinstance(value[0], str)


def _transpose(cells: dict[str, Any], column: Any) -> Iterator[dict[str, Any]]:
    """Turn a record of parallel lists into a record for each position in the list `column`.

    Every cell of the same type and length is split up likewise. The others are copied to each.
    """
    columns = {
        name: list(cell.values()) if isinstance(cell, dict) else cell
        for name, cell in cells.items()
        if isinstance(cell, type(column)) and len(cell) == len(column)
    }
    for index in range(len(column)):
        yield cells | {name: values[index] for name, values in columns.items()}


def _split_in_keys(keys: tuple[str, ...]) -> str | None:
    """Return the split that the innermost possible key names, or None if no key names one.

    `test` and `test_data` name a split, but `train_station` does not: it may be a video.
    """
    for key in reversed(keys):
        word = re.sub(
            r"_(data|set|split|qa|questions|annotations|examples)$", "", normalise_column_name(key)
        )
        if split_named_by(word):
            return word
    return None

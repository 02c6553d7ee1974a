"""Telling which of the objects in nested data are records."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from vqa.datasets.files.rows import MISSING, find_cell, normalise_cells
from vqa.datasets.files.table_rows import RequiredColumns

# The fields that hold a dialogue's turns. Turns look like records, but belong together.
TURN_FIELDS = ("dialog", "conversations", "conversation", "messages")

Member = tuple[str, Any]  # a key and its value


class _ObjectWithRepeatedKeys(dict[str, Any]):
    """A JSON object that keeps the members which a dict would silently drop."""

    def __init__(self, members: list[Member]) -> None:
        super().__init__(members)
        self.members = members


def build_object(members: list[Member]) -> dict[str, Any]:
    """Build a JSON object for `json.loads`. Two records with one key must both be seen."""
    plain_object = dict(members)
    if len(plain_object) == len(members):
        return plain_object
    return _ObjectWithRepeatedKeys(members)


def members_of(json_object: dict[str, Any]) -> Iterable[Member]:
    """Return all the members of an object, including those with a repeated key."""
    if isinstance(json_object, _ObjectWithRepeatedKeys):
        return json_object.members
    return json_object.items()


@dataclass(frozen=True)
class RecordShape:
    """What the records of a file look like."""

    required_columns: RequiredColumns  # A table's header is the first row that has all of them.
    is_record_field: Callable[[str], bool]  # An object with such a field is a record.
    # If set, a record may also be a bare value under its id. Its row has the value in this column.
    bare_value_column: str | None = None

    @classmethod
    def with_columns(cls, required_columns: RequiredColumns) -> "RecordShape":
        """Return the shape of records that are known by the first of their required columns."""
        return cls(required_columns, frozenset(required_columns[0]).__contains__)

    def has_required_columns(self, cells: Mapping[str, Any]) -> bool:
        return all(not cells.keys().isdisjoint(names) for names in self.required_columns)

    def is_record(self, cells: Mapping[str, Any]) -> bool:
        """Return whether a JSON object is itself a record, such as a question, and not a wrapper.

        It must have a field that marks a record, with no further records inside that field. A
        dialogue's turns do not count as further records.
        """
        for name, value in cells.items():
            if not self.is_record_field(name):
                continue
            if isinstance(value, str) or name in TURN_FIELDS or not self.has_records(value):
                return True
        return self._has_dotted_field(cells)

    def _has_dotted_field(self, cells: Mapping[str, Any]) -> bool:
        """Return whether a record's field is named by a path into the object, as doc.question."""
        if not any(isinstance(value, dict) for value in cells.values()):
            return False
        paths = [name for name in self.required_columns[0] if name not in cells]
        return any(find_cell(cells, path) is not MISSING for path in paths)

    def has_records(self, value: object) -> bool:
        """Return whether a JSON value is a record, such as a question, or has one inside it."""
        if isinstance(value, list):
            return any(self.has_records(item) for item in value)
        if not isinstance(value, dict):
            return False
        # Both {"q1": "cat"} and pandas' {"columns": [...], "data": [[...]]} hold records.
        if self.is_values_by_id(value) or is_split_table(value):
            return True
        cells = normalise_cells(value)
        if any(map(self.is_record_field, cells)) or self._has_dotted_field(cells):
            return True
        return any(self.has_records(child) for child in value.values())

    def is_values_by_id(self, json_object: Mapping[str, Any]) -> bool:
        """Return whether an inner object holds bare values. Its keys must have digits, like ids."""
        if self.bare_value_column is None or not json_object:
            return False
        return all(any(map(str.isdigit, key)) for key in json_object)


def is_split_table(json_object: Mapping[str, Any]) -> bool:
    """Return whether an object is a table as pandas writes it: {"columns": [], "data": [[]]}."""
    columns = json_object.get("columns")
    data = json_object.get("data")
    if not (isinstance(columns, list) and isinstance(data, list)):
        return False
    return all(isinstance(row, list) for row in data)

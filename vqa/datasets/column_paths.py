"""The paths that --column ROLE=PATH takes, and the refusals that print such flags.

A path is a name, a dotted name such as doc.question_id, a position from 1 in a table without a
header, or @1, @2, ... for the keys above a record. It is kept normalised, as columns' names are.
"""

import json
import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from vqa.common.errors import VqaError
from vqa.datasets.files.rows import MISSING, Row, find_cell, normalise_cells, normalise_column_name

NO_COLUMN = "none"  # the path which says that no column plays a role
_KEY_PATH = re.compile(r"@([1-9]\d?)")
_MAX_CELLS_SHOWN = 30
_MAX_CHARACTERS_SHOWN = 60


class UnknownColumnError(VqaError):
    """--column names a column that the file does not have."""

    def __init__(self, role: str, name: str, first_row: Row) -> None:
        super().__init__(
            f"{first_row.path} has no column {name}. {describe_row(first_row)}\n"
            f"Give one of these to --column {role}=NAME."
        )
        self.role = role


def normalise_path(path: str) -> str:
    """Normalise one path, as the user wrote it."""
    return path.strip() if _KEY_PATH.fullmatch(path.strip()) else normalise_column_name(path)


def follow_path(row: Row, path: str) -> Any:
    """Return the value at a path in a row, or MISSING if there is none.

    A path is a column's name, or @1, @2, ... for the JSON keys above the row, outermost first.
    """
    key_match = _KEY_PATH.fullmatch(path)
    if key_match is None:
        return find_cell(row.cells, path)
    level = int(key_match[1])
    return row.keys[level - 1] if level <= len(row.keys) else MISSING


def add_column(rows: Iterable[Row], path: str) -> bool:
    """Give each row a cell for the value that a path leads to. Return whether any row has one."""
    is_found = False
    for row in rows:
        value = follow_path(row, path)
        if value is not MISSING:
            row.cells[path] = value
            is_found = True
    return is_found


def add_mapped_columns(rows: Sequence[Row], columns: Mapping[str, str]) -> dict[str, str]:
    """Copy the values that --column ROLE=PATH points to into each row's cells, under that path.

    Raise if no row has a path. Return `columns`, with an empty text for a role mapped to `none`.
    """
    mapped_columns = dict(columns)
    for role, paths in columns.items():
        for path in paths.split(","):
            if add_column(rows, path):
                continue
            if paths != NO_COLUMN:
                raise UnknownColumnError(role, path, rows[0])
            mapped_columns[role] = ""
    return mapped_columns


def values_by_path(row: Row) -> dict[str, Any]:
    """Return all that a row holds, by the paths that a user would write."""
    values: dict[str, Any] = {f"@{level}": key for level, key in enumerate(row.keys, 1)}
    return values | _dotted_cells(row.cells)


def _dotted_cells(cells: Mapping[str, Any]) -> dict[str, Any]:
    """Replace each cell that is an object by its own cells, under dotted names."""
    values: dict[str, Any] = {}
    for name, value in cells.items():
        if isinstance(value, dict) and value:
            inner_values = _dotted_cells(normalise_cells(value))
            values |= {f"{name}.{inner_name}": cell for inner_name, cell in inner_values.items()}
        elif name:
            values[name] = value
    return values


def describe_row(row: Row) -> str:
    """Show a file's first row, with a line for each path."""
    lines = ["Its first row is:"]
    for path, value in list(values_by_path(row).items())[:_MAX_CELLS_SHOWN]:
        text = json.dumps(value, ensure_ascii=False, default=str)
        if len(text) > _MAX_CHARACTERS_SHOWN:
            text = f"{text[:_MAX_CHARACTERS_SHOWN]}..."
        lines.append(f"  {path:.{_MAX_CHARACTERS_SHOWN}}: {text}")
    return "\n".join(lines)


def format_flags(columns: Mapping[str, str]) -> str:
    """Write columns by role as flags that can be pasted into a shell."""
    return " ".join(f"--column {shlex.quote(f'{role}={path}')}" for role, path in columns.items())


def choice_error(problem: str, first_row: Row, readings: Sequence[Mapping[str, str]]) -> VqaError:
    """Return the error for a file that can be read in several ways, with the flags for each.

    Each of `readings` maps roles to columns, as --column does.
    """
    flag_lines = "\n".join(f"  {format_flags(columns)}" for columns in readings)
    return VqaError(
        f"{problem} {describe_row(first_row)}\nSay which is meant, by adding one of these:\n"
        f"{flag_lines}"
    )

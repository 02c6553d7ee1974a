"""A row of an annotation file, and the helpers that the readers of all formats share."""

import json
import math
import re
from collections.abc import Container, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import ijson

from vqa.common.errors import VqaError
from vqa.datasets.files.json_limits import JsonLimitError
from vqa.datasets.records import MAX_DIGITS, MAX_PREDICTION_CHARACTERS, MAX_TEXT_CHARACTERS

MAX_UNPACKED_BYTES = 1 << 30
MISSING = object()  # what `find_cell` returns for a column that a row does not have
_TOO_LARGE_NUMBER = 10**MAX_DIGITS
_WHOLE_NUMBER = re.compile(r"([0-9]+)([.,]0{1,2})?")
# JSON can hold the first half of an emoji that was cut in two, which tokenizers reject.
_LONE_SURROGATE = re.compile(r"[\ud800-\udbff]")


class NotAnnotationsError(VqaError):
    """A file holds no annotations that vqa can use. When a folder is searched, it is skipped."""


class RowError(VqaError):
    """One row cannot be read. The other rows are unaffected."""

    def __init__(self, path: Path, where: str, problem: str) -> None:
        super().__init__(f"{path}, {where}: {problem}")
        self.path = path
        self.where = where

    def sort_key(self) -> tuple[Path, int, str]:
        """Return a key that sorts errors by their files and rows."""
        return self.path, len(self.where), self.where


@dataclass(frozen=True)
class Unreadable:
    """Stands in for a line of a file that could not be parsed."""

    problem: str


@dataclass(slots=True)
class Row:
    """One row or JSON record, with its place in the file for error messages."""

    path: Path
    where: str  # such as "row 4" or "line 12"
    cells: dict[str, Any]  # by normalised column name
    key: str | None = None  # the record's key, if the file is a JSON object keyed by id
    outer_keys: tuple[str, ...] = ()  # the keys above that one, outermost first
    problem: str | None = None  # why the row could not be split into cells

    @property
    def keys(self) -> tuple[str, ...]:
        """All the keys above the record, outermost first. --column calls them @1, @2 and so on."""
        return self.outer_keys if self.key is None else (*self.outer_keys, self.key)

    def error(self, problem: str) -> RowError:
        """Return an error whose message starts with this row's file and position."""
        return RowError(self.path, self.where, problem)

    def clean(self, value: object, column_name: str) -> str | None:
        """Convert a cell's value to text with single spaces, or to None if the cell is empty.

        Lists, objects and overlong texts are refused.
        """
        if not isinstance(value, str):
            value = self._as_text(value, column_name)
        text = " ".join(value.split())
        if not text.isascii():
            text = _LONE_SURROGATE.sub("?", text)
        limit = MAX_PREDICTION_CHARACTERS if column_name == "prediction" else MAX_TEXT_CHARACTERS
        if len(text) > limit:
            raise self.error(f"`{column_name}` is past the limit of {limit:,} characters.")
        return text or None

    def _as_text(self, value: object, column_name: str) -> str:
        """Write a value that is no text as a CSV file would have it."""
        if isinstance(value, dict | list):
            raise self.error(f"`{column_name}` should be one piece of text, not a list or object.")
        if isinstance(value, bool):
            return str(value).lower()
        # pandas writes an empty cell as NaN.
        if value is None or (isinstance(value, float) and math.isnan(value)):
            return ""
        if isinstance(value, float) and value.is_integer():
            value = int(value)
        if isinstance(value, int) and abs(value) >= _TOO_LARGE_NUMBER:
            raise self.error(f"`{column_name}` is past the limit of {MAX_DIGITS} digits.")
        return str(value)

    def optional_text(self, column_name: str) -> str | None:
        """Return a cell's text, or None if the cell is empty or missing."""
        return self.clean(self.cells.get(column_name), column_name)

    def text(self, column_name: str) -> str:
        """Return the text of a cell that must not be empty."""
        text = self.optional_text(column_name)
        if text is None:
            raise self.error(f"`{column_name}` is empty or missing. Fill it in, or delete the row.")
        return text

    def name(self, column_name: str) -> str:
        """Return the file name in a cell. Unlike `text`, this keeps repeated spaces inside it."""
        value = self.cells.get(column_name)
        if isinstance(value, str) and value.strip():
            return value.strip()
        return self.text(column_name)

    def optional_index(self, column_name: str, count: int) -> int | None:
        """Return a cell as a number from 0 to `count` - 1, or None if the cell is empty."""
        text = self.optional_text(column_name)
        if text is None:
            return None
        index = whole_number(text)
        if index is None or index >= count:
            raise self.error(f"`{column_name}` is {text}, and should be from 0 to {count - 1}.")
        return index


@lru_cache(maxsize=4096)
def normalise_column_name(name: str) -> str:
    """Normalise a column's name: `Video ID`, `video-id` and `videoId` all become `video_id`."""
    without_camel_case = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name.strip())
    return re.sub(r"[\W_]+", "_", without_camel_case.lower()).strip("_")


def normalise_cells(record: Mapping[str, Any]) -> dict[str, Any]:
    """Return an object's values by their normalised names."""
    return {normalise_column_name(name): value for name, value in record.items()}


def find_cell(cells: Mapping[str, Any], name: str) -> Any:
    """Return the cell of a normalised name, or else MISSING.

    The name may lead into an object: doc.question_id is normalised to doc_question_id.
    """
    if name in cells:
        return cells[name]
    for outer_name, value in cells.items():
        if isinstance(value, dict) and name.startswith(f"{outer_name}_"):
            cell = find_cell(normalise_cells(value), name.removeprefix(f"{outer_name}_"))
            if cell is not MISSING:
                return cell
    return MISSING


def first_present(cells: Container[str], names: Iterable[str]) -> str | None:
    """Return the first of `names` that is a column in `cells`, or None if none of them is."""
    return next((name for name in names if name in cells), None)


def whole_number(text: str) -> int | None:
    """Parse a non-negative integer, written as 2, 2.0 or 2,00. Return None for any other text."""
    match = _WHOLE_NUMBER.fullmatch(text)
    return int(match[1]) if match and len(match[1]) <= MAX_DIGITS else None


def check_unpacked_size(path: Path, unpacked_bytes: int) -> None:
    """Refuse a compressed file that would take too much memory once it is unpacked."""
    if unpacked_bytes > MAX_UNPACKED_BYTES:
        raise VqaError(
            f"{path} unpacks to more than the limit of 1 GB. Split it, or save it as JSON Lines."
        )


@contextmanager
def explain_read_errors(path: Path) -> Iterator[None]:
    """Turn the errors of reading and parsing a file into messages that name it and a remedy."""
    try:
        yield
    except UnicodeDecodeError:
        raise NotAnnotationsError(
            f'{path} is not UTF-8 text. Save it as "CSV UTF-8" or JSON.'
        ) from None
    except (ijson.JSONError, json.JSONDecodeError) as error:
        cause = str(error).splitlines()[0]
        raise VqaError(
            f"{path} is not whole, valid JSON ({cause}). Correct it, or copy it again."
        ) from None
    except JsonLimitError as error:
        raise VqaError(f"{path}: {error}. Correct it, or give another file.") from None
    except OSError as error:
        raise VqaError(f"{path} cannot be read ({error.strerror}). Check the path.") from None


def read_text(path: Path) -> str:
    """Read a UTF-8 file, with or without a byte-order mark. A failure becomes a VqaError."""
    with explain_read_errors(path):
        return path.read_text(encoding="utf-8-sig")

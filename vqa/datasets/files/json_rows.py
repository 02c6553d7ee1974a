"""Parsing a JSON or JSON Lines file, whole or as a stream. `flatten.py` makes rows of it."""

import codecs
import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import Any, Literal

import ijson

from vqa.common.console import working
from vqa.datasets.files.flatten import Flattener, Item, Place, numbered_items
from vqa.datasets.files.json_limits import CheckedStream, JsonLimitError, check_json_limits
from vqa.datasets.files.record_shapes import RecordShape, build_object
from vqa.datasets.files.rows import Row, Unreadable, normalise_column_name, read_text

STREAMED_ABOVE_BYTES = 5_000_000  # AGQA's files take gigabytes.
_PEEKED_EVENTS = 5000  # how far ijson looks into a large file for its first record
_USUAL_LINE_CHARACTERS = 100_000


def json_rows(path: Path, shape: RecordShape) -> Iterator[Row]:
    """Yield the records of a JSON or JSON Lines file. A large file is streamed if possible.

    `shape` says which objects are records. An empty `Place()` stands for the top of the file.
    """
    flattener = Flattener(path, shape)
    container = None
    is_large = path.stat().st_size > STREAMED_ABOVE_BYTES
    if is_large and not _is_json_lines(path, _USUAL_LINE_CHARACTERS):
        container = _find_streamable_container(path, shape)

    if container == "list":
        with _open_stream(path) as stream:
            items = numbered_items(ijson.items(stream, "item", use_float=True), Place())
            yield from flattener.rows_of_items(items, Place())
    elif container == "object":
        with _open_stream(path) as stream:
            members = ijson.kvitems(stream, "", use_float=True)
            yield from flattener.rows_of_members(members, Place())
    elif _is_json_lines(path):
        yield from flattener.rows_of_items(_parsed_lines(path), Place())
    else:
        yield from flattener.rows_of_document(load_document(path))


def load_document(path: Path) -> Any:
    """Load a whole JSON file, after checking it against the limits."""
    with working(f"Reading {path}"):
        text = read_text(path)
        check_json_limits(text)
        return json.loads(text, object_pairs_hook=build_object)


def _parse_line(line: str) -> Any:
    """Return the JSON value on a line, or else an `Unreadable` that says what is wrong."""
    try:
        check_json_limits(line)
        return json.loads(line)
    except JsonLimitError as error:
        return Unreadable(f"{error}. Correct it, or delete the line.")
    except json.JSONDecodeError as error:
        return Unreadable(
            f"not valid JSON ({error.msg}). JSON Lines holds one whole object on each line."
        )


def _parsed_lines(path: Path) -> Iterator[Item]:
    """Yield the place and the value of each line that is not blank."""
    with path.open(encoding="utf-8-sig") as file:
        for number, line in enumerate(file, 1):
            if not line.isspace():
                yield f"line {number}", _parse_line(line)


def _is_json_lines(path: Path, max_line_characters: int = -1) -> bool:
    """Return whether the file has several lines, and starts with one that is a whole JSON value."""
    with path.open(encoding="utf-8-sig") as file:
        lines = iter(lambda: file.readline(max_line_characters), "")
        first_lines = list(islice((line for line in lines if not line.isspace()), 2))
    if len(first_lines) < 2:
        return False
    if not isinstance(_parse_line(first_lines[0]), Unreadable):
        return True
    # The first line may be the one bad row of the file.
    starts_like_records = all(line.startswith('{"') for line in first_lines)
    return starts_like_records and isinstance(_parse_line(first_lines[1]), dict)


@contextmanager
def _open_stream(path: Path) -> Iterator[CheckedStream]:
    """Open a file for ijson, positioned after any byte-order mark, which ijson rejects."""
    with path.open("rb") as file:
        if file.read(len(codecs.BOM_UTF8)) != codecs.BOM_UTF8:
            file.seek(0)
        yield CheckedStream(file)


def _find_streamable_container(path: Path, shape: RecordShape) -> Literal["list", "object"] | None:
    """Tell from a file's start whether it is a list, or an object of records keyed by id.

    Return None for any other layout, and for invalid JSON, which the other readers report.
    """
    with _open_stream(path) as stream, suppress(ijson.JSONError):
        events = ijson.parse(stream, multiple_values=True)
        for prefix, event, value in islice(events, _PEEKED_EVENTS):
            at_top_level = prefix == ""
            if at_top_level and event == "start_array":
                return "list"
            # Files that may map ids to plain values are not streamed, nor is an object that ends
            # before any record.
            if shape.bare_value_column or (at_top_level and event == "end_map"):
                return None
            # The first field of a record shows how the records are nested.
            if event == "map_key" and shape.is_record_field(normalise_column_name(value)):
                in_nested_list = prefix.endswith(".item")
                return None if at_top_level or in_nested_list else "object"
    return None

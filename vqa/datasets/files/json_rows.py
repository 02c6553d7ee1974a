"""The records of a JSON or JSON Lines file.

A JSON file may be a list of records, an object of records keyed by id, an object with lists of
records nested in it, or a single record. An object counts as a record if it has one of the
`record_fields`, such as "question".
"""

import codecs
import json
import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import IO, Any, Literal, NamedTuple

import ijson

from vqa.common.console import working
from vqa.common.errors import VqaError
from vqa.datasets.files.rows import NotAnnotationsError, Row, normalise_column_name, read_text
from vqa.datasets.records import split_named_by

STREAMED_ABOVE_BYTES = 5_000_000  # AGQA's files take gigabytes.
_PEEKED_EVENTS = 5000  # how far ijson looks into a large file for its first record

Members = list[tuple[str, Any]]  # the keys and values of a JSON object, in order


class _RecordList(NamedTuple):
    """A list of records that is nested in a JSON document."""

    keys: tuple[str, ...]  # that lead to the list, outermost first
    records: list[Any]


def json_rows(path: Path, record_fields: Collection[str]) -> Iterator[Row]:
    """Return the records of a JSON or JSON Lines file. A large file is streamed if possible."""
    if path.stat().st_size > STREAMED_ABOVE_BYTES:
        container = _find_streamable_container(path, record_fields)
        if container:
            return _streamed_rows(path, container)
    if _is_json_lines(path):
        return _json_lines_rows(path)
    return _loaded_rows(path, record_fields)


def _make_row(path: Path, where: str, record: object, key: str | None = None) -> Row:
    """Wrap a JSON object as a row, with its field names normalised. Refuse any other value."""
    if not isinstance(record, dict):
        raise NotAnnotationsError(f"{path}, {where}: expected an object with named fields.")
    return Row(
        path, where, {normalise_column_name(name): value for name, value in record.items()}, key
    )


def _numbered_rows(path: Path, records: Iterable[object]) -> Iterator[Row]:
    """Yield a row for each record of a JSON list, numbered from 1 for error messages."""
    for number, record in enumerate(records, 1):
        yield _make_row(path, f"record {number}", record)


def _keyed_rows(path: Path, members: Iterable[tuple[str, object]]) -> Iterator[Row]:
    """Yield a row for each member of a JSON object that maps ids to records."""
    for key, record in members:
        yield _make_row(path, f"record {key}", record, key)


def _is_json_lines(path: Path) -> bool:
    """Return whether the file's first line is a complete JSON value, and more lines follow it."""
    with path.open(encoding="utf-8-sig") as file:
        lines = (line for line in file if not line.isspace())
        first_line = next(lines, "")
        if next(lines, None) is None:
            return False
    try:
        json.loads(first_line)
    except json.JSONDecodeError:
        return False
    return True


def _json_lines_rows(path: Path) -> Iterator[Row]:
    """Yield a row for each line of a JSON Lines file that is not blank."""
    with path.open(encoding="utf-8-sig") as file:
        for number, line in enumerate(file, 1):
            if line.isspace():
                continue
            try:
                record = json.loads(line)
            except json.JSONDecodeError as error:
                raise VqaError(
                    f"{path}, line {number}: not valid JSON ({error.msg}). JSON Lines holds "
                    "one whole object on each line."
                ) from None
            yield _make_row(path, f"line {number}", record)


def _load_document(path: Path) -> tuple[Any, Members]:
    """Load a JSON file. Return the document and, if it is an object, all of its members.

    The members include those with a repeated key, which a dict would silently drop. Two records
    with one id must reach the check that refuses them.
    """
    latest_members: Members = []

    def build_object(members: Members) -> dict[str, Any]:
        nonlocal latest_members
        latest_members = members  # The outermost object is built last.
        return dict(members)

    with working(f"Reading {path}"):
        document = json.loads(read_text(path), object_pairs_hook=build_object)
    return document, latest_members


def _loaded_rows(path: Path, record_fields: Collection[str]) -> Iterator[Row]:
    """Load a whole JSON file and return its records.

    In an object, the first member that is or holds a record's field shows how it is laid out.
    """
    document, members = _load_document(path)
    if isinstance(document, list):
        return _numbered_rows(path, document)
    for key, value in members:
        if normalise_column_name(key) in record_fields:
            break
        if _is_record(value, record_fields):
            return _keyed_rows(path, members)
        if any(_find_record_lists(value, record_fields)):
            return _nested_rows(path, _find_record_lists(document, record_fields))
    return iter([_make_row(path, "line 1", document)])  # The whole document is one record.


def _is_record(value: object, record_fields: Collection[str]) -> bool:
    return isinstance(value, dict) and any(
        normalise_column_name(name) in record_fields for name in value
    )


def _find_record_lists(
    value: object, record_fields: Collection[str], keys: tuple[str, ...] = ()
) -> Iterator[_RecordList]:
    """Yield every list of records in a JSON value, at any depth, with the keys that lead to it."""
    if isinstance(value, dict):
        for key, child in value.items():
            yield from _find_record_lists(child, record_fields, (*keys, key))
    elif isinstance(value, list):
        if any(_is_record(child, record_fields) for child in value):
            yield _RecordList(keys, value)
        else:
            for child in value:
                yield from _find_record_lists(child, record_fields, keys)


def _nested_rows(path: Path, record_lists: Iterable[_RecordList]) -> Iterator[Row]:
    """Yield the rows of nested lists. Under a key such as "test", a row gets that split."""
    for keys, records in record_lists:
        split = _split_in_keys(keys)
        for number, record in enumerate(records, 1):
            row = _make_row(path, f"record {number} of {'.'.join(keys)}", record)
            if split:
                row.cells.setdefault("split", split)
            yield row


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


def _open_past_bom(path: Path) -> IO[bytes]:
    """Open a file in binary mode, positioned after any byte-order mark, which ijson rejects."""
    file = path.open("rb")
    if file.read(len(codecs.BOM_UTF8)) != codecs.BOM_UTF8:
        file.seek(0)
    return file


def _find_streamable_container(
    path: Path, record_fields: Collection[str]
) -> Literal["list", "object"] | None:
    """Tell from a file's start whether it is a list of records, or an object of them keyed by id.

    Return None for any other layout, and for invalid JSON, which the other readers report.
    """
    with _open_past_bom(path) as file, suppress(ijson.JSONError):
        events = ijson.parse(file, multiple_values=True)
        for prefix, event, value in islice(events, _PEEKED_EVENTS):
            at_top_level = prefix == ""
            if at_top_level and event == "start_array":
                return "list"
            if at_top_level and event == "end_map":
                return None
            if event == "map_key" and normalise_column_name(value) in record_fields:
                in_nested_list = prefix.endswith(".item")
                return None if at_top_level or in_nested_list else "object"
    return None


def _streamed_rows(path: Path, container: Literal["list", "object"]) -> Iterator[Row]:
    """Yield the records of a top-level list or object, with only one in memory at a time."""
    with _open_past_bom(path) as file:
        if container == "list":
            yield from _numbered_rows(path, ijson.items(file, "item", use_float=True))
        else:
            yield from _keyed_rows(path, ijson.kvitems(file, "", use_float=True))

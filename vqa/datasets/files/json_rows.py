"""The records of a JSON or JSON Lines file, streamed where it may be gigabytes."""

import codecs
import json
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import IO, Any

import ijson

from vqa.common.errors import VqaError
from vqa.datasets.files.rows import NotAnnotations, Row, column, load_json
from vqa.datasets.records import split_word


def _json_stream(path: Path) -> IO[bytes]:
    file = path.open("rb")
    file.seek(3 if file.read(3) == codecs.BOM_UTF8 else 0)
    return file


def _json_row(path: Path, where: str, value: Any, key: str | None = None) -> Row:
    if not isinstance(value, dict):
        raise NotAnnotations(f"{path}, {where}: expected an object with named fields.")
    return Row(path, where, {column(name): cell for name, cell in value.items()}, key)


def _json_shape(path: Path, wanted: Collection[str]) -> str | None:
    """ijson's prefix for the records, "" for an object keyed by id, or None for JSON Lines."""
    with _json_stream(path) as file, suppress(ijson.JSONError):  # The reader says what is wrong.
        for prefix, event, value in islice(ijson.parse(file, multiple_values=True), 5000):
            if event == "end_map" and not prefix:
                break
            if event == "start_array" and not prefix:
                return "item"
            if event == "map_key" and column(value) in wanted:
                if not prefix:
                    break
                return prefix if prefix.endswith(".item") else ""
    return None


def _split_of(key: str) -> str | None:
    """`test` and `test_data` name a split; `train_station` may be a video."""
    word = re.sub(r"_(data|set|split|qa|questions|annotations|examples)$", "", column(key))
    return word if split_word(word) else None


def _lists(
    value: Any, wanted: Collection[str], keys: tuple[str, ...] = ()
) -> Iterator[tuple[tuple[str, ...], list[Any]]]:
    """Every list of records in a document, with the keys that it stands under."""
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from _lists(inner, wanted, (*keys, key))
    elif isinstance(value, list):
        if any(column(key) in wanted for one in value if isinstance(one, dict) for key in one):
            yield keys, value
        else:
            for inner in value:
                yield from _lists(inner, wanted, keys)


def json_rows(path: Path, wanted: Collection[str]) -> Iterator[Row]:
    prefix = _json_shape(path, wanted)
    if prefix is None and path.suffix.lower() == ".json" and _spans_lines(path):
        yield _json_row(path, "its top level", load_json(path))
    elif prefix is None:
        with path.open(encoding="utf-8-sig") as lines:
            for number, line in enumerate(lines, 1):
                try:
                    if line.strip():
                        yield _json_row(path, f"line {number}", json.loads(line))
                except json.JSONDecodeError as error:
                    raise VqaError(
                        f"{path}, line {number}: not valid JSON ({error.msg}). JSON Lines holds "
                        "one whole object on each line."
                    ) from None
    elif prefix.endswith(".item"):
        for keys, records in _lists(load_json(path), wanted):
            split = next(filter(None, map(_split_of, reversed(keys))), None)
            for number, value in enumerate(records, 1):
                row = _json_row(path, f"record {number} of {'.'.join(keys)}", value)
                if split:
                    row.cells.setdefault("split", split)
                yield row
    else:
        with _json_stream(path) as file:
            if prefix:
                for number, value in enumerate(ijson.items(file, prefix, use_float=True), 1):
                    yield _json_row(path, f"record {number}", value)
            else:
                for key, value in ijson.kvitems(file, "", use_float=True):
                    yield _json_row(path, f"record {key}", value, key)


def _spans_lines(path: Path) -> bool:
    with path.open(encoding="utf-8-sig") as lines:
        return not next((line for line in lines if line.strip()), "").rstrip().endswith("}")

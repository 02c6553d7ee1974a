"""Reading an annotation file of any supported format as a stream of rows."""

import re
from collections.abc import Iterator
from pathlib import Path

from vqa.datasets.files.json_rows import json_rows
from vqa.datasets.files.parquet_rows import parquet_rows
from vqa.datasets.files.rows import NotAnnotationsError, Row, explain_read_errors
from vqa.datasets.files.table_rows import RequiredColumns, table_rows
from vqa.datasets.files.workbook_rows import workbook_rows

_JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
_WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
_UNSUPPORTED_WORKBOOK_SUFFIXES = (".xls", ".ods", ".numbers")
ANNOTATION_SUFFIXES = (
    *_JSON_SUFFIXES,
    *_WORKBOOK_SUFFIXES,
    *_UNSUPPORTED_WORKBOOK_SUFFIXES,  # so that the user is told why these are skipped
    ".txt",
    ".csv",
    ".tsv",
    ".parquet",
)
_JSON_START = re.compile(r'\{\s*["}]|\[\s*[{\]]')  # an object, or a list of objects
_PEEKED_CHARACTERS = 4096


def read_rows(path: Path, required_columns: RequiredColumns) -> Iterator[Row]:
    """Yield the rows of a JSON, JSON Lines, CSV, TSV, Excel or Parquet file.

    `required_columns` holds the accepted names of each column that the file must have. A table's
    header is the first row that has all of them. In JSON, the first of them identifies a record.
    """
    suffix = path.suffix.lower()
    if suffix in _UNSUPPORTED_WORKBOOK_SUFFIXES:
        raise NotAnnotationsError(
            f'{path} is in a workbook format that vqa cannot read. Save it as .xlsx or "CSV UTF-8".'
        )
    with explain_read_errors(path):
        path.stat()  # Otherwise the libraries would report a missing file as a damaged one.
        if suffix == ".parquet":
            yield from parquet_rows(path)
        elif suffix in _WORKBOOK_SUFFIXES:
            yield from workbook_rows(path, required_columns)
        else:
            yield from _text_file_rows(path, required_columns)


def _text_file_rows(path: Path, required_columns: RequiredColumns) -> Iterator[Row]:
    """Read a text file as JSON or as a table, by how it starts. AGQA's .txt files hold JSON."""
    with path.open(encoding="utf-8-sig") as file:
        start = file.read(_PEEKED_CHARACTERS).lstrip()
    if _JSON_START.match(start):
        return json_rows(path, record_fields=required_columns[0])
    if path.suffix.lower() in _JSON_SUFFIXES:
        raise NotAnnotationsError(
            f"{path} starts with {start[:20]!r}, not with JSON records. Give a file that holds "
            "JSON objects."
        )
    return table_rows(path, required_columns)

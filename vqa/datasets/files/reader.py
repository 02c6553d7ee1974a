"""Reading an annotation file of any supported format as a stream of rows."""

import re
from collections.abc import Callable, Iterator
from pathlib import Path

from vqa.datasets.files.flatten import Flattener, Place
from vqa.datasets.files.json_rows import json_rows
from vqa.datasets.files.parquet_rows import parquet_rows
from vqa.datasets.files.record_shapes import RecordShape
from vqa.datasets.files.rows import NotAnnotationsError, Row, RowError, explain_read_errors
from vqa.datasets.files.table_rows import RequiredColumns, table_rows
from vqa.datasets.files.unreadable_cells import CheckedRow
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
_JSON_START = re.compile(r'\{\s*["}]|\[\s*[]{["]')  # an object or a list
_PEEKED_CHARACTERS = 4096


def read_rows(
    path: Path,
    shape: RecordShape | RequiredColumns,
    on_bad_row: Callable[[RowError], None] | None = None,
) -> Iterator[Row]:
    """Yield the rows of a JSON, JSON Lines, CSV, TSV, Excel or Parquet file.

    `shape` may be just the accepted names of each column that the file must have. A row that
    cannot be split into cells is passed to `on_bad_row`, or else raises an error.
    """
    if not isinstance(shape, RecordShape):
        shape = RecordShape.with_columns(shape)
    with explain_read_errors(path):
        for row in _rows_by_format(path, shape):
            if row.problem is None:
                yield row
            elif on_bad_row:
                on_bad_row(row.error(row.problem))
            else:
                raise row.error(row.problem)


def _rows_by_format(path: Path, shape: RecordShape) -> Iterator[Row]:
    """Choose the reader by the file's suffix."""
    suffix = path.suffix.lower()
    if suffix in _UNSUPPORTED_WORKBOOK_SUFFIXES:
        raise NotAnnotationsError(
            f'{path} is in a workbook format that vqa cannot read. Save it as .xlsx or "CSV UTF-8".'
        )
    path.stat()  # Otherwise the libraries would report a missing file as a damaged one.
    if suffix == ".parquet":
        return _flattened_parquet_rows(path, shape)
    if suffix in _WORKBOOK_SUFFIXES:
        return workbook_rows(path, shape.required_columns)
    return _text_file_rows(path, shape)


def _flattened_parquet_rows(path: Path, shape: RecordShape) -> Iterator[Row]:
    """Yield the records of a Parquet file, whose cells may hold nested records as JSON's do."""
    for row in parquet_rows(path):
        flattener = Flattener(row.path, shape)
        for inner in flattener.rows_of_value(row.cells, row.where, Place()):
            # A `CheckedRow` refuses a cell that could not be decoded, but only if it is used.
            yield CheckedRow(
                path=inner.path,
                where=inner.where,
                cells=inner.cells,
                key=inner.key,
                outer_keys=inner.outer_keys,
                problem=inner.problem,
            )


def _text_file_rows(path: Path, shape: RecordShape) -> Iterator[Row]:
    """Read a text file as JSON or as a table, by how it starts. AGQA's .txt files hold JSON."""
    with path.open(encoding="utf-8-sig") as file:
        start = file.read(_PEEKED_CHARACTERS).lstrip()
    has_json_suffix = path.suffix.lower() in _JSON_SUFFIXES
    # A table may begin with a bracket too, so a bracket alone counts only in a file named as JSON.
    starts_like_json_records = _JSON_START.match(start) is not None
    if starts_like_json_records or (has_json_suffix and start.startswith("[")):
        return json_rows(path, shape)
    if has_json_suffix:
        raise NotAnnotationsError(
            f"{path} starts with {start[:20]!r}, not with JSON records. Give a file that holds "
            "JSON objects."
        )
    return table_rows(path, shape.required_columns)

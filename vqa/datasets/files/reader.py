"""Any annotation file as a stream of rows."""

import re
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from vqa.datasets.files.json_rows import json_rows
from vqa.datasets.files.parquet_rows import parquet_rows
from vqa.datasets.files.rows import NotAnnotations, Row, reading
from vqa.datasets.files.table_rows import table_rows
from vqa.datasets.files.workbook_rows import workbook_rows

PACKED, OTHER_WORKBOOKS = (".parquet", ".xlsx", ".xlsm"), (".xls", ".ods", ".numbers")
SUFFIXES = (".json", ".jsonl", ".ndjson", ".txt", ".csv", ".tsv", *PACKED, *OTHER_WORKBOOKS)


def read_rows(path: Path, groups: Iterable[Collection[str]]) -> Iterator[Row]:
    """The records of a JSON, JSON Lines, delimited, Excel or Parquet file.

    A header names a column from each of `groups`; the first group marks a JSON record.
    """
    groups = list(groups)

    def is_header(names: list[str]) -> bool:
        return all(set(group) & set(names) for group in groups)

    with reading(path):
        if (suffix := path.suffix.lower()) in OTHER_WORKBOOKS:
            raise NotAnnotations(
                f'{path} is a workbook of another kind. Save it as .xlsx or "CSV UTF-8".'
            )
        if suffix in PACKED:
            path.stat()  # A missing file is named as such.
            yield from (
                parquet_rows(path) if suffix == ".parquet" else workbook_rows(path, is_header)
            )
            return
        with path.open(encoding="utf-8-sig") as file:
            start = file.read(4096).lstrip()
        if re.match(r'\{\s*["}]|\[\s*[{\]]', start):
            yield from json_rows(path, groups[0])
        elif path.suffix.lower() in (".json", ".jsonl", ".ndjson"):
            raise NotAnnotations(
                f"{path} starts with {start[:20]!r}, not with JSON records. Give one that does."
            )
        else:
            yield from table_rows(path, is_header)

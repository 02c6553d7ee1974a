"""Any annotation file as a stream of rows."""

import re
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from vqa.datasets.files.json_rows import json_rows
from vqa.datasets.files.rows import NotAnnotations, Row, reading
from vqa.datasets.files.table_rows import table_rows


def read_rows(path: Path, groups: Iterable[Collection[str]]) -> Iterator[Row]:
    """The records of a JSON, JSON Lines or delimited file.

    A header names a column from each of `groups`; the first group marks a JSON record.
    """
    groups = list(groups)
    with reading(path):
        with path.open(encoding="utf-8-sig") as file:
            start = file.read(4096).lstrip()
        if re.match(r'\{\s*["}]|\[\s*[{\]]', start):
            yield from json_rows(path, groups[0])
        elif path.suffix.lower() in (".json", ".jsonl", ".ndjson"):
            raise NotAnnotations(
                f"{path} starts with {start[:20]!r}, not with JSON records. Give one that does."
            )
        else:
            yield from table_rows(path, lambda names: all(set(g) & set(names) for g in groups))

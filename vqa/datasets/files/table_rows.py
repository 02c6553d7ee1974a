"""The rows of a CSV or TSV file, as spreadsheets save them."""

import csv
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from vqa.common.errors import VqaError
from vqa.datasets.files.rows import NotAnnotations, Row, column
from vqa.datasets.records import MAX_TEXT_CHARACTERS

HEADER_WITHIN_ROWS = 30


def _cells(lines: Iterable[str], delimiter: str) -> Any:
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)


def no_header(path: Path, widest: list[str]) -> NotAnnotations:
    return NotAnnotations(
        f"{path} has no header row with the columns needed (its widest row is: "
        f"{', '.join(widest)[:200]}). Rename them, or map them with --column question=NAME "
        "--column video=NAME --column answer=NAME."
    )


def _find_header(path: Path, is_header: Callable[[list[str]], bool]) -> tuple[int, str, list[str]]:
    with path.open(encoding="utf-8-sig", newline="") as file:
        top = list(islice(iter(lambda: file.readline(100_000), ""), HEADER_WITHIN_ROWS))
    widest: list[str] = []
    for number, line in enumerate(top):
        for delimiter in ",\t;|":
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            if is_header(names := [column(cell) for cell in cells]):
                return number, delimiter, names
            widest = max(widest, cells, key=len)
    raise no_header(path, widest)


def under_header(
    path: Path, names: list[str], lines: Iterable[tuple[str, list[Any]]], overflow: str
) -> Iterator[Row]:
    """`lines` are places and cells. `overflow` is the remedy for a row that is too wide."""
    if repeated := [name for name in names if name and names.count(name) > 1]:
        raise VqaError(f"{path}: two columns are named {repeated[0]}. Rename one.")
    width = max(index for index, name in enumerate(names, 1) if name)
    for where, cells in lines:
        if not "".join(cells).strip() or _repeats(cells, names, width):
            continue
        padded = cells + [""] * (len(names) - len(cells))
        row = Row(path, where, dict(zip(names, padded, strict=False)))
        if "".join(cells[width:]).strip():
            raise row.error(f"it has more cells than the header's {width}. {overflow}")
        yield row


def _numbered(path: Path, above: int, delimiter: str) -> Iterator[tuple[str, list[str]]]:
    number = above + 1
    with path.open(encoding="utf-8-sig", newline="") as file:
        try:
            for number, cells in enumerate(
                _cells(islice(file, above + 1, None), delimiter), above + 2
            ):
                yield f"row {number}", cells
        except csv.Error as error:
            if "field limit" in str(error):  # The module has one type for all of its errors.
                raise VqaError(
                    f"{path}, row {number + 1}: a cell is past the limit of "
                    f"{MAX_TEXT_CHARACTERS:,} characters. Shorten it, or close its quote if it "
                    "runs on into the next rows."
                ) from None
            raise VqaError(
                f"{path}, row {number + 1}: a quote is not closed or is misplaced ({error}). "
                "Put the whole cell in quotes, and double the quotes inside it."
            ) from None


def table_rows(path: Path, is_header: Callable[[list[str]], bool]) -> Iterator[Row]:
    above, delimiter, names = _find_header(path, is_header)
    overflow = f"Put quotes around text that holds {delimiter!r}."
    return under_header(path, names, _numbered(path, above, delimiter), overflow)


def _repeats(cells: list[str], names: list[str], width: int) -> bool:
    """Whether a row is the header again, as when two files are pasted together."""
    return len(cells) >= width and all(column(cells[i]) == names[i] for i in reversed(range(width)))

"""The rows of an Excel workbook, from each of its sheets that holds records."""

from __future__ import annotations

import warnings
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING
from xml.parsers.expat import ExpatError

from vqa.common.console import working
from vqa.common.errors import VqaError
from vqa.datasets.files.rows import (
    NotAnnotationsError,
    Row,
    check_unpacked_size,
    normalise_column_name,
)
from vqa.datasets.files.table_rows import (
    HEADER_WITHIN_ROWS,
    Line,
    RequiredColumns,
    is_header,
    no_header_error,
    rows_under_header,
)
from vqa.datasets.files.unreadable_cells import CheckedRow
from vqa.datasets.records import split_named_by

if TYPE_CHECKING:
    from openpyxl import Workbook

_DAMAGE_ERRORS = (
    zipfile.BadZipFile,
    zlib.error,
    ExpatError,
    LookupError,
    ValueError,
    SyntaxError,
    EOFError,
)
_QUESTION_MARKS = ("?", "\uff1f", "\u061f")  # The others are the CJK and the Arabic one.


def workbook_rows(path: Path, required_columns: RequiredColumns) -> Iterator[Row]:
    """Yield the rows of each visible sheet of a workbook that has a header.

    If a sheet is named as a split, such as "train", that is the default split of its rows.
    """
    try:
        with closing(_open_workbook(path)) as workbook:
            for title, rows in _rows_by_sheet(path, workbook, required_columns).items():
                for row in rows:
                    if split_named_by(title):
                        row.cells.setdefault("split", title)
                    yield CheckedRow(
                        path=row.path, where=row.where, cells=row.cells, problem=row.problem
                    )
    except _DAMAGE_ERRORS as error:
        raise NotAnnotationsError(
            f"{path} is not a whole workbook, or has a password ({error!s:.100}). Save it again."
        ) from None


def _open_workbook(path: Path) -> Workbook:
    """Open a workbook, whose sheets are then read as streams."""
    import openpyxl

    with zipfile.ZipFile(path) as archive:
        unpacked_bytes = sum(member.file_size for member in archive.infolist())
    check_unpacked_size(path, unpacked_bytes)
    # openpyxl warns about styles that it does not support.
    with working(f"Reading {path}"), warnings.catch_warnings(action="ignore"):
        return openpyxl.load_workbook(path, read_only=True, data_only=True)


def _rows_by_sheet(
    path: Path, workbook: Workbook, required_columns: RequiredColumns
) -> dict[str, Iterator[Row]]:
    """Return the rows of each visible sheet that has a header, by the sheet's title.

    Several sheets are read only if each is named as a split.
    """
    from vqa.datasets.files.workbook_cells import sheet_lines  # It imports openpyxl, which is slow.

    rows_by_title = {}
    widest_row_by_title = {}  # of the sheets without a header
    for sheet in workbook.worksheets:
        if sheet.sheet_state != "visible":
            continue
        lines = sheet_lines(path, sheet)
        with working(f"Reading {path}"):
            column_names, widest_row = _read_up_to_header(lines, required_columns)
        if column_names:
            rows_by_title[sheet.title] = rows_under_header(
                path, column_names, lines, extra_cells_remedy="Give that column a name."
            )
        elif widest_row:
            widest_row_by_title[sheet.title] = widest_row
    if not rows_by_title:
        raise no_header_error(str(path), max(widest_row_by_title.values(), key=len, default=[]))
    for title, widest_row in widest_row_by_title.items():
        if split_named_by(title) or _may_hold_questions(sheet_lines(path, workbook[title])):
            raise VqaError(
                f"{path}, sheet {title}, has no header row with the columns needed, but may hold "
                f"questions (its widest row is: {', '.join(widest_row)[:200]}). Give it the same "
                f"header as sheet {next(iter(rows_by_title))}, or hide it if it should not be read."
            )
    if len(rows_by_title) > 1 and not all(split_named_by(title) for title in rows_by_title):
        raise VqaError(
            f"{path} has rows to read in several sheets: {', '.join(rows_by_title)}. Name them "
            "train, val and test, or hide those that should not be read."
        )
    return rows_by_title


def _may_hold_questions(lines: Iterable[Line]) -> bool:
    """Return whether any row has a question mark at a cell's end, or a phrase beside two cells.

    Notes, lists of videos and tables of counts have neither.
    """
    for line in lines:
        texts = [cell.strip() for cell in line.cells if cell.strip()]
        if any(text.endswith(_QUESTION_MARKS) for text in texts):
            return True
        if len(texts) >= 3 and any(_is_phrase(text) for text in texts):
            return True
    return False


def _is_phrase(text: str) -> bool:
    """Return whether a text has three words, or is in a script that may not space its words."""
    return len(text.split()) >= 3 or sum(not character.isascii() for character in text) >= 4


def _read_up_to_header(
    lines: Iterator[Line], required_columns: RequiredColumns
) -> tuple[list[str] | None, list[str]]:
    """Consume lines up to and including the header.

    Return its column names, or None if there is no header, and the widest row for an error message.
    """
    widest_row: list[str] = []
    for line in islice(lines, HEADER_WITHIN_ROWS):
        filled_cells = [cell for cell in line.cells if cell]
        widest_row = max(widest_row, filled_cells, key=len)
        column_names = [normalise_column_name(cell) for cell in line.cells]
        if is_header(column_names, required_columns):
            return column_names, widest_row
    return None, widest_row

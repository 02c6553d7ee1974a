"""The rows of an Excel workbook, with each cell as the spreadsheet shows it."""

from __future__ import annotations

import datetime
import re
import warnings
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import closing
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING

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
from vqa.datasets.records import split_named_by

if TYPE_CHECKING:
    from openpyxl import Workbook
    from openpyxl.cell import Cell
    from openpyxl.worksheet.worksheet import Worksheet

# A workbook that unpacks to more is streamed, and then its merged cells and formulas are not seen.
STREAMED_ABOVE_BYTES = 30e6
_DAMAGE_ERRORS = (zipfile.BadZipFile, zlib.error, KeyError, ValueError, SyntaxError, EOFError)


def workbook_rows(path: Path, required_columns: RequiredColumns) -> Iterator[Row]:
    """Yield the rows of each visible sheet with a header. A sheet named as a split sets theirs."""
    try:
        with closing(_open_workbook(path)) as workbook:
            for title, rows in _rows_by_sheet(path, workbook, required_columns).items():
                for row in rows:
                    if split_named_by(title):
                        row.cells.setdefault("split", title)
                    yield row
    except _DAMAGE_ERRORS as error:
        raise NotAnnotationsError(
            f"{path} is not a whole workbook, or has a password ({error!s:.100}). Save it again."
        ) from None


def _open_workbook(path: Path) -> Workbook:
    """Open a workbook with the saved values of its formulas, and its merged cells filled in."""
    import openpyxl

    with zipfile.ZipFile(path) as archive:
        unpacked_bytes = sum(member.file_size for member in archive.infolist())
    check_unpacked_size(path, unpacked_bytes)
    # openpyxl warns about styles that it does not support.
    with working(f"Reading {path}"), warnings.catch_warnings(action="ignore"):
        if unpacked_bytes > STREAMED_ABOVE_BYTES:
            return openpyxl.load_workbook(path, read_only=True, data_only=True)
        workbook = openpyxl.load_workbook(path, data_only=True)
        with closing(openpyxl.load_workbook(path, read_only=True)) as formula_workbook:
            for sheet in _visible_sheets(workbook):
                _refuse_uncalculated_formulas(path, sheet, formula_workbook[sheet.title])
                _fill_merged_cells(sheet)
    return workbook


def _visible_sheets(workbook: Workbook) -> list[Worksheet]:
    return [sheet for sheet in workbook.worksheets if sheet.sheet_state == "visible"]


def _refuse_uncalculated_formulas(
    path: Path, value_sheet: Worksheet, formula_sheet: Worksheet
) -> None:
    """Refuse a formula whose result was never saved, because it would be read as an empty cell.

    The arguments are one sheet, opened with the formulas' results and with the formulas.
    """
    formula_sheet.reset_dimensions()  # Some programs save a wrong size.
    for cell in chain.from_iterable(formula_sheet.iter_rows()):
        if cell.data_type != "f":
            continue
        result = value_sheet[cell.coordinate]
        # A result that is an empty text has no value either, but its type is not "n" (number).
        if result.value is None and result.data_type == "n":
            raise VqaError(
                f"{path}, sheet {value_sheet.title}: {cell.coordinate} is a formula with no saved "
                "value. Open the file in a spreadsheet program, and save it."
            )


def _fill_merged_cells(sheet: Worksheet) -> None:
    """Unmerge every merged range, and copy its value into each of the rows that it covered."""
    for merged_range in list(sheet.merged_cells.ranges):
        sheet.unmerge_cells(merged_range.coord)
        top_cell = sheet.cell(merged_range.min_row, merged_range.min_col)
        for row_number in range(merged_range.min_row + 1, merged_range.max_row + 1):
            cell = sheet.cell(row_number, merged_range.min_col, top_cell.value)
            cell.number_format = top_cell.number_format


def _rows_by_sheet(
    path: Path, workbook: Workbook, required_columns: RequiredColumns
) -> dict[str, Iterator[Row]]:
    """Return the rows of each visible sheet that has a header, by the sheet's title.

    A sheet without a header is skipped, unless it is named as a split. Several sheets are read
    only if each is named as a split.
    """
    rows_by_title = {}
    widest_row: list[str] = []
    for sheet in _visible_sheets(workbook):
        lines = _sheet_lines(sheet)
        column_names, widest_in_sheet = _read_up_to_header(lines, required_columns)
        if column_names:
            rows_by_title[sheet.title] = rows_under_header(
                path, column_names, lines, extra_cells_remedy="Give that column a name."
            )
        elif widest_in_sheet and split_named_by(sheet.title):
            raise no_header_error(f"{path}, sheet {sheet.title},", widest_in_sheet)
        widest_row = max(widest_row, widest_in_sheet, key=len)
    if not rows_by_title:
        raise no_header_error(str(path), widest_row)
    if len(rows_by_title) > 1 and not all(split_named_by(title) for title in rows_by_title):
        raise VqaError(
            f"{path} has rows to read in several sheets: {', '.join(rows_by_title)}. Name them "
            "train, val and test, or hide those that should not be read."
        )
    return rows_by_title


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


def _sheet_lines(sheet: Worksheet) -> Iterator[Line]:
    """Yield each row of a sheet, with its cells as text."""
    if sheet.parent.read_only:
        sheet.reset_dimensions()  # Some programs save a wrong size.
    for row_number, cells in enumerate(sheet.iter_rows(), 1):
        yield Line(f"sheet {sheet.title}, row {row_number}", [_cell_text(cell) for cell in cells])


def _cell_text(cell: Cell) -> str:
    """Convert a cell of any type to the text that a CSV file would have for it."""
    value = cell.value
    number_format = cell.number_format or ""
    if value is None:
        return ""
    if isinstance(value, datetime.time):
        since_midnight = datetime.datetime.combine(datetime.date.min, value) - datetime.datetime.min
        return _duration_text(since_midnight, number_format)
    if isinstance(value, datetime.timedelta):
        return _duration_text(value, number_format)
    if isinstance(value, datetime.datetime):
        return value.isoformat(" ").removesuffix(" 00:00:00")
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, int | float):
        return _number_text(value, number_format)
    return str(value)


def _duration_text(duration: datetime.timedelta, number_format: str) -> str:
    """Format a duration as H:MM:SS, with milliseconds if it has any, or as H:MM if shown so."""
    total_minutes, seconds = divmod(round(duration.total_seconds(), 3), 60)
    hours, minutes = divmod(total_minutes, 60)
    # Excel takes a typed 1:30 for hours and minutes. As typed, it is read as minutes and seconds.
    if re.fullmatch(r"\[?h+\]?:mm", number_format):
        return f"{hours:.0f}:{minutes:02.0f}"
    return f"{hours:.0f}:{minutes:02.0f}:{seconds:06.3f}".removesuffix(".000")


def _number_text(number: float, number_format: str) -> str:
    """Format a number, keeping the percent sign or the leading zeros that its format shows."""
    if number_format.endswith("%"):
        return f"{100 * number:.12g}%"
    text = f"{number:.15g}"
    if set(number_format) == {"0"}:  # The format 00000 shows the id 607 as 00607.
        return text.zfill(len(number_format))
    return text

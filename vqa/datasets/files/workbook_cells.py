"""The cells of one sheet of a workbook, each as the text that the spreadsheet shows.

Only the cells that the file holds are visited. openpyxl's own iterators also make every empty cell
before the last formatted one, of which there can be billions.
"""

import datetime
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple
from xml.parsers import expat

from openpyxl.cell.read_only import ReadOnlyCell
from openpyxl.utils import range_boundaries
from openpyxl.worksheet._reader import FORMULA_TAG, WorkSheetParser

from vqa.common.errors import VqaError
from vqa.datasets.files.table_rows import Line
from vqa.datasets.files.unreadable_cells import UnreadableCell

_TextByColumn = dict[int, str]  # a row's filled cells; the first column is 1
_NO_SAVED_VALUE = "f"  # the type that `_CellParser` gives to such a formula
# Quoted text, padding, a locale such as [$-409] and a colour such as [Red]. [h] is not one.
_FORMAT_DECORATION = re.compile(r'"[^"]*"|[_*].|\\%|\[(?![hms]+\])[^\]]*\]|am/pm')


class _MergedRange(NamedTuple):
    first_column: int
    first_row: int
    last_column: int
    last_row: int


class _CellParser(WorkSheetParser):  # type: ignore[misc]
    """Reads the saved values of formulas, and marks a formula that has none."""

    def parse_cell(self, element: Any) -> dict[str, Any]:
        """Parse a cell's XML as openpyxl does, but mark a formula that has no saved result."""
        cell = super().parse_cell(element)
        # A result that is an empty text has no value either, but its type is not "n" (number).
        has_no_result = cell["value"] is None and cell["data_type"] == "n"
        if has_no_result and element.find(FORMULA_TAG) is not None:
            cell["data_type"] = _NO_SAVED_VALUE
        return cell

    def parse_extensions(self, element: Any) -> None:
        """Skip the sheet's extensions, each of which openpyxl would warn about."""


def sheet_lines(path: Path, sheet: Any) -> Iterator[Line]:
    """Yield each row that holds anything, of a sheet that openpyxl has opened as read-only."""
    rows = _fill_merged_cells(_filled_rows(path, sheet), _merged_ranges(sheet))
    for row_number, text_by_column in rows:
        cells = [""] * max(text_by_column, default=0)
        for column, text in text_by_column.items():
            cells[column - 1] = text
        yield Line(f"sheet {sheet.title}, row {row_number}", cells)


def _filled_rows(path: Path, sheet: Any) -> Iterator[tuple[int, _TextByColumn]]:
    """Yield the number and the filled cells of each row that has any."""
    # This uses openpyxl's private parser, as its public iterators also make every empty cell.
    workbook = sheet.parent
    with sheet._get_source() as source:
        parser = _CellParser(
            source,
            sheet._shared_strings,
            data_only=True,
            epoch=workbook.epoch,
            date_formats=workbook._date_formats,
            timedelta_formats=workbook._timedelta_formats,
        )
        for row_number, parsed_cells in parser.parse():
            cells = [ReadOnlyCell(sheet, **parsed) for parsed in parsed_cells]
            for cell in cells:
                if cell.data_type == _NO_SAVED_VALUE:
                    raise VqaError(
                        f"{path}, sheet {sheet.title}: {cell.coordinate} is a formula with no "
                        "saved value. Open the file in a spreadsheet program, and save it."
                    )
            filled = {cell.column: text for cell in cells if (text := _cell_text(cell))}
            if filled:
                yield row_number, filled


def _merged_ranges(sheet: Any) -> list[_MergedRange]:
    """Return a sheet's merged ranges. The file lists them after all of its rows."""
    ranges = []

    def note_range(tag: str, attributes: dict[str, str]) -> None:
        """Record the range of an XML element, if it is a merged cell."""
        if tag.endswith("mergeCell"):
            bounds = range_boundaries(attributes["ref"])
            if None not in bounds:
                ranges.append(_MergedRange(*bounds))

    parser = expat.ParserCreate()
    parser.StartElementHandler = note_range
    with sheet._get_source() as source:
        parser.ParseFile(source)
    return ranges


def _fill_merged_cells(
    rows: Iterator[tuple[int, _TextByColumn]], ranges: list[_MergedRange]
) -> Iterator[tuple[int, _TextByColumn]]:
    """Copy each merged range's text into its first column, in every row that it covers.

    Each row is (its number, its texts by column). The range's other cells are dropped.
    """
    upcoming = sorted(ranges, key=lambda merged: merged.first_row, reverse=True)
    text_by_range: dict[_MergedRange, str] = {}  # the ranges that have begun and not yet ended
    for row_number, cells in rows:
        while upcoming and upcoming[-1].first_row <= row_number:
            merged = upcoming.pop()
            starts_here = merged.first_row == row_number
            text_by_range[merged] = cells.get(merged.first_column, "") if starts_here else ""
        for merged, text in list(text_by_range.items()):
            if merged.last_row < row_number:
                del text_by_range[merged]
                continue
            for column in range(merged.first_column, merged.last_column + 1):
                cells.pop(column, None)
            cells[merged.first_column] = text
        yield row_number, cells


def _cell_text(cell: ReadOnlyCell) -> str:
    """Convert a cell of any type to the text that a CSV file would have for it."""
    value = cell.value
    if value is None:
        return ""
    if cell.data_type == "e":  # an error, such as #REF!
        return UnreadableCell(value, f"is the error {value}. Correct its formula, or clear it.")
    if isinstance(value, datetime.time):
        since_midnight = datetime.datetime.combine(datetime.date.min, value) - datetime.datetime.min
        return _duration_text(since_midnight, _plain_format(cell))
    if isinstance(value, datetime.timedelta):
        return _duration_text(value, _plain_format(cell))
    if isinstance(value, datetime.datetime):
        return value.isoformat(" ").removesuffix(" 00:00:00")
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, int | float):
        return _number_text(value, _plain_format(cell))
    return str(value)


def _plain_format(cell: ReadOnlyCell) -> str:
    """Return a cell's format for positive numbers without decoration: h:mm for [$-409]H:MM;@."""
    undecorated = _FORMAT_DECORATION.sub("", (cell.number_format or "").lower())
    return undecorated.partition(";")[0].strip()


def _duration_text(duration: datetime.timedelta, number_format: str) -> str:
    """Format a duration as H:MM:SS, with milliseconds if it has any, or as H:MM if typed so."""
    total_minutes, seconds = divmod(round(duration.total_seconds(), 3), 60)
    hours, minutes = divmod(total_minutes, 60)
    # Excel takes a typed 1:30 for hours and minutes. As typed, it is read as minutes and seconds.
    if "h" in number_format and "s" not in number_format and seconds == 0:
        return f"{hours:.0f}:{minutes:02.0f}"
    return f"{hours:.0f}:{minutes:02.0f}:{seconds:06.3f}".removesuffix(".000")


def _number_text(number: float, number_format: str) -> str:
    """Format a number, keeping the percent sign or the leading zeros that its format shows."""
    if number_format.endswith("%"):
        return f"{100 * number:.12g}%"
    text = str(number) if isinstance(number, int) else f"{number:.15g}"
    if set(number_format) == {"0"}:  # The format 00000 shows the id 607 as 00607.
        return text.zfill(len(number_format))
    return text

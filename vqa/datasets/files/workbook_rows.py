"""The rows of an Excel workbook, as its sheets show them."""

import datetime
import re
import warnings
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Any

from vqa.common.errors import VqaError
from vqa.datasets.files.rows import NotAnnotations, Row, check_unpacked, column
from vqa.datasets.files.table_rows import HEADER_WITHIN_ROWS, no_header, under_header
from vqa.datasets.records import split_word

HANDMADE_BYTES = 30e6  # unpacked. A larger one is streamed, which shows no merges or formulas.


def _text(cell: Any) -> str:
    value, shown = cell.value, cell.number_format or ""
    if isinstance(value, datetime.time):
        value = datetime.datetime.combine(datetime.date.min, value) - datetime.datetime.min
    if isinstance(value, datetime.timedelta):
        minutes, rest = divmod(round(value.total_seconds(), 3), 60)
        if re.fullmatch(r"\[?h+\]?:mm", shown):  # 1:30 was typed, and Excel took it for hours.
            return f"{minutes // 60:.0f}:{minutes % 60:02.0f}"
        return f"{minutes // 60:.0f}:{minutes % 60:02.0f}:{rest:06.3f}".removesuffix(".000")
    if isinstance(value, datetime.datetime):
        return value.isoformat(" ").removesuffix(" 00:00:00")
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, int | float):
        if shown.endswith("%"):
            return f"{100 * value:.12g}%"
        # A format of 00000 is how an id keeps its zeros.
        return f"{value:.15g}".zfill(len(shown) if set(shown) == {"0"} else 0)
    return "" if value is None else str(value)


def _lines(sheet: Any) -> Iterator[tuple[str, list[str]]]:
    if sheet.parent.read_only:
        sheet.reset_dimensions()  # Some writers give a wrong size.
    for number, cells in enumerate(sheet.iter_rows(), 1):
        yield f"sheet {sheet.title}, row {number}", list(map(_text, cells))


def _as_shown(path: Path, book: Any, formulas: Any) -> None:
    """A merged cell stands for each of its rows, and a formula must have been worked out."""
    for sheet in (one for one in book.worksheets if one.sheet_state == "visible"):
        formulas[sheet.title].reset_dimensions()
        for cell in (one for row in formulas[sheet.title].iter_rows() for one in row):
            saved = sheet[cell.coordinate] if cell.data_type == "f" else None
            if saved and saved.value is None and saved.data_type == "n":
                raise VqaError(
                    f"{path}, sheet {sheet.title}: {cell.coordinate} is a formula with no saved "
                    "value. Open the file in a spreadsheet program, and save it."
                )
        for merged in list(sheet.merged_cells.ranges):
            sheet.unmerge_cells(merged.coord)
            top = sheet.cell(merged.min_row, merged.min_col)
            for row in range(merged.min_row + 1, merged.max_row + 1):
                sheet.cell(row, merged.min_col, top.value).number_format = top.number_format


def _tables(
    path: Path, book: Any, is_header: Callable[[list[str]], bool]
) -> dict[str, Iterator[Row]]:
    tables, widest = {}, list[str]()
    for sheet in (one for one in book.worksheets if one.sheet_state == "visible"):
        lines, own = _lines(sheet), list[str]()
        for _, cells in islice(lines, HEADER_WITHIN_ROWS):
            own = max(own, list(filter(None, cells)), key=len)
            if is_header(names := list(map(column, cells))):
                tables[sheet.title] = under_header(path, names, lines, "Give that column a name.")
                break
        else:
            widest = max(widest, own, key=len)
            if own and split_word(sheet.title):
                raise no_header(Path(f"{path}, sheet {sheet.title},"), own)
    if not tables:
        raise no_header(path, widest)
    if len(tables) > 1 and not all(map(split_word, tables)):
        raise VqaError(
            f"{path} has such rows in several sheets: {', '.join(tables)}. Name them train, val "
            "and test, or hide those that should not be read."
        )
    return tables


def workbook_rows(path: Path, is_header: Callable[[list[str]], bool]) -> Iterator[Row]:
    import openpyxl

    try:
        with zipfile.ZipFile(path) as packed:
            check_unpacked(path, size := sum(member.file_size for member in packed.infolist()))
        with warnings.catch_warnings(action="ignore"):  # They are about styles.
            book = openpyxl.load_workbook(path, read_only=size > HANDMADE_BYTES, data_only=True)
            if not book.read_only:
                with closing(openpyxl.load_workbook(path, read_only=True)) as formulas:
                    _as_shown(path, book, formulas)
        with closing(book):
            for title, rows in _tables(path, book, is_header).items():
                for row in rows:
                    if split_word(title):
                        row.cells.setdefault("split", title)
                    yield row
    except (zipfile.BadZipFile, zlib.error, KeyError, ValueError, SyntaxError, EOFError) as error:
        raise NotAnnotations(
            f"{path} is not a whole workbook, or has a password ({error!s:.100}). Save it again."
        ) from None

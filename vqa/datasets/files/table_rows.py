"""The rows of a CSV or TSV file, and the rules for headers, which all tables share."""

import csv
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

from vqa.common.errors import VqaError
from vqa.datasets.files.rows import NotAnnotationsError, Row, Unreadable, normalise_column_name

HEADER_WITHIN_ROWS = 30  # Titles and notes may stand above the header.
_MAX_HEADER_CHARACTERS = 100_000
_MAX_CELL_CHARACTERS = 50_000_000  # A cell that is used has a lower limit: see `Row.clean`.
_DELIMITERS = ",\t;|"

RequiredColumns = Sequence[Collection[str]]  # the accepted names of each column that is needed


class Line(NamedTuple):
    """The cells of a table's row, before they are matched with the header."""

    where: str  # such as "row 4"
    cells: list[Any]  # texts, except in JSON


class NoHeaderError(NotAnnotationsError):
    """No row of a table has the names of the columns that are needed."""

    def __init__(self, message: str, first_row: list[str]) -> None:
        """`first_row` is the row that is likeliest to be the header, if there is one at all."""
        super().__init__(message)
        self.first_row = first_row


class _Header(NamedTuple):
    line_number: int  # from 1, or the number of title lines if the table has no header
    delimiter: str
    column_names: list[str]


def table_rows(path: Path, required_columns: RequiredColumns) -> Iterator[Row]:
    """Return the rows under the header of a CSV or TSV file."""
    csv.field_size_limit(_MAX_CELL_CHARACTERS)
    header = _find_header(path, required_columns)
    return rows_under_header(
        path,
        header.column_names,
        _lines_after(path, header),
        extra_cells_remedy=f"Put quotes around text that holds {header.delimiter!r}.",
    )


def rows_of_lists(
    path: Path, items: Iterator[tuple[str, Any]], required_columns: RequiredColumns
) -> Iterator[Row]:
    """Yield the rows of a table that JSON holds as a list of lists, with or without a header.

    Each item is (its position for messages, its cells). `required_columns` has the accepted names
    of each column that a header must have.
    """
    first_item = next(items)
    _, first_cells = first_item
    first_row = [str(cell) for cell in first_cells]
    column_names = _positions_as_names(first_row, required_columns)
    if column_names:
        items = chain([first_item], items)  # Without a header, the first row is data.
    else:
        column_names = [normalise_column_name(cell) for cell in first_row]
        if not is_header(column_names, required_columns):
            raise no_header_error(str(path), first_row)
    _check_distinct(path, column_names)
    for where, cells in items:
        if isinstance(cells, Unreadable):
            yield Row(path, where, cells={}, problem=cells.problem)
        elif not isinstance(cells, list) or len(cells) > len(column_names):
            yield Row(
                path, where, cells={}, problem=f"expected a list of {len(column_names)} cells."
            )
        else:
            yield Row(path, where, dict(zip(column_names, cells, strict=False)))


def _positions_as_names(first_row: list[str], required_columns: RequiredColumns) -> list[str]:
    """Return the column names "1", "2", ... for a table without a header, or else an empty list.

    A table has no header if the user gave its main column by position, as in --column question=2.
    But a first row that only counts the columns, as pandas writes one, is a header after all.
    """
    positions = [str(position) for position in range(1, len(first_row) + 1)]
    only_counts = first_row in (positions, ["0", *positions[:-1]])
    if only_counts or set(positions).isdisjoint(required_columns[0]):
        return []
    return positions


def is_header(column_names: list[str], required_columns: RequiredColumns) -> bool:
    """Return whether a row has an accepted name for each of the required columns."""
    return all(set(accepted_names) & set(column_names) for accepted_names in required_columns)


def no_header_error(table_name: str, widest_row: list[str]) -> NotAnnotationsError:
    """Return the error for a table without a header. It shows the row that is likeliest one."""
    message = (
        f"{table_name} has no header row with the columns needed (its widest row is: "
        f"{', '.join(widest_row)[:200]}). Rename them, or map them with --column question=NAME "
        "--column video=NAME --column answer=NAME."
    )
    return NoHeaderError(message, widest_row)


def _find_header(path: Path, required_columns: RequiredColumns) -> _Header:
    """Find a CSV file's header, by trying each delimiter on each of the first lines.

    If the user gave the columns by position, they are named "1", "2", ... instead.
    """
    with path.open(encoding="utf-8-sig", newline="") as file:
        first_lines = [file.readline(_MAX_HEADER_CHARACTERS) for _ in range(HEADER_WITHIN_ROWS)]
    table_delimiter = max(_DELIMITERS, key=lambda delimiter: _regularity(first_lines, delimiter))
    rows = [_split_line(line, table_delimiter) for line in first_lines]
    # Count the title lines above the table. A title fills only one cell.
    title_count = next((index for index, row in enumerate(rows) if sum(map(bool, row)) > 1), 0)
    if positions := _positions_as_names(rows[title_count], required_columns):
        return _Header(line_number=title_count, delimiter=table_delimiter, column_names=positions)

    for line_number, line in enumerate(first_lines, 1):
        for delimiter in _DELIMITERS:
            column_names = [normalise_column_name(cell) for cell in _split_line(line, delimiter)]
            if is_header(column_names, required_columns):
                return _Header(line_number, delimiter, column_names)
    widest_row = max(rows, key=lambda row: sum(map(bool, row)))
    raise no_header_error(str(path), widest_row)


def _split_line(line: str, delimiter: str) -> list[str]:
    return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])


def _regularity(lines: list[str], delimiter: str) -> tuple[int, int]:
    """Return how many lines a delimiter splits to their commonest width, and that width."""
    line_counts = Counter(len(_split_line(line, delimiter)) for line in lines)
    splits = [(line_count, width) for width, line_count in line_counts.items() if width > 1]
    return max(splits, default=(0, 0))


def _lines_after(path: Path, header: _Header) -> Iterator[Line]:
    """Yield the cells of each row below the header, numbered as a spreadsheet would show it."""
    row_number = header.line_number + 1
    with path.open(encoding="utf-8-sig", newline="") as file:
        body = islice(file, header.line_number, None)
        reader = csv.reader(body, delimiter=header.delimiter, skipinitialspace=True, strict=True)
        try:
            for cells in reader:
                yield Line(f"row {row_number}", cells)
                row_number += 1
        except csv.Error as error:
            raise VqaError(f"{path}, row {row_number}: {_explain_csv_error(error)}") from None


def _explain_csv_error(error: csv.Error) -> str:
    """Return the cause and the remedy of an error. The csv module has one type for all errors."""
    if "field limit" in str(error):
        return (
            f"a cell is past the limit of {_MAX_CELL_CHARACTERS:,} characters. Shorten it, or "
            "close its quote if it runs on into the next rows."
        )
    return (
        f"a quote is not closed or is misplaced ({error}). Put the whole cell in quotes, and "
        "double the quotes inside it."
    )


def rows_under_header(
    path: Path, column_names: list[str], lines: Iterable[Line], extra_cells_remedy: str
) -> Iterator[Row]:
    """Match each line's cells with the column names. Skip empty lines and repeats of the header.

    A line with text beyond the last named column is a bad row, with `extra_cells_remedy` as advice.
    """
    _check_distinct(path, column_names)
    width = max(position for position, name in enumerate(column_names, 1) if name)
    header = column_names[:width]
    for where, cells in lines:
        if _is_blank(cells) or _repeats_header(cells, header):
            continue
        if _is_blank(cells[width:]):
            padded_cells = cells + [""] * (len(column_names) - len(cells))
            yield Row(path, where, dict(zip(column_names, padded_cells, strict=False)))
        else:
            problem = f"it has more cells than the header's {width}. {extra_cells_remedy}"
            yield Row(path, where, cells={}, problem=problem)


def _check_distinct(path: Path, column_names: list[str]) -> None:
    """Raise an error if two columns have the same name. Unnamed columns are ignored."""
    for name, count in Counter(column_names).items():
        if name and count > 1:
            raise VqaError(f"{path}: two columns are named {name}. Rename one.")


def _is_blank(cells: list[str]) -> bool:
    return not "".join(cells).strip()


def _repeats_header(cells: list[str], header: list[str]) -> bool:
    """Return whether a row is the header again, as when two files were pasted together."""
    if len(cells) < len(header):
        return False
    # Start from the last column: it usually has few distinct values, so the cache answers quickly.
    return all(
        normalise_column_name(cells[index]) == header[index]
        for index in reversed(range(len(header)))
    )

"""Tables that fit the terminal, without breaking a name or a number."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.table import Table
from rich.text import Text

from vqa.common.console import escape_control_characters
from vqa.report.sheet import INTERVAL_HEADING, Sheet, one_line

_COLUMN_GAP = 2  # characters
_NARROWEST_WRAPPED_TEXT = 22  # A wider cell is a text that may wrap. No interval is so wide.


def _widest(texts: Iterable[str]) -> int:
    return max(map(cell_len, texts), default=0)


class _Widths(NamedTuple):
    """The widths that a column needs, in characters."""

    words: int  # to break no word
    least: int  # to break no number or short text either
    full: int  # to break nothing


def _measure(sheet: Sheet, column: int) -> _Widths:
    heading = escape_control_characters(sheet.header[column])
    cells = [one_line(row[column]) for row in sheet.rows]
    word_width = _widest(word for text in [heading, *cells] for word in text.split())
    return _Widths(
        words=word_width,
        least=max(word_width, min(_widest(cells), _NARROWEST_WRAPPED_TEXT)),
        full=_widest([*heading.split("\n"), *cells]),
    )


def _column_groups(sheet: Sheet, start: int) -> list[list[int]]:
    """Group the columns from `start` on, so that an interval stays beside its value."""
    groups: list[list[int]] = []
    for column in range(start, len(sheet.header)):
        if groups and sheet.header[column] == INTERVAL_HEADING:
            groups[-1].append(column)
        else:
            groups.append([column])
    return groups


def _columns_by_table(
    sheet: Sheet, needs: list[_Widths], repeated: int, room: int
) -> Iterator[list[int]]:
    """Share columns among as few tables as fit. The first `repeated` are in every table."""
    columns = list(range(repeated))
    for group in _column_groups(sheet, start=repeated):
        width = sum(needs[column].least + _COLUMN_GAP for column in columns + group) - _COLUMN_GAP
        if width > room and len(columns) > repeated:
            yield columns
            columns = list(range(repeated))
        columns += group
    yield columns


def _fit_widths(needs: list[_Widths], room: int) -> list[int]:
    """Give each column room for its words. Share the rest equally among those that need it."""
    widths = [need.words for need in needs]
    spare = room - sum(widths) - _COLUMN_GAP * (len(widths) - 1)
    while spare < 0 and max(widths) > 1:  # A word that is wider than the screen must break.
        widths[widths.index(max(widths))] -= 1
        spare += 1
    for targets in ([need.least for need in needs], [need.full for need in needs]):
        shortfalls = [max(0, target - width) for target, width in zip(targets, widths, strict=True)]
        for position, column in enumerate(sorted(range(len(widths)), key=shortfalls.__getitem__)):
            equal_share = max(0, spare) // (len(widths) - position)
            extra = min(equal_share, shortfalls[column])
            widths[column] += extra
            spare -= extra
    return widths


def _table(sheet: Sheet, width_by_column: dict[int, int]) -> Table:
    """Lay out some columns of a sheet, with text on the left and numbers aligned right."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
    for column, width in width_by_column.items():
        table.add_column(
            Text(escape_control_characters(sheet.header[column])),
            justify="left" if column < sheet.labels else "right",
            overflow="fold",
            width=width,
        )
    for row, texts in enumerate(sheet.rows):
        cells = [
            Text(one_line(texts[column]), "bold" if (row, column) in sheet.bold_cells else "")
            for column in width_by_column
        ]
        table.add_row(*cells)
    return table


def _with_joined_labels(sheet: Sheet) -> Sheet:
    """Return a copy of a table whose columns of text are joined into one, which can wrap."""

    def join(cells: list[str]) -> list[str]:
        return [", ".join(filter(None, cells[: sheet.labels])), *cells[sheet.labels :]]

    return replace(sheet, header=join(sheet.header), rows=list(map(join, sheet.rows)), labels=1)


def _tables(sheet: Sheet, room: int) -> Iterator[Table]:
    """Lay out a sheet as one table, or as several if its columns do not fit side by side."""
    needs = [_measure(sheet, column) for column in range(len(sheet.header))]
    # A table of nothing but text is keyed by its first column.
    repeated = sheet.labels if sheet.labels < len(sheet.header) else min(2, len(sheet.header)) - 1
    if repeated > 1 and sum(need.least for need in needs[:repeated]) > room // 2:
        yield from _tables(_with_joined_labels(sheet), room)
        return
    for columns in _columns_by_table(sheet, needs, repeated, room):
        widths = _fit_widths([needs[column] for column in columns], room)
        yield _table(sheet, dict(zip(columns, widths, strict=True)))


def print_tables(sheets: Iterable[Sheet]) -> None:
    """Print each sheet: its title, its findings, its table and its notes."""
    console = Console(highlight=False)
    for sheet in sheets:
        console.print(Text(one_line(sheet.title), "bold"))
        if sheet.findings:
            console.print(*(Text(one_line(text)) for text in sheet.findings), "", sep="\n")
        for index, table in enumerate(_tables(sheet, console.width)):
            if index:
                console.print()
            console.print(table)
        for note in sheet.notes:
            console.print(Text(one_line(note), "dim"))
        console.print()

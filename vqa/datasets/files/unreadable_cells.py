"""Cells that hold no usable value. They are refused only in a column that is used."""

from typing import Self

from vqa.datasets.files.rows import Row


class UnreadableCell(str):
    """What such a cell shows, as #REF! is for a broken formula."""

    problem: str  # the cause and the remedy, to follow the column's name

    def __new__(cls, shown: str, problem: str = "") -> Self:
        """Make a text that reads as `shown`, and also carries the reason why it is unusable."""
        cell = super().__new__(cls, shown)
        cell.problem = problem
        return cell


class CheckedRow(Row):
    """A row that may have unreadable cells, and that refuses to give their text."""

    def clean(self, value: object, column_name: str) -> str | None:
        """Convert a value to text as any row does, but first refuse an unreadable cell."""
        self._require_readable(value, column_name)
        return super().clean(value, column_name)

    def name(self, column_name: str) -> str:
        """Return the file name in a cell, but first refuse an unreadable cell."""
        self._require_readable(self.cells.get(column_name), column_name)
        return super().name(column_name)

    def _require_readable(self, value: object, column_name: str) -> None:
        """Raise an error if a cell is unusable, such as a broken formula's #REF!."""
        if not isinstance(value, UnreadableCell):
            return
        if value == "#N/A" and "answer" in column_name:
            return  # It may stand for a hidden label, and is then treated as in any other format.
        raise self.error(f"`{column_name}` {value.problem}")

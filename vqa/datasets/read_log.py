"""What reading a file found besides its records: above all, the rows that could not be read."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TypeVar

from vqa.common.console import warn
from vqa.common.errors import VqaError
from vqa.datasets.files.rows import RowError

_MAX_ROWS_EXPLAINED = 20
_MAX_ROWS_NAMED = 1000
_MAX_MESSAGE_CHARACTERS = 500

Input = TypeVar("Input")
Output = TypeVar("Output")


class ReadLog:
    """Collects a file's bad rows, so that all of them can be named at once."""

    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        """Forget an earlier reading of the file."""
        self._errors: list[RowError] = []
        self._counts_by_split = Counter[str | None]()  # None if a row's split is not known
        self.options_count_from_one = False  # whether the answers are numbers from 1
        self.ids_have_shifted = False  # whether leaving out a row may have renamed later ones

    def add(self, error: RowError, split: str | None = None) -> None:
        """Record a bad row."""
        self._counts_by_split[split] += 1
        if len(self._errors) < _MAX_ROWS_NAMED:
            self._errors.append(error.with_traceback(None))

    def parse_each(
        self, rows: Iterable[Input], parse: Callable[[Input], Output]
    ) -> Iterator[Output]:
        """Yield what `parse` makes of each row, and record the rows that it refuses."""
        for row in rows:
            try:
                parsed = parse(row)
            except RowError as error:
                self.add(error)
            else:
                yield parsed

    def bad_row_count(self, split: str | None = None) -> int:
        """Count all the bad rows, or those that may belong to one split."""
        if split is None:
            return self._counts_by_split.total()
        return self._counts_by_split[split] + self._counts_by_split[None]

    def settle(self, path: Path, *, skip_bad_rows: bool, has_good_rows: bool) -> None:
        """Raise if the file had bad rows, or only warn of them if the user chose to skip them."""
        count = self.bad_row_count()
        if count == 0:
            return
        rows = "1 row" if count == 1 else f"{count:,} rows"
        if not has_good_rows:
            raise VqaError(f"No row of {path} can be read.\n{self.describe()}")
        if not skip_bad_rows:
            raise VqaError(
                f"{rows} cannot be read.\n{self.describe()}\nTo go on without them, pass "
                "--skip-bad-rows."
            )
        warn(f"Left out {rows} that cannot be read.")
        for line in self.describe().splitlines():
            warn(line)

    def describe(self) -> str:
        """List the bad rows: the first few with their errors, and the others only by row number."""
        errors = sorted(self._errors, key=RowError.sort_key)
        lines = [
            f"  {error!s:.{_MAX_MESSAGE_CHARACTERS}}" for error in errors[:_MAX_ROWS_EXPLAINED]
        ]
        places = [error.where for error in errors[_MAX_ROWS_EXPLAINED:]]
        if unnamed_count := self.bad_row_count() - len(errors):
            places.append(f"and {unnamed_count:,} more")
        if places:
            lines.append(f"  Also: {'; '.join(places)}.")
        return "\n".join(lines)

"""A titled table of text, which every output format can show."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from vqa.common.console import escape_control_characters

INTERVAL_HEADING = "95% interval"


def one_line(text: str) -> str:
    """Escape control characters, and join the text's lines with single spaces."""
    return " ".join(escape_control_characters(text).split())


@dataclass
class Sheet:
    title: str
    header: list[str]  # A newline in a column's name is where a terminal breaks it.
    rows: list[list[str]]
    notes: list[str] = field(default_factory=list)
    findings: list[str] = field(default_factory=list)  # sentences to read before the table
    labels: int = 1  # how many leading columns hold text; the others hold numbers
    beside_scores: bool = False  # whether the HTML page shows it right after the first table
    bold_cells: set[tuple[int, int]] = field(default_factory=set)  # as (row, column)
    latex_label: str = ""

    def add_column(self, heading: str, cells: Sequence[str]) -> None:
        """Add a column on the right, with one cell for each row."""
        self.header.append(heading)
        for row, cell in zip(self.rows, cells, strict=True):
            row.append(cell)

"""A titled table of text, which every output format can show."""

from dataclasses import dataclass, field


@dataclass
class Sheet:
    title: str
    header: list[str]  # A newline in a column's name is where a terminal breaks it.
    rows: list[list[str]]
    notes: list[str] = field(default_factory=list)
    labels: int = 1  # how many leading columns hold text; the others hold numbers
    beside_scores: bool = False  # whether the HTML page shows it right after the first table

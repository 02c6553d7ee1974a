"""A titled table of text, which every output format shows, and how figures are written in it."""

from collections.abc import Sequence
from dataclasses import dataclass, field

METRIC_NAMES = {
    **{f"bleu{n}": f"BLEU-{n}" for n in range(1, 5)},
    "meteor": "METEOR",
    "rouge_l": "ROUGE-L",
    "cider": "CIDEr",
    "exact_match": "exact",
    "reply_loss": "reply loss",
    "accuracy": "all",
    "binary": "binary",
    "open": "open",
}
_PERCENT = ("accuracy", "binary", "open", "exact_match")


@dataclass
class Sheet:
    title: str
    header: list[str]
    rows: list[list[str]]
    notes: list[str] = field(default_factory=list)
    labels: int = 1  # leading columns that hold text
    beside_scores: bool = False  # A page shows it right after them.


def number(metric: str, value: float | None, sign: str = "") -> str:
    if value is None:
        return "n/a"
    return f"{100 * value:{sign}.2f}%" if metric in _PERCENT else f"{value:{sign}.4f}"


def span(metric: str, ends: Sequence[float] | None) -> str:
    if not ends:
        return "n/a"
    digits = 4 if metric == "reply_loss" else 3
    low, high = (f"{100 * end:.1f}" if metric in _PERCENT else f"{end:.{digits}f}" for end in ends)
    return f"{low} to {high}"

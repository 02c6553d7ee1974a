"""What a benchmark asks beyond its reader. Each file in `benchmarks/` describes its own."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

Figures = dict[str, dict[str, float]]  # model -> metric -> value
Result = Mapping[str, Any]  # a row of `vqa report --json`
Answered = Iterable[tuple[Any, Any]]  # records with their predictions


@dataclass(frozen=True)
class Paper:
    citation: str
    caveat: str | None = None  # why no run of ours is quite like its own


DSR_PAPER = Paper(
    "Lee, Kang and Kim, WACV 2023", "the paper fine-tuned its ResNet, from ClipBERT's weights"
)
SCGA_PAPER = Paper("Kim, Yoon, Kim and Yoo, AAAI 2021")


def by_id(answered: Answered) -> Any:
    return {record.id: answer for record, answer in answered}


def accuracies(percentages: Mapping[str, float]) -> Callable[[Result], Figures]:
    return lambda _: {name: {"accuracy": value / 100} for name, value in percentages.items()}


@dataclass(frozen=True)
class Benchmark:
    records: str = "questions"
    submission: Callable[[Answered], Any] = by_id  # what its own scorer reads
    paper: Paper = DSR_PAPER
    figures: Callable[[Result], Figures] = field(default=lambda _: {})
    # Reasons why a result may not compare with those figures, and whether each holds.
    differences: Callable[[Result], dict[str, bool]] = field(default=lambda _: {})
    scored_on_val: bool = False  # Its papers score its val split, which must then choose nothing.

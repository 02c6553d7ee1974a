"""How a benchmark's predictions are submitted, and which published figures they compare with."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

Figures = dict[str, dict[str, float]]  # model -> metric -> value
Result = Mapping[str, Any]  # a row of `vqa report --json`
Answered = Iterable[tuple[Any, Any]]  # (record, prediction)


@dataclass(frozen=True)
class Paper:
    """The paper that a benchmark's published figures come from."""

    citation: str
    caveat: str | None = None  # how every run of vqa differs from the paper's


DSR_PAPER = Paper(
    "Lee, Kang and Kim, WACV 2023", "the paper fine-tuned its ResNet, from ClipBERT's weights"
)
SCGA_PAPER = Paper("Kim, Yoon, Kim and Yoo, AAAI 2021")


def predictions_by_id(answered: Answered) -> dict[str, Any]:
    """Return the default layout of a submission, which maps each record's id to its prediction."""
    return {record.id: prediction for record, prediction in answered}


def fixed_accuracies(percent_by_model: Mapping[str, float]) -> Callable[[Result], Figures]:
    """Return a `figures` function that gives these published accuracies for every result."""

    def figures(result: Result) -> Figures:
        return {model: {"accuracy": percent / 100} for model, percent in percent_by_model.items()}

    return figures


@dataclass(frozen=True)
class Benchmark:
    """What vqa knows of a benchmark besides how to read it. See the files in `benchmarks/`."""

    records: str = "questions"  # or "dialogues"
    # Lays predictions out as the benchmark's official scorer reads them.
    submission: Callable[[Answered], Any] = predictions_by_id
    paper: Paper = DSR_PAPER
    # Returns the published figures to show beside a result.
    figures: Callable[[Result], Figures] = lambda result: {}
    # Returns the reasons why a result may not compare with those figures, and whether each holds.
    differences: Callable[[Result], dict[str, bool]] = lambda result: {}
    # Whether papers report on the val split. If so, it must not be used to choose an epoch.
    scored_on_val: bool = False

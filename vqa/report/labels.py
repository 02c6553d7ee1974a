"""`vqa report --label RUN=NAME`: the names under which runs are shown."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from vqa.common.errors import VqaError, list_first_few
from vqa.report.comparing import are_seeds
from vqa.report.result import Result


def _results_called(run: str, results: Sequence[Result]) -> list[Result]:
    """Return the results of a run, given its path, its folder's name, or RUN:EVALUATION."""
    path = Path(run).expanduser().resolve()
    by_path = [
        result
        for result in results
        if path in (Path(result.label).resolve(), result.folder.path.resolve())
    ]
    return by_path or [result for result in results if Path(result.label).name == run]


def _parse_label(label: str, results: Sequence[Result]) -> tuple[list[Result], str]:
    """Return the results that RUN=NAME means, and the name. Either side may hold an equals sign."""
    parts = label.split("=")
    for position in range(1, len(parts)):
        run = "=".join(parts[:position])
        name = " ".join("=".join(parts[position:]).split())
        if run and name and (named := _results_called(run, results)):
            return named, name
    runs = list_first_few(dict.fromkeys(result.label for result in results))
    raise VqaError(f"--label takes RUN=NAME, and got {label}. The runs in this report are {runs}.")


def _mark_shared_name(namesakes: Sequence[Result]) -> None:
    """Let seeds of one experiment share a name on one test set. Refuse any other runs."""
    first = namesakes[0]
    has_distinct_seeds = len({result.seed for result in namesakes}) == len(namesakes)
    if not (has_distinct_seeds and all(are_seeds(first, result) for result in namesakes)):
        runs = list_first_few(result.folder.path for result in namesakes)
        raise VqaError(
            f"{runs} would all be called {first.label}, but are not seeds of one experiment. Give "
            "each its own --label."
        )
    for result in namesakes:
        result.shares_name = True


def apply_labels(labels: Sequence[str], results: Sequence[Result]) -> None:
    """Give results the names in these RUN=NAME arguments."""
    for named, name in [_parse_label(label, results) for label in labels]:
        for result in named:
            result.given_name = name
    results_by_name = defaultdict(list)
    for result in results:
        results_by_name[result.label, result.test_set, result.scores.split].append(result)
    for namesakes in results_by_name.values():
        if len(namesakes) > 1 and any(result.given_name for result in namesakes):
            _mark_shared_name(namesakes)

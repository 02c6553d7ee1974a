"""Reading finished runs, and comparing each with its blind run, its seeds and the papers."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from vqa.common.console import warn, working
from vqa.common.errors import VqaError
from vqa.report import blind_runs
from vqa.report.answer_checks import check_answers
from vqa.report.comparing import (
    are_seeds,
    by_test_set,
    compare,
    describe_input_change,
    ranked,
    saw_same_videos,
    summarize_seeds,
)
from vqa.report.labels import apply_labels
from vqa.report.published import published
from vqa.report.reading import finished_evaluations, read_with_evaluations
from vqa.report.result import Result
from vqa.report.same_questions import join_reordered_test_sets
from vqa.stores.runs.folders import Folder, RunFolder, find_runs, has_examples


def _reportable_runs(path: Path) -> list[Folder]:
    """Return the finished runs at or beneath a path, and warn of the unfinished ones."""
    runs = find_runs(path)
    if not runs:
        raise VqaError(f"There is no run in {path}. Make one with `vqa train`, or name its folder.")
    reportable = []
    for run in runs:
        # An unfinished run that the user named is kept, as reading it raises the right error.
        was_named = run.path == path and isinstance(run, RunFolder)
        if run.finished or was_named:
            reportable.append(run)
        else:
            warn(f"{run.path} is not finished. Run its command again to resume it.")
    return reportable


def finished_runs(paths: Sequence[Path]) -> list[Folder]:
    """Return each finished run or evaluation under these paths once. The default path is runs/.

    An evaluation is left out if its run is listed, since a run's report includes its evaluations.
    """
    runs_by_path: dict[Path, Folder] = {}
    for path in paths or [Path("runs")]:
        for run in _reportable_runs(path):
            runs_by_path.setdefault(run.path.resolve(), run)
    if not runs_by_path:
        raise VqaError("No run is finished yet, so there is nothing to report.")
    for run in list(runs_by_path.values()):
        for evaluation in finished_evaluations(run):
            runs_by_path.pop(evaluation.path.resolve(), None)
    return list(runs_by_path.values())


def _compare_best_with_second(group: Sequence[Result]) -> None:
    """Test the best result of a test set against the next best that saw the same videos."""
    best, *others = ranked(group)
    second = next((other for other in others if saw_same_videos(best, other)), None)
    if second:
        best.against_second = compare(best, second)


def _compare_with_first(result: Result, first: Result) -> None:
    """Test a result against the first run that the user named, or note why that is impossible."""
    if saw_same_videos(result, first):
        result.against_first = compare(result, first)
    else:
        reason = describe_input_change(result, first)
        result.notes.append(f"not paired with {first.label}, which saw other videos: {reason}")


def _average_over_seeds(result: Result, group: Sequence[Result]) -> None:
    """Give a result the mean and spread over the runs in `group` that differ only in seed.

    If a run of the same experiment is left out because it read other features, add a note.
    """
    result.seeds = summarize_seeds(other for other in group if are_seeds(other, result))
    for other in group:
        same_experiment = other.family_ignoring_features == result.family_ignoring_features
        if same_experiment and not are_seeds(other, result):
            reason = describe_input_change(result, other)
            result.notes.append(f"no seed of {other.label}: {reason}")
            return


def _compare_within_test_set(group: Sequence[Result], blind_candidates: Sequence[Result]) -> None:
    """Add its comparisons to each result of one test set.

    These are a baseline without video from `blind_candidates`, the mean over seeds, a paired test
    against the first result, and one of the best result against the second best.
    """
    _compare_best_with_second(group)
    for result in group:
        if has_examples(result.folder):
            check_answers(result)
        if blind := blind_runs.find_blind_run(result, blind_candidates):
            blind_runs.add_blind_control(result, blind)
        _average_over_seeds(result, group)
        if result is not group[0]:
            _compare_with_first(result, group[0])


def collect(runs: Sequence[Folder], labels: Sequence[str] = ()) -> list[Result]:
    """Return a result for each split of each run and evaluation, with all its comparisons.

    `labels` are arguments of the form RUN=NAME.
    """
    with working("Reading and comparing the runs"):
        results = [result for run in runs for result in read_with_evaluations(run)]
        blind_candidates = [*results, *blind_runs.read_blind_neighbours(runs)]
        join_reordered_test_sets(blind_candidates)
        apply_labels(labels, blind_candidates)
        for result in results:
            result.published = published(result.to_json())  # the papers' figures
        for group in by_test_set(result for result in results if result.metrics):
            _compare_within_test_set(group, blind_candidates)
    return results


def to_json(results: Iterable[Result]) -> list[dict[str, Any]]:
    """Return the results as `vqa report --json` prints them."""
    return [result.to_json() for result in results]

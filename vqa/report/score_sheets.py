"""The tables of scores and controls on one test set, with a row for each run."""

from collections import defaultdict
from collections.abc import Container, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from vqa.metrics.metric import Metric, PairedFields
from vqa.metrics.resampling import MIN_VIDEOS
from vqa.metrics.table import metrics_in, validation_metric
from vqa.report.breakdown import breakdown_sheets
from vqa.report.controls import describe_control, in_table_order
from vqa.report.findings import verdict_of
from vqa.report.notes import add_shared_videos_column, notes_by_run
from vqa.report.sheet import INTERVAL_HEADING, Sheet
from vqa.stores.runs.manifests import Scores

# The metrics that one of these functions computes have a table to themselves.
_TITLES_BY_FUNCTION = {
    "vqa.metrics.evidence:score": "Evidence",
    "vqa.metrics.confidence:score": "Confidence",
}


class ScoredRun(NamedTuple):
    """What these tables need of a run. `vqa score` has no more than this."""

    label: str
    scores: Scores
    validation: Mapping[str, float]
    shared_video_count: int | None = None  # None unless the run kept videos that splits share


def _value_cell(run: ScoredRun, metric: Metric) -> str:
    """Format the run's value of a metric, or "n/a" if the run lacks that metric."""
    return metric.format.value(run.scores.metrics.get(metric.key))


def _interval_cell(run: ScoredRun, metric: Metric) -> str:
    return metric.format.interval((run.scores.intervals or {}).get(metric.key))


def _sheet_of_runs(title: str, runs: Sequence[ScoredRun]) -> Sheet:
    """Start a table that has a row for each run, and so far only the column of their names."""
    return Sheet(title=title, header=["run"], rows=[[run.label] for run in runs])


def _add_metric_columns(sheet: Sheet, runs: Sequence[ScoredRun], metrics: Sequence[Metric]) -> None:
    """Add a column for each metric and, unless the metric is minor, one for its interval."""
    for metric in metrics:
        sheet.add_column(metric.heading, [_value_cell(run, metric) for run in runs])
        if not metric.minor:
            sheet.add_column(INTERVAL_HEADING, [_interval_cell(run, metric) for run in runs])
        if metric.explanation:
            sheet.notes.append(metric.explanation)


def _answer_kind_groups(run: ScoredRun) -> dict[str, dict[str, Any]]:
    """Return the scores of binary and open questions: by AGQA's own tag, or else by the answer."""
    breakdown = run.scores.breakdown or {}
    groups = breakdown.get("ans_type") or breakdown.get("answer_word", {})
    return {name: groups[name] for name in ("binary", "open") if name in groups}


def _add_answer_kind_columns(sheet: Sheet, runs: Sequence[ScoredRun], metric: Metric) -> None:
    """Add a column each for binary and open questions, if the test set has them."""
    groups = _answer_kind_groups(runs[0])
    if groups:
        sheet.notes.append("Binary and open are kinds of question. Their counts are in brackets.")
    for name, group in groups.items():
        values = [_answer_kind_groups(run).get(name, {}).get(metric.key) for run in runs]
        heading = f"{name}\n({group['examples']:,})"
        sheet.add_column(heading, [metric.format.value(value) for value in values])


def _add_validation_columns(sheet: Sheet, runs: Sequence[ScoredRun]) -> None:
    """Add a column to the table for each validation score that any of the runs has."""
    for key in dict.fromkeys(key for run in runs for key in run.validation):
        metric = validation_metric(key)
        cells = [metric.format.value(run.validation.get(key)) for run in runs]
        sheet.add_column(f"validation\n{metric.heading}", cells)


def _main_sheet(
    title: str, runs: Sequence[ScoredRun], headline: Metric, metrics: Sequence[Metric]
) -> Sheet:
    """Make the first table: the main metrics, the validation score and the scorer's notes."""
    sheet = _sheet_of_runs(title, runs)
    _add_answer_kind_columns(sheet, runs, headline)
    _add_metric_columns(sheet, runs, metrics)
    add_shared_videos_column(sheet, [run.shared_video_count for run in runs])
    _add_validation_columns(sheet, runs)
    if any(any((run.scores.intervals or {}).values()) for run in runs):
        sheet.notes.append("Intervals come from resampling whole videos.")
    else:
        sheet.notes.append(f"An interval needs at least {MIN_VIDEOS} videos.")
    scorers = [run.scores.scorer for run in runs if run.scores.scorer]
    # Runs often have the same note, which is shown once.
    sheet.notes += dict.fromkeys(note for scorer in scorers for note in scorer["notes"])
    sheet.notes += notes_by_run({run.label: run.scores.coverage_notes for run in runs})
    return sheet


def _other_sheets(runs: Sequence[ScoredRun], metrics: Sequence[Metric]) -> Iterator[Sheet]:
    """Yield the tables of the metrics that the first table has no room for."""
    metrics_by_title = defaultdict(list)
    for metric in metrics:
        metrics_by_title[_TITLES_BY_FUNCTION.get(metric.compute, "Other metrics")].append(metric)
    for title, related_metrics in metrics_by_title.items():
        sheet = _sheet_of_runs(title, runs)
        _add_metric_columns(sheet, runs, related_metrics)
        yield sheet


def _control_names(runs: Sequence[ScoredRun], metric: Metric) -> list[str]:
    """Return the controls under which any of the runs has this metric."""
    return in_table_order(
        name for run in runs for name, values in run.scores.controls.items() if metric.key in values
    )


def _controls_sheet(runs: Sequence[ScoredRun], metric: Metric, explained: Container[str]) -> Sheet:
    """Tabulate each run's metric beside its value under each control, such as a swapped video.

    A note explains the controls, except those that an earlier table has `explained`.
    """
    sheet = _sheet_of_runs(f"{metric.title} under each control", runs)
    sheet.beside_scores = True  # The HTML page shows it right after the first table.
    sheet.add_column("this\nrun", [_value_cell(run, metric) for run in runs])
    names = _control_names(runs, metric)
    for name in names:
        values = [run.scores.controls.get(name, {}).get(metric.key) for run in runs]
        sheet.add_column(describe_control(name).heading, list(map(metric.format.value, values)))
    explanations = [describe_control(name).explanation for name in names if name not in explained]
    if key := " ".join(filter(None, explanations)):
        sheet.notes.append(key)
    return sheet


def _paired_rows(run: ScoredRun, metric: Metric, fields: PairedFields) -> list[list[str]]:
    """Return the table rows of a run's paired tests: one for each control (baseline).

    The columns are run, value, control, difference, interval and verdict. Only the first row fills
    in the first two. `fields.against` names the attribute of the scores that holds the tests.
    """
    rows = []
    for control, test in getattr(run.scores, fields.against).items():
        difference = metric.format.value(test["difference"], signed=True)
        interval = metric.format.interval(test["interval"])
        verdict = verdict_of(test, metric).value
        rows.append(["", "", describe_control(control).name, difference, interval, verdict])
    if not rows:
        rows.append([""] * 6)
    rows[0][:2] = [run.label, _value_cell(run, metric)]
    return rows


def _paired_sheet(runs: Sequence[ScoredRun], metric: Metric, fields: PairedFields) -> Sheet:
    """Tabulate a metric's paired difference from each control, for the runs that have it."""
    rows = []
    for run in runs:
        if run.scores.metrics.get(metric.key) is not None:
            rows += _paired_rows(run, metric, fields)
    return Sheet(
        title=f"{metric.title} against each control",
        header=["run", metric.heading, "control", "run minus\ncontrol", INTERVAL_HEADING, "run is"],
        rows=rows,
        notes=[metric.explanation] if metric.explanation else [],
    )


def _unparsed_sheet(runs: Sequence[ScoredRun]) -> Sheet:
    """List the first few replies of each run in which no answer was found."""
    rows = [
        [run.label, example["id"], example["reply"] or "(empty)"]
        for run in runs
        for example in run.scores.unparsed_examples or ()
    ]
    return Sheet(
        title="Some replies in which no answer was found",
        header=["run", "id", "reply"],
        rows=rows,
        labels=3,
    )


def score_sheets(
    title: str, runs: Sequence[ScoredRun], control_answers: Sequence[str] = ()
) -> Iterator[Sheet]:
    """Yield the tables of every metric that any run has. The first table gets the title.

    `control_answers` are sentences on what the controls show, for the first table of controls.
    """
    metrics = metrics_in({key for run in runs for key in run.scores.metrics})
    headline = next(metric for metric in metrics if metric.headline)
    # A paired metric, such as reply loss, has a table of tests to itself.
    unpaired = [metric for metric in metrics if not metric.paired]

    yield _main_sheet(title, runs, headline, [item for item in unpaired if item.in_main_table])
    yield from _other_sheets(runs, [metric for metric in unpaired if not metric.in_main_table])
    explained_controls: set[str] = set()
    for metric in metrics:
        if metric.paired:
            yield _paired_sheet(runs, metric, metric.paired)
        elif not metric.minor and _control_names(runs, metric):
            sheet = _controls_sheet(runs, metric, explained_controls)
            explained_controls.update(_control_names(runs, metric))
            if metric is headline:
                sheet.findings += control_answers
            yield sheet
    yield from breakdown_sheets([(run.label, run.scores.breakdown or {}) for run in runs], headline)
    if any(run.scores.unparsed_examples for run in runs):
        yield _unparsed_sheet(runs)

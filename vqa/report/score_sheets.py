"""The tables of scores and controls on one test set, with a row for each run."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from vqa.metrics.metric import Metric, PairedFields
from vqa.metrics.table import metrics_in, validation_metric
from vqa.report.notes import add_shared_videos_column, notes_by_run
from vqa.report.sheet import Sheet
from vqa.stores.runs.manifests import Scores

RUNS_PER_TABLE = 3  # as many columns of runs as fit in 80 characters
INTERVAL_HEADING = "95% interval"


class _Control(NamedTuple):
    heading: str
    explanation: str


_CONTROLS = {
    "commonest_answer": _Control(
        "most\ncommon\nanswer", "Most common answer: always give the most common training answer."
    ),
    "commonest_to_question": _Control(
        "most common\nfor this\nquestion",
        "Most common for this question: give the most common training answer to the same question.",
    ),
    "swapped_video": _Control(
        "swapped\nvideo", "Swapped video: the same model, given another video."
    ),
    "shuffled_frames": _Control(
        "shuffled\nframes", "Shuffled frames: the same model, given the frames in a random order."
    ),
    "blind": _Control("blind\nrun", "Blind run: a model that gets no video."),
}
_GROUPING_NAMES = {
    "ans_type": "AGQA's ans_type",
    "answer_word": "kind of answer",
    "type": "question type",
    "steps": "reasoning steps",
    "structural": "structure",
    "semantic": "semantics",
}
_GROUPINGS_SHOWN_WITH_ONE_GROUP = ("type", "steps")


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
        values = [_answer_kind_groups(run)[name][metric.key] for run in runs]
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
    sheet.notes.append("Intervals come from resampling whole videos.")
    scorers = [run.scores.scorer for run in runs if run.scores.scorer]
    # Runs often have the same note, which is shown once.
    sheet.notes += dict.fromkeys(note for scorer in scorers for note in scorer["notes"])
    sheet.notes += notes_by_run({run.label: run.scores.coverage_notes for run in runs})
    return sheet


def _control_names(runs: Sequence[ScoredRun]) -> list[str]:
    """Return the controls that any run has: the built-in ones first, and then the user's."""
    names = {name for run in runs for name in run.scores.controls}
    built_in = [name for name in _CONTROLS if name in names]
    return built_in + sorted(names - set(built_in))


def _control_heading(name: str) -> str:
    return _CONTROLS[name].heading if name in _CONTROLS else name


def _controls_sheet(runs: Sequence[ScoredRun], metric: Metric, *, with_key: bool) -> Sheet:
    """Tabulate each run's metric beside its value under each control, such as a swapped video.

    `with_key` adds a note that explains the controls.
    """
    sheet = _sheet_of_runs(f"Did the video matter? {metric.title} under each control", runs)
    sheet.beside_scores = True  # The HTML page shows it right after the first table.
    sheet.add_column("this\nrun", [_value_cell(run, metric) for run in runs])
    names = _control_names(runs)
    for name in names:
        values = [run.scores.controls.get(name, {}).get(metric.key) for run in runs]
        sheet.add_column(_control_heading(name), [metric.format.value(value) for value in values])
    explanations = [_CONTROLS[name].explanation for name in names if name in _CONTROLS]
    if with_key and explanations:
        sheet.notes.append(" ".join(explanations))
    return sheet


def _paired_rows(run: ScoredRun, metric: Metric, fields: PairedFields) -> list[list[str]]:
    """Return the table rows of a run's paired tests: one for each control (baseline).

    The columns are run, value, control, difference and interval. Only the first row fills in the
    first two. `fields.against` names the attribute of the scores that holds the tests.
    """
    rows = []
    for control, test in getattr(run.scores, fields.against).items():
        control_name = _control_heading(control).replace("\n", " ")
        difference = metric.format.value(test["difference"], signed=True)
        rows.append(["", "", control_name, difference, metric.format.interval(test["interval"])])
    if not rows:
        rows.append(["", "", "", "", ""])
    rows[0][:2] = [run.label, _value_cell(run, metric)]
    return rows


def _paired_sheet(runs: Sequence[ScoredRun], metric: Metric, fields: PairedFields) -> Sheet:
    """Tabulate a metric's paired difference from each control, for the runs that have it."""
    rows = []
    for run in runs:
        if run.scores.metrics.get(metric.key) is not None:
            rows += _paired_rows(run, metric, fields)
    return Sheet(
        title=f"Did the video matter? {metric.title} against each control",
        header=["run", metric.heading, "control", "run minus\ncontrol", INTERVAL_HEADING],
        rows=rows,
        notes=[metric.explanation] if metric.explanation else [],
    )


def _breakdown_sheet(runs: Sequence[ScoredRun], metric: Metric, groupings: Sequence[str]) -> Sheet:
    """Tabulate a metric with a row for each group of questions and a column for each run."""
    breakdowns = [run.scores.breakdown or {} for run in runs]
    rows = []
    for grouping in groupings:
        first_cell = _GROUPING_NAMES[grouping]
        for name, group in breakdowns[0][grouping].items():
            values = [breakdown[grouping][name][metric.key] for breakdown in breakdowns]
            cells = map(metric.format.value, values)
            rows.append([first_cell, name, f"{group['examples']:,}", *cells])
            first_cell = ""  # A grouping is named only in its first row.
    header = ["grouped by", "group", "questions", *(run.label for run in runs)]
    sheet = Sheet(title=f"{metric.title} by group", header=header, rows=rows, labels=2)
    if "answer_word" in groupings:
        sheet.notes.append("Kind of answer: binary means yes, no, before or after.")
    return sheet


def _breakdown_sheets(runs: Sequence[ScoredRun], metric: Metric) -> Iterator[Sheet]:
    """Yield the scores by group, a few runs to a table, if the questions fall into groups."""
    breakdown = runs[0].scores.breakdown or {}
    groupings = [
        grouping
        for grouping in _GROUPING_NAMES
        if grouping in breakdown
        and (len(breakdown[grouping]) > 1 or grouping in _GROUPINGS_SHOWN_WITH_ONE_GROUP)
    ]
    if groupings:
        for start in range(0, len(runs), RUNS_PER_TABLE):
            yield _breakdown_sheet(runs[start : start + RUNS_PER_TABLE], metric, groupings)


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


def score_sheets(title: str, runs: Sequence[ScoredRun]) -> Iterator[Sheet]:
    """Yield the tables of every metric that any run has. The first table gets the title."""
    metrics = metrics_in({key for run in runs for key in run.scores.metrics})
    headline = next(metric for metric in metrics if metric.headline)
    # A paired metric, such as reply loss, has a table of tests to itself.
    unpaired = [metric for metric in metrics if not metric.paired]

    yield _main_sheet(title, runs, headline, [item for item in unpaired if item.in_main_table])
    if other_metrics := [metric for metric in unpaired if not metric.in_main_table]:
        sheet = _sheet_of_runs("Other metrics", runs)
        _add_metric_columns(sheet, runs, other_metrics)
        yield sheet
    for metric in metrics:
        if metric.paired:
            yield _paired_sheet(runs, metric, metric.paired)
        elif not metric.minor and _control_names(runs):
            yield _controls_sheet(runs, metric, with_key=metric is headline)
    yield from _breakdown_sheets(runs, headline)
    if any(run.scores.unparsed_examples for run in runs):
        yield _unparsed_sheet(runs)

"""The report as a sequence of tables, one test set after another."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import combinations

from vqa.common.errors import list_first_few
from vqa.metrics.metric import NOT_AVAILABLE, Metric
from vqa.metrics.table import find_metric
from vqa.report.choosing import differing_settings
from vqa.report.comparing import by_test_set, compare, ranked, saw_same_videos
from vqa.report.findings import control_answers, findings, format_p, verdict_of
from vqa.report.notes import add_shared_videos_column, notes_by_run
from vqa.report.protocol import protocol_sheet
from vqa.report.result import Comparison, Result
from vqa.report.score_sheets import ScoredRun, score_sheets
from vqa.report.sheet import INTERVAL_HEADING, Sheet

_MAX_RUNS_WITH_ALL_PAIRS_TESTED = 3


def _seeds_sheet(results: Sequence[Result]) -> Sheet:
    """Tabulate the headline metric's mean and spread for each experiment with several seeds."""
    metric = results[0].headline
    rows = []
    shared_video_counts = []
    for result in results:
        seeds = result.seeds
        if seeds and len(seeds["runs"]) > 1:
            mean = metric.format.value(seeds["mean"][metric.key])
            deviation = metric.format.value(seeds["sd"][metric.key])
            row = [", ".join(seeds["runs"]), str(len(seeds["runs"])), mean, deviation]
            if row not in rows:  # Every seed of an experiment has the same summary.
                rows.append(row)
                shared_video_counts.append(result.shared_video_count)
    header = ["runs", "seeds", "mean", "standard\ndeviation"]
    sheet = Sheet(title=f"{metric.title} over seeds", header=header, rows=rows)
    add_shared_videos_column(sheet, shared_video_counts)
    return sheet


def _paired_test_row(result: Result, test: Comparison) -> list[str]:
    """Format a paired test as table cells: the two runs, their difference and its verdict."""
    number_format = result.headline.format
    return [
        result.label,
        test["run"],
        number_format.value(test["difference"], signed=True),
        number_format.interval(test["interval"]),
        format_p(test["p"]) if test["interval"] else NOT_AVAILABLE,
        verdict_of(test, result.headline).value,
    ]


def _blind_run_notes(results: Sequence[Result]) -> Iterator[str]:
    """Yield a note for each result whose blind run differs from it in more than the video."""
    for result in results:
        if result.against_blind and result.against_blind["differences"]:
            yield (
                f"The blind run of {result.label} was trained differently. From the run to its "
                f"blind run: {list_first_few(result.against_blind['differences'], 3)}."
            )


def _paired_tests_sheet(results: Sequence[Result]) -> Sheet:
    """Tabulate the results' paired tests, with one row for each pair of runs."""
    # A result may be tested against the second-best run, its run without video, and the first run.
    tests = [
        *((result, result.against_second) for result in results),
        *((result, result.against_blind) for result in results),
        *((result, result.against_first) for result in results),
    ]
    if len(results) <= _MAX_RUNS_WITH_ALL_PAIRS_TESTED:
        pairs = [pair for pair in combinations(results, 2) if saw_same_videos(*pair)]
        tests += [(first, compare(first, second)) for first, second in pairs]
    notes = list(_blind_run_notes(results))
    if any(result.seeds and len(result.seeds["runs"]) > 1 for result in results):
        notes.append("Each row compares two single runs, and so ignores how much seeds differ.")
    row_by_pair: dict[frozenset[str], list[str]] = {}
    for result, test in tests:
        if test:
            pair = frozenset([result.label, test["run"]])
            row_by_pair.setdefault(pair, _paired_test_row(result, test))
    return Sheet(
        title=f"Paired tests of {results[0].headline.heading}, by video",
        header=["run A", "run B", "A minus B", INTERVAL_HEADING, "p", "A is"],
        rows=list(row_by_pair.values()),
        notes=notes,
        labels=2,
    )


def _published_columns(figures: Mapping[str, float], headline: Metric) -> Iterator[Metric]:
    """Yield the metrics to show of a paper's figures: those that the report's first table has.

    A key that names no metric, such as "binary", is the headline metric on a group of questions.
    """
    for key in figures:
        metric = find_metric(key)
        if metric is None:
            yield replace(headline, key=key, heading=key)
        elif metric.in_main_table:
            yield metric


def _not_comparable_notes(results: Sequence[Result]) -> list[str]:
    """Say why runs cannot be compared with the published figures, once for each set of reasons."""
    labels_by_reasons = defaultdict(list)
    for result in results:
        if result.published and result.published["differences"]:
            labels_by_reasons["; ".join(result.published["differences"])].append(result.label)
    return [
        f"Not comparable with {', '.join(labels)}: {reasons}."
        for reasons, labels in labels_by_reasons.items()
    ]


def _published_sheet(results: Sequence[Result]) -> Sheet | None:
    """Tabulate the papers' figures for this test set, or return None if it has none."""
    paper = next((result.published for result in results if result.published), None)
    if paper is None:
        return None
    # `figures` maps each published model to its scores. The first model decides the columns.
    first_figures = next(iter(paper["figures"].values()))
    metrics = list(_published_columns(first_figures, results[0].headline))
    rows = [
        [model, *(metric.format.value(figures[metric.key]) for metric in metrics)]
        for model, figures in paper["figures"].items()
    ]
    header = ["model", *(metric.heading for metric in metrics)]
    return Sheet(
        title=f"Published ({paper['source']})",
        header=header,
        rows=rows,
        notes=_not_comparable_notes(results),
    )


def _test_set_title(results: Sequence[Result]) -> str:
    """Name the models and their test set, as in "DSR on agqa, test: 936 questions"."""
    # A trained run is preferred, as it has the data set's name that the user chose.
    first = next((result for result in results if result.training), results[0])
    models = list_first_few(dict.fromkeys(result.model.upper() for result in results), 4)
    size = f"{first.scores.examples:,} {first.records}"
    return f"{models} on {first.dataset_title}, {first.scores.split}: {size}"


def _unlabelled_sheet(results: Sequence[Result]) -> Sheet:
    """List each run's predictions file, for a test set that has no labels to score against."""
    rows = [[result.label, result.predictions_file] for result in results]
    title = f"{_test_set_title(results)}, unlabelled"
    notes = {result.label: [*result.notes, *result.scores.coverage_notes] for result in results}
    sheet = Sheet(
        title=title,
        header=["run", "file to submit"],
        rows=rows,
        notes=notes_by_run(notes),
        labels=2,
    )
    add_shared_videos_column(sheet, [result.shared_video_count for result in results])
    return sheet


def sheets_of_test_set(results: Sequence[Result]) -> list[Sheet]:
    """Return all the tables for results that share a test set, with the best run first."""
    if not results[0].metrics:
        return [_unlabelled_sheet(results)]
    results = ranked(results)
    runs = [
        ScoredRun(
            label=result.label,
            scores=result.scores,
            validation=result.validation,
            shared_video_count=result.shared_video_count,
        )
        for result in results
    ]
    main_sheet, *other_sheets = score_sheets(
        _test_set_title(results), runs, control_answers(results)
    )
    sheets = [
        main_sheet,
        *other_sheets,
        _seeds_sheet(results),
        _paired_tests_sheet(results),
        *differing_settings(results),
        protocol_sheet(results),
        _published_sheet(results),
    ]
    main_sheet.findings = findings(results)
    if reordered := [result.label for result in results if result.reordering]:
        main_sheet.notes.append(
            f"The same questions came in another order or form for {', '.join(reordered)}."
        )
    return [sheet for sheet in sheets if sheet and sheet.rows]


def report_sheets(results: Sequence[Result]) -> Iterator[Sheet]:
    for group in by_test_set(results):
        yield from sheets_of_test_set(group)

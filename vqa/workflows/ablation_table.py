"""Averaging the finished runs of an ablation over their seeds, and tabulating them."""

import math
import statistics
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

from vqa.common.errors import VqaError, list_first_few
from vqa.metrics.metric import Metric
from vqa.metrics.table import headline_for, metrics_for, validation_metric
from vqa.report.choosing import validation_merit
from vqa.report.comparing import (
    are_seeds,
    saw_same_videos,
    standard_deviation,
    training_differences,
    values_of,
)
from vqa.report.notes import add_shared_videos_column
from vqa.report.reading import read_results
from vqa.report.result import Result
from vqa.report.sheet import Sheet
from vqa.tasks.settings import full_name
from vqa.tasks.spec import AblationRow, ModelSpec
from vqa.workflows.ablation import request_for_row
from vqa.workflows.request import TrainingRequest


@dataclass
class MeasuredRow:
    """A row of the ablation, with the result of each of its seeds that has finished."""

    row: AblationRow
    results: list[Result]
    notes: list[str] = field(default_factory=list)

    def mean_and_deviation(self, metric: Metric) -> tuple[float | None, float | None]:
        """Return a test metric's mean and standard deviation, or Nones if any seed lacks it."""
        values = values_of(self.results, metric.key)
        if not values:
            return None, None
        return statistics.fmean(values), standard_deviation(values)

    @property
    def shared_video_count(self) -> int | None:
        """The number of videos that splits share, or None unless the runs kept them."""
        return self.results[0].shared_video_count if self.results else None

    def mean_validation(self) -> dict[str, float]:
        """Return the validation score averaged over the seeds, or {} if none has finished."""
        if not self.results:
            return {}
        return {
            key: statistics.fmean(result.validation[key] for result in self.results)
            for key in self.results[0].validation
        }


def _read_seeds(base: TrainingRequest, row: AblationRow, seeds: int) -> list[Result]:
    """Return each finished seed's result on its first (labelled) split, if they can be averaged."""
    results = []
    for seed in range(seeds):
        run = request_for_row(base, row, seed).folder()
        if run.finished:
            splits = read_results(run)
            results.append(next((result for result in splits if result.metrics), splits[0]))
    for result in results[1:]:
        if result.test_set != results[0].test_set or not are_seeds(result, results[0]):
            raise VqaError(
                f"The seeds of {row.name} in {base.run} differ in their settings, code, pretrained "
                "files, records or features, and cannot be averaged. `vqa report` says how. Use "
                "another --run."
            )
    return results


def _unintended_differences(spec: ModelSpec, first: MeasuredRow, second: MeasuredRow) -> list[str]:
    """List how two rows' runs differ, apart from the settings that the rows are meant to change."""
    row_keys = [*first.row.settings, *second.row.settings]  # These may lack their section.
    ablated = {full_name(spec.config, key) or key for key in row_keys}
    first_run = first.results[0]
    second_run = second.results[0]
    if differences := training_differences(first_run, second_run, ignored=ablated):
        return differences
    if first_run.test_set != second_run.test_set or not saw_same_videos(first_run, second_run):
        return ["other test examples or videos"]
    return []


def _row_notes(spec: ModelSpec, measured: MeasuredRow, baseline: MeasuredRow) -> list[str]:
    """Return the notes of a row's runs, and warnings about comparing the row with the baseline."""
    name = measured.row.name
    first_run = measured.results[0]
    notes = list(dict.fromkeys(note for result in measured.results for note in result.notes))
    notes += first_run.scores.coverage_notes
    if differences := _unintended_differences(spec, baseline, measured):
        notes.append(
            f"{name} is not comparable with {baseline.row.name} ({list_first_few(differences, 3)})"
        )
    if first_run.missing_video_count:
        notes.append(f"{first_run.missing_video_count:,} examples without a video count as wrong")
    if name == "full" and first_run.protocol.get("captions") is False:
        notes.append("no row has captions")
    return notes


def _is_on_benchmark_of_paper(result: Result, spec: ModelSpec) -> bool:
    """Return whether a result is on the benchmark, and the edition, that `paper_metric` names."""
    source = result.scores.source
    words = (spec.paper_metric or "").lower().split()
    # Users' own dialogues come in AVSD's layout too, so there only the edition tells them apart.
    return source.benchmark in words and (result.records == "questions" or source.edition in words)


def _best_validation_first(measured: MeasuredRow) -> float:
    """Return a sort key that puts better validation scores first, and untrained rows last."""
    validation = measured.mean_validation()
    return -validation_merit(validation) if validation else math.inf


@dataclass(frozen=True)
class AblationTable:
    spec: ModelSpec
    rows: list[MeasuredRow]
    seeds_wanted: int
    hide_test: bool

    @classmethod
    def read(
        cls, base: TrainingRequest, rows: list[AblationRow], seeds: int, *, hide_test: bool
    ) -> Self:
        """Read the runs that have finished. `hide_test` ranks the rows by validation instead."""
        measured_rows = [MeasuredRow(row, _read_seeds(base, row, seeds)) for row in rows]
        trained_rows = [measured for measured in measured_rows if measured.results]
        for measured in trained_rows:
            measured.notes = _row_notes(base.spec, measured, baseline=trained_rows[0])
        if hide_test:
            measured_rows.sort(key=_best_validation_first)
        return cls(base.spec, measured_rows, seeds, hide_test)

    @property
    def results(self) -> list[Result]:
        """The result of every finished run."""
        return [result for measured in self.rows for result in measured.results]

    @cached_property
    def _shows_paper(self) -> bool:
        """Whether runs have finished, and all were scored on the benchmark of the paper's table."""
        on_benchmark = [_is_on_benchmark_of_paper(result, self.spec) for result in self.results]
        return bool(on_benchmark) and all(on_benchmark)

    @property
    def _record_kind(self) -> str:
        """Whether the runs answered questions or dialogues. Until one ends, the model's first."""
        return self.results[0].records if self.results else self.spec.record_kinds[0]

    def _test_metrics(self) -> list[Metric]:
        """Return the metrics that get a column, with the headline last."""
        if self.hide_test:
            return []
        metrics = metrics_for(self._record_kind)
        measured_keys = {key for result in self.results for key in result.metrics}
        shown = [
            metric
            for metric in metrics
            if not (metric.minor or metric.paired)
            and (metric.headline or metric.key in measured_keys)
        ]
        return sorted(shown, key=lambda metric: metric.headline is not None)

    def _row_json(self, measured: MeasuredRow) -> dict[str, Any]:
        """Describe one ablation for `--json`: its finished seeds, and its mean scores over them."""
        entry: dict[str, Any] = {
            "row": measured.row.name,
            "paper": measured.row.paper if self._shows_paper else None,
            "seeds": len(measured.results),
            "seeds_wanted": self.seeds_wanted,
            "notes": measured.notes,
        }
        if not measured.results:
            return entry
        for metric in self._test_metrics():
            entry[metric.key], entry[f"{metric.key}_sd"] = measured.mean_and_deviation(metric)
        if measured.shared_video_count is not None:
            entry["shared_videos"] = "keep"
            entry["shared_video_count"] = measured.shared_video_count
        if not self.hide_test:
            entry["dataset"] = measured.results[0].dataset
            entry["split"] = measured.results[0].scores.split
        entry["validation"] = measured.mean_validation()
        return entry

    def to_json(self) -> list[dict[str, Any]]:
        """Return what `vqa ablate --json` prints: an object for each row."""
        return [self._row_json(measured) for measured in self.rows]

    def _first_result(self) -> Result | None:
        return next(iter(self.results), None)

    def _title(self) -> str:
        """The table's title. It names the data set and the split if test scores are shown."""
        title = f"{self.spec.name.upper()} ablations"
        result = self._first_result()
        if result is None or self.hide_test:
            return title
        return f"{title} on {result.dataset}, {result.scores.split}"

    def _row_cells(self, measured: MeasuredRow, validation: Metric) -> list[str]:
        """Return a row's name, its finished seeds, its validation score and its test scores."""
        cells = [
            measured.row.name,
            f"{len(measured.results)}/{self.seeds_wanted}",
            validation.format.value(measured.mean_validation().get(validation.key)),
        ]
        for metric in self._test_metrics():
            cells += map(metric.format.value, measured.mean_and_deviation(metric))
        return cells

    def _add_paper_column(self, sheet: Sheet) -> None:
        """Add the figure that the paper reports for each row, and a note on how to read it."""
        is_percent = headline_for(self._record_kind).format.percent
        template = "{:.2%}" if is_percent else "{:.3f}"  # as precise as the papers are
        sheet.header.append("paper")
        for cells, measured in zip(sheet.rows, self.rows, strict=True):
            cells.append("" if measured.row.paper is None else template.format(measured.row.paper))
        sheet.notes.append(
            f"The paper column is the paper's {self.spec.paper_metric}. Compare the order of the "
            "rows, not their values."
        )

    def to_sheet(self) -> Sheet:
        """Return the table to print, with each row's means over seeds and the paper's figure."""
        result = self._first_result()
        validation_key = next(iter(result.validation if result else ()), "score")
        validation = validation_metric(validation_key)
        header = ["row", "seeds\ndone", f"validation\n{validation.heading}"]
        for metric in self._test_metrics():
            header += [f"mean\n{metric.heading}", "std.\ndev."]
        rows = [self._row_cells(measured, validation) for measured in self.rows]
        sheet = Sheet(self._title(), header, rows)
        add_shared_videos_column(sheet, [measured.shared_video_count for measured in self.rows])
        if self._shows_paper and any(measured.row.paper is not None for measured in self.rows):
            self._add_paper_column(sheet)
        if notes := dict.fromkeys(note for measured in self.rows for note in measured.notes):
            sheet.notes.append(f"Notes on these runs: {'; '.join(notes)}.")
        return sheet

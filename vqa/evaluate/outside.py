"""`vqa score`: scoring any model's predictions against a benchmark's labelled file."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

from vqa.common.console import warn
from vqa.common.errors import VqaError, list_first_few
from vqa.datasets.benchmarks import avsd
from vqa.datasets.evidence_files import unmatched_evidence_error
from vqa.datasets.records import Question, Record, is_labelled
from vqa.evaluate.answers import Reading, exact_answers, relaxed_answers
from vqa.evaluate.outside_run import OutsideRun
from vqa.evaluate.prediction_ids import entries_by_id, values_of
from vqa.evaluate.predictions import COLUMN_REMEDY, Entry, PredictionFile, read_predictions
from vqa.evaluate.references import References, read_references
from vqa.evaluate.scoring_request import ScoringRequest
from vqa.metrics.evidence import FLOORS
from vqa.metrics.measurements import ScoringInput
from vqa.metrics.scoring import score_split
from vqa.metrics.table import metrics_in
from vqa.stores.runs.examples import Example, add_gold_evidence, make_example
from vqa.stores.runs.folders import folder_of_predictions


def _check_control_names(names: Iterable[str]) -> None:
    """Raise unless the name of each `--control` is one short word."""
    for name in names:
        if name in FLOORS or not re.fullmatch(r"\w{1,40}", name):
            raise VqaError(
                f"{name!r} cannot name a control. Use one word of up to 40 characters, such as "
                "blind or swapped_video."
            )


def _check_labels(path: Path, records: Sequence[Record]) -> None:
    """Raise if no record has an answer, and warn if only some have."""
    unlabelled_count = len(records) - sum(map(is_labelled, records))
    if unlabelled_count == len(records):
        raise VqaError(f"{path} has no answers. Give --references a labelled file.")
    if unlabelled_count:
        warn(f"Note: {path}: {unlabelled_count:,} records have no answer, and are not scored.")


def _check_evidence(
    request: ScoringRequest, file: PredictionFile, records: Sequence[Record]
) -> None:
    """Raise if --evidence fits none of the records, and warn if no prediction has a span."""
    if not any(record.gold_evidence for record in records):
        raise unmatched_evidence_error(request.reading.evidence_files)
    if not any(entry.evidence for entry in file.entries):
        warn(f"Note: no prediction in {file.path} has `evidence`, so only answers are scored.")


def _read_verified(path: Path, request: ScoringRequest) -> PredictionFile:
    """Read a file of predictions. If one of vqa's runs wrote it, check its checksum first."""
    run = folder_of_predictions(path)
    if run is not None:
        run.checked(run.predictions_file(path.stem))
    return read_predictions(path, request.column, request.prediction_columns)


def _read_answers(
    path: Path, entries: Mapping[str, Entry], records: Sequence[Record], match: str
) -> list[Reading]:
    """Return the answer to score for each record.

    With `match` "relaxed", it is found within a free-form reply. Otherwise it is the whole reply.
    """
    values = values_of(entries)
    if match == "relaxed":
        return relaxed_answers(path, cast(Sequence[Question], records), values)
    if empty_count := sum(value in (None, "") for value in values.values()):
        warn(f"Note: {path}: {empty_count:,} of its predictions are empty, and count as wrong.")
    return exact_answers(path, records, values)


def _add_details(example: Example, entry: Entry) -> None:
    """Add a prediction's confidence and evidence to its example, where it has them."""
    if entry.confidence is not None:
        example["confidence"] = entry.confidence
    if entry.evidence is not None:
        example["evidence"] = entry.evidence


def _warn_of_copied_evidence(path: Path, examples: Sequence[Example]) -> None:
    """Warn if every span is a gold span, as when predictions were added to the labelled file."""
    with_both = [item for item in examples if "evidence" in item and "gold_evidence" in item]
    if with_both and all(item["evidence"] in item["gold_evidence"] for item in with_both):
        warn(
            f"Note: every span of evidence in {path} equals a gold span. If they are a copy of "
            "the labels, pass --column prediction_evidence=NAME, or =none."
        )


def _make_examples(
    request: ScoringRequest, file: PredictionFile, references: References
) -> list[Example]:
    """Join each record with its answer in `file`, and with its answer in each control's file."""
    records = references.records
    entries = entries_by_id(file, records, references.hints)
    readings = _read_answers(file.path, entries, records, request.match)
    readings_by_control = {}
    for control, path in request.controls.items():
        control_entries = entries_by_id(_read_verified(path, request), records, references.hints)
        readings_by_control[control] = _read_answers(path, control_entries, records, request.match)

    examples = []
    for index, (record, reading) in enumerate(zip(records, readings, strict=True)):
        controls = {name: column[index].answer for name, column in readings_by_control.items()}
        example = make_example(record, reading.answer, controls)
        if reading.said is not None:  # the whole reply, if it was not a bare answer
            example["said"] = reading.said
        if record.id in entries:
            _add_details(example, entries[record.id])
        if record.gold_evidence:
            add_gold_evidence(example, record.gold_evidence)
        examples.append(example)
    return examples


def _choose_stop_words(request: ScoringRequest) -> list[str]:
    """Return the stop words of the references' AVSD edition, and warn if no edition is known."""
    stop_words = avsd.stop_words(request.references, request.edition)
    if not (request.edition or avsd.edition_of(request.references)):
        warn(
            f"The references name no edition, so the stop words are {' '.join(stop_words)}; see "
            "--edition."
        )
    return stop_words


def _refuse_gold_column(file: PredictionFile, values: Mapping[str, float | None]) -> None:
    """Raise if a guessed column scores perfectly, as it then probably holds the gold answers.

    `values` are the scores by metric, and `rival_columns` are the file's other columns that could
    hold the predictions.
    """
    is_perfect = any(
        values[metric.key] == 1 for metric in metrics_in(values) if metric.counts_exact_answers
    )
    if is_perfect and file.rival_columns:
        raise VqaError(
            f"Every `{file.column}` in {file.path} is right, so it may be the gold answer, and "
            f"the predictions may be in {list_first_few(file.rival_columns)}. {COLUMN_REMEDY}"
        )


def _count_coverage(references: References, scored_count: int) -> dict[str, int]:
    """Count the records that were predicted, and those that were left out of the scores."""
    coverage = {"predicted": len(references.records), "missing_video": 0}
    if unlabelled_count := len(references.records) - scored_count:
        coverage["unlabelled"] = unlabelled_count
    if references.skipped_rows:
        coverage["skipped_rows"] = references.skipped_rows
    return coverage


def score(request: ScoringRequest) -> dict[str, Any]:
    """Score the predictions, save them as a run if asked to, and return what `--json` prints."""
    _check_control_names(request.controls)
    file = _read_verified(request.predictions, request)
    predicted = {entry.id: entry.value for entry in file.entries if entry.value}
    references = read_references(request, predicted)
    _check_labels(request.references, references.records)
    if request.reading.evidence_files:
        _check_evidence(request, file, references.records)
    if references.record_kind == "dialogues":  # Their scores already allow for other wording.
        request = replace(request, match="exact")

    examples = _make_examples(request, file, references)
    _warn_of_copied_evidence(file.path, examples)
    stop_words = _choose_stop_words(request) if references.record_kind == "dialogues" else []
    split = ScoringInput(lambda: examples, stop_words, benchmark=references.benchmark)
    figures = score_split(references.record_kind, split)
    figures["coverage"] = _count_coverage(references, scored_count=figures["examples"])
    _refuse_gold_column(file, figures["metrics"])
    if request.save:
        OutsideRun(request, references, examples, figures).save(request.save)

    del figures["by_video"]  # Only a saved run needs the scores of each video.
    return {
        "run": str(request.predictions),
        "model": None,
        "dataset": references.dataset,
        "split": references.split,
        "protocol": {"match": request.match_rules},
        **figures,
    }

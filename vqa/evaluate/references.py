"""Reading the labelled records that `vqa score` scores predictions against."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from vqa.common.console import warn
from vqa.common.errors import VqaError, list_first_few
from vqa.datasets import answers_beside, labels
from vqa.datasets.benchmarks import avsd
from vqa.datasets.column_paths import UnknownColumnError
from vqa.datasets.layouts import recognise
from vqa.datasets.recognition import recognise_joined
from vqa.datasets.records import (
    Dialogue,
    Question,
    Record,
    duplicate_id_error,
    is_labelled,
    split_named_by,
)
from vqa.datasets.source import AnnotationSource
from vqa.evaluate.prediction_ids import MatchingHints
from vqa.evaluate.predictions import read_predictions
from vqa.evaluate.scoring_request import ScoringRequest
from vqa.metrics import relaxed
from vqa.stores.runs.manifests import RecordKind

SplitAndRecord = tuple[str | None, Record]  # The split is None if the file does not name one.


@dataclass(frozen=True)
class References:
    dataset: str
    split: str | None
    records: list[Record]
    benchmark: str | None  # whose layout the file has
    subset: str | None = None  # a protocol that the file itself stands for
    skipped_rows: int = 0  # bad rows of the file that --skip-bad-rows left out
    hints: MatchingHints = field(default_factory=MatchingHints)

    @property
    def record_kind(self) -> RecordKind:
        return "dialogues" if isinstance(self.records[0], Dialogue) else "questions"


def _dialogues_beside(multiref_path: Path) -> dict[str, Dialogue]:
    """Read, by id, the dialogues in the file of the same name without "_multiref", if possible."""
    path = multiref_path.with_name(multiref_path.name.replace("_multiref", ""))
    if path == multiref_path or not path.is_file():
        return {}
    try:
        records = (record for _, record in recognise(path)[0].read())
        return {record.id: record for record in records if isinstance(record, Dialogue)}
    except VqaError:
        return {}


def _read_multiref(path: Path) -> References:
    """Read AVSD's "multiref" file, which has several reference answers for each dialogue.

    It has no questions, so they come from the test file beside it, or else are left empty.
    """
    references_by_id = avsd.read_multiref(path)
    full_dialogues = _dialogues_beside(path)
    records: list[Record] = []
    for dialogue_id, references in references_by_id.items():
        video = dialogue_id.rpartition("_")[0] or dialogue_id  # An id is VIDEO_TURN.
        without_question = Dialogue(id=dialogue_id, video=video, caption=None, turns=(("", None),))
        dialogue = full_dialogues.get(dialogue_id, without_question)
        records.append(replace(dialogue, references=references))
    return References(dataset="avsd", split="test", records=records, benchmark="avsd")


def _is_free_text(record: Record, value: Any) -> bool:
    """Return whether a prediction has words, and names none of its question's options."""
    if not isinstance(record, Question) or not any(map(str.isalpha, str(value))):
        return False
    return relaxed.find_option(str(value), record.options) is None


def _has_free_text(rows: Iterable[SplitAndRecord], predicted: Mapping[str, Any]) -> bool:
    """Return whether most predictions are texts that name none of their question's options."""
    is_free_text = [
        _is_free_text(record, predicted[record.id]) for _, record in rows if record.id in predicted
    ]
    return sum(is_free_text) > len(is_free_text) / 2


def _rows_of_split(
    path: Path, rows: list[SplitAndRecord], requested_split: str | None
) -> list[SplitAndRecord]:
    """Keep the (split, record) pairs of the requested split, which by default is "test".

    All are kept if the file names no splits, or if it has one split and none was requested.
    """
    splits = list(dict.fromkeys(split for split, _ in rows))
    if splits == [None] or (len(splits) <= 1 and not requested_split):
        return rows
    wanted = split_named_by(requested_split or "test") or requested_split
    if wanted not in splits:
        raise VqaError(
            f"{path} has no {wanted} rows. Choose with --split: {list_first_few(splits)}."
        )
    return [(split, record) for split, record in rows if split == wanted]


def _distinct_records(path: Path, rows: Sequence[SplitAndRecord]) -> list[Record]:
    """Drop exact repeats of a record, and raise if two different records share an id."""
    records_by_id: dict[str, Record] = {}
    for _, record in rows:
        if records_by_id.setdefault(record.id, record) != record:
            raise duplicate_id_error(path, record)
    return list(records_by_id.values())


def _read_labelled_file(
    request: ScoringRequest,
) -> tuple[list[AnnotationSource], list[SplitAndRecord]]:
    """Return the data sets in the file of references, and each (split, record) of the first.

    A file without answers is joined with a file of answers beside it, if there is one.
    """
    reading = replace(request.reading, mixes_open_and_choice=True)
    try:
        sources = recognise(request.references, reading)
        rows = list(labels.read_and_check_labels(sources[0]))
    except UnknownColumnError as error:
        # --column id=NAME may be meant for the predictions alone. If so, read again without it.
        if error.role != "id" or not _predictions_have_mapped_id(request):
            raise
        columns = {role: path for role, path in reading.columns.items() if role != "id"}
        return _read_labelled_file(replace(request, reading=replace(reading, columns=columns)))

    is_unlabelled = not any(is_labelled(record) for _, record in rows)
    if is_unlabelled and (joined := answers_beside.join_with_answers(request.references, reading)):
        sources = [recognise_joined(joined)]
        rows = list(labels.read_and_check_labels(sources[0]))
    answers_path = sources[0].path
    if answers_path.samefile(request.predictions) and not answers_path.samefile(request.references):
        raise VqaError(
            f"{request.references} has no answers but those in {request.predictions} itself. "
            "Give --references a labelled file."
        )
    return sources, rows


def _predictions_have_mapped_id(request: ScoringRequest) -> bool:
    """Return whether --column id=NAME names a column of the predictions."""
    predictions = read_predictions(request.predictions, request.column, request.prediction_columns)
    return predictions.id_column == request.reading.columns["id"]


def read_references(request: ScoringRequest, predicted: Mapping[str, Any]) -> References:
    """Read the records of the split to score.

    TVQA's files can be read as multiple-choice questions or as dialogues. `predicted`, the
    predictions by id, decides: free text is scored as dialogue.
    """
    path = request.references
    if avsd.is_multiref_file(path):
        return _read_multiref(path)
    (source, *other_sources), rows = _read_labelled_file(request)
    if other_sources and _has_free_text(rows, predicted):
        source = other_sources[0]
        warn(f"Most predictions name no option, so all are scored as {source.dataset}.")
        rows = list(source.read())
    rows = _rows_of_split(path, rows, request.split)
    split_in_file, _ = rows[0]
    log = source.log
    return References(
        dataset=source.dataset,
        split=split_in_file or request.split,
        records=_distinct_records(path, rows),
        benchmark=source.benchmark,
        subset=source.attributes.get("subset"),
        skipped_rows=log.bad_row_count(split_in_file),
        hints=MatchingHints(
            # Predictions for skipped rows are tolerated, unless skipping renumbered the others.
            spare_predictions=0 if log.ids_have_shifted else log.bad_row_count(split_in_file),
            options_count_from_one=log.options_count_from_one,
        ),
    )

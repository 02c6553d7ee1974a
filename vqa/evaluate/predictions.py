"""Reading any model's file of predictions. It is flattened and mapped as a file of questions is."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from vqa.common.errors import VqaError
from vqa.datasets import column_advice
from vqa.datasets.column_names import COLUMN_NAMES
from vqa.datasets.files.json_rows import load_document
from vqa.datasets.files.reader import read_rows
from vqa.datasets.files.record_shapes import RecordShape, members_of
from vqa.datasets.files.rows import Row, explain_read_errors, first_present
from vqa.datasets.files.table_rows import NoHeaderError
from vqa.datasets.read_log import ReadLog
from vqa.datasets.records import Interval, normalise_video_path, shortest_names
from vqa.evaluate import prediction_columns
from vqa.evaluate.prediction_columns import (
    AMBIGUOUS_COLUMNS,
    ID_COLUMNS,
    PREDICTION_COLUMNS,
    choose_column,
    find_column,
    find_id_column,
    may_hold_predictions,
    missing_id_error,
)
from vqa.evaluate.prediction_details import DETAIL_ROLES, DetailColumns, find_detail_columns

COLUMN_REMEDY = prediction_columns.COLUMN_REMEDY
# Each of these roles is `prediction`, and also gives the number of the first option.
FIRST_OPTION_NUMBERS = {"prediction_from_0": 0, "prediction_from_1": 1}
PREDICTION_ROLES = ("prediction", "prediction_id", *FIRST_OPTION_NUMBERS, *DETAIL_ROLES)


class Entry(NamedTuple):
    """One prediction, with whatever its file gives to say which record it answers."""

    id: str  # empty if the file gives none
    value: Any
    video: str | None = None
    question: str | None = None
    confidence: float | None = None
    evidence: Interval | None = None


@dataclass(frozen=True)
class PredictionFile:
    path: Path
    entries: list[Entry]
    first_row: Row
    column: str | None = None  # the column that the predictions were read from
    rival_columns: tuple[str, ...] = ()  # columns that might have been meant instead
    id_column: str | None = None
    first_option_number: int | None = None  # if --column says how options are counted
    # Each entry's question, if the file gives nothing but the last turn of every dialogue.
    lone_questions: tuple[str | None, ...] = ()


def _dialogue_turns(row: Row) -> list[dict[str, Any]]:
    """Return the turns of a row in AVSD's layout, after checking that the last has an answer."""
    turns = row.cells.get("dialog")
    last_turn = turns[-1] if isinstance(turns, list) and turns else None
    if not (isinstance(last_turn, dict) and "answer" in last_turn):
        raise row.error("`dialog` should be a list of turns whose last has an answer.")
    return row.cells["dialog"]


def _from_dialogues(
    path: Path, rows: Sequence[Row], mapped_columns: Mapping[str, str]
) -> PredictionFile:
    """Read predictions in AVSD's layout, where each is the answer in a dialogue's last turn.

    A dialogue's id is its video and the index of that turn. That turn, or else the dialogue, may
    have a confidence and evidence.
    """
    dialogues = [_dialogue_turns(row) for row in rows]
    video_paths = [normalise_video_path(row.name("image_id")) for row in rows]
    video_names = shortest_names(video_paths)
    last_turns = [replace(row, cells=row.cells | row.cells["dialog"][-1]) for row in rows]
    details = find_detail_columns(last_turns, mapped_columns)
    entries = [
        Entry(
            id=f"{video_names[video_path]}_{len(turns) - 1}",
            value=last_turn.cells["answer"],
            confidence=details.read_confidence(last_turn),
            evidence=details.read_evidence(last_turn),
        )
        for video_path, turns, last_turn in zip(video_paths, dialogues, last_turns, strict=True)
    ]
    if any(len(turns) > 1 for turns in dialogues):
        return PredictionFile(path, entries, first_row=rows[0])
    # With only last turns given, every id ends in _0. The questions can then tell them apart.
    questions = tuple(turns[-1].get("question") for turns in dialogues)
    return PredictionFile(path, entries, first_row=rows[0], lone_questions=questions)


class _Columns(NamedTuple):
    """The columns of a file of predictions. None means that there is none."""

    prediction: str
    id: str | None
    video: str | None
    question: str | None
    details: DetailColumns


def _optional_text(row: Row, column_name: str | None) -> str | None:
    """Return the text in a column that only helps to match a row, if it holds a plain value."""
    value = row.cells.get(column_name or "")
    if value is None or isinstance(value, list | dict):
        return None
    return " ".join(str(value).split()) or None


def _make_entry(row: Row, columns: _Columns) -> Entry:
    """Take the prediction from a row, with the id, video and question that say what it answers.

    Without a column for the id or the video, the JSON keys above the row are used, as in {VIDEO:
    {ID: row}}.
    """
    if columns.prediction not in row.cells:
        raise row.error(f"it has no `{columns.prediction}`. Give one, or null for no answer.")
    keys = list(row.keys)
    if len(keys) > 1 and may_hold_predictions(keys[-1]):
        keys.pop()  # The row is the object in a field such as `response`.
    entry_id = row.text(columns.id) if columns.id else ""
    question = _optional_text(row, columns.question)
    if not entry_id and row.key is not None:
        entry_id = keys.pop()
    if not (entry_id or question):
        raise row.error("it has no `id` or `question_id`.")
    video = _optional_text(row, columns.video) or (keys[-1] if keys else None)
    return Entry(
        id=entry_id,
        value=row.cells[columns.prediction],
        video=video,
        question=question,
        confidence=columns.details.read_confidence(row),
        evidence=columns.details.read_evidence(row),
    )


def _read_all_rows(
    path: Path, requested_column: str | None, mapped_columns: Mapping[str, str], log: ReadLog
) -> list[Row]:
    """Read the rows of a file of predictions, and add those that cannot be read to `log`.

    `requested_column` holds the predictions, if the user named it, and `mapped_columns` has the
    other --column flags. If a table has no header of known names, its widest row is tried as one.
    """
    prediction_names = {*PREDICTION_COLUMNS, *AMBIGUOUS_COLUMNS, "response", "output", "dialog"}
    id_names = {*ID_COLUMNS, *COLUMN_NAMES["question"], *mapped_columns.values()}
    if requested_column:
        prediction_names = {requested_column, "dialog"}

    def is_record_field(name: str) -> bool:
        return name in prediction_names or (not requested_column and may_hold_predictions(name))

    shape = RecordShape(
        required_columns=[prediction_names, id_names],
        is_record_field=is_record_field,
        bare_value_column=requested_column or "prediction",
    )
    try:
        return list(read_rows(path, shape, log.add))
    except NoHeaderError as error:
        column_name = column_advice.name_in_first_row(path, error)
        if column_name is None:
            raise
        return list(read_rows(path, [{column_name}], log.add))


def _read_plain_object(path: Path) -> list[Entry]:
    """Return the entries of a JSON object that maps ids to bare values, or else an empty list.

    This is a fast path. The general reader would triple the time for AGQA's 669,207 predictions.
    """
    if path.suffix.lower() != ".json":
        return []
    with explain_read_errors(path), suppress(json.JSONDecodeError):  # It may be JSON Lines.
        document = load_document(path)
        if not isinstance(document, dict) or first_present(document, ID_COLUMNS):
            return []
        if not any(isinstance(value, (dict, list)) for value in document.values()):
            return [Entry(id=key, value=value) for key, value in members_of(document)]
    return []


def read_predictions(
    path: Path, requested_column: str | None, mapped_columns: Mapping[str, str] | None = None
) -> PredictionFile:
    """Read a file of predictions. Without `requested_column`, the column is found by its name.

    `mapped_columns` are the other values of --column.
    """
    mapped_columns = mapped_columns or {}
    # The roles prediction_from_0 and prediction_from_1 say how the options are numbered.
    numbers = [number for role, number in FIRST_OPTION_NUMBERS.items() if role in mapped_columns]
    first_number = numbers[0] if numbers else None
    if entries := _read_plain_object(path):
        first_row = Row(
            path=path, where="record 1", cells={"prediction": entries[0].value}, key=entries[0].id
        )
        return PredictionFile(path, entries, first_row, first_option_number=first_number)

    log = ReadLog()
    rows = _read_all_rows(path, requested_column, mapped_columns, log)
    _refuse_bad_rows(path, log)
    if not rows:
        raise VqaError(f"{path} holds no predictions. See docs/report.md for the layouts.")
    if "dialog" in rows[0].cells:  # AVSD's layout
        return _from_dialogues(path, rows, mapped_columns)

    chosen, rival_columns = choose_column(rows, requested_column)
    columns = _Columns(
        prediction=chosen,
        id=find_id_column(rows, mapped_columns),
        video=find_column(rows, mapped_columns.get("video"), COLUMN_NAMES["video"]),
        question=find_column(rows, mapped_columns.get("question"), COLUMN_NAMES["question"]),
        details=find_detail_columns(rows, mapped_columns),
    )
    if not (columns.id or columns.question or rows[0].key):
        raise missing_id_error(rows, chosen)
    entries = list(log.parse_each(rows, partial(_make_entry, columns=columns)))
    _refuse_bad_rows(path, log)
    return PredictionFile(
        path=path,
        entries=entries,
        first_row=rows[0],
        column=chosen,
        rival_columns=rival_columns,
        id_column=columns.id,
        first_option_number=first_number,
    )


def _refuse_bad_rows(path: Path, log: ReadLog) -> None:
    """Name all bad rows. Skipping them would leave their questions without a prediction."""
    if log.bad_row_count():
        raise VqaError(f"Some predictions in {path} cannot be read.\n{log.describe()}")

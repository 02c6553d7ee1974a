"""Reading any model's file of predictions. It is flattened and mapped as a file of questions is."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from vqa.common.console import warn
from vqa.common.errors import VqaError, list_first_few
from vqa.datasets import column_advice
from vqa.datasets.column_names import COLUMN_NAMES
from vqa.datasets.column_paths import (
    UnknownColumnError,
    add_column,
    choice_error,
    describe_row,
    normalise_path,
    values_by_path,
)
from vqa.datasets.files.reader import read_rows
from vqa.datasets.files.record_shapes import RecordShape
from vqa.datasets.files.rows import Row, first_present
from vqa.datasets.files.table_rows import NoHeaderError
from vqa.datasets.read_log import ReadLog
from vqa.datasets.records import normalise_video_path, shortest_names

_ID_COLUMNS = ("question_id", "qid", "key", "id", "name", "image_id", "q_uid", "parent_id")
_PREDICTION_COLUMNS = ("prediction", "pred", "predicted", "predicted_answer")
_AMBIGUOUS_COLUMNS = ("answer", "caption")  # They may hold either predictions or gold answers.
_LIKELY_PREDICTION_COLUMN = re.compile(
    r"pred|respon|resps|output|generat|hypoth|guess|completion|reply|model_ans|^text$"
)
_OPTIONAL_COLUMNS = ("confidence", "evidence")  # They say more about a prediction.
_ANNOTATION_COLUMNS = {*_ID_COLUMNS, "", "gt", "gold", *chain(*COLUMN_NAMES.values())}
COLUMN_REMEDY = "Say which with --column prediction=NAME."
# Each of these roles is `prediction`, and also gives the number of the first option.
FIRST_OPTION_NUMBERS = {"prediction_from_0": 0, "prediction_from_1": 1}
PREDICTION_ROLES = ("prediction", "prediction_id", *FIRST_OPTION_NUMBERS)


class Entry(NamedTuple):
    """One prediction, with whatever its file gives to say which record it answers."""

    id: str  # empty if the file gives none
    value: Any
    video: str | None = None
    question: str | None = None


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


def _may_hold_predictions(name: str) -> bool:
    if any(word in name for word in _OPTIONAL_COLUMNS):
        return False
    return name in _AMBIGUOUS_COLUMNS or bool(_LIKELY_PREDICTION_COLUMN.search(name))


def _guess_prediction_column(first_row: Row, columns: Sequence[str]) -> str:
    """Return the one column whose name suggests predictions. Raise unless there is exactly one."""
    candidates = [name for name in columns if name in _PREDICTION_COLUMNS]
    candidates = candidates or list(filter(_may_hold_predictions, columns))
    if len(candidates) == 1:
        return candidates[0]
    if candidates:
        problem = f"{' and '.join(candidates)} could each be the predictions."
    else:
        problem = "no column has a name that suggests predictions."
        candidates = [path for path in values_by_path(first_row) if not path.startswith("@")]
        candidates = [path for path in candidates if path not in _ID_COLUMNS][:12]
    readings = [{"prediction": name} for name in candidates]
    raise choice_error(f"In {first_row.path}, {problem} {COLUMN_REMEDY}", first_row, readings)


def _choose_column(
    rows: Sequence[Row], requested_column: str | None
) -> tuple[str, tuple[str, ...]]:
    """Return the column of predictions and, if it is only a guess, the others that it might be."""
    if requested_column:
        if not add_column(rows, requested_column):
            raise UnknownColumnError("prediction", requested_column, rows[0])
        return requested_column, ()
    columns = list(dict.fromkeys(name for row in rows for name in row.cells))
    chosen = _guess_prediction_column(rows[0], columns)
    used = {chosen, *_ID_COLUMNS, *_OPTIONAL_COLUMNS, *COLUMN_NAMES["question"]}
    unused = [name for name in columns if name not in used and name not in COLUMN_NAMES["video"]]
    if unused:
        warn(
            f"{rows[0].path}: the predictions are read from `{chosen}`, not from "
            f"{list_first_few(unused)}."
        )
    if chosen in _PREDICTION_COLUMNS:
        return chosen, ()
    return chosen, tuple(name for name in unused if name not in _ANNOTATION_COLUMNS)


def _find_column(rows: Sequence[Row], mapped_path: str | None, names: Sequence[str]) -> str | None:
    """Return the mapped column if the file has it, or else one with a usual name.

    The name may also be inside an object, as in doc.question_id.
    """
    if mapped_path and add_column(rows, mapped_path):
        return mapped_path
    paths = [path for row in rows[: column_advice.SAMPLED_ROWS] for path in values_by_path(row)]
    if name := first_present(paths, names):
        return name
    for name in names:
        for path in paths:
            if path.endswith(f".{name}") and add_column(rows, normalise_path(path)):
                return normalise_path(path)
    return None


def _dialogue_turns(row: Row) -> list[dict[str, Any]]:
    """Return the turns of a row in AVSD's layout, after checking that the last has an answer."""
    turns = row.cells.get("dialog")
    last_turn = turns[-1] if isinstance(turns, list) and turns else None
    if not (isinstance(last_turn, dict) and "answer" in last_turn):
        raise row.error("`dialog` should be a list of turns whose last has an answer.")
    return row.cells["dialog"]


def _from_dialogues(path: Path, rows: Sequence[Row]) -> PredictionFile:
    """Read AVSD's layout. A dialogue's id is its video and the index of its last turn."""
    dialogues = [_dialogue_turns(row) for row in rows]
    video_paths = [normalise_video_path(row.name("image_id")) for row in rows]
    video_names = shortest_names(video_paths)
    entries = [
        Entry(f"{video_names[video_path]}_{len(turns) - 1}", turns[-1]["answer"])
        for video_path, turns in zip(video_paths, dialogues, strict=True)
    ]
    if any(len(turns) > 1 for turns in dialogues):
        return PredictionFile(path, entries, rows[0])
    questions = tuple(turns[-1].get("question") for turns in dialogues)
    return PredictionFile(path, entries, rows[0], lone_questions=questions)


class _Columns(NamedTuple):
    """The columns of a file of predictions. None means that there is none."""

    prediction: str
    id: str | None
    video: str | None
    question: str | None


def _optional_text(row: Row, column_name: str | None) -> str | None:
    """Return the text in a column that only helps to match a row, if it holds a plain value."""
    value = row.cells.get(column_name or "")
    if value is None or isinstance(value, list | dict):
        return None
    return " ".join(str(value).split()) or None


def _make_entry(row: Row, columns: _Columns) -> Entry:
    """Take the prediction from a row. Keys above the row stand in for its id and its video."""
    if columns.prediction not in row.cells:
        raise row.error(f"it has no `{columns.prediction}`. Give one, or null for no answer.")
    keys = list(row.keys)
    if len(keys) > 1 and _may_hold_predictions(keys[-1]):
        keys.pop()  # The row is the object in a field such as `response`.
    entry_id = row.text(columns.id) if columns.id else ""
    question = _optional_text(row, columns.question)
    if not entry_id and row.key is not None:
        entry_id = keys.pop()
    if not (entry_id or question):
        raise row.error("it has no `id` or `question_id`.")
    video = _optional_text(row, columns.video) or (keys[-1] if keys else None)
    return Entry(entry_id, row.cells[columns.prediction], video, question)


def _find_id_column(rows: Sequence[Row], mapped_columns: Mapping[str, str]) -> str | None:
    """Return the column of ids, or None if the rows are keyed by id or have none."""
    if path := mapped_columns.get("prediction_id"):
        if not add_column(rows, path):
            raise UnknownColumnError("prediction_id", path, rows[0])
        return path
    is_keyed_by_id = rows[0].key is not None and (
        len(rows) == 1 or len({row.keys for row in rows}) > 1
    )
    return _find_column(rows, mapped_columns.get("id"), () if is_keyed_by_id else _ID_COLUMNS)


def _missing_id_error(rows: Sequence[Row], prediction_column: str) -> VqaError:
    """Return the refusal of a file without ids, with a flag for each column of distinct values."""
    readings = [
        {"prediction_id": path}
        for path, values in column_advice.sample_columns(rows).items()
        if len(set(map(str, values))) == len(values) and normalise_path(path) != prediction_column
    ]
    problem = f"{rows[0].path} has no `id` or `question_id`."
    if not readings:
        return VqaError(f"{problem} {describe_row(rows[0])}\nGive each prediction its id.")
    return choice_error(problem, rows[0], readings)


def _read_all_rows(
    path: Path, requested_column: str | None, mapped_columns: Mapping[str, str], log: ReadLog
) -> list[Row]:
    """Read a file's rows. A table whose header is not recognised is read by its widest row."""
    own_names = {*_PREDICTION_COLUMNS, *_AMBIGUOUS_COLUMNS, "response", "output", "dialog"}
    id_names = {*_ID_COLUMNS, *COLUMN_NAMES["question"], *mapped_columns.values()}
    if requested_column:
        own_names = {requested_column, "dialog"}

    def is_record_field(name: str) -> bool:
        return name in own_names or (not requested_column and _may_hold_predictions(name))

    shape = RecordShape([own_names, id_names], is_record_field, requested_column or "prediction")
    try:
        return list(read_rows(path, shape, log.add))
    except NoHeaderError as error:
        column_name = column_advice.name_in_first_row(path, error)
        if column_name is None:
            raise
        return list(read_rows(path, [{column_name}], log.add))


def read_predictions(
    path: Path, requested_column: str | None, mapped_columns: Mapping[str, str] | None = None
) -> PredictionFile:
    """Read a file of predictions. Without `requested_column`, the column is found by its name.

    `mapped_columns` are the other values of --column.
    """
    mapped_columns = mapped_columns or {}
    log = ReadLog()
    rows = _read_all_rows(path, requested_column, mapped_columns, log)
    _refuse_bad_rows(path, log)
    if not rows:
        raise VqaError(f"{path} holds no predictions. See docs/report.md for the layouts.")
    if "dialog" in rows[0].cells:
        return _from_dialogues(path, rows)

    chosen, rival_columns = _choose_column(rows, requested_column)
    columns = _Columns(
        prediction=chosen,
        id=_find_id_column(rows, mapped_columns),
        video=_find_column(rows, mapped_columns.get("video"), COLUMN_NAMES["video"]),
        question=_find_column(rows, mapped_columns.get("question"), COLUMN_NAMES["question"]),
    )
    if not (columns.id or columns.question or rows[0].key):
        raise _missing_id_error(rows, chosen)
    entries = list(log.parse_each(rows, partial(_make_entry, columns=columns)))
    _refuse_bad_rows(path, log)
    numbers = [number for role, number in FIRST_OPTION_NUMBERS.items() if role in mapped_columns]
    first_number = numbers[0] if numbers else None
    return PredictionFile(path, entries, rows[0], chosen, rival_columns, columns.id, first_number)


def _refuse_bad_rows(path: Path, log: ReadLog) -> None:
    """Name all bad rows. Skipping them would leave their questions without a prediction."""
    if log.bad_row_count():
        raise VqaError(f"Some predictions in {path} cannot be read.\n{log.describe()}")

"""Reading any model's file of predictions, in the layouts that docs/report.md lists."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from vqa.common.console import warn
from vqa.common.errors import VqaError, list_first_few
from vqa.datasets import sheet_columns
from vqa.datasets.files.reader import read_rows
from vqa.datasets.files.rows import Row, explain_read_errors, first_present, normalise_column_name
from vqa.datasets.records import normalise_video_path, shortest_names

_ID_COLUMNS = ("question_id", "qid", "key", "id", "name", "image_id")
_PREDICTION_COLUMNS = ("prediction", "pred", "predicted", "predicted_answer")
_AMBIGUOUS_COLUMNS = ("answer", "caption")  # They may hold either predictions or gold answers.
_LIKELY_PREDICTION_COLUMN = re.compile(
    r"pred|respon|output|generat|hypoth|guess|completion|reply|model_ans|^text$"
)
_ANNOTATION_COLUMNS = {*_ID_COLUMNS, "", "gt", "gold", *chain(*sheet_columns.COLUMN_NAMES.values())}
COLUMN_REMEDY = "Say which with --column prediction=NAME."


class Entry(NamedTuple):
    """One prediction, as its file gives it."""

    id: str
    value: Any


@dataclass(frozen=True)
class PredictionFile:
    path: Path
    entries: list[Entry]
    column: str | None = None  # the column that the predictions were read from
    rival_columns: tuple[str, ...] = ()  # columns that might have been meant instead
    # Each entry's question, if the file gives nothing but the last turn of every dialogue.
    lone_questions: tuple[str | None, ...] = ()


class _JsonObject(dict[str, Any]):
    """A JSON object that keeps all its pairs, so that a repeated id can be reported."""

    def __init__(self, pairs: list[tuple[str, Any]]) -> None:
        super().__init__(pairs)
        self.pairs = pairs


def _guess_prediction_column(path: Path, columns: Sequence[str]) -> str:
    """Return the one column whose name suggests predictions. Raise unless there is exactly one."""
    candidates = [name for name in columns if name in _PREDICTION_COLUMNS]
    if not candidates:
        candidates = [
            name
            for name in columns
            if name in _AMBIGUOUS_COLUMNS or _LIKELY_PREDICTION_COLUMN.search(name)
        ]
    if not candidates:
        raise VqaError(
            f"In {path}, none of the columns ({list_first_few(columns, 12)}) has a name that "
            f"suggests predictions. {COLUMN_REMEDY}"
        )
    if len(candidates) > 1:
        raise VqaError(
            f"In {path}, {' and '.join(candidates)} could each be the predictions. {COLUMN_REMEDY}"
        )
    return candidates[0]


def _choose_column(
    path: Path, rows: Sequence[Row], requested_column: str | None
) -> tuple[str, tuple[str, ...]]:
    """Return the column of predictions and, if it is only a guess, the others that it might be."""
    columns = list(dict.fromkeys(name for row in rows for name in row.cells))
    if requested_column:
        if requested_column not in columns:
            raise VqaError(
                f"{path} has no column {requested_column}; it has {list_first_few(columns, 12)}."
            )
        return requested_column, ()
    chosen = _guess_prediction_column(path, columns)
    unused = [name for name in columns if name != chosen and name not in _ID_COLUMNS]
    if unused:
        warn(
            f"{path}: the predictions are read from `{chosen}`, not from {list_first_few(unused)}."
        )
    if chosen in _PREDICTION_COLUMNS:
        return chosen, ()
    return chosen, tuple(name for name in unused if name not in _ANNOTATION_COLUMNS)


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
        return PredictionFile(path, entries)
    questions = tuple(turns[-1].get("question") for turns in dialogues)
    return PredictionFile(path, entries, lone_questions=questions)


def _row_id(row: Row) -> str:
    """Return the JSON key that the row was stored under, or else the text of its id column."""
    if row.key is not None:
        return row.key
    id_column = first_present(row.cells, _ID_COLUMNS)
    if id_column is None:
        raise row.error("it has no `id` or `question_id`.")
    return row.text(id_column)


def _from_rows(path: Path, rows: Sequence[Row], requested_column: str | None) -> PredictionFile:
    """Take an id and a prediction from each row."""
    if not rows:
        raise VqaError(f"{path} holds no predictions. See docs/report.md for the layouts.")
    if "dialog" in rows[0].cells:
        return _from_dialogues(path, rows)
    chosen, rival_columns = _choose_column(path, rows, requested_column)
    entries = []
    for row in rows:
        row_id = _row_id(row)
        if chosen not in row.cells:
            raise row.error(f"it has no `{chosen}`. Give one, or null for no answer.")
        entries.append(Entry(row_id, row.cells[chosen]))
    return PredictionFile(path, entries, chosen, rival_columns)


def _json_row(path: Path, position: str | int, value: Any, key: str | None = None) -> Row:
    """Turn a JSON object into a row. `position` is how errors refer to it."""
    if not isinstance(value, dict):
        raise VqaError(f"{path}, record {position}: expected an object. See docs/report.md.")
    cells = {normalise_column_name(name): cell for name, cell in value.items()}
    return Row(path, f"record {position}", cells, key)


def _from_object_by_id(
    path: Path, document: _JsonObject, requested_column: str | None
) -> PredictionFile:
    """Read a JSON object that maps each id to a prediction, or to an object that holds one."""
    if not any(isinstance(value, dict) for value in document.values()):
        return PredictionFile(path, [Entry(*pair) for pair in document.pairs])
    rows = []
    for record_id, value in document.pairs:
        cells = value if isinstance(value, dict) else {requested_column or "prediction": value}
        rows.append(_json_row(path, record_id, cells, key=record_id))
    return _from_rows(path, rows, requested_column)


def _read_json(path: Path, requested_column: str | None) -> PredictionFile:
    """Read a .json file: an object by id, a list of objects, or AVSD's {"dialogs": [...]}."""
    with explain_read_errors(path):
        document = json.loads(path.read_text(encoding="utf-8-sig"), object_pairs_hook=_JsonObject)
    if isinstance(document, _JsonObject):
        if "dialogs" not in document:
            return _from_object_by_id(path, document, requested_column)
        document = document["dialogs"]
    items = document if isinstance(document, list) else []
    rows = [_json_row(path, position, item) for position, item in enumerate(items, 1)]
    return _from_rows(path, rows, requested_column)


def read_predictions(path: Path, requested_column: str | None) -> PredictionFile:
    """Read a file of predictions. Without `requested_column`, the column is found by its name."""
    if path.suffix.lower() == ".json":
        return _read_json(path, requested_column)
    # These names tell the reader which row of a sheet is its header.
    header_names = {*_PREDICTION_COLUMNS, *_AMBIGUOUS_COLUMNS, *_ID_COLUMNS}
    header_names |= {"response", "output", "dialog"}
    if requested_column:
        header_names.add(requested_column)
    rows = list(read_rows(path, [header_names, _ID_COLUMNS]))
    return _from_rows(path, rows, requested_column)

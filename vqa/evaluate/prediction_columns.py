"""Finding the columns of a file of predictions."""

import re
from collections.abc import Mapping, Sequence
from itertools import chain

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
from vqa.datasets.evidence_columns import EVIDENCE_ROLES
from vqa.datasets.files.rows import Row, first_present

ID_COLUMNS = ("question_id", "qid", "key", "id", "name", "image_id", "q_uid", "parent_id")
PREDICTION_COLUMNS = ("prediction", "pred", "predicted", "predicted_answer")
AMBIGUOUS_COLUMNS = ("answer", "caption")  # They may hold either predictions or gold answers.
_LIKELY_PREDICTION_COLUMN = re.compile(
    r"pred|respon|resps|output|generat|hypoth|guess|completion|reply|model_ans|^text$"
)
_OPTIONAL_COLUMNS = ("confidence", "evidence")  # They say more about a prediction.
_ANNOTATION_COLUMNS = {*ID_COLUMNS, "", "gt", "gold", *chain(*COLUMN_NAMES.values())}
COLUMN_REMEDY = "Say which with --column prediction=NAME."


def may_hold_predictions(name: str) -> bool:
    if any(word in name for word in _OPTIONAL_COLUMNS):
        return False
    return name in AMBIGUOUS_COLUMNS or bool(_LIKELY_PREDICTION_COLUMN.search(name))


def _guess_prediction_column(first_row: Row, columns: Sequence[str]) -> str:
    """Return the one column whose name suggests predictions. Raise unless there is exactly one."""
    candidates = [name for name in columns if name in PREDICTION_COLUMNS]
    candidates = candidates or list(filter(may_hold_predictions, columns))
    if len(candidates) == 1:
        return candidates[0]
    if candidates:
        problem = f"{' and '.join(candidates)} could each be the predictions."
    else:
        problem = "no column has a name that suggests predictions."
        candidates = [path for path in values_by_path(first_row) if not path.startswith("@")]
        candidates = [path for path in candidates if path not in ID_COLUMNS][:12]
    readings = [{"prediction": name} for name in candidates]
    raise choice_error(f"In {first_row.path}, {problem} {COLUMN_REMEDY}", first_row, readings)


def choose_column(rows: Sequence[Row], requested_column: str | None) -> tuple[str, tuple[str, ...]]:
    """Return the column of predictions and, if it is only a guess, the others that it might be."""
    if requested_column:
        if not add_column(rows, requested_column):
            raise UnknownColumnError("prediction", requested_column, rows[0])
        return requested_column, ()
    columns = list(dict.fromkeys(name for row in rows for name in row.cells))
    chosen = _guess_prediction_column(rows[0], columns)
    used = {chosen, *ID_COLUMNS, *_OPTIONAL_COLUMNS, *EVIDENCE_ROLES, *COLUMN_NAMES["question"]}
    unused = [name for name in columns if name not in used and name not in COLUMN_NAMES["video"]]
    if unused:
        warn(
            f"{rows[0].path}: the predictions are read from `{chosen}`, not from "
            f"{list_first_few(unused)}."
        )
    if chosen in PREDICTION_COLUMNS:
        return chosen, ()
    return chosen, tuple(name for name in unused if name not in _ANNOTATION_COLUMNS)


def find_column(rows: Sequence[Row], mapped_path: str | None, names: Sequence[str]) -> str | None:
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


def find_id_column(rows: Sequence[Row], mapped_columns: Mapping[str, str]) -> str | None:
    """Return the column of ids, or None if the rows are keyed by id or have none."""
    if path := mapped_columns.get("prediction_id"):
        if not add_column(rows, path):
            raise UnknownColumnError("prediction_id", path, rows[0])
        return path
    is_keyed_by_id = rows[0].key is not None and (
        len(rows) == 1 or len({row.keys for row in rows}) > 1
    )
    return find_column(rows, mapped_columns.get("id"), () if is_keyed_by_id else ID_COLUMNS)


def missing_id_error(rows: Sequence[Row], prediction_column: str) -> VqaError:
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

"""Joining a file that holds only answers, by id, with the file of questions beside it."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from vqa.common.errors import VqaError
from vqa.datasets.column_advice import SAMPLED_ROWS
from vqa.datasets.column_names import COLUMN_NAMES, accepted_names
from vqa.datasets.column_paths import follow_path, normalise_path, values_by_path
from vqa.datasets.files.reader import ANNOTATION_SUFFIXES, read_rows
from vqa.datasets.files.record_shapes import RecordShape
from vqa.datasets.files.rows import Row, first_present, normalise_column_name
from vqa.datasets.read_options import ReadOptions
from vqa.datasets.records import split_named_by

_ANSWER_WORDS = {"answer", "answers", "solution", "solutions", "labels", "gt"}
_NEUTRAL_WORDS = {"subset", "gold", "correct", "key", "public"}
_MAX_SIBLINGS = 50


@dataclass(frozen=True)
class JoinedFiles:
    """A file of answers, and the file with their questions."""

    answers_path: Path
    questions_path: Path
    id_path: str  # where a question's row has the id that the answers use
    answers_by_id: dict[str, dict[str, Any]]  # the cells of each answer's row
    reading: ReadOptions

    def join(self, row: Row) -> Row:
        """Add its answer to a question's row. Without a video column, the id names the video."""
        question_id = str(follow_path(row, self.id_path))
        row.cells = row.cells | self.answers_by_id.get(question_id, {})
        row.cells["question_id"] = question_id
        if not first_present(row.cells, accepted_names("video", self.reading)):
            row.cells["video"] = question_id
            if self.id_path not in COLUMN_NAMES["id"]:
                row.cells.pop(self.id_path, None)  # Avoids a warning of an unused column.
        return row


def is_named_as_answers(path: Path, questions_path: Path | None = None) -> bool:
    """Return whether a file is named as right answers: test_answers is, and llava_answers is not.

    Any other word in the name must be a split, a neutral word, or in the name of `questions_path`.
    """
    words = set(normalise_column_name(path.stem).split("_"))
    if questions_path:
        words -= set(normalise_column_name(questions_path.stem).split("_"))
    other_words = words - _ANSWER_WORDS - _NEUTRAL_WORDS
    return bool(words & _ANSWER_WORDS) and all(map(split_named_by, other_words))


def join_with_questions(answers_path: Path, reading: ReadOptions) -> JoinedFiles | None:
    """Find the one file beside a file of answers that has a question for each of them."""
    answers_by_id = _read_answers(answers_path, reading)
    if not answers_by_id:
        return None
    joins = [
        joined
        for path in _siblings(answers_path)
        if (joined := _join(answers_path, answers_by_id, path, reading))
    ]
    if len(joins) > 1:
        raise VqaError(
            f"{joins[0].questions_path} and {joins[1].questions_path} could each hold the "
            f"questions for {answers_path}. Move the wrong one to another folder."
        )
    return joins[0] if joins else None


def join_with_answers(questions_path: Path, reading: ReadOptions) -> JoinedFiles | None:
    """Pair a file of questions with the answers beside it. Return None unless one file matches."""
    joins = []
    for path in _siblings(questions_path):
        if is_named_as_answers(path, questions_path):
            joins.append(_join(path, _read_answers(path, reading), questions_path, reading))
    fitting_joins = [joined for joined in joins if joined]
    return fitting_joins[0] if len(fitting_joins) == 1 else None


def _siblings(path: Path) -> list[Path]:
    """List the other annotation files in a file's folder, unless there are too many to read."""
    paths = [
        sibling
        for sibling in sorted(path.parent.iterdir())
        if sibling.suffix.lower() in ANNOTATION_SUFFIXES and sibling.name != path.name
    ]
    return paths if len(paths) <= _MAX_SIBLINGS else []


def _read_answers(path: Path, reading: ReadOptions) -> dict[str, dict[str, Any]]:
    """Return the cells of each answer by its id, or nothing if the file holds something else."""
    answer_names = accepted_names("answer", reading)
    id_names = [*accepted_names("id", reading), "q_uid", "uid"]
    shape = RecordShape(
        required_columns=[answer_names, id_names],
        is_record_field=answer_names.__contains__,
        bare_value_column="answer",
    )
    answers_by_id: dict[str, dict[str, Any]] = {}
    with suppress(VqaError):
        for row in read_rows(path, shape):
            # Reverse alphabetical order is repeatable, and tries `question_id` before `id`.
            id_column = first_present(row.cells, sorted(id_names, reverse=True))
            answer_id = row.optional_text(id_column) if id_column else row.key
            has_question = first_present(row.cells, accepted_names("question", reading))
            if answer_id is None or has_question or answer_id in answers_by_id:
                return {}
            answers_by_id[answer_id] = row.cells
        return answers_by_id
    return {}


def _join(
    answers_path: Path,
    answers_by_id: dict[str, dict[str, Any]],
    questions_path: Path,
    reading: ReadOptions,
) -> JoinedFiles | None:
    """Pair a file of answers with a file of questions, or return None if they do not match.

    They match if a column of the questions has no repeats, and includes every answer's id.
    """
    rows = list(_unanswered_questions(questions_path, reading))
    if not (rows and answers_by_id):
        return None
    # Every column and JSON key of the questions is a candidate for the id.
    paths = [normalise_path(path) for path in values_by_path(rows[0])]
    # Where row numbers and ids both fit, the ids are meant.
    paths.sort(key=lambda path: path not in COLUMN_NAMES["id"])
    for id_path in paths:
        ids = {str(follow_path(row, id_path)) for row in rows}
        if len(ids) == len(rows) and ids.issuperset(answers_by_id):
            return JoinedFiles(
                answers_path=answers_path,
                questions_path=questions_path,
                id_path=id_path,
                answers_by_id=answers_by_id,
                reading=reading,
            )
    return None


def _unanswered_questions(path: Path, reading: ReadOptions) -> Iterator[Row]:
    """Yield a file's rows if they are questions, without any answers or predictions."""
    question_names = accepted_names("question", reading)
    answer_names = {*COLUMN_NAMES["answer"], "prediction", "pred", "response"}
    with suppress(VqaError):
        rows = read_rows(path, [question_names], on_bad_row=lambda error: None)
        first_rows = list(islice(rows, SAMPLED_ROWS))
        has_answers = any(first_present(row.cells, answer_names) for row in first_rows)
        if not has_answers and any(first_present(row.cells, question_names) for row in first_rows):
            yield from first_rows
            yield from rows

"""ActivityNet-QA (Yu et al. 2019): questions in SPLIT_q.json, and answers in SPLIT_a.json."""

from functools import partial
from pathlib import Path

from vqa.datasets.benchmark import Answered, Benchmark
from vqa.datasets.files.reader import read_rows
from vqa.datasets.files.rows import Row
from vqa.datasets.records import Question, video_id_from_path
from vqa.datasets.source import AnnotationFile, AnnotationSource, SplitRecords

COMPANIONS = r"(train|val|test)_a\.json"
_QUESTION_FIELDS = {"video_name", "question", "question_id"}
# In the order of the numbers that the answers' file gives them.
_QUESTION_TYPES = (
    "motion",
    "spatial",
    "temporal",
    "yes/no",
    "colour",
    "object",
    "location",
    "number",
    "other",
)


def recognise(file: AnnotationFile) -> list[AnnotationSource]:
    """Return a source if this is an ActivityNet-QA file of questions, or else an empty list."""
    if not (file.has_columns(*_QUESTION_FIELDS) and file.path.stem.lower().endswith("_q")):
        return []
    answers_path = _find_answers_file(file.path)
    has_extra_fields = set(file.first_row.cells) != _QUESTION_FIELDS
    if has_extra_fields and (file.has_columns("answer") or answers_path is None):
        return []  # It is a user's own file that happens to have these fields.
    read = partial(_read_questions, file, answers_path)
    companions = (answers_path,) if answers_path else ()
    return [
        AnnotationSource(dataset="activitynet-qa", path=file.path, read=read, companions=companions)
    ]


def _find_answers_file(questions_path: Path) -> Path | None:
    """Return the SPLIT_a.json beside a SPLIT_q.json, or None if there is none."""
    letter = "a" if questions_path.stem.endswith("q") else "A"
    answers_path = questions_path.with_stem(questions_path.stem[:-1] + letter)
    return answers_path if answers_path.is_file() else None


def _read_questions(file: AnnotationFile, answers_path: Path | None) -> SplitRecords:
    """Return each question joined with its answer by id, or unlabelled if there are no answers."""
    answer_rows = _read_answer_rows(answers_path) if answers_path else {}
    parse = partial(_parse_question, answers_path=answers_path, answer_rows=answer_rows)
    return file.parse_rows(parse)


def _parse_question(row: Row, answers_path: Path | None, answer_rows: dict[str, Row]) -> Question:
    """Build a question from its row, with its answer from `answer_rows`, which is keyed by id.

    `answers_path` is the file of those rows, or None if the questions are unlabelled.
    """
    question_id = row.text("question_id")
    answer_row = answer_rows.get(question_id)
    if answers_path and answer_row is None:
        raise row.error(
            f"{answers_path.name} has no answer to {question_id}. Use the two files of one release."
        )
    youtube_id = video_id_from_path(row.name("video_name"))
    return Question(
        id=question_id,
        video=f"v_{youtube_id}",
        question=row.text("question"),
        answer=answer_row.text("answer") if answer_row else None,
        alias=youtube_id,  # another name that the video's file may have
        tags=_read_tags(answer_row) if answer_row else {},
    )


def _read_answer_rows(path: Path) -> dict[str, Row]:
    """Return the rows of an answers' file by question id. Refuse two different rows for one id."""
    rows: dict[str, Row] = {}
    for row in read_rows(path, [{"answer"}, {"question_id"}]):  # the two required columns
        question_id = row.text("question_id")
        first_row = rows.setdefault(question_id, row)
        if first_row.cells != row.cells:
            raise row.error(f"{question_id} has two answers. Use the official file.")
    return rows


def _read_tags(answer_row: Row) -> dict[str, list[str]]:
    """Return the question's type as a tag. The answer's row gives it as a number, if at all."""
    type_index = answer_row.optional_index("type", len(_QUESTION_TYPES))
    if type_index is None:
        return {}
    return {"type": [_QUESTION_TYPES[type_index]]}


def _submission(answered: Answered) -> list[dict[str, str]]:
    """Lay predictions out for the official scorer. A missing prediction becomes an empty text."""
    return [
        {"question_id": question.id, "answer": prediction or ""}
        for question, prediction in answered
    ]


BENCHMARKS = {"activitynet-qa": Benchmark(submission=_submission)}

"""NExT-QA (Xiao et al. 2021), multiple choice."""

from functools import partial

from vqa.datasets.benchmark import Answered, Benchmark
from vqa.datasets.files.rows import Row
from vqa.datasets.records import Question, video_id_from_path
from vqa.datasets.source import AnnotationFile, AnnotationSource

_OPTION_COLUMNS = ("a0", "a1", "a2", "a3", "a4")
# The official scorer merges TP into TN, and also reports causal, temporal and descriptive totals.
GROUPS_BY_TYPE = {
    "CH": ("CH", "C"),
    "CW": ("CW", "C"),
    "TC": ("TC", "T"),
    "TN": ("TN", "T"),
    "TP": ("TN", "T"),
    "DC": ("DC", "D"),
    "DL": ("DL", "D"),
    "DO": ("DO", "D"),
}


def recognise(file: AnnotationFile) -> list[AnnotationSource]:
    """Return a source if the file has NExT-QA's columns, or else an empty list."""
    if not file.has_columns("video", "frame_count", "qid", "a0", "a4"):
        return []
    read = partial(file.parse_rows, _parse_question)
    return [AnnotationSource(dataset="nextqa", path=file.path, read=read)]


def _parse_question(row: Row) -> Question:
    """Build the multiple-choice question in a row of a NExT-QA file."""
    video = video_id_from_path(row.name("video"))
    question_type = row.optional_text("type")
    return Question(
        id=f"{video}_{row.text('qid')}",  # `qid` is unique only within a video.
        video=video,
        question=row.text("question"),
        options=tuple(row.text(name) for name in _OPTION_COLUMNS),
        choice=row.optional_index("answer", len(_OPTION_COLUMNS)),
        tags={"type": [question_type.upper()]} if question_type else {},
    )


def _submission(answered: Answered) -> dict[str, dict[str, int | None]]:
    """Lay predictions out for the official scorer: by id, each beside the right option's index."""
    return {
        question.id: {"prediction": prediction, "answer": question.choice}
        for question, prediction in answered
    }


BENCHMARKS = {"nextqa": Benchmark(submission=_submission)}

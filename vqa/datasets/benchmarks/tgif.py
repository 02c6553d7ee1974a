"""TGIF-QA (Jang et al. 2017): the tasks action, transition and frameqa.

Despite its name, the column `vid_id` is the question's id: its task and a number, as in ACTION4.
"""

from functools import partial
from string import digits

from vqa.datasets.benchmark import Benchmark, fixed_accuracies
from vqa.datasets.files.rows import NotAnnotationsError, Row
from vqa.datasets.records import Question, video_id_from_path
from vqa.datasets.source import AnnotationFile, AnnotationSource

_TASK_BY_ID_PREFIX = {
    "ACTION": "action",
    "TRANS": "transition",
    "FRAMEQA": "frameqa",
    "COUNT": "count",
}
_FRAMEQA_TYPES = {"0": "object", "1": "number", "2": "colour", "3": "location"}
_OPTION_COLUMNS = ("a1", "a2", "a3", "a4", "a5")
_PUBLISHED_ACCURACIES = {  # DSR's Table 2
    "tgif-action": {"HCRN": 75.0, "ClipBERT": 82.4, "DSR": 81.7},
    "tgif-transition": {"HCRN": 81.4, "ClipBERT": 87.3, "DSR": 87.6},
    "tgif-frameqa": {"HCRN": 55.9, "ClipBERT": 58.8, "DSR": 58.3},
}


def recognise(file: AnnotationFile) -> list[AnnotationSource]:
    """Return a source if this is a TGIF-QA file, or else an empty list. Refuse the count task."""
    if not file.has_columns("gif_name", "question", "vid_id"):
        return []
    # `vid_id` is the question's id: its task and a number, as in ACTION4.
    first_question_id = file.first_row.optional_text("vid_id") or ""
    task = _TASK_BY_ID_PREFIX.get(first_question_id.upper().rstrip(digits))
    if task is None:
        return []
    if task == "count":
        raise NotAnnotationsError(
            f"{file.path} is TGIF-QA's count task, a regression that neither model does. Use the "
            "action, transition or frameqa files."
        )
    parse = _parse_frameqa if task == "frameqa" else _parse_multiple_choice
    read = partial(file.parse_rows, parse)
    return [AnnotationSource(dataset=f"tgif-{task}", path=file.path, read=read)]


def _parse_frameqa(row: Row) -> Question:
    """Build an open-ended question of the frameqa task."""
    question_type = _FRAMEQA_TYPES.get(row.optional_text("type") or "")
    return Question(
        id=row.text("vid_id"),  # Despite its name, this is the question's id.
        video=video_id_from_path(row.name("gif_name")),
        question=row.text("question"),
        answer=row.optional_text("answer"),
        tags={"type": [question_type]} if question_type else {},
    )


def _parse_multiple_choice(row: Row) -> Question:
    """Build a multiple-choice question of the action or the transition task."""
    return Question(
        id=row.text("vid_id"),  # Despite its name, this is the question's id.
        video=video_id_from_path(row.name("gif_name")),
        question=row.text("question"),
        options=tuple(row.text(name) for name in _OPTION_COLUMNS),
        choice=row.optional_index("answer", len(_OPTION_COLUMNS)),
    )


BENCHMARKS = {
    name: Benchmark(figures=fixed_accuracies(accuracies))
    for name, accuracies in _PUBLISHED_ACCURACIES.items()
}

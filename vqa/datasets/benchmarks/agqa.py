"""AGQA (Grunde-McLaughlin et al. 2021), as JSON keyed by question id or as CSV."""

from functools import partial
from typing import Any

from vqa.datasets.benchmark import Benchmark, Figures, Result
from vqa.datasets.files.rows import Row, whole_number
from vqa.datasets.records import Question, video_id_from_path
from vqa.datasets.source import AnnotationFile, AnnotationSource

_TAG_FIELDS = ("ans_type", "semantic", "structural", "steps", "novel_comp", "more_steps")
_ZERO_OR_ONE_FIELDS = ("novel_comp", "more_steps")
_UNTAGGED_FIELDS = {"question", "answer", "video_id", "local", "program", "sg_grounding"}
_CSV_COLUMNS = ("key", "question", "vid_id", "gif_name", "description")
_SUBSET_BY_NAME_ENDING = {"compo": "novel_comp", "steps_templ": "more_steps"}

# DSR's Table 1, in percent.
_METRICS = ("binary", "open", "accuracy")
_PUBLISHED = {
    "balanced": {
        "HCRN": (58.11, 37.18, 47.42),
        "ClipBERT": (63.83, 48.54, 53.03),
        "DSR": (65.92, 49.54, 54.36),
    },
    "novel_comp": {
        "HCRN": (43.40, 23.72, 36.06),
        "ClipBERT": (53.87, 36.45, 40.82),
        "DSR": (59.57, 38.73, 43.96),
    },
    "more_steps": {
        "HCRN": (42.46, 34.81, 38.00),
        "ClipBERT": (42.93, 45.93, 45.32),
        "DSR": (47.79, 48.08, 48.02),
    },
}
_MIN_TEST_QUESTIONS = 10_000
_AGQA_2_TEST_QUESTIONS = 669_207


def recognise(file: AnnotationFile) -> list[AnnotationSource]:
    """Return a source if this is one of AGQA's JSON or CSV files, or else an empty list."""
    if _is_agqa_json(file):
        read = partial(file.parse_rows, _parse_json_record)
        return [AnnotationSource(dataset="agqa", path=file.path, read=read)]
    if not file.has_columns(*_CSV_COLUMNS):
        return []
    # The CSV files have no tags, so only a file's name says which subset it holds.
    attributes = {}
    for ending, subset in _SUBSET_BY_NAME_ENDING.items():
        if file.path.stem.lower().endswith(ending):
            attributes["subset"] = subset
    read = partial(file.parse_rows, _parse_csv_row)
    return [AnnotationSource(dataset="agqa", path=file.path, read=read, attributes=attributes)]


def _is_agqa_json(file: AnnotationFile) -> bool:
    """Return whether a file is keyed by id, and has either AGQA's tags or only its ids and fields.

    A user's own file may be keyed by id too, with fields that this reader would drop.
    """
    row = file.first_row
    if row.key is None or row.outer_keys or not file.has_columns("video_id", "question"):
        return False
    if _read_tags(row):
        return True
    has_agqa_id = row.key.startswith(f"{row.name('video_id')}-")
    return has_agqa_id and set(row.cells) <= _UNTAGGED_FIELDS


def _parse_json_record(row: Row) -> Question:
    """Build a question, with its tags, from a record of an AGQA JSON file."""
    return Question(
        id=str(row.key),
        video=video_id_from_path(row.name("video_id")),
        question=row.text("question"),
        answer=row.optional_text("answer"),
        tags=_read_tags(row),
    )


def _parse_csv_row(row: Row) -> Question:
    """Build a question from a row of an AGQA CSV file, which names each video in two columns."""
    other_video_name = row.optional_text("vid_id")
    return Question(
        id=row.text("key"),
        video=video_id_from_path(row.name("gif_name")),
        question=row.text("question"),
        answer=row.optional_text("answer"),
        alias=video_id_from_path(other_video_name) if other_video_name else None,
    )


def _read_tags(row: Row) -> dict[str, Any]:
    """Return the tags by which a question is grouped. AGQA's `global` becomes the tag `type`."""
    tags = {}
    for name in _TAG_FIELDS:
        if name in row.cells:
            value = _read_tag(row, name)
            if value is not None:
                tags[name] = value
    reasoning_types = row.cells.get("global")
    if reasoning_types and isinstance(reasoning_types, list):
        tags["type"] = sorted(set(map(str, reasoning_types)))
    elif reasoning_types:
        tags["type"] = [reasoning_types]
    return tags


def _read_tag(row: Row, name: str) -> Any:
    """Return a tag's value as a number or as lower-case text, or None if it is empty.

    Tags select subsets and group the report, so "2" and 2 must become the same value.
    """
    value = row.cells[name]
    if isinstance(value, (int, list)):
        return value
    if name in _ZERO_OR_ONE_FIELDS:
        return row.optional_index(name, count=2)
    if isinstance(value, str) and value.isalpha():  # A fast path: AGQA has millions of these.
        return value.lower()
    text = row.optional_text(name)
    if text is None:
        return None
    number = whole_number(text)
    return text.lower() if number is None else number


def _published_figures(result: Result) -> Figures:
    """Return each model's published accuracies on the AGQA subset that `result` was scored on.

    Return none if the test set is too small to be AGQA's.
    """
    # The size of the whole test file, if known, or else the number of questions scored.
    test_questions = result["source"]["records"] or result["examples"]
    if test_questions < _MIN_TEST_QUESTIONS:
        return {}
    subset = result["protocol"]["subset"]
    figures = {}
    for model, percentages in _PUBLISHED[subset].items():
        fractions = [percent / 100 for percent in percentages]
        figures[model] = dict(zip(_METRICS, fractions, strict=True))
    return figures


def _differences_from_paper(result: Result) -> dict[str, bool]:
    """Report whether the result is on AGQA 2.0, which is recognised by the size of its test set."""
    is_agqa_2 = _AGQA_2_TEST_QUESTIONS in (result["examples"], result["source"]["records"])
    return {"this is AGQA 2.0, and the paper used 1.0": is_agqa_2}


BENCHMARKS = {"agqa": Benchmark(figures=_published_figures, differences=_differences_from_paper)}

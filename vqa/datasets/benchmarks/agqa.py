"""AGQA (Grunde-McLaughlin et al. 2021), as JSON keyed by question id or as CSV."""

from collections.abc import Iterator
from typing import Any

from vqa.datasets.benchmark import Benchmark, Figures, Result
from vqa.datasets.files.rows import Row, whole_number
from vqa.datasets.records import Question, video_of
from vqa.datasets.source import AnnotationSource, File

_TAGS = ("ans_type", "semantic", "structural", "steps", "novel_comp", "more_steps")
_FLAGS = ("novel_comp", "more_steps")
_BARE = {"question", "answer", "video_id", "local", "program", "sg_grounding"}
_SUBSETS = {"compo": "novel_comp", "steps_templ": "more_steps"}  # by the end of a CSV file's name


def _tag(row: Row, name: str) -> Any:
    """One spelling for each value, as tags choose a protocol's rows and the report's groups."""
    if isinstance(value := row.cells[name], int | list):
        return value
    if name in _FLAGS:
        return row.choice(name, 2)
    text = row.optional(name)
    return text and (text.lower() if (number := whole_number(text)) is None else number)


def _tags(row: Row) -> dict[str, Any]:
    given = ((name, _tag(row, name)) for name in _TAGS if name in row.cells)
    tags = {name: value for name, value in given if value is not None}
    if kinds := row.cells.get("global"):
        tags["type"] = sorted(set(kinds)) if isinstance(kinds, list) else [kinds]
    return tags


def recognise(file: File) -> list[AnnotationSource]:
    def from_json() -> Iterator[tuple[None, Question]]:
        for row in file.rows():
            text = row.text("question"), row.optional("answer")
            yield (
                None,
                Question(str(row.key), video_of(row.name("video_id")), *text, tags=_tags(row)),
            )

    def from_csv() -> Iterator[tuple[None, Question]]:
        for row in file.rows():
            text = row.text("question"), row.optional("answer")
            video, other = video_of(row.name("gif_name")), row.optional("vid_id")
            yield None, Question(row.text("key"), video, *text, alias=other and video_of(other))

    # A user's own file may be keyed by id too, with fields that this reader would drop.
    first = file.first
    if first.key is not None and file.has("video_id", "question"):
        keyed_alike = (
            first.key.startswith(f"{first.name('video_id')}-") and set(first.cells) <= _BARE
        )
        if _tags(first) or keyed_alike:
            return [AnnotationSource("agqa", file.path, from_json)]
    if file.has("key", "question", "vid_id", "gif_name", "description"):
        subset = next(
            (name for end, name in _SUBSETS.items() if file.path.stem.lower().endswith(end)), None
        )
        return [
            AnnotationSource(
                "agqa", file.path, from_csv, attributes={"subset": subset} if subset else {}
            )
        ]
    return []


# Binary, open and all, in percent: DSR's Table 1.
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
_TEST_AT_LEAST = 10_000
_SECOND_EDITION_TEST = 669_207


def _figures(result: Result) -> Figures:
    if (result["source"]["records"] or result["examples"]) < _TEST_AT_LEAST:
        return {}  # It only borrows the layout.
    keys, rows = ("binary", "open", "accuracy"), _PUBLISHED[result["protocol"]["subset"]]
    return {
        name: {k: v / 100 for k, v in zip(keys, row, strict=True)} for name, row in rows.items()
    }


def _differences(result: Result) -> dict[str, bool]:
    return {
        "this is AGQA 2.0, and the paper used 1.0": _SECOND_EDITION_TEST
        in (result["examples"], result["source"]["records"]),
    }


BENCHMARKS = {"agqa": Benchmark(figures=_figures, differences=_differences)}

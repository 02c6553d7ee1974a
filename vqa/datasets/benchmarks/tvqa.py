"""TVQA (Lei et al. 2018): multiple choice, and, where its subtitles are found, dialogue."""

import re
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path

from vqa.common.errors import VqaError, some
from vqa.datasets.benchmark import SCGA_PAPER, Benchmark, Result, accuracies
from vqa.datasets.files.rows import Row, reading
from vqa.datasets.records import Dialogue, Question, Span, video_of
from vqa.datasets.source import AnnotationSource, File
from vqa.datasets.spans import seconds, span_of


@lru_cache(maxsize=4096)
def _cues(path: Path) -> tuple[str, ...]:
    with reading(path):
        blocks = re.split(r"\n\s*\n", path.read_text(encoding="utf-8-sig"))
    spoken = (block.partition("-->")[2].partition("\n")[2] for block in blocks)
    return tuple(" ".join(re.sub(r"</?\w+>", "", cue).split()) for cue in spoken if cue.strip())


def _subtitles(folder: Path) -> dict[str, Path]:
    """The official archives unpack side by side, so look beside the questions' folder too."""
    near = folder.absolute()
    places = [near, *near.glob("*[sS]ubtitles*"), *near.parent.glob("tvqa_subtitles")]
    return {path.stem: path for place in places for path in sorted(place.glob("*.[sS][rR][tT]"))}


def _span(row: Row) -> Span | None:
    """Only on request, as the papers' setting uses none. A few rows have NaN-NaN."""
    start, _, end = (row.optional("ts") or "").partition("-")
    span = span_of(seconds(start), seconds(end))
    return span if span and span[1] is not None and span[0] < span[1] else None


def recognise(file: File) -> list[AnnotationSource]:
    if not file.has("q", "qid", "vid_name", "a0", "a4"):
        return []
    subtitles = _subtitles(file.path.parent)

    def questions() -> Iterator[tuple[None, Question]]:
        for row in file.rows():
            show, span = row.optional("show_name"), _span(row) if file.reading.spans else None
            yield (
                None,
                Question(
                    row.text("qid"),
                    video_of(row.name("vid_name")),
                    row.text("q"),
                    options=tuple(row.optional(f"a{number}") or "" for number in range(5)),
                    choice=row.choice("answer_idx", 5),
                    tags={"type": [show]} if show else {},
                    start=span[0] if span else None,
                    end=span[1] if span else None,
                    where=row.where if span else None,
                ),
            )

    def dialogues() -> Iterator[tuple[None, Dialogue]]:
        asked = [question for _, question in questions()]
        if absent := sorted({question.video for question in asked} - set(subtitles)):
            raise VqaError(
                f"{len(absent):,} clips of {file.path} have no subtitles ({some(absent)}). Unpack "
                "all of tvqa_subtitles, or move it away to use TVQA as multiple choice alone."
            )
        for one in asked:
            answer = None if one.choice is None else one.options[one.choice]
            references = () if answer is None else (answer,)
            history = _cues(subtitles[one.video])
            yield (
                None,
                Dialogue(
                    one.id,
                    one.video,
                    None,
                    ((one.question, answer),),
                    references,
                    history,
                    one.start,
                    one.end,
                    one.where,
                ),
            )

    sources = [AnnotationSource("tvqa", file.path, questions)]
    if subtitles:
        _cues.cache_clear()
        companions = tuple(subtitles.values())
        sources.append(
            AnnotationSource("tvqa-dialogue", file.path, dialogues, companions=companions)
        )
    return sources


def _differences(result: Result) -> dict[str, bool]:
    return {"the paper used no time spans": "spans" in result["coverage"]}


_PUBLISHED_CIDER = {"Baseline": 0.781, "MTN": 0.973, "SCGA": 1.062}  # SCGA's Table 3
BENCHMARKS = {
    "tvqa": Benchmark(
        figures=accuracies({"multi-stream": 43.8, "ClipBERT": 44.4, "DSR": 48.8}),
        differences=_differences,
    ),
    "tvqa-dialogue": Benchmark(
        "dialogues",
        lambda answered: {one.id: answer or "" for one, answer in answered},
        SCGA_PAPER,
        lambda _: {name: {"cider": value} for name, value in _PUBLISHED_CIDER.items()},
        _differences,
        scored_on_val=True,
    ),
}

"""TVQA (Lei et al. 2018): multiple choice, and also dialogue if its subtitles are found."""

import re
from functools import lru_cache, partial
from pathlib import Path

from vqa.common.errors import VqaError, list_first_few
from vqa.datasets.benchmark import (
    SCGA_PAPER,
    Answered,
    Benchmark,
    Figures,
    Result,
    fixed_accuracies,
)
from vqa.datasets.files.rows import Row, read_text
from vqa.datasets.records import Dialogue, Question, Span, video_id_from_path
from vqa.datasets.source import AnnotationFile, AnnotationSource, SplitRecords
from vqa.datasets.spans import parse_seconds, span_of

_OPTION_COLUMNS = ("a0", "a1", "a2", "a3", "a4")
_PUBLISHED_ACCURACIES = {"multi-stream": 43.8, "ClipBERT": 44.4, "DSR": 48.8}
_PUBLISHED_CIDER = {"Baseline": 0.781, "MTN": 0.973, "SCGA": 1.062}  # SCGA's Table 3


def recognise(file: AnnotationFile) -> list[AnnotationSource]:
    """Return the sources of a TVQA file, or else an empty list.

    The first source is multiple choice. If subtitles are found, a second one is dialogues.
    """
    if not file.has_columns("q", "qid", "vid_name", "a0", "a4"):
        return []
    sources = [
        AnnotationSource(dataset="tvqa", path=file.path, read=partial(_read_questions, file))
    ]
    subtitle_files = _find_subtitle_files(file.path.parent)
    if subtitle_files:
        _read_subtitles.cache_clear()  # The files may have been edited since they were last read.
        dialogue_source = AnnotationSource(
            dataset="tvqa-dialogue",
            path=file.path,
            read=partial(_read_dialogues, file, subtitle_files),
            companions=tuple(subtitle_files.values()),
        )
        sources.append(dialogue_source)
    return sources


def _read_questions(file: AnnotationFile) -> SplitRecords:
    """Return the multiple-choice question in each row of a TVQA file."""
    return file.parse_rows(partial(_parse_question, use_span=bool(file.reading.spans)))


def _parse_question(row: Row, *, use_span: bool) -> Question:
    """Build a question from its row. Spans are used only on request, as the papers use none."""
    show_name = row.optional_text("show_name")
    span = _read_span(row) if use_span else None
    start, end = span or (None, None)
    return Question(
        id=row.text("qid"),
        video=video_id_from_path(row.name("vid_name")),
        question=row.text("q"),
        options=tuple(row.optional_text(name) or "" for name in _OPTION_COLUMNS),
        choice=row.optional_index("answer_idx", len(_OPTION_COLUMNS)),
        tags={"type": [show_name]} if show_name else {},
        start=start,
        end=end,
        where=row.where if span else None,  # the row's number, for errors about the span
    )


def _read_span(row: Row) -> Span | None:
    """Return the span in a row's `ts`, or None if it is invalid. A few rows have NaN-NaN."""
    start_text, _, end_text = (row.optional_text("ts") or "").partition("-")
    span = span_of(parse_seconds(start_text), parse_seconds(end_text))
    if span is None:
        return None
    start, end = span
    return span if end is not None and start < end else None


def _read_dialogues(file: AnnotationFile, subtitle_files: dict[str, Path]) -> SplitRecords:
    """Yield each question as a dialogue of one turn, with its clip's subtitles as the history.

    The reference answer is the text of the right option.
    """
    parse = partial(_parse_question, use_span=bool(file.reading.spans))
    questions = list(file.log.parse_each(file.read_rows(), parse))
    without_subtitles = sorted({question.video for question in questions} - set(subtitle_files))
    if without_subtitles:
        raise VqaError(
            f"{len(without_subtitles):,} clips of {file.path} have no subtitles "
            f"({list_first_few(without_subtitles)}). Unpack all of tvqa_subtitles, or move it away "
            "to use TVQA as multiple choice alone."
        )
    for question in questions:
        answer = None if question.choice is None else question.options[question.choice]
        dialogue = Dialogue(
            id=question.id,
            video=question.video,
            caption=None,
            turns=((question.question, answer),),
            references=() if answer is None else (answer,),
            context=_read_subtitles(subtitle_files[question.video]),
            start=question.start,
            end=question.end,
            where=question.where,
        )
        yield None, dialogue  # None: the row names no split of its own.


def _find_subtitle_files(questions_folder: Path) -> dict[str, Path]:
    """Return the .srt files near the questions, by the name of their clip.

    They may be in the same folder, in a subtitles folder inside it, or in tvqa_subtitles beside
    it, which is where the official archives unpack.
    """
    questions_folder = questions_folder.absolute()
    folders = [
        questions_folder,
        *questions_folder.glob("*[sS]ubtitles*"),
        *questions_folder.parent.glob("tvqa_subtitles"),
    ]
    subtitle_files = {}
    for folder in folders:
        for path in sorted(folder.glob("*.[sS][rR][tT]")):
            subtitle_files[path.stem] = path
    return subtitle_files


@lru_cache(maxsize=4096)
def _read_subtitles(path: Path) -> tuple[str, ...]:
    """Return the text of each subtitle in an .srt file, on one line and without markup."""
    subtitles = []
    for block in re.split(r"\n\s*\n", read_text(path)):
        # A block is a number, a line "START --> END", and then the text.
        after_arrow = block.partition("-->")[2]
        text = after_arrow.partition("\n")[2]
        if text.strip():
            without_markup = re.sub(r"</?\w+>", "", text)
            subtitles.append(" ".join(without_markup.split()))
    return tuple(subtitles)


def _dialogue_submission(answered: Answered) -> dict[str, str]:
    """Map each dialogue's id to its predicted reply, or to an empty text if it has none."""
    return {dialogue.id: prediction or "" for dialogue, prediction in answered}


def _published_dialogue_figures(result: Result) -> Figures:
    """Return the published CIDEr scores, which are the same for every result."""
    return {model: {"cider": score} for model, score in _PUBLISHED_CIDER.items()}


def _differences_from_paper(result: Result) -> dict[str, bool]:
    """Report whether the result used the questions' time spans, which the papers did not."""
    return {"the paper used no time spans": "spans" in result["coverage"]}


BENCHMARKS = {
    "tvqa": Benchmark(
        figures=fixed_accuracies(_PUBLISHED_ACCURACIES), differences=_differences_from_paper
    ),
    "tvqa-dialogue": Benchmark(
        records="dialogues",
        submission=_dialogue_submission,
        paper=SCGA_PAPER,
        figures=_published_dialogue_figures,
        differences=_differences_from_paper,
        scored_on_val=True,
    ),
}

"""MSVD-QA and MSRVTT-QA (Xu et al. 2017), which share a layout and number their videos."""

from functools import partial
from pathlib import Path

from vqa.datasets.benchmark import Benchmark, Result, fixed_accuracies
from vqa.datasets.files.rows import Row, read_text
from vqa.datasets.records import Question, normalise_accents
from vqa.datasets.source import AnnotationFile, AnnotationSource, SplitRecords, split_in_name

COMPANIONS = r"youtube_mapping\.txt"
_MSRVTT_ACCURACIES = {"HCRN": 35.6, "ClipBERT": 37.4, "DSR": 37.2}  # DSR's Table 2
_MSRVTT_TEST_QUESTIONS = 72_821


def recognise(file: AnnotationFile) -> list[AnnotationSource]:
    """Return a source if this is a file of MSRVTT-QA or MSVD-QA, or else an empty list."""
    cells = file.first_row.cells
    required_fields = set(cells) - {"category_id", "answer"}
    if required_fields != {"id", "video_id", "question"} or not isinstance(cells["video_id"], int):
        return []
    if file.has_columns("category_id"):  # Only MSRVTT-QA has this field.
        read = partial(_read_questions, file, video_prefix="video")
        return [AnnotationSource(dataset="msrvtt-qa", path=file.path, read=read)]
    mapping_path = file.path.with_name("youtube_mapping.txt")
    if mapping_path.is_file():
        read = partial(_read_questions, file, video_prefix="vid", mapping_path=mapping_path)
        source = AnnotationSource(
            dataset="msvd-qa", path=file.path, read=read, companions=(mapping_path,)
        )
        return [source]
    if split_in_name(file.path):
        read = partial(_read_questions, file, video_prefix="vid")
        return [AnnotationSource(dataset="msvd-qa", path=file.path, read=read)]
    return []  # It is a user's own file that happens to have these fields.


def _read_questions(
    file: AnnotationFile, video_prefix: str, mapping_path: Path | None = None
) -> SplitRecords:
    """Return a file's questions, each with its first word as its type.

    A video is named by the prefix and its number, as in "vid3", unless the mapping file gives its
    YouTube name.
    """
    youtube_names = _read_youtube_names(mapping_path) if mapping_path else {}
    parse = partial(_parse_question, video_prefix=video_prefix, youtube_names=youtube_names)
    return file.parse_rows(parse)


def _parse_question(row: Row, video_prefix: str, youtube_names: dict[str, str]) -> Question:
    """Build a question from a row of MSVD-QA or MSRVTT-QA. Its type is its first word.

    Its video is named as in "vid3", unless `youtube_names` maps that to a YouTube name. `alias` is
    another name that the video's file may have.
    """
    video_number = row.text("video_id")
    numbered_name = f"{video_prefix}{video_number}"
    text = row.text("question")
    return Question(
        id=row.text("id"),
        video=youtube_names.get(numbered_name, numbered_name),
        question=text,
        answer=row.optional_text("answer"),
        alias=numbered_name if numbered_name in youtube_names else video_number,
        tags={"type": [text.split()[0].lower()]},
    )


def _read_youtube_names(path: Path) -> dict[str, str]:
    """Map names such as "vid3" to YouTube names, from lines such as "abc_1_5 vid3"."""
    youtube_names = {}
    for line in read_text(path).splitlines():
        words = line.split()
        if len(words) == 2:
            youtube_name, numbered_name = words
            youtube_names[numbered_name.lower()] = normalise_accents(youtube_name)
    return youtube_names


def _msrvtt_differences_from_paper(result: Result) -> dict[str, bool]:
    """Report whether the number of test questions differs from the official one."""
    return {"these are not the official splits": result["examples"] != _MSRVTT_TEST_QUESTIONS}


BENCHMARKS = {
    "msvd-qa": Benchmark(),
    "msrvtt-qa": Benchmark(
        figures=fixed_accuracies(_MSRVTT_ACCURACIES), differences=_msrvtt_differences_from_paper
    ),
}

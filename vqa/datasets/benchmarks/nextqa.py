"""NExT-QA (Xiao et al. 2021), multiple choice."""

from collections.abc import Iterator
from typing import Any

from vqa.datasets.benchmark import Answered, Benchmark
from vqa.datasets.records import Question, video_of
from vqa.datasets.source import AnnotationSource, File


def recognise(file: File) -> list[AnnotationSource]:
    if not file.has("video", "frame_count", "qid", "a0", "a4"):
        return []

    def read() -> Iterator[tuple[None, Question]]:
        for row in file.rows():
            video, kind = video_of(row.name("video")), row.optional("type")
            yield (
                None,
                Question(
                    f"{video}_{row.text('qid')}",  # `qid` is unique only within a video.
                    video,
                    row.text("question"),
                    options=tuple(row.text(f"a{number}") for number in range(5)),
                    choice=row.choice("answer", 5),
                    tags={"type": [kind.upper()]} if kind else {},
                ),
            )

    return [AnnotationSource("nextqa", file.path, read)]


def _submission(answered: Answered) -> Any:
    return {one.id: {"prediction": answer, "answer": one.choice} for one, answer in answered}


BENCHMARKS = {"nextqa": Benchmark(submission=_submission)}

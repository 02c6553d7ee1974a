"""MSVD-QA and MSRVTT-QA (Xu et al. 2017)."""

from collections.abc import Iterator
from pathlib import Path

from vqa.datasets.benchmark import Benchmark, accuracies
from vqa.datasets.files.rows import reading
from vqa.datasets.records import Question, video_id
from vqa.datasets.source import AnnotationSource, File, split_in_name

COMPANIONS = r"youtube_mapping\.txt"


def _youtube_names(path: Path) -> dict[str, str]:
    with reading(path):
        pairs = (line.split() for line in path.read_text(encoding="utf-8-sig").splitlines())
        return {pair[1].lower(): video_id(pair[0]) for pair in pairs if len(pair) == 2}


def recognise(file: File) -> list[AnnotationSource]:
    fields = set(file.first.cells) - {"category_id", "answer"}
    numbered = isinstance(file.first.cells.get("video_id"), int)
    if fields != {"id", "video_id", "question"} or not numbered:
        return []
    mapping = file.path.with_name("youtube_mapping.txt")
    msrvtt = file.has("category_id")
    companions = (mapping,) if mapping.is_file() and not msrvtt else ()
    if not (msrvtt or companions or split_in_name(file.path)):
        return []  # A user's own file that happens to have these fields.

    def read() -> Iterator[tuple[None, Question]]:
        names = _youtube_names(mapping) if companions else {}
        for row in file.rows():
            number, text = row.text("video_id"), row.text("question")
            name = f"video{number}" if msrvtt else f"vid{number}"
            yield (
                None,
                Question(
                    row.text("id"),
                    names.get(name, name),
                    text,
                    row.optional("answer"),
                    alias=name if name in names else number,
                    tags={"type": [text.split()[0].lower()]},
                ),
            )

    return [
        AnnotationSource(
            "msrvtt-qa" if msrvtt else "msvd-qa", file.path, read, companions=companions
        )
    ]


BENCHMARKS = {  # DSR's Table 2
    "msvd-qa": Benchmark(),
    "msrvtt-qa": Benchmark(
        figures=accuracies({"HCRN": 35.6, "ClipBERT": 37.4, "DSR": 37.2}),
        differences=lambda result: {
            "these are not the official splits": result["examples"] != 72_821
        },
    ),
}

"""TGIF-QA (Jang et al. 2017): action, transition and frameqa."""

from collections.abc import Iterator

from vqa.datasets.benchmark import Benchmark, accuracies
from vqa.datasets.files.rows import NotAnnotations
from vqa.datasets.records import Question, video_of
from vqa.datasets.source import AnnotationSource, File

_TASKS = {"ACTION": "action", "TRANS": "transition", "FRAMEQA": "frameqa", "COUNT": "count"}
_FRAMEQA_TYPES = {"0": "object", "1": "number", "2": "colour", "3": "location"}


def recognise(file: File) -> list[AnnotationSource]:
    if not file.has("gif_name", "question", "vid_id"):
        return []
    # Despite its name, `vid_id` is the task and a serial number.
    task = _TASKS.get((file.first.optional("vid_id") or "").upper().rstrip("0123456789"))
    if task is None:
        return []
    if task == "count":
        raise NotAnnotations(
            f"{file.path} is TGIF-QA's count task, a regression that neither model does. Use the "
            "action, transition or frameqa files."
        )

    def read() -> Iterator[tuple[None, Question]]:
        for row in file.rows():
            asked = row.text("vid_id"), video_of(row.name("gif_name")), row.text("question")
            if task == "frameqa":
                kind = _FRAMEQA_TYPES.get(row.optional("type") or "")
                tags = {"type": [kind]} if kind else {}
                yield None, Question(*asked, row.optional("answer"), tags=tags)
            else:
                options = tuple(row.text(f"a{number}") for number in range(1, 6))
                yield None, Question(*asked, options=options, choice=row.choice("answer", 5))

    return [AnnotationSource(f"tgif-{task}", file.path, read)]


_PUBLISHED = {  # DSR's Table 2
    "tgif-action": {"HCRN": 75.0, "ClipBERT": 82.4, "DSR": 81.7},
    "tgif-transition": {"HCRN": 81.4, "ClipBERT": 87.3, "DSR": 87.6},
    "tgif-frameqa": {"HCRN": 55.9, "ClipBERT": 58.8, "DSR": 58.3},
}
BENCHMARKS = {name: Benchmark(figures=accuracies(row)) for name, row in _PUBLISHED.items()}

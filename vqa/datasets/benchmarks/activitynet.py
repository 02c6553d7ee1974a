"""ActivityNet-QA (Yu et al. 2019): questions in SPLIT_q.json, and answers in SPLIT_a.json."""

from collections.abc import Iterator
from pathlib import Path

from vqa.datasets.benchmark import Answered, Benchmark
from vqa.datasets.files.reader import read_rows
from vqa.datasets.files.rows import Row
from vqa.datasets.records import Question, video_of
from vqa.datasets.source import AnnotationSource, File

COMPANIONS = r"(train|val|test)_a\.json"
_TYPES = (
    "motion",
    "spatial",
    "temporal",
    "yes/no",
    "colour",
    "object",
    "location",
    "number",
    "other",
)


def _answers(path: Path) -> dict[str, Row]:
    rows: dict[str, Row] = {}
    for row in read_rows(path, [{"answer"}, {"question_id"}]):
        if rows.setdefault(name := row.text("question_id"), row).cells != row.cells:
            raise row.error(f"{name} has two answers. Use the official file.")
    return rows


def recognise(file: File) -> list[AnnotationSource]:
    fields = {"video_name", "question", "question_id"}
    if not (file.has(*fields) and file.path.stem.lower().endswith("_q")):
        return []
    beside = file.path.with_stem(file.path.stem[:-1] + ("a" if file.path.stem[-1] == "q" else "A"))
    companions = (beside,) if beside.is_file() else ()
    if set(file.first.cells) != fields and (file.has("answer") or not companions):
        return []  # A user's own file that happens to have these fields.

    def read() -> Iterator[tuple[None, Question]]:
        answers = _answers(beside) if companions else {}
        for row in file.rows():
            name, video = row.text("question_id"), video_of(row.name("video_name"))
            given = answers.get(name)
            if companions and given is None:
                raise row.error(
                    f"{beside.name} has no answer to {name}. Use the two files of one release."
                )
            kind = given.choice("type", len(_TYPES)) if given else None
            tags = {} if kind is None else {"type": [_TYPES[kind]]}
            answer = given.text("answer") if given else None
            yield (
                None,
                Question(name, f"v_{video}", row.text("question"), answer, alias=video, tags=tags),
            )

    return [AnnotationSource("activitynet-qa", file.path, read, companions=companions)]


def _submission(answered: Answered) -> list[dict[str, str]]:
    return [{"question_id": one.id, "answer": answer or ""} for one, answer in answered]


BENCHMARKS = {"activitynet-qa": Benchmark(submission=_submission)}

"""AVSD (Alamri et al. 2019), as released for DSTC7, DSTC8 and DSTC10."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from vqa.common.errors import VqaError, some
from vqa.datasets.benchmark import SCGA_PAPER, Answered, Benchmark, Figures, Result
from vqa.datasets.files.rows import Row, load_json, reading
from vqa.datasets.records import MAX_TURNS, Dialogue, path_of, shortest_names
from vqa.datasets.source import AnnotationSource, File

COMPANIONS = r"stopwords\.txt|.*_multiref\.json"
UNDISCLOSED = "__UNDISCLOSED__"
# Regular expressions: DSTC7's bare dot removes every token of one character.
STOP_WORDS = {"dstc7": [",", "."], "dstc8": [",", r"\."], "dstc10": [",", r"\."]}


def edition_of(path: Path) -> str | None:
    match = re.search(r"dstc[ _-]?(7|8|10)", path.name.lower())
    return f"dstc{match[1]}" if match else None


def stop_words(path: Path, edition: str | None = None) -> list[str]:
    """The named edition's, or those in a stopwords.txt beside the file, or DSTC8's."""
    edition, beside = edition or edition_of(path), path.with_name("stopwords.txt")
    if edition is None and beside.is_file():
        with reading(beside):
            return beside.read_text(encoding="utf-8-sig").split()
    return STOP_WORDS[edition or "dstc8"]


def numbered(names: Iterable[str]) -> list[str]:
    """A video may have several dialogues of one length: the second is `NAME#2`."""
    seen: Counter[str] = Counter()
    unique = []
    for name in names:
        seen[name] += 1
        unique.append(name if seen[name] == 1 else f"{name}#{seen[name]}")
    return unique


def read_multiref(path: Path) -> dict[str, tuple[str, ...]]:
    """References in COCO's layout, by dialogue name."""
    document = load_json(path)
    try:
        captions = defaultdict(list)
        for annotation in document["annotations"]:
            captions[annotation["image_id"]].append(str(annotation["caption"]))
        images = document["images"]
        names = numbered(image["name"] for image in images)
        references = {n: tuple(captions[i["id"]]) for n, i in zip(names, images, strict=True)}
    except (KeyError, TypeError) as error:
        raise VqaError(f"{path} is not in COCO's layout: {error} is missing.") from None
    if bare := [name for name, texts in references.items() if not texts]:
        raise VqaError(f"{path} has no reference for {some(bare)}. Use the official file.")
    return references


def _answers(row: Row, value: Any) -> list[str]:
    given = [row.clean(text, "answer") for text in (value if isinstance(value, list) else [value])]
    return [text or "" for text in given if text != UNDISCLOSED and value is not None]


def _dialogue(row: Row, video: str) -> Dialogue:
    listed = row.cells.get("dialog")
    if not listed or not all(isinstance(turn, dict) and "question" in turn for turn in listed):
        raise row.error("`dialog` should be a list of turns, each with a question and an answer.")
    if len(listed) > MAX_TURNS:
        raise row.error(
            f"its {len(listed):,} turns are past the limit of {MAX_TURNS}. Cut it into several."
        )
    answers = [_answers(row, turn.get("answer")) for turn in listed]
    turns = tuple(
        (row.clean(turn["question"], "question") or "", given[0] if given else None)
        for turn, given in zip(listed, answers, strict=True)
    )
    caption = " ".join(filter(None, (row.optional("caption"), row.optional("summary"))))
    return Dialogue(f"{video}_{len(turns) - 1}", video, caption or None, turns, tuple(answers[-1]))


def recognise(file: File) -> list[AnnotationSource]:
    if not file.has("image_id", "dialog"):
        return []
    multiref = file.path.with_name(f"{file.path.stem}_multiref.json")
    companions = (multiref,) if multiref.is_file() else ()

    def read() -> Iterator[tuple[None, Dialogue]]:
        rows = list(file.rows())
        paths = [path_of(row.name("image_id")) for row in rows]
        videos = shortest_names(paths)
        dialogues = [_dialogue(row, videos[path]) for row, path in zip(rows, paths, strict=True)]
        names = numbered(dialogue.id for dialogue in dialogues)
        references = read_multiref(multiref) if companions else {}
        if companions and (absent := [name for name in names if name not in references]):
            raise VqaError(
                f"{multiref} lacks {len(absent):,} of the dialogues in {file.path.name} "
                f"({some(absent)}). Use the two files of one edition."
            )
        for name, one in zip(names, dialogues, strict=True):
            yield None, replace(one, id=name, references=references.get(name, one.references))

    attributes = {"edition": edition_of(file.path), "stop_words": stop_words(file.path)}
    return [AnnotationSource("avsd", file.path, read, companions=companions, attributes=attributes)]


def submission(answered: Answered) -> Any:
    """A dialogue without a video gets an empty answer."""
    dialogs = []
    for one, answer in answered:
        turns = [*one.turns[:-1], (one.turns[-1][0], answer or "")]
        listed = [{"question": question, "answer": said} for question, said in turns]
        dialogs.append({"image_id": one.video, "dialog": listed})
    return {"dialogs": dialogs}


# SCGA's Table 1.
_METRICS = ("bleu1", "bleu2", "bleu3", "bleu4", "meteor", "rouge_l", "cider")
_PUBLISHED = {
    "dstc7": {
        "Baseline": (0.621, 0.480, 0.379, 0.305, 0.217, 0.481, 0.733),
        "MTN": (0.731, 0.597, 0.490, 0.406, 0.271, 0.564, 1.127),
        "SCGA, no caption": (0.702, 0.588, 0.481, 0.398, 0.265, 0.546, 1.059),
        "SCGA": (0.745, 0.622, 0.517, 0.430, 0.285, 0.578, 1.201),
    },
    "dstc8": {
        "MTN-P": (0.701, 0.587, 0.494, 0.419, 0.263, 0.564, 1.097),
        "SCGA, no caption": (0.675, 0.559, 0.459, 0.377, 0.269, 0.555, 1.024),
        "SCGA": (0.711, 0.593, 0.497, 0.416, 0.276, 0.566, 1.123),
    },
}
_TRAINING_DIALOGUES, _TEST_DIALOGUES = 7659, 1710


def _figures(result: Result) -> Figures:
    listed = _PUBLISHED.get(result["source"]["edition"], {})
    if result["source"]["edition"] is None and result["examples"] == _TEST_DIALOGUES:
        listed = _PUBLISHED["dstc7"]
    return {name: dict(zip(_METRICS, row, strict=True)) for name, row in listed.items()}


def _differences(result: Result) -> dict[str, bool]:
    sizes = result["protocol"]["training_records"], result["examples"]
    return {
        "these are not the official splits": sizes != (_TRAINING_DIALOGUES, _TEST_DIALOGUES),
        "the paper used six references": result["scorer"]["references"] != 6,
    }


BENCHMARKS = {"avsd": Benchmark("dialogues", submission, SCGA_PAPER, _figures, _differences)}

"""The typed records that every benchmark's files become."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from vqa.common.errors import VqaError

VIDEO_SUFFIXES = frozenset(
    f".{suffix}"
    for suffix in (
        *("mp4", "m4v", "mov", "mkv", "webm", "avi", "gif", "mpg", "mpeg", "ts", "mts", "m2ts"),
        *("flv", "wmv", "3gp", "ogv", "mxf", "vob", "y4m"),
    )
)
MAX_TEXT_CHARACTERS = 10_000
MAX_TURNS = 200
SPAN_MARK = "#t="
_CLIP = re.compile(rf"(.*){SPAN_MARK}(\d+\.?\d*)(?:,(\d+\.?\d*))?", re.DOTALL)
Span = tuple[float, float | None]
_SPLIT_WORDS = {
    **dict.fromkeys(("train", "training", "trainset"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev", "valset"), "val"),
    **dict.fromkeys(("test", "testing", "testset"), "test"),
}


def split_word(word: str) -> str | None:
    return _SPLIT_WORDS.get(word.strip().lower())


def video_id(name: str) -> str:
    """macOS stores accents decomposed, and people type them composed."""
    return unicodedata.normalize("NFC", name)


def clip_id(video: str, start: float | None, end: float | None) -> str:
    """What a store calls a span of a video. It is written as a media fragment."""
    if start is None:
        return video
    times = (f"{time:.3f}".rstrip("0").rstrip(".") for time in (start, end) if time is not None)
    return f"{video}{SPAN_MARK}{','.join(times)}"


def split_clip(clip: str) -> tuple[str, Span | None]:
    if match := _CLIP.fullmatch(clip):
        return match[1], (float(match[2]), float(match[3]) if match[3] else None)
    return clip, None


@dataclass(frozen=True, slots=True)
class Question:
    id: str
    video: str
    question: str
    answer: str | None = None  # None in an unlabelled test set
    options: tuple[str, ...] = ()
    choice: int | None = None  # the right option, from 0
    alias: str | None = None  # another name that the video's file may have
    tags: dict[str, Any] = field(default_factory=dict)  # `type`, `steps`, `ans_type`, ...
    other_answers: tuple[Any, ...] = ()  # that are right too: texts, or options' numbers
    start: float | None = None  # seconds; None for a question about the whole video
    end: float | None = None  # None: to the video's end
    path: str | None = field(default=None, compare=False)  # of the video, as far as it was given
    where: str | None = field(default=None, compare=False)  # the row of a span, for errors

    @property
    def clip(self) -> str:
        return clip_id(self.video, self.start, self.end)

    @property
    def right_answers(self) -> tuple[Any, ...]:
        first = self.choice if self.options else self.answer
        return () if first is None else (first, *self.other_answers)

    def accepts(self, prediction: str | int | None) -> bool:
        return any(is_right(answer, prediction) for answer in self.right_answers)


@dataclass(frozen=True, slots=True)
class Dialogue:
    id: str  # the video and the index of the last turn, as the challenge names it
    video: str
    caption: str | None  # with the summary
    turns: tuple[tuple[str, str | None], ...]  # question and answer; the last may be undisclosed
    references: tuple[str, ...] = ()  # for the last turn
    context: tuple[str, ...] = ()  # history that is not question and answer: subtitles
    start: float | None = None
    end: float | None = None
    where: str | None = field(default=None, compare=False)

    @property
    def clip(self) -> str:
        return clip_id(self.video, self.start, self.end)


Record = Question | Dialogue


def is_labelled(record: Record) -> bool:
    return bool(record.right_answers if isinstance(record, Question) else record.references)


def canonical_answer(answer: str) -> str:
    """`Yes` and `yes ` are one answer."""
    return " ".join(unicodedata.normalize("NFC", answer).casefold().replace("\u2019", "'").split())


def without_point(text: str) -> str:
    """pandas writes 2 as 2.0 in a column that has an empty cell."""
    return text[:-2] if text.endswith(".0") and text[:-2].isdigit() else text


def is_right(answer: str | int | None, prediction: str | int | None) -> bool:
    if isinstance(answer, str) and isinstance(prediction, str):
        return answer == prediction or (
            without_point(canonical_answer(answer)) == without_point(canonical_answer(prediction))
        )
    return prediction is not None and answer == prediction


def video_of(name: str) -> str:
    """The id of a video that is named by its id, its file's name or its path."""
    return path_of(name).rpartition("/")[2]


def path_of(name: str) -> str:
    """With forward slashes, and without the file's extension."""
    *folders, last = name.replace("\\", "/").rstrip("/").split("/")
    stem, dot, suffix = last.rpartition(".")
    kept = (folder for folder in folders if folder not in ("", ".", ".."))
    return video_id("/".join([*kept, stem if dot + suffix.lower() in VIDEO_SUFFIXES else last]))


def shortest_names(paths: Collection[str]) -> dict[str, str]:
    """For each path, as little of its end as tells it from the others. One may end another."""
    alike = defaultdict(list)
    for path in set(paths):
        alike[path.rpartition("/")[2]].append(path.split("/"))
    names: dict[str, str] = {}
    for group in alike.values():
        depth = 1
        while depth < max(map(len, group)) and _clash(group, depth):
            depth += 1
        names |= {"/".join(parts): "/".join(parts[-depth:]) for parts in group}
    return names


def _clash(paths: list[list[str]], depth: int) -> bool:
    """Whether two paths end alike at this depth, and yet differ further up."""
    longest: dict[tuple[str, ...], list[str]] = {}
    for parts in sorted(paths, key=len, reverse=True):
        if longest.setdefault(tuple(parts[-depth:]), parts)[-len(parts) :] != parts:
            return True
    return False


def shared_id(path: Path, record: Record) -> VqaError:
    return VqaError(f"{path}: two different records have the id {record.id}. Remove or rename one.")

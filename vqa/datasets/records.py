"""The typed records that every benchmark's files become."""

import unicodedata
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from vqa.errors import VqaError

VIDEO_SUFFIXES = frozenset(
    f".{suffix}"
    for suffix in (
        *("mp4", "m4v", "mov", "mkv", "webm", "avi", "gif", "mpg", "mpeg", "ts", "mts", "m2ts"),
        *("flv", "wmv", "3gp", "ogv", "mxf", "vob", "y4m"),
    )
)
MAX_TEXT_CHARACTERS = 10_000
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

    def accepts(self, prediction: str | int | None) -> bool:
        return is_right(self.choice if self.options else self.answer, prediction)


@dataclass(frozen=True, slots=True)
class Dialogue:
    id: str  # the video and the index of the last turn, as the challenge names it
    video: str
    caption: str | None  # with the summary
    turns: tuple[tuple[str, str | None], ...]  # question and answer; the last may be undisclosed
    references: tuple[str, ...] = ()  # for the last turn
    context: tuple[str, ...] = ()  # history that is not question and answer: subtitles


Record = Question | Dialogue


def canonical_answer(answer: str) -> str:
    """`Yes` and `yes ` are one answer."""
    return " ".join(unicodedata.normalize("NFC", answer).casefold().replace("\u2019", "'").split())


def is_right(answer: str | int | None, prediction: str | int | None) -> bool:
    if isinstance(answer, str) and isinstance(prediction, str):
        return answer == prediction or canonical_answer(answer) == canonical_answer(prediction)
    return prediction is not None and answer == prediction


def video_of(name: str) -> str:
    """The id of a video that is named by its id, its file's name or its path."""
    last = name.replace("\\", "/").rstrip("/").rpartition("/")[2]
    stem, dot, suffix = last.rpartition(".")
    return video_id(stem if dot + suffix.lower() in VIDEO_SUFFIXES else last)


def shared_id(path: Path, record: Record) -> VqaError:
    return VqaError(f"{path}: two different records have the id {record.id}. Remove or rename one.")

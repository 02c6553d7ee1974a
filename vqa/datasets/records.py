"""The typed records that annotation files become, and the rules for their ids and answers."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from vqa.common.errors import VqaError

VIDEO_SUFFIXES = frozenset(
    {".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".gif", ".mpg", ".mpeg", ".ts", ".mts"}
    | {".m2ts", ".flv", ".wmv", ".3gp", ".ogv", ".mxf", ".vob", ".y4m"}
)
MAX_TEXT_CHARACTERS = 10_000
MAX_PREDICTION_CHARACTERS = 1_000_000  # Reasoning models write long replies.
MAX_TURNS = 200
MAX_OPTIONS = 128
MAX_DIGITS = 100  # of a number
MAX_ID_BYTES = 240  # A video's id becomes a file name, and file names are limited to 255 bytes.
SPAN_MARK = "#t="
_CLIP_ID = re.compile(
    rf"(?P<video>.*){SPAN_MARK}(?P<start>\d+\.?\d*)(?:,(?P<end>\d+\.?\d*))?", re.DOTALL
)
_SPLIT_BY_WORD = {
    **dict.fromkeys(("train", "training", "trainset"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev", "valset"), "val"),
    **dict.fromkeys(("test", "testing", "testset"), "test"),
}

Span = tuple[float, float | None]  # start and end in seconds; None is the video's end
Interval = tuple[float, float]  # start and end in seconds


class GoldEvidence(NamedTuple):
    """The spans of a video that show a record's answer. It is a label, and never an input."""

    spans: tuple[Interval, ...]  # in seconds of the whole video
    video_seconds: float | None  # the video's length, if the file gives it


@dataclass(frozen=True, slots=True)
class Question:
    """An open-ended or multiple-choice question about a video, or about a span of one."""

    id: str
    video: str
    question: str
    answer: str | None = None  # None for multiple choice, and in an unlabelled test set
    options: tuple[str, ...] = ()  # An empty text is a slot that is not offered.
    choice: int | None = None  # the index of the right option
    alias: str | None = None  # another name that the video's file may have
    tags: dict[str, Any] = field(default_factory=dict)  # `type`, `steps`, `ans_type`, ...
    other_answers: tuple[Any, ...] = ()  # further right answers or votes: texts, or indices
    start: float | None = None  # seconds; None for a question about the whole video
    end: float | None = None  # seconds; None is the video's end
    path: str | None = field(default=None, compare=False)  # the video's, if the file gave folders
    where: str | None = field(default=None, compare=False)  # the row, for errors about its span
    gold_evidence: GoldEvidence | None = None  # A store's `Table` keeps it out of its records.

    @property
    def clip(self) -> str:
        """The id under which a store keeps the features of this question's video or span."""
        return clip_id(self.video, self.start, self.end)

    @property
    def right_answers(self) -> tuple[Any, ...]:
        """All the right answers, as texts or indices of options. Empty if there is no label."""
        first_answer = self.choice if self.options else self.answer
        if first_answer is None:
            return ()
        return (first_answer, *self.other_answers)

    def accepts(self, prediction: str | int | None) -> bool:
        """Return whether a prediction matches any of the right answers."""
        return any(is_right(answer, prediction) for answer in self.right_answers)


@dataclass(frozen=True, slots=True)
class Dialogue:
    """A conversation about a video, whose last question is the one to answer."""

    id: str  # the video and the index of the last turn, unless the file gives an id
    video: str
    caption: str | None  # the video's caption, followed by its summary
    turns: tuple[tuple[str, str | None], ...]  # (question, answer); a hidden answer is None
    references: tuple[str, ...] = ()  # the right answers to the last question
    context: tuple[str, ...] = ()  # history other than questions and answers, such as subtitles
    start: float | None = None  # seconds; None for a dialogue about the whole video
    end: float | None = None  # seconds; None is the video's end
    where: str | None = field(default=None, compare=False)  # the row, for errors about its span
    gold_evidence: GoldEvidence | None = None  # A store's `Table` keeps it out of its records.

    @property
    def clip(self) -> str:
        """The id under which a store keeps the features of this dialogue's video or span."""
        return clip_id(self.video, self.start, self.end)


Record = Question | Dialogue


def is_labelled(record: Record) -> bool:
    """Return whether a record has a right answer to train on or to score against."""
    if isinstance(record, Question):
        return bool(record.right_answers)
    return bool(record.references)


def duplicate_id_error(path: Path, record: Record) -> VqaError:
    """Return the error for a file in which a different record has the same id as `record`."""
    return VqaError(f"{path}: two different records have the id {record.id}. Remove or rename one.")


def number_repeats(names: Iterable[str]) -> list[str]:
    """Make names unique by numbering the repeats: NAME, NAME#2, NAME#3."""
    occurrences = Counter[str]()
    unique_names = []
    for name in names:
        occurrences[name] += 1
        unique_names.append(name if occurrences[name] == 1 else f"{name}#{occurrences[name]}")
    return unique_names


def split_named_by(word: str) -> str | None:
    """Return the split that a word such as "Training" or "dev" names, or None if it names none."""
    return _SPLIT_BY_WORD.get(word.strip().lower())


def canonical_answer(answer: str) -> str:
    """Normalise an answer's case, spacing, accents and apostrophes, so that it can be compared."""
    folded = unicodedata.normalize("NFC", answer).casefold().replace("\u2019", "'")
    return " ".join(folded.split())


def strip_point_zero(text: str) -> str:
    """Turn "2.0" into "2". pandas writes integers so in a column that has an empty cell."""
    digits = text.removesuffix(".0")
    return digits if digits.isdigit() else text


def is_right(answer: str | int | None, prediction: str | int | None) -> bool:
    """Return whether a prediction equals an answer. Texts are normalised before comparing."""
    if prediction is None:
        return False
    if answer == prediction:
        return True
    if not (isinstance(answer, str) and isinstance(prediction, str)):
        return False
    return strip_point_zero(canonical_answer(answer)) == strip_point_zero(
        canonical_answer(prediction)
    )


def normalise_accents(name: str) -> str:
    """Normalise a name's accents: macOS stores them decomposed, and people type them composed."""
    return unicodedata.normalize("NFC", name)


def clip_id(video: str, start: float | None, end: float | None) -> str:
    """Return the id of a span of a video, such as "cat#t=1.5,4". A whole video keeps its own id."""
    if start is None:
        return video
    times = [start] if end is None else [start, end]
    without_trailing_zeros = [f"{time:.3f}".rstrip("0").rstrip(".") for time in times]
    return f"{video}{SPAN_MARK}{','.join(without_trailing_zeros)}"


def parse_clip_id(clip: str) -> tuple[str, Span | None]:
    """Split an id such as "cat#t=1.5,4" into its video and its span, which may be None."""
    match = _CLIP_ID.fullmatch(clip)
    if not match:
        return clip, None
    end = float(match["end"]) if match["end"] else None
    return match["video"], (float(match["start"]), end)


@lru_cache(maxsize=4096)  # Most files ask many questions in a row about one video.
def video_id_from_path(name: str) -> str:
    """Return a video's id, given its id, file name or path: "clips/cat.mp4" gives "cat"."""
    return normalise_video_path(name).rpartition("/")[2]


def normalise_video_path(name: str) -> str:
    """Normalise a video's path: use forward slashes, and drop ".", ".." and a video extension."""
    *folders, file_name = name.replace("\\", "/").rstrip("/").split("/")
    stem, dot, extension = file_name.rpartition(".")
    if dot + extension.lower() in VIDEO_SUFFIXES:
        file_name = stem
    named_folders = [folder for folder in folders if folder not in ("", ".", "..")]
    return normalise_accents("/".join([*named_folders, file_name]))


def shortest_names(paths: Collection[str]) -> dict[str, str]:
    """Map each path to its file name, with as many folders as tell it apart from its namesakes.

    "a/kitchen/1" and "a/garden/1" become "kitchen/1" and "garden/1". A path that is the end of
    another, as "kitchen/1" is of "a/kitchen/1", is taken to be the same video.
    """
    paths_by_file_name = defaultdict(list)
    for path in set(paths):
        parts = path.split("/")
        paths_by_file_name[parts[-1]].append(parts)
    names = {}
    for namesakes in paths_by_file_name.values():
        max_depth = max(len(parts) for parts in namesakes)
        depth = 1
        while depth < max_depth and _is_ambiguous(namesakes, depth):
            depth += 1
        for parts in namesakes:
            names["/".join(parts)] = "/".join(parts[-depth:])
    return names


def _is_ambiguous(paths: list[list[str]], depth: int) -> bool:
    """Return whether two paths share their last `depth` parts, but differ in an earlier part."""
    longest_by_ending: dict[tuple[str, ...], list[str]] = {}
    for parts in sorted(paths, key=len, reverse=True):
        ending = tuple(parts[-depth:])
        longest = longest_by_ending.setdefault(ending, parts)
        if longest[-len(parts) :] != parts:
            return True
    return False

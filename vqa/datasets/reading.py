"""The user's choices of how an annotation file is read."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from vqa.common.errors import VqaError

_HOLE = re.compile(r"\{(?::(0\d+|lower|upper))?\}")


def renamer(pattern: str) -> "re.Pattern[str]":
    """The FROM half of [FROM=]TO, in which {} stands for the part of a name that is kept."""
    source, _, target = pattern.rpartition("=")
    if len(_HOLE.findall(target)) != 1 or (source or "{}").count("{}") != 1:
        raise VqaError(
            "--video-names is a pattern with one {}, such as 'video{}', '{:05}' or 'v_{}={}'; "
            f"got {pattern}."
        )
    return re.compile("(.+)".join(map(re.escape, (source or "{}").split("{}"))))


def renamed(name: str, pattern: str) -> str:
    folder, slash, last = name.rpartition("/")
    if not (match := renamer(pattern).fullmatch(last)):
        return name

    def filled(hole: re.Match[str]) -> str:
        how = hole[1] or "0"
        return match[1].zfill(int(how)) if how.isdigit() else getattr(match[1], how)()

    return folder + slash + _HOLE.sub(filled, pattern.rpartition("=")[2])


@dataclass(frozen=True)
class Reading:
    columns: Mapping[str, str] = field(default_factory=dict)
    spans: bool | None = None  # None: a sheet's are used, and TVQA's are not
    unlabelled: tuple[str, ...] = ()  # answers that stand for none, in lower case
    video_names: str | None = None

    def __post_init__(self) -> None:
        if self.video_names:
            renamer(self.video_names)

    def remembered(self) -> dict[str, Any]:
        """The choices that stay with a data set, so that a later command need not repeat them."""
        chosen = {
            "spans": self.spans,
            "unlabelled": list(self.unlabelled),
            "video_names": self.video_names,
        }
        return {key: value for key, value in chosen.items() if value not in (None, [])}


def placeholders(given: Iterable[str]) -> tuple[str, ...]:
    return tuple(sorted({text.strip().lower() for text in given}))

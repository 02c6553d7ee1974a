"""One annotation file, once its layout is known."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from vqa.datasets.files.rows import Row, column
from vqa.datasets.reading import Reading
from vqa.datasets.records import Record, split_word


@dataclass(frozen=True)
class File:
    """What a layout is recognised from."""

    path: Path
    first: Row
    rows: Callable[[], Iterator[Row]]
    reading: Reading

    def has(self, *names: str) -> bool:
        return all(name in self.first.cells for name in names)


@dataclass(frozen=True)
class AnnotationSource:
    dataset: str
    path: Path
    # Each record with its own split, or None where the file's name decides.
    read: Callable[[], Iterator[tuple[str | None, Record]]]
    split: str | None = None
    companions: tuple[Path, ...] = ()  # other files that the records depend on
    attributes: dict[str, Any] = field(default_factory=dict)
    official: bool = True
    benchmark: str | None = None  # The data set's name is only a label, which the user may change.
    reading: Reading = field(default_factory=Reading)
    assumed: bool = False  # Nothing said which split it is.
    nearby: bool = False  # It lay among the videos, and was not named.


def name_words(path: Path) -> list[str]:
    return column(path.stem).split("_")


def split_in_name(path: Path) -> str | None:
    named = {split_word(re.sub(r"\d+$", "", word)) for word in name_words(path)} - {None}
    return named.pop() if len(named) == 1 else None

"""An annotation file before and after its layout is recognised."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from vqa.datasets.evidence_columns import find_evidence_columns
from vqa.datasets.evidence_files import evidence_files_beside
from vqa.datasets.files.rows import Row, normalise_column_name
from vqa.datasets.read_log import ReadLog
from vqa.datasets.read_options import ReadOptions
from vqa.datasets.records import Record, split_named_by

# Each record with the split that its row names, or with None if it belongs to the file's split.
SplitRecords = Iterator[tuple[str | None, Record]]


@dataclass(frozen=True)
class AnnotationFile:
    """A file whose layout is not yet known. Each reader's `recognise` inspects one."""

    path: Path
    first_row: Row
    read_rows: Callable[[], Iterator[Row]]  # Each call reads the file from its start.
    reading: ReadOptions
    log: ReadLog

    def parse_rows(self, parse: Callable[[Row], Record]) -> SplitRecords:
        """Yield the record that `parse` makes of each row. Bad rows go to the log."""
        evidence = find_evidence_columns([self.first_row], self.first_row.cells, mapped_columns={})

        def parse_with_evidence(row: Row) -> Record:
            return evidence.add_to(parse(row), row)

        for record in self.log.parse_each(self.read_rows(), parse_with_evidence):
            yield None, record

    def evidence_files(self) -> list[Path]:
        """Return the files of gold evidence: those named, or those beside a file with a `qid`."""
        if self.reading.evidence_files or not self.has_columns("qid"):
            return list(self.reading.evidence_files)
        return evidence_files_beside(self.path)

    def has_columns(self, *names: str) -> bool:
        """Return whether the first row has all of these columns."""
        return all(name in self.first_row.cells for name in names)


@dataclass(frozen=True)
class AnnotationSource:
    """A recognised file: the data set and split that it belongs to, and how to read its records."""

    dataset: str
    path: Path
    read: Callable[[], SplitRecords]
    split: str | None = None
    parts: tuple[Path, ...] = ()  # all the files, if several hold the records; `path` is the first
    companions: tuple[Path, ...] = ()  # other files that the records depend on
    attributes: dict[str, Any] = field(default_factory=dict)  # stored with the split
    official: bool = True  # whether the file has a benchmark's layout
    benchmark: str | None = None  # Unlike `dataset`, the user cannot rename this.
    reading: ReadOptions = field(default_factory=ReadOptions)
    log: ReadLog = field(default_factory=ReadLog)  # of the latest call of `read`
    video_names: Callable[[], Iterable[str]] = tuple  # quickly lists a sheet's column of videos
    evidence_files: tuple[Path, ...] = ()  # Unlike `companions`, they change no fingerprint.
    may_have_evidence_columns: bool = False
    split_is_stated: bool = False  # whether the user gave the split, as in test=FILE
    split_is_assumed: bool = False  # whether the split is "train" only because nothing named one
    found_among_videos: bool = (
        False  # whether the file was found among the videos, and not named by the user
    )


def split_in_name(path: Path) -> str | None:
    """Return the split that a file's name mentions, or None if it mentions none or several."""
    splits = set()
    for word in normalise_column_name(path.stem).split("_"):
        without_number = re.sub(r"\d+$", "", word)
        if split := split_named_by(without_number):
            splits.add(split)
    return splits.pop() if len(splits) == 1 else None

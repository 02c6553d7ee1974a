"""The types of the attributes that a store keeps with each video and each split.

The keys are stored JSON keys, so they cannot be renamed.
"""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, NotRequired, TypedDict

from vqa.stores.features.timing import Timing

RecordKind = Literal["questions", "dialogues"]


class SourceFile(TypedDict):
    """The file that a video's features were extracted or imported from."""

    path: str
    sha256: str  # of the video file, or of the arrays if they were imported
    stamp: NotRequired[list[int]]  # only if extracted: the video file's size and times
    companion: NotRequired[str]  # the hash of a further file that was read, such as subtitles
    seen: NotRequired[list[Any]]  # only if imported: the file's size and times, then the options


class Provenance(TypedDict, total=False):
    """Where one video's features came from, and how they were computed."""

    source: SourceFile
    precision: str  # that the network ran in, such as "fp32"
    recipe: str  # a digest of the feature set's recipe
    decoder: str  # that read the video, such as "pyav"; for speech, where its lines came from
    timing: Timing  # only if imported with --fps or with timestamps
    rows: list[int]  # only for a span of imported features: its first row, and the one after it
    shape: Sequence[int]  # of the features; `Store.attributes` adds it


class AnnotationFile(TypedDict):
    """The annotation file that a split was read from. Runs hash it, so it is never upgraded."""

    name: str
    fingerprint: str  # a digest of the file's bytes and of the options that it was read with
    splits: list[str]  # all the splits that the file holds
    content: NotRequired[str]  # a digest of the file's bytes alone
    given_as: NotRequired[list[str]]  # the data set and split that the user gave the file as
    reading: NotRequired[dict[str, Any]]  # the user's reading options, such as --unlabelled
    columns: NotRequired[dict[str, str]]  # the user's --column options


class SplitAttributes(TypedDict):
    """What a stored split holds, and where it came from."""

    source: AnnotationFile
    official: bool  # whether the file has a known benchmark's layout
    benchmark: str | None  # the benchmark whose reader read the file
    fields: list[str]  # the optional record fields that the table has columns for
    kind: RecordKind
    records: int
    labelled: int  # the number of records that have an answer
    videos: int
    path: NotRequired[str]  # of the annotation file; earlier releases did not record it
    skipped_rows: NotRequired[int]  # bad rows of the file that --skip-bad-rows left out
    evidence: NotRequired[str]  # a digest of where its gold evidence was read from
    edition: NotRequired[str | None]  # AVSD: which challenge the file is from
    stop_words: NotRequired[list[str]]  # AVSD: the patterns that are removed before scoring
    subset: NotRequired[str]  # AGQA: the protocol that the file stands for


def is_video_file(source: SourceFile) -> bool:
    """Return whether features were extracted from a video file, and not imported."""
    return "stamp" in source


def is_same_file(stored_path: str | None, path: Path) -> bool:
    """Return whether a recorded path leads to this file, whatever has become of its content.

    A path that is unknown, or that an export has cut down to a name, leads to no file.
    """
    if stored_path is None or not os.path.isabs(stored_path):
        return False
    return os.path.realpath(stored_path) == os.path.realpath(path)

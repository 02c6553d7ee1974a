"""Matching records to videos before any work: which spans they ask for, and which lack a video."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Set
from dataclasses import dataclass, field

import numpy as np

from vqa.common.console import say, warn
from vqa.common.errors import VqaError, list_first_few
from vqa.datasets.records import Span
from vqa.extract.name_patterns import suggest_video_names
from vqa.extract.naming import bare_name
from vqa.stores.features.names import AmbiguousVideoError, VideoResolver
from vqa.stores.features.tables import Table


@dataclass
class Coverage:
    """How the records of one data set match the videos."""

    record_kind: str  # "questions" or "dialogues"
    record_count: int = 0
    matched_count: int = 0
    unmatched_names: set[str] = field(default_factory=set)
    # Video id -> span, or None for the whole video -> the first file and row that ask for it.
    spans_by_video: dict[str, dict[Span | None, str]] = field(
        default_factory=lambda: defaultdict(dict)
    )
    ambiguities: list[AmbiguousVideoError] = field(default_factory=list)  # one for each name


def measure(splits: Mapping[str, Table], names: VideoResolver) -> Coverage:
    """Look up the video of every record in a data set's splits."""
    first_table = next(iter(splits.values()))
    coverage = Coverage(record_kind=first_table.attributes["kind"])
    for table in splits.values():
        _add_table(coverage, table, names)
    return coverage


def _add_table(coverage: Coverage, table: Table, names: VideoResolver) -> None:
    """Add one split to `coverage`: which records have a video, and which spans they ask for.

    `names` finds the video that a record names. Each distinct clip is looked up only once.
    """
    clips = table.combined("video", "alias", "path", "start", "end")
    # `codes` has, for each record, the number of its clip among the distinct clips.
    _, first_rows, record_counts = np.unique(clips.codes, return_index=True, return_counts=True)
    row_labels = first_rows
    if "where" in table.columns:  # It says where a record is in its file, as in "row 7".
        row_labels = table.columns["where"].map(str)[first_rows]
    file_name = table.attributes["source"]["name"]

    coverage.record_count += len(table)
    for clip, count, row in zip(clips.distinct(), record_counts.tolist(), row_labels, strict=True):
        name, alias, path, start, end = clip
        try:
            video = names.resolve(name, alias, path)
        except AmbiguousVideoError as error:
            coverage.ambiguities.append(error)
            continue
        if video is None:
            coverage.unmatched_names.add(path or name)
            continue
        coverage.matched_count += count
        span = None if start is None else (start, end)
        coverage.spans_by_video[video].setdefault(span, f"{file_name}, {row}")


def refuse_new_namesakes(dataset: str, coverage: Coverage, new_videos: Set[str]) -> None:
    """Refuse new videos that a data set's records could not tell from others of the same name."""
    # Each error lists the videos that one name in the records could mean.
    for error in coverage.ambiguities:
        if new_videos.isdisjoint(error.videos):
            continue
        # If none of the clashing videos is stored yet, the error already says all there is to say.
        if new_videos >= set(error.videos):
            raise error
        raise VqaError(
            f"The records of {dataset} cannot tell new videos from stored ones of the same name, "
            f"so nothing was stored. {error} To discard the stored videos instead, pass --replace."
        )


def report(dataset: str, coverage: Coverage, videos: Collection[str], *, may_refuse: bool) -> None:
    """Print how many records have a video, and the likely cause if most have none.

    `may_refuse` is for records that are not stored yet. For them it is an error if a name is
    ambiguous, or if no record matches and `--video-names` would mend that.
    """
    summary = (
        f"{dataset}: {coverage.matched_count:,} of {coverage.record_count:,} "
        f"{coverage.record_kind} have a video."
    )
    if coverage.ambiguities:
        if may_refuse:
            raise coverage.ambiguities[0]
        warn(f"{summary} {coverage.ambiguities[0]}")
        return
    if not coverage.unmatched_names:
        say(summary)
        return

    suggestion = None
    if coverage.matched_count <= coverage.record_count / 2:
        suggestion = suggest_video_names(coverage.unmatched_names, videos)
    if suggestion is None:
        examples = list_first_few(sorted(coverage.unmatched_names), limit=3)
        hint = f"Videos are named as {min(videos)}."
        # A video has that name, so it must be the folder in the record's path that differs.
        if bare_name(min(coverage.unmatched_names)) in set(map(bare_name, videos)):
            hint = "The videos of these names are not known to be in those folders."
        warn(f"{summary} Not found: {examples}. {hint}")
    elif may_refuse and coverage.matched_count == 0:
        raise VqaError(f"{summary} {suggestion}")
    else:
        warn(f"{summary} {suggestion}")

"""The split, video and id of each row of a user's own file of questions or dialogues."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial

from vqa.common.console import warn
from vqa.common.errors import list_first_few
from vqa.datasets.cells import list_in_cell
from vqa.datasets.files.rows import Row
from vqa.datasets.records import (
    normalise_video_path,
    number_repeats,
    shortest_names,
    split_named_by,
)
from vqa.datasets.sheet_columns import ColumnsByRole
from vqa.datasets.source import AnnotationFile


@dataclass(slots=True)
class IdentifiedRow:
    row: Row
    split: str | None
    video_path: str
    id: str | None  # None if the file gives none
    video: str = ""  # as much of the path as tells the video from the others


def identify_rows(
    file: AnnotationFile, rows: Iterable[Row], by_role: ColumnsByRole
) -> list[IdentifiedRow]:
    """Read each row's split, video and id, and make the ids distinct within each split.

    `by_role` names the column of each role. Rows that cannot be read are logged and left out.
    """
    identified_rows = list(file.log.parse_each(rows, partial(_identify, by_role=by_role)))
    # A video is known by its file name, with folders only where two names would clash.
    video_by_path = shortest_names([item.video_path for item in identified_rows])
    rows_by_split = defaultdict(list)
    for item in identified_rows:
        item.video = video_by_path[item.video_path]
        if item.id is not None:
            rows_by_split[item.split].append(item)
    for rows_with_ids in rows_by_split.values():
        if len({item.id for item in rows_with_ids}) < len(rows_with_ids):
            _separate_repeated_ids(file, rows_with_ids)
    return identified_rows


def _identify(row: Row, by_role: ColumnsByRole) -> IdentifiedRow:
    """Read a row's split, video path and id. Without an id column, the id is its JSON key."""
    id_column = by_role["id"]
    return IdentifiedRow(
        row=row,
        split=_read_split(row, by_role["split"]),
        video_path=read_video_path(row, by_role),
        id=row.optional_text(id_column) if id_column else row.key,
    )


def _read_split(row: Row, split_column: str | None) -> str | None:
    """Return "train", "val" or "test" from a row's split column, or None if there is no column."""
    if split_column is None:
        return None
    text = row.text(split_column)
    split = split_named_by(text)
    if split is None:
        raise row.error(
            f"the split is {text:.40}. Write train, val or test. If `{split_column}` holds no "
            "splits, pass --column split=none."
        )
    return split


def read_video_path(row: Row, by_role: ColumnsByRole) -> str:
    """Return the normalised path of a row's video, inside its folder if a column gives that."""
    video_column = str(by_role["video"])
    videos = list_in_cell(row.cells.get(video_column))
    if videos and len(videos) == 1:
        row.cells[video_column] = videos[0]  # A list of one video stands for that video.
    path = normalise_video_path(row.name(video_column))
    if folder_column := by_role["folder"]:
        folder = row.optional_text(folder_column) or ""
        return normalise_video_path(f"{folder}/{path}")
    return path


def _separate_repeated_ids(file: AnnotationFile, items: Sequence[IdentifiedRow]) -> None:
    """Give distinct ids to the rows of a split in which some ids are repeated.

    Ids that start again in each video become VIDEO_ID. Any other repeat becomes ID#2, ID#3, ...
    """
    if _ids_name_videos(items):
        for item in items:
            item.id = None  # It is named later, like any row without an id.
        return
    id_video_pairs = {(item.id, item.video) for item in items}
    videos_per_id = Counter(row_id for row_id, _ in id_video_pairs)
    ids_restart_in_each_video = sum(videos_per_id[item.id] > 1 for item in items) >= len(items) / 2
    if ids_restart_in_each_video:
        for item in items:
            item.id = f"{item.video}_{item.id}"

    given_ids = [str(item.id) for item in items]
    for item, distinct_id in zip(items, number_repeats(given_ids), strict=True):
        item.id = distinct_id
    if repeated_ids := [row_id for row_id, count in Counter(given_ids).items() if count > 1]:
        warn(
            f"{file.path}: several rows have the id {list_first_few(repeated_ids)}. The second is "
            f"named as in {repeated_ids[0]}#2."
        )


def _ids_name_videos(items: Sequence[IdentifiedRow]) -> bool:
    """Return whether the ids belong to the videos, and not to the questions about them.

    That is so if every id is its video's path, or if each video has a single id and more than one
    video has several rows.
    """
    if all(normalise_video_path(str(item.id)) == item.video_path for item in items):
        return True
    row_counts = Counter((item.video, item.id) for item in items)
    has_one_id_each = len(row_counts) == len({item.video for item in items})
    return has_one_id_each and sum(count > 1 for count in row_counts.values()) > 1

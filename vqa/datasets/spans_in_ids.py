"""Video names such as cat_1.5_4, which mean the span from 1.5 to 4 s of the video `cat`.

Some videos really have such names, so only the videos that are at hand can tell.
"""

import re
from collections.abc import Callable, Collection
from dataclasses import replace
from itertools import islice

from vqa.datasets.read_options import rename_video
from vqa.datasets.records import Question, Record, video_id_from_path
from vqa.datasets.source import AnnotationSource

_SECONDS = r"\d{1,6}(?:\.\d+)?"
_NAME_WITH_SPAN = re.compile(rf"(?P<video>.+)[_-](?P<start>{_SECONDS})[_-](?P<end>{_SECONDS})")
_PEEKED_NAMES = 100


def _split_name(name: str) -> tuple[str, float, float] | None:
    """Split a name into its video, start and end, or return None if it does not end in a span."""
    match = _NAME_WITH_SPAN.fullmatch(name)
    if match is None or float(match["start"]) >= float(match["end"]):
        return None
    return match["video"], round(float(match["start"]), 3), round(float(match["end"]), 3)


def has_spans_in_ids(source: AnnotationSource, list_videos: Callable[[], Collection[str]]) -> bool:
    """Return whether a file's video names, such as cat_1.5_4, mean a time span of a video.

    They do if no such name is among `list_videos()`, but at least one is without its times (`cat`).
    """
    if not any(map(_split_name, islice(source.video_names(), _PEEKED_NAMES))):
        return False
    known_videos = {video_id_from_path(video) for video in list_videos()}
    pattern = source.reading.video_names  # the --video-names pattern for renaming, if any

    def is_known(name: str) -> bool:
        return (rename_video(name, pattern) if pattern else name) in known_videos

    video_by_name = {
        name: parts[0] for name in source.video_names() if (parts := _split_name(name))
    }
    return not any(map(is_known, video_by_name)) and any(map(is_known, video_by_name.values()))


def move_span_out_of_id(record: Record, *, keeps_span: bool) -> Record:
    """Turn a record's video name such as cat_1.5_4 into the video `cat`, from 1.5 to 4 s.

    The times are dropped if `keeps_span` is false, or if the record already has a span of its own.
    """
    parts = _split_name(record.video)
    if parts is None:
        return record
    video, start, end = parts
    if isinstance(record, Question) and record.path:
        folders = record.path.removesuffix(record.video)
        record = replace(record, path=folders + video)
    if not keeps_span or record.start is not None:
        return replace(record, video=video)
    return replace(record, video=video, start=start, end=end, where=f"id {record.id}")

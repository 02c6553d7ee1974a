"""Finding the columns of a sheet that say which span of a video each row is about."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from vqa.common.errors import VqaError
from vqa.datasets.column_paths import choice_error
from vqa.datasets.files.rows import Row, first_present
from vqa.datasets.records import Span
from vqa.datasets.spans import (
    could_be_thousands,
    parse_seconds,
    read_range,
    read_time,
    span_of,
    split_range,
)

# A column for one end of a span is named [PREFIX_]WORD[_time][_UNIT], as in clip_start_time_ms.
_PREFIX = r"(?:(?:t|ts|time|timestamp|clip|segment|span|video|moment|event|window)_?)?"
_TIME = r"(?:_?(?:time|timestamp|ts|at))?"
_UNIT = r"(?:_(?:in_)?(s|secs?|seconds|ms|msecs?|milliseconds|h?h_mm_ss|mm_ss))?"
_COLUMN_PATTERNS = {
    "start": re.compile(rf"{_PREFIX}(?:start|begin|from|onset){_TIME}{_UNIT}"),
    "end": re.compile(rf"{_PREFIX}(?:end|stop|finish|to|offset){_TIME}{_UNIT}"),
}
# The whole video's length is often in video_duration, which therefore does not fit.
_COLUMN_PATTERNS["duration"] = re.compile(rf"(?!video){_PREFIX}(?:duration|dur|length){_UNIT}")
_FRAME = r"(?:frame|frm)(?:_?(?:idx|index|id|no|num|number))?"
_FRAME_COLUMN_PATTERNS = {
    role: re.compile(rf"{_PREFIX}(?:(?:{words})_?{_FRAME}|{_FRAME}_?(?:{words}))")
    for role, words in (("start", "start|begin|first|from"), ("end", "end|stop|last|to"))
}
_FRAME_RATE_COLUMNS = ("fps", "frame_rate", "framerate", "video_fps")
# The names of a column that holds both ends.
_RANGE_COLUMNS = (
    "span",
    "ts",
    "timestamps",
    "timestamp",
    "segment",
    "time_span",
    "interval",
    "window",
)


@dataclass(frozen=True)
class SpanColumns:
    """The columns that hold spans: a start with an end or a duration, or one for both ends."""

    start: str | None = None
    end: str | None = None
    duration: str | None = None
    both: str | None = None
    frame_rate: str | None = None  # set if the other columns count frames

    @property
    def names(self) -> list[str]:
        return [name for name in vars(self).values() if name]

    def read(self, row: Row) -> Span | None:
        """Return a row's (start, end) in seconds, or None for the whole video.

        `self.both` is a column that holds both times. Raise if the span is empty or reversed.
        """
        span = read_range(row, self.both) if self.both else self._read_ends(row)
        if span is None:
            return None
        start, end = span
        if end is not None and end <= start:
            fault = "is reversed" if end < start else "has no length"
            raise row.error(
                f"its span, {start:g} to {end:g} s, {fault}. Correct it, or leave it empty."
            )
        return span

    def _read_ends(self, row: Row) -> Span | None:
        """Return the span that a row's start, and its end or its duration, give."""
        start = self._read_seconds(row, self.start)
        duration = self._read_seconds(row, self.duration)
        if duration is not None:
            return span_of(start, (start or 0) + duration)
        return span_of(start, self._read_seconds(row, self.end))

    def _read_seconds(self, row: Row, column_name: str | None) -> float | None:
        """Return the time in a cell, after converting it if it is a frame's number."""
        time = read_time(row, column_name)
        if time is None or self.frame_rate is None:
            return time
        frame_rate = parse_seconds(row.text(self.frame_rate))  # It parses any decimal number.
        if not frame_rate:
            raise row.error(f"`{self.frame_rate}` should be the number of frames a second.")
        return time / frame_rate


def find_span_columns(
    rows: Sequence[Row], candidates: Sequence[str], mapped_columns: Mapping[str, str]
) -> SpanColumns:
    """Find the columns that say which time span of its video each row is about.

    They come from `mapped_columns` (the --column flags), or else from `candidates` by their names.
    Times are preferred to frame numbers, and a column for each end to one that holds both.
    """
    start = _find_column_for("start", rows, candidates, mapped_columns)
    end = _find_column_for("end", rows, candidates, mapped_columns)
    if end and "offset" in end and not start and "end" not in mapped_columns:
        end = None  # Without an onset, an offset is as likely to be where a clip begins.
    if "fps" in mapped_columns or any(map(_counts_frames, (start, end))):
        return _frame_columns(rows, candidates, mapped_columns)

    duration = None
    if "duration" in mapped_columns or (start and not end):
        duration = _find_column_for("duration", rows, candidates, mapped_columns)
    if start or end or duration:
        columns = SpanColumns(start=start, end=end, duration=duration)
        _refuse_possible_thousands(rows, columns.names)
        return columns
    if both := mapped_columns.get("span") or _find_range_column(rows, candidates):
        return SpanColumns(both=both)
    if any(map(_counts_frames, candidates)):
        return _frame_columns(rows, candidates, mapped_columns)
    return SpanColumns()


def _counts_frames(column_name: str | None) -> bool:
    return any(pattern.fullmatch(column_name or "") for pattern in _FRAME_COLUMN_PATTERNS.values())


def _frame_columns(
    rows: Sequence[Row], candidates: Sequence[str], mapped_columns: Mapping[str, str]
) -> SpanColumns:
    """Return the columns of a sheet whose spans count frames. Refuse one without a frame rate."""
    ends = {}
    for role, pattern in _FRAME_COLUMN_PATTERNS.items():
        named_as_frames = next(filter(pattern.fullmatch, candidates), None)
        ends[role] = _find_column_for(role, rows, candidates, mapped_columns) or named_as_frames
    frame_rate = mapped_columns.get("fps") or first_present(rows[0].cells, _FRAME_RATE_COLUMNS)
    if frame_rate is None:
        raise VqaError(
            f"{rows[0].path} gives its spans as frame numbers "
            f"({', '.join(filter(None, ends.values()))}), but not the frames a second. Add a "
            "column named fps, or give the times in seconds. To use whole videos, pass --no-spans."
        )
    duration = None
    if not ends["end"]:
        # There are no candidates, as only --column can say that a duration counts frames.
        duration = _find_column_for("duration", rows, candidates=[], mapped_columns=mapped_columns)
    return SpanColumns(
        start=ends["start"], end=ends["end"], duration=duration, frame_rate=frame_rate
    )


def _find_column_for(
    role: str, rows: Sequence[Row], candidates: Sequence[str], mapped_columns: Mapping[str, str]
) -> str | None:
    """Return the column that is mapped to a role, or whose name fits it. Refuse several."""
    if role in mapped_columns:
        return mapped_columns[role] or None
    matches = [name for name in candidates if _COLUMN_PATTERNS[role].fullmatch(name)]
    if len(matches) > 1:
        raise choice_error(
            f"{rows[0].path}: {' and '.join(matches)} could each be the span's {role}.",
            rows[0],
            [{role: name} for name in matches],
        )
    return matches[0] if matches else None


def _find_range_column(rows: Sequence[Row], candidates: Sequence[str]) -> str | None:
    """Return the first column that is named like a span and holds a range in at least one row."""
    for name in _RANGE_COLUMNS:
        if name in candidates and any(split_range(row.cells.get(name)) for row in rows):
            return name
    return None


def _refuse_possible_thousands(rows: Sequence[Row], columns: list[str]) -> None:
    """Refuse a time such as 1,500 if other times have a decimal point, and the other way round.

    Its comma could then be a decimal mark or a thousands separator.
    """
    times = []
    for name in columns:
        times += [(row, str(row.cells.get(name)).strip()) for row in rows]
    for decimal_mark, other_mark in ((".", ","), (",", ".")):
        has_decimals = re.compile(rf"{re.escape(decimal_mark)}\d\d?$")
        if not any(has_decimals.search(text) for _, text in times):
            continue
        for row, text in times:
            if could_be_thousands(text, other_mark):
                raise row.error(
                    f"{text} could be thousands, as other times have {decimal_mark!r} for the "
                    "decimal mark. Write them all in one way."
                )

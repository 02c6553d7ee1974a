"""Reading the span of a video that a question is about, in the ways that people write times."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from vqa.datasets.files.rows import Row
from vqa.datasets.records import Span

# A column for one end of a span is named [PREFIX_]WORD[_time][_UNIT], as in clip_start_time_ms.
_PREFIX = r"(?:(?:t|ts|time|timestamp|clip|segment|span|video|moment|event|window)_?)?"
_TIME = r"(?:_?(?:time|timestamp|ts|at))?"
_UNIT = r"(?:_(?:in_)?(s|secs?|seconds|ms|msecs?|milliseconds|h?h_mm_ss|mm_ss))?"
_COLUMN_PATTERNS = {
    "start": re.compile(rf"{_PREFIX}(?:start|begin|from|onset){_TIME}{_UNIT}"),
    "end": re.compile(rf"{_PREFIX}(?:end|stop|finish|to|offset){_TIME}{_UNIT}"),
}
_MILLISECOND_SUFFIXES = ("_ms", "_msec", "_msecs", "_milliseconds")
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

_CLOCK_TIME = re.compile(
    r"(?:(?:(?P<hours>\d+):)?(?P<minutes>\d+):)?(?P<seconds>\d+(?:[.,]\d*)?|[.,]\d+)"
    r"\s*(?:s|secs?|seconds?)?"
)
# Numbers whose separators can only mark thousands: 1.234,5 and 1,234.5 and 1 234.
_GROUPED_NUMBER = re.compile(
    r"\d{1,3}(\.\d{3})+,\d+|\d{1,3}(,\d{3})+\.\d+|\d{1,3}( \d{3})+([.,]\d+)?"
)
_THOUSANDS_SEPARATOR = re.compile(r"[., ](?=\d{3}[., ])| ")
_RANGE = re.compile(r"[\[(]?\s*(\S+?)\s*(?:-+>?|\u2013|\bto\b|;|,\s)\s*(\S+?)\s*[\])]?")
_BRACKETED_RANGE = re.compile(r"[\[(]([\d.:]+),([\d.:]+)[\])]")  # as in [1.5,4]
_MISSING_TIMES = ("", "-", "na", "n/a", "nan", "none", "null")


def parse_seconds(text: str) -> float | None:
    """Parse a time such as 75.5, 75,5, 1:15.5 or 0:01:15,5 into seconds. Return None if invalid."""
    if _GROUPED_NUMBER.fullmatch(text):
        text = _THOUSANDS_SEPARATOR.sub("", text)
    match = _CLOCK_TIME.fullmatch(text.strip().lower())
    if not match:
        return None
    hours = float(match["hours"] or 0)
    minutes = float(match["minutes"] or 0)
    remaining_seconds = float(match["seconds"].replace(",", "."))
    if match["minutes"] and remaining_seconds >= 60:
        return None
    if match["hours"] and minutes >= 60:
        return None
    return 3600 * hours + 60 * minutes + remaining_seconds


def span_of(start: float | None, end: float | None) -> Span | None:
    """Return a span rounded to milliseconds, or None if the times cover the whole video.

    A missing start is the video's start, and a missing end is its end.
    """
    if end is not None:
        return round(start or 0.0, 3), round(end, 3)
    if start:
        return round(start, 3), None
    return None


@dataclass(frozen=True)
class SpanColumns:
    """The columns of a sheet that hold spans: one for each end, or one for both ends."""

    start: str | None = None
    end: str | None = None
    both: str | None = None

    def read(self, row: Row) -> Span | None:
        """Return a row's span, or None for the whole video. Refuse an empty or reversed span."""
        if self.both:
            span = _read_range(row, self.both)
        else:
            span = span_of(_read_time(row, self.start), _read_time(row, self.end))
        if span is None:
            return None
        start, end = span
        if end is not None and end <= start:
            fault = "is reversed" if end < start else "has no length"
            raise row.error(
                f"its span, {start:g} to {end:g} s, {fault}. Correct it, or leave it empty."
            )
        return span


def find_span_columns(
    rows: Sequence[Row], candidates: Sequence[str], mapped_columns: Mapping[str, str]
) -> SpanColumns:
    """Find a sheet's span columns among `candidates`, unless --column has mapped them.

    Columns for the start and the end are preferred to a column that holds both.
    """
    start = mapped_columns.get("start") or _find_column_for("start", candidates, rows[0])
    end = mapped_columns.get("end")
    if not end:
        end = _find_column_for("end", candidates, rows[0])
        if end and "offset" in end and not start:
            end = None  # Without an onset, an offset is as likely to be where a clip begins.
    if start or end:
        _refuse_possible_thousands(rows, [name for name in (start, end) if name])
        return SpanColumns(start, end)
    return SpanColumns(both=mapped_columns.get("span") or _find_range_column(rows, candidates))


def _find_column_for(role: str, candidates: Sequence[str], first_row: Row) -> str | None:
    """Return the column whose name fits the role "start" or "end", if any. Refuse several."""
    matches = [name for name in candidates if _COLUMN_PATTERNS[role].fullmatch(name)]
    if len(matches) > 1:
        raise first_row.error(
            f"{' and '.join(matches)} could each be the span's {role}. Choose with "
            f"--column {role}=NAME, or pass --no-spans."
        )
    return matches[0] if matches else None


def _find_range_column(rows: Sequence[Row], candidates: Sequence[str]) -> str | None:
    """Return the first column that is named like a span and holds a range in at least one row."""
    for name in _RANGE_COLUMNS:
        if name in candidates and any(_split_range(row.cells.get(name)) for row in rows):
            return name
    return None


def _refuse_possible_thousands(rows: Sequence[Row], columns: list[str]) -> None:
    """Refuse a time such as 1,500 if other times have a decimal point, and the other way round.

    Its comma could then be a decimal mark or a thousands separator.
    """
    times = []
    for name in columns:
        times += [(row, row.optional_text(name) or "") for row in rows]
    for decimal_mark, other_mark in ((".", ","), (",", ".")):
        has_decimals = re.compile(rf"{re.escape(decimal_mark)}\d\d?$")
        if not any(has_decimals.search(text) for _, text in times):
            continue
        for row, text in times:
            if _could_be_thousands(text, other_mark):
                raise row.error(
                    f"{text} could be thousands, as other times have {decimal_mark!r} for the "
                    "decimal mark. Write them all in one way."
                )


def _could_be_thousands(text: str, separator: str) -> bool:
    """Return whether a number has exactly three digits after the separator, as 12,500 has."""
    return re.fullmatch(rf"[1-9]\d{{0,2}}[{separator}]\d{{3}}", text) is not None


def _split_range(cell: object) -> Sequence[object] | None:
    """Split a cell such as 12.5-20 or [12.5, 20] into its two ends. Return None if it is not so."""
    if isinstance(cell, list):
        return cell if len(cell) == 2 else None
    text = str(cell).strip()
    match = _RANGE.fullmatch(text) or _BRACKETED_RANGE.fullmatch(text)
    return match.groups() if match else None


def _read_range(row: Row, column_name: str) -> Span | None:
    """Return the span in a cell that holds both a start and an end, or None if it is empty."""
    cell = row.cells.get(column_name)
    if cell in (None, "", []):
        return None
    ends = _split_range(cell)
    if ends is None:
        raise row.error(f"`{column_name}` should be one start and one end, as 12.5-20.")
    start, end = ends
    return span_of(_parse_time(row, start, column_name), _parse_time(row, end, column_name))


def _read_time(row: Row, column_name: str | None) -> float | None:
    """Return the time in a cell, in seconds, or None if it is empty or there is no such column."""
    if column_name is None:
        return None
    return _parse_time(row, row.cells.get(column_name), column_name)


def _parse_time(row: Row, value: object, column_name: str) -> float | None:
    """Convert a value from a row to seconds, or to None if it is empty. Refuse an invalid time.

    In a column whose name ends in _ms, a plain number is in milliseconds.
    """
    if value == []:
        return None
    text = row.clean(value, column_name) or ""
    if text.lower() in _MISSING_TIMES:
        return None
    time = value if isinstance(value, float) else parse_seconds(text)
    if time is None or time < 0 or math.isinf(time):
        raise row.error(
            f"`{column_name}` is {text}, which is no time. Write seconds, as 75.5, or a clock "
            "time, as 1:15.5; or pass --no-spans."
        )
    in_milliseconds = column_name.endswith(_MILLISECOND_SUFFIXES) and ":" not in text
    if not in_milliseconds:
        return time
    if _could_be_thousands(text, ","):
        raise row.error(
            f"`{column_name}` is {text}, which could be thousands. Leave the comma out."
        )
    return time / 1000

"""Reading the span of a video that a question is about, in the ways that people write times."""

import math
import re
from collections.abc import Sequence

from vqa.datasets.files.rows import Row
from vqa.datasets.records import MAX_DIGITS, Span

_MILLISECOND_SUFFIXES = ("_ms", "_msec", "_msecs", "_milliseconds")
_CLOCK_TIME = re.compile(
    r"(?:(?:(?P<hours>\d+):)?(?P<minutes>\d+):)?(?P<seconds>\d+(?:[.,]\d*)?|[.,]\d+)"
    r"\s*(?:s|secs?|seconds?)?"
)
_SCIENTIFIC_NUMBER = re.compile(r"\d+([.,]\d+)?[eE][+-]?\d+")  # Spreadsheets write 1.5E+00.
# Numbers whose separators can only mark thousands: 1.234,5 and 1,234.5 and 1 234.
_GROUPED_NUMBER = re.compile(
    r"\d{1,3}(\.\d{3})+,\d+|\d{1,3}(,\d{3})+\.\d+|\d{1,3}( \d{3})+([.,]\d+)?"
)
_THOUSANDS_SEPARATOR = re.compile(r"[., ](?=\d{3}[., ])| ")
_RANGE = re.compile(r"[\[(]?\s*(\S+?)\s*(?:-+>?|\u2013|\bto\b|;|,\s)\s*(\S+?)\s*[\])]?")
_BRACKETED_RANGE = re.compile(r"[\[(]([\d.:]+),([\d.:]+)[\])]")  # as in [1.5,4]
_SLICE = re.compile(r"\[([\d.]+):([\d.]+)\]")  # as in [1.5:4]
_MISSING_TIMES = ("", "-", "na", "n/a", "nan", "none", "null")


def parse_seconds(text: str) -> float | None:
    """Parse a time such as 75.5, 75,5, 1:15.5 or 0:01:15,5 into seconds. Return None if invalid."""
    if len(text) > MAX_DIGITS:
        return None
    if _SCIENTIFIC_NUMBER.fullmatch(text):
        return float(text.replace(",", "."))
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


def could_be_thousands(text: str, separator: str) -> bool:
    """Return whether a number has exactly three digits after the separator, as 12,500 has."""
    return re.fullmatch(rf"[1-9]\d{{0,2}}[{separator}]\d{{3}}", text) is not None


def split_range(cell: object) -> Sequence[object] | None:
    """Split a cell such as 12.5-20 or [12.5, 20] into its two ends. Return None if it is not so."""
    if isinstance(cell, list):
        return cell if len(cell) == 2 else None
    text = str(cell).strip()
    if len(text) > MAX_DIGITS:
        return None
    match = _RANGE.fullmatch(text) or _BRACKETED_RANGE.fullmatch(text)
    return match.groups() if match else None


def read_range(row: Row, column_name: str) -> Span | None:
    """Return the span in a cell that holds both a start and an end, or None if it is empty."""
    cell = row.cells.get(column_name)
    if cell in (None, "", []):
        return None
    # [1:30] could be one clock time, so it is a range only in a column that is known to hold them.
    as_slice = _SLICE.fullmatch(cell.strip()) if isinstance(cell, str) else None
    ends = as_slice.groups() if as_slice else split_range(cell)
    if ends is None:
        raise row.error(f"`{column_name}` should be one start and one end, as 12.5-20.")
    start, end = ends
    return span_of(parse_time(row, start, column_name), parse_time(row, end, column_name))


def read_time(row: Row, column_name: str | None) -> float | None:
    """Return the time in a cell, in seconds, or None if it is empty or there is no such column."""
    if column_name is None:
        return None
    return parse_time(row, row.cells.get(column_name), column_name)


def parse_time(
    row: Row, value: object, column_name: str, other_remedy: str = "pass --no-spans"
) -> float | None:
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
            f"`{column_name}` is {text[:40]}, which is no time. Write seconds, as 75.5, or a clock "
            f"time, as 1:15.5; or {other_remedy}."
        )
    in_milliseconds = column_name.endswith(_MILLISECOND_SUFFIXES) and ":" not in text
    if not in_milliseconds:
        return time
    if could_be_thousands(text, ","):
        raise row.error(
            f"`{column_name}` is {text}, which could be thousands. Leave the comma out."
        )
    return time / 1000

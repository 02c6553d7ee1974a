"""The part of a video that a question is about, as people write it."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from vqa.datasets.files.rows import Row
from vqa.datasets.records import Span

_UNITS = r"(?:_(?:in_)?(s|secs?|seconds|ms|msecs?|milliseconds|h?h_mm_ss|mm_ss))?"
_ABOUT = r"(?:(?:t|ts|time|timestamp|clip|segment|span|video|moment|event|window)_?)?"
_ENDS = {
    role: re.compile(rf"{_ABOUT}(?:{words})(?:_?(?:time|timestamp|ts|at))?{_UNITS}")
    for role, words in (("start", "start|begin|from|onset"), ("end", "end|stop|finish|to|offset"))
}
BOTH = ("span", "ts", "timestamps", "timestamp", "segment", "time_span", "interval", "window")
_CLOCK = re.compile(r"(?:(?:(\d+):)?(\d+):)?(\d+(?:[.,]\d*)?|[.,]\d+)\s*(?:s|secs?|seconds?)?")
_RANGE = re.compile(r"[\[(]?\s*(\S+?)\s*(?:-+>?|\u2013|\bto\b|;|,\s)\s*(\S+?)\s*[\])]?")
_EMPTY = ("", "-", "na", "n/a", "nan", "none", "null")


def seconds(text: str) -> float | None:
    """From 75.5, 75,5, 1:15.5 or 0:01:15,5; None if it is none of these."""
    if re.fullmatch(
        r"\d{1,3}(\.\d{3})+,\d+|\d{1,3}(,\d{3})+\.\d+|\d{1,3}( \d{3})+([.,]\d+)?", text
    ):
        text = re.sub(r"[., ](?=\d{3}[., ])| ", "", text)  # Thousands, set apart unmistakably.
    if not (match := _CLOCK.fullmatch(text.strip().lower())):
        return None
    hours, minutes, rest = (float((part or "0").replace(",", ".")) for part in match.groups())
    if (match[2] and rest >= 60) or (match[1] and minutes >= 60):
        return None
    return 3600 * hours + 60 * minutes + rest


def span_of(start: float | None, end: float | None) -> Span | None:
    """To the millisecond. None is the whole video."""
    if end is None:
        return (round(start, 3), None) if start else None
    return round(start or 0.0, 3), round(end, 3)


def _pair(value: object) -> list[object] | None:
    if isinstance(value, list):
        return value if len(value) == 2 else None
    text = str(value).strip()
    match = _RANGE.fullmatch(text) or re.fullmatch(r"[\[(]([\d.:]+),([\d.:]+)[\])]", text)
    return list(match.groups()) if match else None


@dataclass(frozen=True)
class SpanColumns:
    start: str | None = None
    end: str | None = None
    both: str | None = None

    @classmethod
    def find(
        cls, rows: Sequence[Row], free: Sequence[str], chosen: Mapping[str, str]
    ) -> "SpanColumns":
        ends: dict[str, str | None] = {}
        for role, pattern in _ENDS.items():
            fitting = [chosen[role]] if role in chosen else list(filter(pattern.fullmatch, free))
            if len(fitting) > 1:
                raise rows[0].error(
                    f"{' and '.join(fitting)} could each be the span's {role}. Choose with "
                    f"--column {role}=NAME, or pass --no-spans."
                )
            ends[role] = next(iter(fitting), None)
        if "offset" in (ends["end"] or "") and not ends["start"] and "end" not in chosen:
            ends["end"] = None  # Without an onset, an offset is as often where a clip begins.
        if any(ends.values()):
            found = cls(**ends)
            found._refuse_thousands(rows)
            return found
        ranged = (n for n in BOTH if n in free and any(_pair(row.cells.get(n)) for row in rows))
        return cls(both=chosen.get("span") or next(ranged, None))

    def _refuse_thousands(self, rows: Sequence[Row]) -> None:
        cells = [
            (row, row.optional(name) or "")
            for name in (self.start, self.end)
            if name
            for row in rows
        ]
        for mark, other in ((",", "."), (".", ",")):
            if any(re.search(rf"\{other}\d\d?$", text) for _, text in cells):
                for row, text in cells:
                    if re.fullmatch(rf"[1-9]\d{{0,2}}\{mark}\d{{3}}", text):
                        raise row.error(
                            f"{text} could be thousands, as other times have {other!r} for the "
                            "decimal mark. Write them all in one way."
                        )

    def _time(self, row: Row, value: object, name: str) -> float | None:
        if (text := row.clean(value, name) or "").lower() in _EMPTY:
            return None
        if (
            time := float(value) if isinstance(value, float) else seconds(text)
        ) is None or time < 0:
            raise row.error(
                f"`{name}` is {text}, which is no time. Write seconds, as 75.5, or a clock time, "
                "as 1:15.5; or pass --no-spans."
            )
        if ":" in text or not re.search("_(ms|msecs?|milliseconds)$", name):
            return time
        if re.fullmatch(r"[1-9]\d{0,2},\d{3}", text):
            raise row.error(f"`{name}` is {text}, which could be thousands. Leave the comma out.")
        return time / 1000

    def read(self, row: Row) -> Span | None:
        names = (self.both, self.both) if self.both else (self.start, self.end)
        values = [row.cells.get(name) if name else None for name in names]
        if self.both and values[0] not in (None, "", []):
            if (pair := _pair(values[0])) is None:
                raise row.error(f"`{self.both}` should be one start and one end, as 12.5-20.")
            values = list(pair)
        start, end = (
            self._time(row, None if v == [] else v, n or "")
            for v, n in zip(values, names, strict=True)
        )
        span = span_of(start, end)
        if span and span[1] is not None and span[1] <= span[0]:
            fault = "is reversed" if span[1] < span[0] else "has no length"
            raise row.error(
                f"its span, {span[0]:g} to {span[1]:g} s, {fault}. Mend it, or leave it empty."
            )
        return span

"""Reading evidence from a row: the spans of a video that show an answer."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from vqa.common.errors import VqaError
from vqa.datasets.cells import list_in_cell
from vqa.datasets.files.rows import Row, first_present
from vqa.datasets.records import GoldEvidence, Interval, Record
from vqa.datasets.spans import parse_seconds, parse_time, split_range

EVIDENCE_ROLES = ("evidence", "evidence_start", "evidence_end")
_VIDEO_LENGTH_COLUMNS = ("video_duration", "video_length", "duration")

RecordT = TypeVar("RecordT", bound=Record)


def _written_spans(cell: object) -> list[Sequence[object]] | None:
    """Return the two ends of each span in a cell, as written. Return None for any other content.

    A cell holds a span such as [1.5, 4], 1.5-4 or {"start": 1.5, "end": 4}, or a list of them.
    """
    items = list_in_cell(cell)
    if items is None:
        items = [cell]
    elif items and not any(isinstance(item, list | tuple | dict) for item in items):
        items = items if all(map(split_range, items)) else [items]
    spans = []
    for item in items:
        if isinstance(item, dict):
            item = [item.get("start"), item.get("end")]
        ends = split_range(list(item) if isinstance(item, tuple) else item)
        if ends is None:
            return None
        spans.append(ends)
    return spans


def _holds_times(cell: object) -> bool:
    """Return whether a cell holds spans, and not words such as a rationale."""
    spans = _written_spans(cell) or []
    return any(parse_seconds(str(end)) is not None for _, end in spans)


def _is_empty(cell: object) -> bool:
    return cell in (None, "") or (isinstance(cell, float) and math.isnan(cell))


def _checked_span(row: Row, ends: Sequence[object], columns: Sequence[str]) -> Interval | None:
    """Convert a span's two ends, from these two columns, to seconds. None means both are empty."""
    start, end = (
        parse_time(row, value, column, other_remedy="leave it empty")
        for value, column in zip(ends, columns, strict=True)
    )
    if start is None and end is None:
        return None
    if start is None or end is None:
        raise row.error("its evidence lacks a start or an end. Give both, or neither.")
    if end < start:
        raise row.error(f"its evidence, {start:g} to {end:g} s, is reversed. Correct it.")
    return start, end


@dataclass(frozen=True)
class EvidenceColumns:
    """The columns that hold evidence: a start with an end, or one with a list of spans."""

    start: str | None = None
    end: str | None = None
    spans: str | None = None
    video_length: str | None = None

    @property
    def names(self) -> list[str]:
        return [name for name in vars(self).values() if name]

    def read_spans(self, row: Row) -> tuple[Interval, ...]:
        """Return a row's spans in seconds. There may be none."""
        spans = []
        if self.start and self.end:
            ends = [row.cells.get(self.start), row.cells.get(self.end)]
            spans = [_checked_span(row, ends, [self.start, self.end])]
        elif self.spans and not _is_empty(row.cells.get(self.spans)):
            written = _written_spans(row.cells[self.spans])
            if written is None:
                raise row.error(f"`{self.spans}` should be a start and an end, as [12.5, 20].")
            spans = [_checked_span(row, ends, [self.spans, self.spans]) for ends in written]
        return tuple(span for span in spans if span)

    def add_to(self, record: RecordT, row: Row) -> RecordT:
        """Return the record with its row's gold evidence, if that has any."""
        spans = self.read_spans(row)
        if not spans:
            return record
        length = parse_seconds(str(row.cells.get(self.video_length or "")))
        return replace(record, gold_evidence=GoldEvidence(spans, video_seconds=length or None))


def find_evidence_columns(
    rows: Sequence[Row], candidates: Collection[str], mapped_columns: Mapping[str, str]
) -> EvidenceColumns:
    """Find the columns of evidence: in `mapped_columns` (from --column), or among `candidates`."""
    length = first_present(candidates, _VIDEO_LENGTH_COLUMNS)
    if "evidence" in mapped_columns:  # It is empty after --column evidence=none.
        name = mapped_columns["evidence"]
        return EvidenceColumns(spans=name, video_length=length) if name else EvidenceColumns()
    start, end = (
        mapped_columns.get(role, first_present(candidates, [role]))
        for role in ("evidence_start", "evidence_end")
    )
    if start and end:
        return EvidenceColumns(start=start, end=end, video_length=length)
    if start or end:
        raise VqaError(
            f"{rows[0].path} has `{start or end}`, but evidence needs both evidence_start and "
            "evidence_end. Add the other column, or pass --column evidence=none."
        )
    if "evidence" in candidates and any(_holds_times(row.cells.get("evidence")) for row in rows):
        return EvidenceColumns(spans="evidence", video_length=length)
    return EvidenceColumns()

"""Reading the confidence and the evidence that a file of predictions gives with each answer."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from vqa.datasets.column_paths import add_mapped_columns
from vqa.datasets.evidence_columns import EvidenceColumns, find_evidence_columns
from vqa.datasets.files.rows import Row
from vqa.datasets.records import Interval

DETAIL_ROLES = ("confidence", "prediction_evidence")


class DetailColumns(NamedTuple):
    confidence: str  # empty after --column confidence=none
    evidence: EvidenceColumns

    def read_confidence(self, row: Row) -> float | None:
        text = row.optional_text(self.confidence) if self.confidence else None
        if text is None:
            return None
        try:
            confidence = float(text.replace(",", "."))
        except ValueError:
            confidence = -1
        if not 0 <= confidence <= 1:
            raise row.error(
                f"`{self.confidence}` is {text:.40}, and should be from 0 to 1. Correct it, or "
                "pass --column confidence=none."
            )
        return confidence

    def read_evidence(self, row: Row) -> Interval | None:
        spans = self.evidence.read_spans(row)
        if len(spans) > 1:
            raise row.error(
                f"it has {len(spans)} spans of evidence, and a prediction has one. Keep one, or "
                "pass --column prediction_evidence=none."
            )
        return spans[0] if spans else None


def find_detail_columns(rows: Sequence[Row], mapped_columns: Mapping[str, str]) -> DetailColumns:
    """Find the columns `confidence` and `evidence`, or those that --column names in their place."""
    requested = {role: mapped_columns[role] for role in DETAIL_ROLES if role in mapped_columns}
    mapped = add_mapped_columns(rows, requested)
    names = {name for row in rows for name in row.cells}
    if "evidence" in names:  # The pair of columns is then a copy of the gold evidence.
        names -= {"evidence_start", "evidence_end"}
    mapped_evidence = {}
    if "prediction_evidence" in mapped:
        mapped_evidence["evidence"] = mapped["prediction_evidence"]
    return DetailColumns(
        confidence=mapped.get("confidence", "confidence"),
        evidence=find_evidence_columns(rows, names, mapped_evidence),
    )

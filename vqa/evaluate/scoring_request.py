"""What one `vqa score` asks for."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from vqa.datasets.read_options import ReadOptions
from vqa.metrics import relaxed


@dataclass(frozen=True, kw_only=True)
class ScoringRequest:
    predictions: Path
    references: Path
    edition: str | None = None  # of the AVSD challenge, which decides the stop words
    split: str | None = None
    reading: ReadOptions = field(default_factory=ReadOptions)  # how to read the references
    column: str | None = None  # that holds the predictions
    # The values of --column that may apply to the predictions, such as `id` and `prediction_id`.
    prediction_columns: Mapping[str, str] = field(default_factory=dict)
    match: str = "relaxed"  # or "exact"
    controls: Mapping[str, Path] = field(default_factory=dict)  # each control's predictions
    save: Path | None = None  # the folder in which to keep the scores as a run

    @property
    def match_rules(self) -> str:
        """The name of the matching rules, with their version, as the protocol records it."""
        return relaxed.RULES if self.match == "relaxed" else "exact"

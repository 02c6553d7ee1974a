"""The result of a check."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Finding:
    """One row of the doctor's output. The field names are also the keys that --json prints."""

    check: str  # What was checked, such as "torch" or "cuda:0".
    state: Literal["ok", "warning", "fault"]
    detail: str
    remedy: str | None = None

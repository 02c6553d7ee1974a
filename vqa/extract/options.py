"""The options of `vqa extract`."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from vqa.common.errors import VqaError
from vqa.datasets.layouts import parse_columns
from vqa.datasets.read_options import ReadOptions, normalise_placeholders
from vqa.extract.recipes import RecipeOptions
from vqa.media.frames import DEADLINE_SECONDS

PRECISIONS = ("auto", "fp32", "bf16")
MAX_DEADLINE_SECONDS = 24 * 3600


@dataclass(frozen=True, kw_only=True)
class Options(RecipeOptions):
    """Each field is the flag of the same name, which `vqa extract --help` describes."""

    videos: Path | None = None
    annotations: Sequence[str] = ()
    store: Path
    features: str | Sequence[str] = ()
    name: str | Sequence[str] = ()
    precision: str = "auto"
    parser: str | None = None
    dataset: str | None = None
    columns: Sequence[str] = ()
    spans: bool | None = None
    unlabelled: str | Sequence[str] = ()
    video_names: str | None = None
    skip_bad_rows: bool = False
    replace: bool = False
    workers: int | None = None
    scheduler: str | None = None
    shard: str | None = None
    deadline: float = DEADLINE_SECONDS
    dry_run: bool = False
    device: str | None = None

    def __post_init__(self) -> None:
        """Refuse options of `vqa extract` that are out of range, or that leave nothing to do."""
        super().__post_init__()
        if self.videos is None and not self.annotations and self.parser in (None, "none"):
            raise VqaError("Nothing to extract. Give --videos DIR, --annotations PATH, or both.")
        if self.precision not in PRECISIONS:
            raise VqaError(f"--precision is one of {', '.join(PRECISIONS)}.")
        if not 0 < self.deadline <= MAX_DEADLINE_SECONDS:
            raise VqaError(f"--deadline must be above 0 and at most {MAX_DEADLINE_SECONDS}, a day.")
        if self.workers is not None and self.workers < 1:
            raise VqaError("--workers must be above 0.")

    def annotation_reading(self) -> ReadOptions:
        """Return the options that say how annotation files are read."""
        unlabelled = [self.unlabelled] if isinstance(self.unlabelled, str) else self.unlabelled
        return ReadOptions(
            columns=parse_columns(self.columns),
            spans=self.spans,
            unlabelled=normalise_placeholders(unlabelled),
            video_names=self.video_names,
            skip_bad_rows=self.skip_bad_rows,
        )

"""What the command sends to dask workers, and what they send back.

Tasks write their features to the store themselves, so these messages stay small.
"""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

from vqa.extract.extractors.base import FeatureSpecs


@dataclass(frozen=True)
class ExtractionJob:
    """The settings that all the video tasks of one command share."""

    store: Path
    specs: FeatureSpecs
    precision: str
    deadline: float
    torch_threads: int | None  # None on the user's cluster, where a worker uses its dask threads
    device: str | None
    concurrent_videos: int = 0  # on each worker; 0 means one for each of its dask threads

    @property
    def on_local_cluster(self) -> bool:
        """Whether the command started the cluster, and did not join one with `--scheduler`."""
        return self.torch_threads is not None


class WorkerDescription(NamedTuple):
    device_type: str
    precision: str


# done: the task ran, though clips may have failed. claimed: another job is doing this work.
# killed: the worker died during the task. broken: the worker's CUDA context is unusable.
TaskState = Literal["done", "claimed", "killed", "broken"]


@dataclass
class Outcome:
    """The result of one task."""

    state: TaskState = "done"
    written: int = 0  # clips, or parsed texts
    failed: dict[str, str] = field(default_factory=dict)  # clip id -> reason
    spans_cut_short: int = 0
    broken_worker: str = ""  # its address

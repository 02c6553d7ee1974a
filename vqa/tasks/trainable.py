"""What the training loop needs from a task, beyond predicting."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from torch import Tensor

from vqa.stores.features.tables import Table
from vqa.stores.runs.folders import RunFolder
from vqa.tasks.base import BatchT, ModelT, RecordT, Task, TaskContext
from vqa.tasks.video_reader import VideoReader


class ValidationResult(NamedTuple):
    scores: dict[str, float]  # for the log
    rank: list[float]  # The checkpoint with the greatest one is kept; later items break ties.


class ParameterRule(NamedTuple):
    """How the optimiser treats one parameter."""

    rate: float = 1.0  # its learning rate, as a multiple of the run's
    clipping_group: str = ""  # The gradient's norm is clipped for each group separately.


class TrainableTask(Task[RecordT, ModelT, BatchT]):
    # The names of the tensors that read the video's features begin with one of these. `--init`
    # leaves them out if the parent was trained on other features.
    feature_layers: ClassVar[tuple[str, ...]] = ()
    # If set, a step is taken one video at a time, so its memory does not grow with the batch.
    one_video_per_part: ClassVar[bool] = False

    @classmethod
    def create(cls, context: TaskContext, train: Table | None, parent: RunFolder | None) -> Self:
        assert train is not None, "A run that trains has a training split."
        return cls.fit(context, train, parent)

    @classmethod
    @abstractmethod
    def fit(cls, context: TaskContext, train: Table, parent: RunFolder | None = None) -> Self:
        """Make the task with a vocabulary from the training records, extending any parent's."""

    def initialise(self, model: ModelT, train: Table, videos: VideoReader | None) -> None:
        """Load pretrained weights into a new model, and fit its statistics to the training data."""

    def inherits(self, tensor_name: str, parent: RunFolder) -> bool:
        """Whether this tensor of the parent run has the same meaning here, and may be copied."""
        return True

    def parameter_rule(self, parameter_name: str) -> ParameterRule:
        return ParameterRule()

    def count_questions(self, table: Table) -> int:
        """The number of questions to train on. A dialogue counts once for each of its turns."""
        return len(table)

    def loss_terms(self, table: Table) -> np.ndarray:
        """For each record, how many terms it adds to the mean that `loss` takes."""
        return np.ones(len(table))

    def training_batch(
        self,
        records: Sequence[RecordT],
        videos: VideoReader | None,
        other_clips: Callable[[], list[str]],
    ) -> BatchT:
        """The batch for one part of a step, which may be split over devices or to save memory.

        `other_clips` lists the videos that only the other parts have, for a loss that compares
        each record with all videos of the step.
        """
        return self.batch(records, videos)

    @abstractmethod
    def loss(self, model: ModelT, batch: BatchT) -> dict[str, Tensor]:
        """The loss to minimise, under the key "loss", and any other scalars to log."""

    @abstractmethod
    def validation_sums(self, model: ModelT, batch: BatchT) -> Tensor:
        """A vector of sums over the batch. The loop adds these up over the validation split."""

    @abstractmethod
    def validation_result(self, sums: list[float]) -> ValidationResult:
        """Turn the totals of `validation_sums` into scores."""

    def after_validation(self, model: ModelT, scores: dict[str, float]) -> None:
        """Called after each validation, before the checkpoint is saved."""

    def training_notes(self, model: ModelT) -> list[str]:
        """Notes for the report about what the trained model has learned."""
        return []


AnyTrainableTask = TrainableTask[Any, Any, Any]

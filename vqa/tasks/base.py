"""A task connects a model to the rest of vqa: records become batches, and outputs become answers.

`Task` is all that predicting needs. A task adds each further ability by inheriting one more class:
`TrainableTask` (in trainable.py), `ScoresReplies` or `Explains`.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Self, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from vqa.datasets.records import Question, Record
from vqa.metrics.prediction import Prediction, ReplyLoss
from vqa.stores.features.kinds import Grids, Objects
from vqa.stores.features.tables import Table
from vqa.stores.runs.folders import RunFolder
from vqa.tasks.feature_view import FeatureView
from vqa.tasks.settings import Settings
from vqa.tasks.video_reader import VideoReader
from vqa.tasks.vocabulary import Vocabulary

if TYPE_CHECKING:
    from vqa.media.frames import Frames

RecordT = TypeVar("RecordT", bound=Record)
ModelT = TypeVar("ModelT", bound=nn.Module)
BatchT = TypeVar("BatchT")

Parser = Callable[[str], np.ndarray]  # gives a text's dependency parse
CPU = torch.device("cpu")


@dataclass(frozen=True)
class TaskContext:
    """What a task is told about its run."""

    settings: Settings[Any]
    view: FeatureView | None  # None for a blind model
    parser: Parser | None = None  # None if the model reads no parses
    device: torch.device = CPU  # where the task runs its frozen networks
    parser_name: str = ""
    # From `--text-model`: where the run's question encoder or language model is now.
    text_model: str | None = None


@dataclass(frozen=True)
class Answer:
    """What `vqa ask` returns."""

    text: str
    probabilities: dict[str, float]  # of every answer or option, best first; empty for free text
    confidence: float | None = None  # from 0 to 1
    evidence: tuple[float, float] | None = None  # start and end, in seconds of the whole video
    # What the model attended to, as arrays by name. `vqa ask --json` leaves these out.
    attention: Mapping[str, np.ndarray] = field(default_factory=dict, compare=False, repr=False)


class Task(ABC, Generic[RecordT, ModelT, BatchT]):
    vocabulary_type: ClassVar[type[Vocabulary]] = Vocabulary
    max_videos_per_batch: ClassVar[int] = 8  # in evaluation, to bound the memory of a batch

    def __init__(self, context: TaskContext, vocabulary: Vocabulary) -> None:
        self.context = context
        self.settings = context.settings
        self.view = context.view
        self.vocabulary = vocabulary

    @classmethod
    def create(cls, context: TaskContext, train: Table | None, parent: RunFolder | None) -> Self:
        """Make the task of a new run. `parent` is the run that `--init` names."""
        return cls(context, cls.vocabulary_type())

    @classmethod
    def restore(cls, context: TaskContext, folder: RunFolder) -> Self:
        """Make the task of an existing run from the files that `save` wrote."""
        return cls(context, cls.vocabulary_type.read(folder))

    def save(self, folder: RunFolder) -> list[Path]:
        """Write what `restore` needs into the run's folder, and return the paths written."""
        self.vocabulary.write(folder)
        return [folder.vocabulary_file]

    @abstractmethod
    def build_model(self) -> ModelT: ...

    def tensors_to_save(self, model: ModelT) -> dict[str, Tensor]:
        """The part of the model's state that the run keeps.

        `build_model` must load all the rest, from a pretrained model whose hash is pinned.
        """
        return model.state_dict()

    def save_for_other_tools(self, model: ModelT, folder: RunFolder) -> list[Path]:
        """Write the final weights in another library's layout too, and return the paths written."""
        return []

    def protocol(self) -> dict[str, str | bool]:
        """Entries that the report should add to this run's protocol."""
        return {}

    def check_splits(self, splits: Mapping[str, Table]) -> list[str]:
        """Raise if the model cannot take these records. Otherwise return any warnings."""
        return []

    def check_videos(self, clips: Sequence[str], videos: VideoReader) -> None:
        """Raise if the model cannot take one of these clips. It is called before `precompute`."""

    def precompute(self, table: Table, *, predicting: bool = False) -> None:
        """Run the task's frozen networks over these records, so that batches find the outputs."""

    @abstractmethod
    def batch(
        self, records: Sequence[RecordT], videos: VideoReader | None, *, predicting: bool = False
    ) -> BatchT:
        """Turn records into tensors. `videos` is None for a blind model."""

    @abstractmethod
    def predict(self, model: ModelT, batch: BatchT) -> list[Prediction]:
        """One prediction for each record of a batch that was made with `predicting=True`."""

    def check_options(self, options: Sequence[str]) -> None:
        """Raise if `vqa ask` cannot answer with these options, which may be none."""

    def answer(self, model: ModelT, batch: BatchT, record: RecordT) -> Answer:
        """Answer a batch of one record, for `vqa ask`."""
        (prediction,) = self.predict(model, batch)
        # A multiple-choice prediction is the number of an option.
        if isinstance(record, Question) and isinstance(prediction.answer, int):
            text = record.options[prediction.answer]
        else:
            text = str(prediction.answer)
        return Answer(
            text, probabilities={}, confidence=prediction.confidence, evidence=prediction.evidence
        )


# For code that serves every model, and only passes its batches along.
AnyTask = Task[Any, Any, Any]


class ScoresReplies(ABC, Generic[ModelT, BatchT]):
    """A dialogue task that can give the loss of a true reply."""

    # A digest of how replies are cut into tokens. Two runs' losses compare only if it is equal.
    reply_tokens: str

    @abstractmethod
    def reply_losses(self, model: ModelT, batch: BatchT) -> Sequence[ReplyLoss | None]:
        """The loss of each dialogue's last reply, in a batch made with `predicting=True`."""


@dataclass(frozen=True)
class AnsweredQuestion(Generic[RecordT, BatchT]):
    """One question of `vqa ask`, with all that a picture of it may need."""

    record: RecordT
    batch: BatchT
    answer: Answer
    frames: "Frames | None"  # This and `features` are None for a blind model.
    features: Grids | Objects | None


class Explains(ABC, Generic[RecordT, ModelT, BatchT]):
    """A task that supports `vqa ask --explain`."""

    @abstractmethod
    def explain(
        self, model: ModelT, answered: AnsweredQuestion[RecordT, BatchT], path: Path
    ) -> None:
        """Write to `path` a picture of what the model attended to."""

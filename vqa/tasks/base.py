"""What the loop, evaluation and `ask` need from a model."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn

from vqa.common.errors import VqaError
from vqa.common.files import write_json
from vqa.stores.features.tables import Table
from vqa.stores.runs.folders import RunFolder
from vqa.tasks.feature_view import FeatureView
from vqa.tasks.settings import Settings

Videos = Callable[[str], Any]  # what the model sees of a video, by its id
Parser = Callable[[str], np.ndarray]
Vocabulary = dict[str, Any]
CPU = torch.device("cpu")


@dataclass(frozen=True)
class Answer:
    text: str
    probabilities: dict[str, float]  # every answer or option, best first; empty for free text


class ReplyLoss(NamedTuple):
    """The cross-entropy of one true reply."""

    nats: float  # summed over its tokens
    tokens: int


@dataclass(frozen=True)
class Context:
    settings: Settings[Any]
    view: FeatureView | None  # None for a blind model
    parser: Parser | None = None
    device: torch.device = CPU  # for its frozen parts
    parser_name: str = ""


@dataclass(frozen=True)
class Asked:
    """One answered question, with all that a picture of it may need."""

    record: Any
    batch: Any
    answer: Answer
    frames: Any  # None if the model is blind
    seen: Any


def extended(own: Vocabulary, parent: Vocabulary) -> Vocabulary:
    """A parent's entries keep their places, and so their rows of weights. New ones follow."""
    grown: Vocabulary = {
        key: list(dict.fromkeys([*parent[key], *entries]))
        for key, entries in own.items()
        if isinstance(entries, list) and isinstance(parent.get(key), list)
    }
    if "spellings" in own:
        grown["spellings"] = parent.get("spellings", {}) | own["spellings"]
    return own | grown


class Task(ABC):
    """Holds a run's vocabulary, and turns records into tensors and outputs into answers."""

    videos_at_once = 8  # in evaluation; bounds the memory of a batch
    feature_layers: tuple[str, ...] = ()  # whose weights mean nothing for other features
    # A digest of how replies are cut into tokens, if the model can give their loss.
    reply_tokens: str | None = None

    def __init__(self, context: Context, vocabulary: Vocabulary) -> None:
        self.settings, self.view, self.parser = context.settings, context.view, context.parser
        self.vocabulary, self.parser_name = vocabulary, context.parser_name

    @classmethod
    @abstractmethod
    def fit(cls, context: Context, train: Table, parent: RunFolder | None = None) -> Self: ...

    @classmethod
    def restore(cls, context: Context, folder: RunFolder) -> Self:
        return cls(context, folder.vocabulary())

    def save(self, folder: RunFolder) -> list[Path]:
        write_json(folder.vocabulary_file, self.vocabulary)
        return [folder.vocabulary_file]

    def facts(self) -> dict[str, Any]:
        """What the report's protocol should say of this run."""
        return {}

    def notes(self, tables: Mapping[str, Table]) -> list[str]:
        """Warnings about these splits. Raises if the model cannot take them."""
        return []

    def prepare(self, table: Table, *, predicting: bool = False) -> None:  # noqa: B027
        """Compute, once, whatever a frozen part gives for these records."""

    @abstractmethod
    def build_model(self) -> nn.Module: ...

    def initialise(self, model: Any, train: Table, videos: Videos | None) -> None:  # noqa: B027
        """Load pretrained weights, and take statistics from the training data."""

    def inherits(self, tensor: str, parent: Vocabulary) -> bool:
        """Whether a tensor of a parent with this vocabulary means here what it meant there."""
        return True

    def rate(self, parameter: str) -> float:
        """A parameter's learning rate, as a multiple of the run's."""
        return 1.0

    def clipping_group(self, parameter: str) -> str:
        """Parameters with the same group have their gradients' norm clipped together."""
        return ""

    def count_questions(self, table: Table) -> int:
        return len(table)

    def loss_terms(self, table: Table) -> np.ndarray:
        """For each record, how many of the terms that `loss` averages are its own."""
        return np.ones(len(table))

    @abstractmethod
    def batch(
        self, records: Sequence[Any], videos: Videos | None, *, predicting: bool = False
    ) -> Any: ...

    def part_of_step(
        self, records: Sequence[Any], videos: Videos | None, other_clips: Sequence[str]
    ) -> Any:
        """A training batch. `other_clips` are the videos that only the step's other parts have."""
        return self.batch(records, videos)

    @abstractmethod
    def loss(self, model: Any, batch: Any) -> dict[str, Tensor]:
        """`loss`, and other scalars to log."""

    @abstractmethod
    def validate(self, model: Any, batch: Any) -> Tensor:
        """Sums over the batch, for `summarise`."""

    @abstractmethod
    def summarise(self, sums: list[float]) -> tuple[dict[str, float], list[float]]:
        """Validation figures, and a key that is greater for a better checkpoint."""

    def settle(self, model: Any, figures: dict[str, float]) -> None:  # noqa: B027
        """Act on the validation figures, before the weights are kept."""

    def remarks(self, model: Any) -> list[str]:
        """What the report should say of the trained model."""
        return []

    @abstractmethod
    def predict(self, model: Any, batch: Any) -> list[Any]: ...

    def reply_losses(self, model: Any, batch: Any) -> list[ReplyLoss]:
        """For each dialogue of a batch for predicting, the loss of its last, true reply."""
        raise NotImplementedError("A task that sets `reply_tokens` must give this.")

    def check_options(self, options: Sequence[str]) -> None:  # noqa: B027
        """Raises if `ask` cannot answer with these options, or without any."""

    def answer(self, model: Any, batch: Any, record: Any) -> Answer:
        (said,) = self.predict(model, batch)
        return Answer(record.options[said] if isinstance(said, int) else said, {})

    def explain(self, model: Any, asked: Asked, path: Path) -> None:
        raise VqaError("This model draws no picture. Leave --explain out.")

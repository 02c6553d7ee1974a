"""`vqa.Model`: the whole of what a model of one's own is promised. See docs/models.md."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from torch import Tensor, nn


class Model(nn.Module, ABC):
    """`videos` holds a row for each record, on the model's device; it is None when blind."""

    records: ClassVar[str] = "questions"  # or "dialogues"
    features: ClassVar[str] = "grids"  # or "objects"
    defaults: ClassVar[Mapping[str, Any]] = {}  # its own settings; and others, as "train.epochs"
    ablations: ClassVar[Mapping[str, Mapping[str, Any]]] = {}  # a row's name, and its settings

    def __init__(
        self, settings: Any, vocabulary: Mapping[str, list[str]], shape: tuple[int, ...] | None
    ) -> None:
        super().__init__()

    @classmethod
    def build_vocabulary(cls, records: Sequence[Any]) -> Mapping[str, Sequence[str]]:
        """Lists of words or answers from the training records, which the run keeps."""
        return {}

    @abstractmethod
    def loss(self, records: Sequence[Any], videos: Mapping[str, Tensor] | None) -> Tensor:
        """A mean over the records."""

    @abstractmethod
    def predict(
        self, records: Sequence[Any], videos: Mapping[str, Tensor] | None
    ) -> Sequence[str | int]:
        """For each record, its answer's text or its option's number. Labels are withheld."""

"""`vqa.Model`, the public base class for a model of one's own. See docs/models.md."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from torch import Tensor, nn


class Model(nn.Module, ABC):
    """Subclass this, and `vqa train FILE.py` trains, scores and reports it.

    In `loss` and `predict`, each tensor of `videos` has a row for each record, and is on the
    model's device. `videos` is None in a blind run.
    """

    records: ClassVar[str] = "questions"  # or "dialogues"
    features: ClassVar[str] = "grids"  # or "objects"
    # Set this if the model heeds `videos["has_sound"]`. Where that is false, the sound is NaN.
    masks_sound: ClassVar[bool] = False
    # The defaults of the model's own settings, and any of vqa's to change, such as "train.epochs".
    defaults: ClassVar[Mapping[str, Any]] = {}
    # For `vqa ablate`: the name of each variant, and the settings that make it.
    ablations: ClassVar[Mapping[str, Mapping[str, Any]]] = {}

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
        """The training loss, as one number: a mean over the records."""

    @abstractmethod
    def predict(
        self, records: Sequence[Any], videos: Mapping[str, Tensor] | None
    ) -> Sequence[str | int | Mapping[str, Any]]:
        """For each record, its answer's text or its option's number. The records lack answers.

        An entry may instead be a dict with that `answer`, and with a `confidence` from 0 to 1, or
        `evidence` as a start and an end in seconds of the whole video, or both.
        """

"""What the shared loop needs from a model. A new model implements this."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

from torch import Tensor, nn

from vqa.runs import RunFolder
from vqa.stores.tables import Table

Videos = Callable[[str], Any]  # a video's stored features, by its id


class Task(Protocol):
    """Holds a run's vocabulary, and turns records into tensors and outputs into answers."""

    videos_at_once: int  # in evaluation; bounds the memory of a batch

    def build_model(self) -> nn.Module: ...

    def initialise(self, model: Any) -> None:
        """Load pretrained weights, if the settings ask for them."""

    def save(self, folder: RunFolder) -> None: ...

    def count_questions(self, table: Table) -> int: ...

    def batch(
        self, records: Sequence[Any], videos: Videos | None, *, predicting: bool = False
    ) -> Any: ...

    def loss(self, model: Any, batch: Any) -> dict[str, Tensor]:
        """`loss`, and other scalars to log."""

    def validate(self, model: Any, batch: Any) -> Tensor:
        """Sums over the batch, for `summarise`."""

    def summarise(self, sums: list[float]) -> tuple[dict[str, float], list[float]]:
        """Validation figures, and a key that is greater for a better checkpoint."""

    def predict(self, model: Any, batch: Any) -> list[Any]: ...

"""A `vqa.Model` as a task."""

from collections.abc import Sequence
from dataclasses import replace
from operator import index
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn

from vqa.common.errors import VqaError
from vqa.datasets.records import Dialogue, Record
from vqa.stores.features.kinds import arrays_of
from vqa.stores.features.tables import Table
from vqa.stores.runs.folders import RunFolder
from vqa.tasks.base import Context, Task, Videos, extended
from vqa.tasks.custom.model import Model


class _Records:
    """Opaque to whatever moves a batch's tensors."""

    def __init__(self, records: Sequence[Record]) -> None:
        self.records = list(records)


class OwnBatch(NamedTuple):
    held: _Records
    videos: dict[str, Tensor] | None

    def seen(self) -> dict[str, Tensor] | None:
        """Features travel as float16, and are widened on the device."""
        if self.videos is None:
            return None
        return {k: v.float() if v.is_floating_point() else v for k, v in self.videos.items()}


def _unlabelled(record: Record) -> Record:
    if isinstance(record, Dialogue):
        turns = (*record.turns[:-1], (record.turns[-1][0], None))
        return replace(record, turns=turns, references=())
    return replace(record, answer=None, choice=None, other_answers=())


class OwnTask(Task):
    model_class: ClassVar[type[Model]]

    @classmethod
    def fit(cls, context: Context, train: Table, parent: RunFolder | None = None) -> Self:
        lists = {key: list(texts) for key, texts in cls.model_class.build_vocabulary(train).items()}
        if not all(isinstance(text, str) for texts in lists.values() for text in texts):
            raise VqaError("`build_vocabulary` should return lists of strings, each under a name.")
        return cls(context, extended(lists, parent.vocabulary() if parent else {}))

    def build_model(self) -> nn.Module:
        shape = self.view.shape if self.view else None
        return self.model_class(self.settings.model, self.vocabulary, shape)

    def batch(
        self, records: Sequence[Any], videos: Videos | None, *, predicting: bool = False
    ) -> OwnBatch:
        if videos is None:
            return OwnBatch(_Records(records), None)
        seen = {name: arrays_of(videos(name)) for name in {one.clip for one in records}}
        rows = [seen[one.clip] for one in records]
        parts = {part: torch.from_numpy(np.stack([row[part] for row in rows])) for part in rows[0]}
        return OwnBatch(_Records(records), parts)

    def loss(self, model: Model, batch: OwnBatch) -> dict[str, Tensor]:
        loss = model.loss(batch.held.records, batch.seen())
        if not isinstance(loss, Tensor) or loss.ndim:
            raise VqaError("`loss` should return a tensor of one number: a mean over the records.")
        return {"loss": loss}

    def validate(self, model: Model, batch: OwnBatch) -> Tensor:
        records = batch.held.records
        if self.model_class.records == "dialogues":  # Free text is seldom exactly right.
            total = len(records) * float(self.loss(model, batch)["loss"])
        else:
            pairs: Any = zip(records, self.predict(model, batch), strict=True)
            total = sum(record.accepts(answer) for record, answer in pairs)
        return torch.tensor([total, len(records)])

    def summarise(self, sums: list[float]) -> tuple[dict[str, float], list[float]]:
        mean = sums[0] / sums[1]
        if self.model_class.records == "dialogues":
            return {"val_loss": mean}, [-mean]
        return {"val_accuracy": mean}, [mean]

    def predict(self, model: Model, batch: OwnBatch) -> list[Any]:
        records = batch.held.records
        answers = list(model.predict(list(map(_unlabelled, records)), batch.seen()))
        if len(answers) != len(records):
            raise VqaError(f"`predict` gave {len(answers)} answers for {len(records)} records.")
        return list(map(_checked, records, answers))


def _checked(record: Record, answer: Any) -> str | int:
    options = getattr(record, "options", ())
    if isinstance(answer, str):
        if not options or answer in options:
            return options.index(answer) if options else answer
    elif hasattr(answer, "__index__") and index(answer) in range(len(options)):
        return index(answer)
    wanted = "an option's number, from 0" if options else "text"
    raise VqaError(f"`predict` gave {answer!r:.80} for {record.id}, and should give {wanted}.")

"""The task that trains and runs a custom `vqa.Model`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import ClassVar, NamedTuple, Self

import numpy as np
import torch
from pydantic import ConfigDict
from torch import Tensor

from vqa.common.errors import VqaError
from vqa.datasets.records import Dialogue, Question, Record, parse_clip_id
from vqa.metrics.prediction import Prediction
from vqa.stores.features.tables import Table
from vqa.stores.runs.folders import RunFolder
from vqa.tasks.base import TaskContext
from vqa.tasks.custom.model import Model
from vqa.tasks.custom.outputs import checked_prediction
from vqa.tasks.trainable import TrainableTask, ValidationResult
from vqa.tasks.video_reader import VideoReader
from vqa.tasks.vocabulary import Vocabulary


class CustomVocabulary(Vocabulary):
    """Whatever lists of strings the model's `build_vocabulary` returns."""

    model_config = ConfigDict(extra="allow")


class CustomBatch(NamedTuple):
    records: list[Record]
    videos: dict[str, Tensor] | None  # Each array has a row for each record.

    def float32_videos(self) -> dict[str, Tensor] | None:
        """Features are copied to the device as float16, and the model gets them as float32."""
        if self.videos is None:
            return None
        return {
            name: tensor.float() if tensor.is_floating_point() else tensor
            for name, tensor in self.videos.items()
        }


def _without_answer(record: Record) -> Record:
    """A copy of the record from which `predict` cannot read the right answer."""
    if isinstance(record, Dialogue):
        last_question, _ = record.turns[-1]
        return replace(record, turns=(*record.turns[:-1], (last_question, None)), references=())
    return replace(record, answer=None, choice=None, other_answers=())


def _about_clip(record: Record, clip: str) -> Record:
    """Copy the record so that it is about `clip`: another video, or a span of one."""
    if clip == record.clip:
        return record
    video, span = parse_clip_id(clip)
    start, end = span or (None, None)
    if isinstance(record, Question):  # These two would still name the original video.
        record = replace(record, alias=None, path=None)
    return replace(record, video=video, start=start, end=end)


class CustomTask(TrainableTask[Record, Model, CustomBatch]):
    vocabulary_type = CustomVocabulary
    model_class: ClassVar[type[Model]]  # set by the subclass that loading.py makes for each model

    @classmethod
    def fit(cls, context: TaskContext, train: Table, parent: RunFolder | None = None) -> Self:
        """Make the task with the vocabulary that the model builds from the training records."""
        lists = {
            name: list(texts) for name, texts in cls.model_class.build_vocabulary(train).items()
        }
        if not all(isinstance(text, str) for texts in lists.values() for text in texts):
            raise VqaError("`build_vocabulary` should return lists of strings, each under a name.")
        return cls(context, CustomVocabulary.model_validate(lists).extending(parent))

    def build_model(self) -> Model:
        if self.view and self.model_class.features == "objects" and not self.view.has_boxes:
            raise VqaError(
                f"{self.model_class.__name__} reads objects, and takes sound only beside them. "
                "Add a set of objects to --features."
            )
        shape = self.view.shape if self.view else None
        return self.model_class(self.settings.model, self.vocabulary.model_dump(), shape)

    def batch(
        self, records: Sequence[Record], videos: VideoReader | None, *, predicting: bool = False
    ) -> CustomBatch:
        """Pair the records with their videos' arrays, stacked with a row for each record."""
        if videos is None:
            return CustomBatch(records=list(records), videos=None)
        clips = {record.clip for record in records}
        arrays_by_clip = {clip: videos.view.arrays(videos(clip)) for clip in clips}
        for clip, arrays in arrays_by_clip.items():
            if "has_sound" in arrays and not arrays["has_sound"].all():
                self._require_sound_mask(videos.clip_shown(clip))
        rows = [arrays_by_clip[record.clip] for record in records]
        stacked = {name: np.stack([row[name] for row in rows]) for name in rows[0]}
        tensors = {name: torch.from_numpy(array) for name, array in stacked.items()}
        # The model may look up more by a video's name, so a swapped video brings its own.
        shown = [_about_clip(record, videos.clip_shown(record.clip)) for record in records]
        return CustomBatch(shown, tensors)

    def _require_sound_mask(self, clip: str) -> None:
        """Refuse a clip with a gap in its sound, unless the model says that it masks such gaps."""
        if not self.model_class.masks_sound:
            raise VqaError(
                f"The video {clip} has no sound, or none at some time. Make "
                f'{self.model_class.__name__} heed the mask videos["has_sound"], and set '
                "`masks_sound = True`. See docs/models.md."
            )

    def loss(self, model: Model, batch: CustomBatch) -> dict[str, Tensor]:
        """Call the model's own `loss`, and check that it returns one number."""
        loss = model.loss(batch.records, batch.float32_videos())
        if not isinstance(loss, Tensor) or loss.ndim:
            raise VqaError("`loss` should return a tensor of one number: a mean over the records.")
        return {"loss": loss}

    def validation_sums(self, model: Model, batch: CustomBatch) -> Tensor:
        """The number of right answers, or for dialogues the summed loss; and the records' count."""
        count = len(batch.records)
        if self.model_class.records == "dialogues":  # Free text is seldom exactly right.
            return torch.tensor([count * float(self.loss(model, batch)["loss"]), count])
        right = sum(
            isinstance(record, Question) and record.accepts(prediction.answer)
            for record, prediction in zip(batch.records, self.predict(model, batch), strict=True)
        )
        return torch.tensor([right, count])

    def validation_result(self, sums: list[float]) -> ValidationResult:
        """Rank checkpoints by accuracy, or for dialogues by the lowest loss."""
        total, count = sums
        mean = total / count
        if self.model_class.records == "dialogues":
            return ValidationResult({"val_loss": mean}, rank=[-mean])
        return ValidationResult({"val_accuracy": mean}, rank=[mean])

    def predict(self, model: Model, batch: CustomBatch) -> list[Prediction]:
        """Call the model's own `predict` without the right answers, and check what it returns."""
        records = batch.records
        answers = list(model.predict(list(map(_without_answer, records)), batch.float32_videos()))
        if len(answers) != len(records):
            raise VqaError(f"`predict` gave {len(answers)} answers for {len(records)} records.")
        return list(map(checked_prediction, records, answers))

"""A vision-language model that is tuned with adapters."""

from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from vqa.datasets.records import Question, Record
from vqa.stores.features.tables import Table
from vqa.stores.runs.folders import RunFolder
from vqa.tasks.base import TaskContext
from vqa.tasks.trainable import TrainableTask, ValidationResult
from vqa.tasks.vlm import adapters
from vqa.tasks.vlm.prompts import count_replies
from vqa.tasks.vlm.task import VlmBatch, VlmTask, VlmVocabulary


class TunedVlmTask(VlmTask, TrainableTask[Record, Any, VlmBatch]):
    one_video_per_part = True

    @classmethod
    def fit(cls, context: TaskContext, train: Table, parent: RunFolder | None = None) -> Self:
        return cls.create(context, train, parent)

    def build_model(self) -> Any:
        """Load the model, and give its language model adapters that do not yet change it."""
        model = super().build_model()
        torch.manual_seed(self.settings.train.seed)  # Loading may or may not have drawn numbers.
        adapters.add_adapters(model, self.config)
        if self.config.gradient_checkpointing:
            model.gradient_checkpointing_enable({"use_reentrant": False})
        return model

    def _precisions(self) -> list[str]:
        return [self.settings.train.precision, self.settings.eval.eval_precision]

    def tensors_to_save(self, model: Any) -> dict[str, Tensor]:
        return adapters.adapter_tensors(model)

    def save_for_other_tools(self, model: Any, folder: RunFolder) -> list[Path]:
        return adapters.save_adapters(model, self.pinned, folder.path)

    def inherits(self, tensor_name: str, parent: RunFolder) -> bool:
        """Adapters mean nothing on another model's weights."""
        return VlmVocabulary.read(parent).vlm.sha256 == self.pinned.sha256

    def loss_terms(self, table: Table) -> np.ndarray:
        """A question has one reply to learn, and a dialogue one for each answered turn."""
        if table.attributes["kind"] == "questions":
            return np.ones(len(table))
        return np.array([count_replies(dialogue) for dialogue in table])

    def count_questions(self, table: Table) -> int:
        return int(self.loss_terms(table).sum())

    def loss(self, model: Any, batch: VlmBatch) -> dict[str, Tensor]:
        """The mean over the replies of each one's cross-entropy. The prompts add nothing to it."""
        nats = torch.cat([self.score_video(model, video).nats for video in batch.videos])
        return {"loss": nats.mean()}

    def validation_sums(self, model: Any, batch: VlmBatch) -> Tensor:
        """Sum the replies' losses, the replies, the questions, and those answered exactly."""
        scores = [self.score_video(model, video) for video in batch.videos]
        nats = torch.cat([video.nats for video in scores])
        exact_count = torch.cat([video.is_exact for video in scores]).sum()
        question_count = len(nats) if isinstance(batch.records[0], Question) else 0
        counts = nats.new_tensor([len(nats), question_count])
        return torch.stack([nats.sum(), *counts, exact_count])

    def validation_result(self, sums: list[float]) -> ValidationResult:
        """Rank by the share of questions whose label is written exactly, and then by the loss."""
        nats, reply_count, question_count, exact_count = sums
        loss = nats / reply_count
        if not question_count:
            return ValidationResult({"val_loss": loss}, rank=[-loss])
        accuracy = exact_count / question_count
        return ValidationResult({"val_loss": loss, "val_accuracy": accuracy}, [accuracy, -loss])

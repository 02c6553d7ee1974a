"""DSR trained end to end: a backbone computes the grids that another DSR task would read.

Shapes: V videos, T frames of S by S pixels, h by w cells, C channels.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Self, cast

import numpy as np
import torch
from torch import Tensor, nn

from vqa.common.console import working
from vqa.common.files import write_json
from vqa.common.process import is_first_process
from vqa.datasets.records import Question
from vqa.metrics.prediction import Prediction
from vqa.model.backbones.pixels import resize
from vqa.model.backbones.trainable import FrameProfile, TrainableBackbone
from vqa.model.dsr.model import DsrInput
from vqa.stores.features.frames import StoredFrames
from vqa.stores.features.kinds import Features, Grids
from vqa.stores.features.tables import Table
from vqa.stores.runs.folders import RunFolder
from vqa.tasks.base import Answer, AnsweredQuestion, Explains, TaskContext
from vqa.tasks.dsr import backbone as backbones
from vqa.tasks.dsr.backbone import BackboneInfo
from vqa.tasks.dsr.batches import DsrBatch
from vqa.tasks.dsr.best import PhraseDsrTask
from vqa.tasks.dsr.spec import SPEC
from vqa.tasks.dsr.task import BaseDsrTask, DsrTask
from vqa.tasks.trainable import ParameterRule, TrainableTask, ValidationResult
from vqa.tasks.trains_backbone import BACKBONE_FILE, BACKBONE_PREFIX, TrainsBackbone
from vqa.tasks.video_reader import VideoReader

GridTask = BaseDsrTask[Any, Any]


class FramesBatch(NamedTuple):
    questions: DsrBatch[Any]  # Its grids have no channels until the backbone has run.
    frames: Tensor  # (V, T, 3, S, S) uint8: each distinct clip once, in the order of the grids


def _grid_task_class(context: TaskContext) -> type[GridTask]:
    """Return the task that a run with these settings would have on stored grids."""
    return cast(type[GridTask], SPEC.choose_task_class(context.settings))


def _context_with_grids(context: TaskContext, profile: FrameProfile) -> TaskContext:
    """Return the context of a run whose frames are replaced by the backbone's grids."""
    view = context.view
    assert view is not None and view.frames_set is not None
    sets = {**view.sets, view.frames_set: "grids"}
    return replace(context, view=replace(view, sets=sets, shape=(*view.shape, *profile.grid_shape)))


class DsrFromFramesTask(
    TrainableTask[Question, nn.Module, FramesBatch],
    Explains[Question, nn.Module, FramesBatch],
    TrainsBackbone,
):
    """Runs the backbone once for each video of a batch, and leaves all else to `grid_task`.

    The model is that task's, with the backbone as one more module. So its other tensors have the
    names that they have in a run on grids.
    """

    feature_layers = (BACKBONE_PREFIX, *DsrTask.feature_layers, *PhraseDsrTask.feature_layers)

    def __init__(
        self,
        context: TaskContext,
        info: BackboneInfo,
        backbone: TrainableBackbone,
        make_grid_task: Callable[[TaskContext], GridTask],
    ) -> None:
        self.info = info
        self.backbone = backbone
        self.profile = backbones.profile_backbone(backbone, context.settings.model)
        self.grid_task = make_grid_task(_context_with_grids(context, self.profile))
        super().__init__(context, self.grid_task.vocabulary)

    @classmethod
    def fit(cls, context: TaskContext, train: Table, parent: RunFolder | None = None) -> Self:
        """Make the task of a new run, whose backbone has its pretrained weights."""
        config = context.settings.model
        with working(f"Loading {config.backbone}", quiet=not is_first_process()):
            weights = backbones.find_initial_weights(config, parent)
            backbone = backbones.build_backbone(weights.info.name, config, weights)
        make_grid_task = partial(_grid_task_class(context).fit, train=train, parent=parent)
        return cls(context, weights.info, backbone, make_grid_task)

    @classmethod
    def restore(cls, context: TaskContext, folder: RunFolder) -> Self:
        """Make the task of an existing run, whose own files hold the backbone's weights."""
        info = BackboneInfo.read(folder)
        backbone = backbones.build_backbone(info.name, context.settings.model, weights=None)
        make_grid_task = partial(_grid_task_class(context).restore, folder=folder)
        return cls(context, info, backbone, make_grid_task)

    def save(self, folder: RunFolder) -> list[Path]:
        write_json(folder.path / BACKBONE_FILE, self.info.model_dump())
        return [*self.grid_task.save(folder), folder.path / BACKBONE_FILE]

    def build_model(self) -> nn.Module:
        model: nn.Module = self.grid_task.build_model()
        model.add_module("backbone", self.backbone)
        return model

    def protocol(self) -> dict[str, str | bool]:
        """Add to the report's entries which backbone the run began with, and what it froze."""
        protocol = self.grid_task.protocol()
        frozen = f"{self.backbone.frozen_stages} of {self.backbone.stage_count} stages frozen"
        additions = {
            "pretrained": self.info.description(),
            "initial_weights": f"{self.info.name} ({frozen})",
        }
        for key, addition in additions.items():
            protocol[key] = f"{protocol[key]}, and {addition}" if key in protocol else addition
        return protocol

    def parameter_rule(self, parameter_name: str) -> ParameterRule:
        """Give the backbone its own learning rate, and clip its gradient apart from the rest."""
        if not parameter_name.startswith(BACKBONE_PREFIX):
            return self.grid_task.parameter_rule(parameter_name)
        rate = self.settings.model.backbone_learning_rate / self.settings.train.learning_rate
        return ParameterRule(rate, clipping_group="backbone")

    def limit_activations(self, max_bytes: int) -> bool:
        if not self.profile.activation_bytes:  # All of the backbone is frozen.
            return False
        earlier_limit = self.backbone.max_kept_frames
        self.backbone.max_kept_frames = max_bytes // self.profile.activation_bytes
        return earlier_limit is None or self.backbone.max_kept_frames < earlier_limit

    def has_backbone_of(self, parent: RunFolder) -> bool:
        return backbones.is_source_of_features(self.info, parent)

    @torch.no_grad()
    def initialise(self, model: nn.Module, train: Table, videos: VideoReader | None) -> None:
        """Initialise DSR as on stored grids, with those that the backbone gives before training."""
        assert videos is not None
        self.backbone.to(self.context.device)

        def compute_grids(clip: str) -> Grids:
            frames = videos.frames(clip)
            grids = self.backbone(self._resized(frames).to(self.context.device))
            return Grids(grids.half().cpu().numpy(), frames.seconds)

        reader = self._grid_reader(videos, compute_grids, channels=self.profile.grid_shape[-1])
        self.grid_task.initialise(model, train, reader)

    def batch(
        self, records: Sequence[Question], videos: VideoReader | None, *, predicting: bool = False
    ) -> FramesBatch:
        """Build DSR's batch without features, and add the frames of each of its clips."""
        assert videos is not None
        clips = dict.fromkeys(record.clip for record in records)
        frames = {clip: videos.frames(clip) for clip in clips}

        def empty_grids(clip: str) -> Grids:
            seconds = frames[clip].seconds
            height, width, _ = self.profile.grid_shape
            return Grids(np.empty((len(seconds), height, width, 0), np.float16), seconds)

        reader = self._grid_reader(videos, empty_grids, channels=0)
        questions = self.grid_task.batch(records, reader, predicting=predicting)
        return FramesBatch(questions, torch.stack([self._resized(frames[clip]) for clip in clips]))

    def _resized(self, frames: StoredFrames) -> Tensor:
        """Decompress a clip's frames, and resize them to (T, 3, S, S) as extraction does."""
        size = self.settings.model.backbone_size
        pixels = torch.from_numpy(frames.pixels).permute(0, 3, 1, 2)
        return resize(pixels, (size, size)).to(torch.uint8)

    def _grid_reader(
        self, videos: VideoReader, read_grids: Callable[[str], Grids], channels: int
    ) -> VideoReader:
        """Return a reader for `grid_task`, which gives these grids in place of the frames."""
        view = self.grid_task.view
        assert view is not None

        def read_set(name: str, clip: str) -> Features:
            return videos.speech(clip) if name == view.speech_set else read_grids(clip)

        return VideoReader(replace(view, shape=(*view.shape[:-1], channels)), read_set)

    def _with_grids(self, batch: FramesBatch) -> DsrBatch[Any]:
        """Run the backbone, and put its grids (V, T, h, w, C) into DSR's batch."""
        grids = self.backbone(batch.frames.flatten(0, 1)).unflatten(0, batch.frames.shape[:2])
        inputs = batch.questions.inputs
        if isinstance(inputs, DsrInput):
            inputs = inputs._replace(grids=grids)
        else:  # The input of `best` has the paper's as its `base`.
            inputs = inputs._replace(base=inputs.base._replace(grids=grids))
        return batch.questions._replace(inputs=inputs)

    def loss(self, model: nn.Module, batch: FramesBatch) -> dict[str, Tensor]:
        return self.grid_task.loss(model, self._with_grids(batch))

    def validation_sums(self, model: nn.Module, batch: FramesBatch) -> Tensor:
        return self.grid_task.validation_sums(model, self._with_grids(batch))

    def predict(self, model: nn.Module, batch: FramesBatch) -> list[Prediction]:
        return self.grid_task.predict(model, self._with_grids(batch))

    def answer(self, model: nn.Module, batch: FramesBatch, record: Question) -> Answer:
        return self.grid_task.answer(model, self._with_grids(batch), record)

    def explain(
        self, model: nn.Module, answered: AnsweredQuestion[Question, FramesBatch], path: Path
    ) -> None:
        batch = self._with_grids(answered.batch)
        with_grids = AnsweredQuestion(
            answered.record, batch, answered.answer, answered.frames, answered.features
        )
        self.grid_task.explain(model, with_grids, path)

    def check_splits(self, splits: Mapping[str, Table]) -> list[str]:
        return self.grid_task.check_splits(splits)

    def check_videos(self, clips: Sequence[str], videos: VideoReader) -> None:
        self.grid_task.check_videos(clips, videos)

    def check_options(self, options: Sequence[str]) -> None:
        self.grid_task.check_options(options)

    def precompute(self, table: Table, *, predicting: bool = False) -> None:
        self.grid_task.precompute(table, predicting=predicting)

    def inherits(self, tensor_name: str, parent: RunFolder) -> bool:
        return self.grid_task.inherits(tensor_name, parent)

    def validation_result(self, sums: list[float]) -> ValidationResult:
        return self.grid_task.validation_result(sums)

    def after_validation(self, model: nn.Module, scores: dict[str, float]) -> None:
        self.grid_task.after_validation(model, scores)

    def training_notes(self, model: nn.Module) -> list[str]:
        return self.grid_task.training_notes(model)

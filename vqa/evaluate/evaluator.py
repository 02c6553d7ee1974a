"""Predicting each split, with the right videos and under the controls, and saving the results."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain
from pathlib import Path

import numpy as np
from torch import nn

from vqa.common.console import Progress, say
from vqa.common.files import json_digest
from vqa.evaluate import journal
from vqa.evaluate.calibration import calibrated, fit_calibration, sample_for_calibration
from vqa.evaluate.clip_ends import find_clip_ends
from vqa.evaluate.controls import control_readers
from vqa.evaluate.priors import Priors
from vqa.evaluate.replies import read_replies
from vqa.evaluate.scoring import PredictedSplit
from vqa.metrics.prediction import Prediction
from vqa.runtime.distributed_context import DistributedContext
from vqa.runtime.inputs import RunInputs
from vqa.runtime.passes import EvaluationPass
from vqa.runtime.precision import autocast
from vqa.stores.features.tables import Table
from vqa.stores.runs.calibration import Calibration
from vqa.stores.runs.folders import ScoredFolder, write_with_checksum
from vqa.stores.runs.manifests import Results, Scores, Training
from vqa.tasks.base import AnyTask, ScoresReplies
from vqa.tasks.trainable import TrainableTask
from vqa.tasks.video_reader import VideoReader


@dataclass(frozen=True, kw_only=True)
class Evaluator:
    world: DistributedContext
    task: AnyTask
    model: nn.Module
    model_hashes: tuple[str, str | None]  # of its weights, and of a custom model's code
    priors: Priors | None  # None if there are no training records to count answers in
    inputs: RunInputs
    videos: VideoReader | None
    folder: ScoredFolder
    # A new run gives its labelled validation records, to which a calibration is then fitted.
    validation: Table | None = None
    calibration: Calibration | None = None  # A finished run gives the one that it has.

    def run(self, splits: list[str], training: Training, more_files: Sequence[Path] = ()) -> None:
        """Predict and score the splits, and write results.json, which marks the folder finished.

        The results record the hashes of the predictions, of the examples and of `more_files`.
        """
        self.model.eval()
        scores = [self._evaluate(split) for split in splits]
        if self.world.is_main:
            files = [
                *map(self.folder.predictions_file, splits),
                *map(self.folder.examples_file, splits),
                *more_files,
            ]
            if self.folder.calibration_file.exists():
                files.append(self.folder.calibration_file)
            results = Results(
                notes=self._training_notes(),
                training=training,
                splits=[split_scores for split_scores in scores if split_scores],
                files=self.folder.hashes(files),
            )
            write_with_checksum(self.folder.results_file, results)
            journal.clear(self.folder.progress_folder)
        self.world.barrier()  # No process goes on before the folder is finished.

    def _training_notes(self) -> list[str]:
        return self.task.training_notes(self.model) if isinstance(self.task, TrainableTask) else []

    def _evaluate(self, split: str) -> Scores | None:
        """Predict one split on all processes. The main process scores it; the others get None."""
        table = self.inputs.by_split[split]
        self.task.precompute(table, predicting=True)
        predictions = self._predict_split(split, self.videos, f"Predicting {split}")
        has_confidence = any(prediction.confidence is not None for prediction in predictions)
        calibration = self._calibration if has_confidence else None
        if calibration:
            predictions = [calibrated(prediction, calibration) for prediction in predictions]
        controls = self._predict_controls(split)
        if not self.world.is_main:
            return None
        return PredictedSplit(
            folder=self.folder,
            split=split,
            table=table,
            predictions=predictions,
            controls=controls,
            priors=self.priors,
            records_with_video=int(self.inputs.has_video(table).sum()),
            silent_videos=self.inputs.count_silent_videos(split),
            videos_digest=self.inputs.video_files_digest(split),
            features_digest=json_digest(list(self.inputs.stamps([split]).values())),
            reply_tokens=self.task.reply_tokens if isinstance(self.task, ScoresReplies) else None,
            is_calibrated=calibration is not None,
            clip_ends=find_clip_ends(table.take(self.inputs.has_video(table)), self.videos),
        ).write_and_score()

    @cached_property
    def _calibration(self) -> Calibration | None:
        """The run's calibration. For a new run it is fitted and saved on first use.

        All processes help to predict the validation records. The main one fits; others get None.
        """
        if self.validation is None:
            return self.calibration
        sample = sample_for_calibration(self.validation)
        self.task.precompute(sample, predicting=True)
        predictions = self._predict_records(
            sample, self.videos, split="val", label="Calibrating", with_losses=False
        )
        calibration = fit_calibration(sample, predictions) if self.world.is_main else None
        if calibration:
            write_with_checksum(self.folder.calibration_file, calibration)
        return calibration

    def _predict_controls(self, split: str) -> dict[str, list[Prediction]]:
        """Predict the split again under each control, such as swapped videos or shuffled frames.

        This is skipped for a blind model, for a split without answers, and if controls are off.
        """
        is_labelled = self.inputs.by_split[split].attributes["labelled"] > 0
        if self.videos is None or not is_labelled or not self.task.settings.eval.controls:
            return {}
        clips = self.inputs.videos([split])
        readers = control_readers(self.videos, clips, self.inputs.available or ())
        return {
            name: self._predict_split(split, reader, f"Control, {name.replace('_', ' ')}")
            for name, reader in readers.items()
        }

    def _predict_split(
        self, split: str, videos: VideoReader | None, label: str
    ) -> list[Prediction]:
        table = self.inputs.by_split[split]
        is_labelled = table.attributes["labelled"] > 0
        return self._predict_records(
            table, videos, split=split, label=label, with_losses=is_labelled
        )

    def _predict_records(
        self, table: Table, videos: VideoReader | None, *, split: str, label: str, with_losses: bool
    ) -> list[Prediction]:
        """A prediction for each record, from `split`. One that has no video gets the answer None.

        `label` names this pass in the progress bar and in the journal that lets it resume.
        """
        rows = np.flatnonzero(self.inputs.has_video(table))
        evaluation = EvaluationPass(
            self.world, self.task, table.take(rows), videos, predicting=True
        )
        batches = evaluation.plan_batches()
        by_batch = self._predict_batches(
            evaluation, batches, self._journal(split, label), label, with_losses=with_losses
        )
        predictions = [Prediction(answer=None)] * len(table)
        for index, batch in enumerate(batches):
            for row, prediction in zip(rows[batch].tolist(), by_batch[index], strict=True):
                predictions[row] = prediction
        return read_replies(table, predictions)

    def _journal(self, split: str, label: str) -> journal.Journal:
        """Open the journal that saves each batch's predictions, so that a killed job can resume.

        Its key is a digest of all that decides the predictions, so stale ones are never read.
        `label` tells the ordinary pass over the split from each control's.
        """
        key = json_digest(
            [
                self.model_hashes,
                self.task.settings.eval.model_dump(mode="json"),
                self.inputs.stamps([split]),
                self.inputs.by_split[split].attributes["source"],
                split,
                label,
                Prediction._fields,
            ]
        )
        return journal.Journal(self.folder.progress_folder, key, self.world.rank)

    def _predict_batches(
        self,
        evaluation: EvaluationPass,
        batches: list[np.ndarray],
        progress_journal: journal.Journal,
        label: str,
        *,
        with_losses: bool,
    ) -> dict[int, list[Prediction]]:
        """Predict the batches, shared among the processes, and return all of them by index.

        Batches that an interrupted job saved in the journal are not predicted again. `label` is the
        text of the progress bar.
        """
        world = self.world
        # Only the main process, rank 0, reads the journal, so that all agree on what is left.
        finished = world.all_gather(progress_journal.read() if world.is_main else {})[0]
        if finished and world.is_main:
            say(f"{label}: resuming after {len(finished):,} of {len(batches):,} batches.")
        unfinished = [index for index in range(len(batches)) if index not in finished]
        indices = unfinished[world.rank :: world.size]  # this process's share

        predict = partial(self._predict_batch, with_losses=with_losses)
        outputs = evaluation.run([batches[index] for index in indices], predict)
        predicted_here = {}
        progress = Progress(label, total=len(indices), unit="batches", quiet=not world.is_main)
        with progress, autocast(world.device, self.task.settings.eval.eval_precision):
            for index, parts in zip(indices, outputs, strict=True):
                # A batch comes in several parts if it had to be split to fit in memory.
                predicted_here[index] = list(chain(*parts))
                progress_journal.write(index, predicted_here[index])
                progress.advance()
        for share in world.all_gather(predicted_here):
            finished |= share
        return finished

    def _predict_batch(self, batch: object, *, with_losses: bool) -> list[Prediction]:
        """The task's predictions, each with the loss of the true reply if that can be had."""
        predictions = self.task.predict(self.model, batch)
        if not (with_losses and isinstance(self.task, ScoresReplies)):
            return predictions
        losses = self.task.reply_losses(self.model, batch)
        return [
            prediction._replace(reply_loss=loss)
            for prediction, loss in zip(predictions, losses, strict=True)
        ]

"""Predict a split with and without the right video, and write its predictions and scores."""

from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from vqa.common.console import Progress, say
from vqa.common.files import digest
from vqa.evaluate import controls, journal
from vqa.evaluate.priors import Priors
from vqa.evaluate.scoring import PredictedSplit
from vqa.metrics.prediction import Prediction, ReplyLoss
from vqa.runtime import passes
from vqa.runtime.distributed_context import DistributedContext, autocast
from vqa.runtime.inputs import Inputs
from vqa.stores.runs.folders import ScoredFolder, write_sealed
from vqa.stores.runs.manifests import Results, Scores, Training
from vqa.tasks.base import Task, Videos


@dataclass(frozen=True)
class Evaluator:
    world: DistributedContext
    task: Task
    model: Any
    answerer: str  # the hashes of its weights and of any code of the user's
    priors: Priors | None  # None where a run of format 1 has lost its training split
    dataset: str
    inputs: Inputs
    videos: Videos | None
    folder: ScoredFolder

    def _predict_batch(self, batch: Any, *, with_loss: bool) -> list[Prediction]:
        answers = self.task.predict(self.model, batch)
        if not with_loss:
            return list(map(Prediction, answers))
        losses = self.task.reply_losses(self.model, batch)
        return [
            Prediction(answer, reply_loss=ReplyLoss(*loss))
            for answer, loss in zip(answers, losses, strict=True)
        ]

    def _predict(self, split: str, videos: Videos | None, label: str) -> list[Prediction]:
        """A prediction for each record. Its answer is None where it has no video."""
        world, task, whole = self.world, self.task, self.inputs.parts[split]
        rows = np.flatnonzero(self.inputs.has_video(whole))
        table, how = whole.take(rows), task.settings.eval
        decided_by = [self.answerer, how.model_dump(mode="json"), self.inputs.stamps([split])]
        key = digest([*decided_by, table.attributes["source"], split, label, Prediction._fields])
        kept = journal.Journal(self.folder.progress_folder, key, world.rank)
        plan = passes.plan(task, table, predicting=True) if len(table) else []
        done = world.gather(kept.read() if world.is_main else None)[0]
        if done and world.is_main:
            say(f"{label}: resuming after {len(done):,} of {len(plan):,} batches.")
        todo = [index for index in range(len(plan)) if index not in done][world.rank :: world.size]
        with_loss = bool(task.reply_tokens and table.attributes["labelled"])
        work, mine = partial(self._predict_batch, with_loss=with_loss), {}
        found = passes.over(
            world, task, table, videos, [plan[i] for i in todo], work, predicting=True
        )
        bar = Progress(label, len(todo), "batches", quiet=not world.is_main)
        with bar, autocast(world.device, how.eval_precision):
            for index, parts in zip(todo, found, strict=True):
                mine[index] = list(chain(*parts))
                kept.write(index, mine[index])
                bar.advance()
        predictions = [Prediction(None)] * len(whole)
        for index, given in chain(done.items(), *(share.items() for share in world.gather(mine))):
            for row, fields in zip(rows[plan[index]].tolist(), given, strict=True):
                answer, confidence, evidence, loss = fields
                predictions[row] = Prediction(
                    answer, confidence, evidence, loss and ReplyLoss(*loss)
                )
        return predictions

    def _controls(self, split: str) -> dict[str, list[Prediction]]:
        videos, inputs = self.videos, self.inputs
        if not (
            videos
            and inputs.parts[split].attributes["labelled"]
            and self.task.settings.eval.controls
        ):
            return {}
        names, wrong = inputs.videos([split]), dict[str, Videos]()
        if others := controls.stand_ins(names, inputs.available or ()):
            wrong["swapped_video"] = lambda name: videos(others[name])
        wrong["shuffled_frames"] = controls.shuffled_frames(videos)
        return {name: self._predict(split, how, name) for name, how in wrong.items()}

    def _evaluate(self, split: str) -> Scores | None:
        table = self.inputs.parts[split]
        self.task.prepare(table, predicting=True)
        predictions = self._predict(split, self.videos, f"Predicting {split}")
        others = self._controls(split)
        if not self.world.is_main:
            return None
        return PredictedSplit(
            folder=self.folder,
            dataset=self.dataset,
            split=split,
            table=table,
            predictions=predictions,
            controls=others,
            priors=self.priors,
            records_with_video=int(self.inputs.has_video(table).sum()),
            videos_digest=self.inputs.files(split),
            features_digest=digest(list(self.inputs.stamps([split]).values())),
            reply_tokens=self.task.reply_tokens,
        ).write_and_score()

    def run(self, splits: list[str], training: Training | None, *others: Path) -> None:
        """Finish the folder. `others` are more files of it, whose hashes its results keep."""
        self.model.eval()
        folder, scores = self.folder, list(filter(None, map(self._evaluate, splits)))
        if self.world.is_main:
            files = [*map(folder.predictions_file, splits), *map(folder.examples_file, splits)]
            results = Results(
                notes=self.task.remarks(self.model),
                training=training,
                splits=scores,
                files=folder.hashes([*files, *others]),
            )
            write_sealed(folder.results_file, results)
            journal.clear(folder.progress_folder)
        self.world.any(False)  # No process goes on before the folder is finished.

"""A pass over a split without gradients, as validation and prediction both make it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import torch

from vqa.common.errors import is_out_of_memory
from vqa.runtime import feed
from vqa.runtime.distributed_context import DistributedContext
from vqa.stores.features.tables import Table
from vqa.tasks.base import AnyTask
from vqa.tasks.trainable import TrainableTask
from vqa.tasks.video_reader import VideoReader

Output = TypeVar("Output")


@dataclass(frozen=True)
class EvaluationPass:
    world: DistributedContext
    task: AnyTask
    table: Table
    videos: VideoReader | None
    predicting: bool  # Otherwise the pass validates, on every turn of a dialogue.

    def plan_batches(self) -> list[np.ndarray]:
        """The rows of each batch. The plan is the same for any number of processes."""
        if not len(self.table):
            return []
        records_per_batch = self.task.settings.eval.eval_batch_size
        if not self.predicting and isinstance(self.task, TrainableTask):
            # The setting counts questions, and a dialogue has several.
            questions = self.task.count_questions(self.table)
            records_per_batch = max(1, records_per_batch * len(self.table) // questions)
        # A blind model has no view of the videos, so their number needs no limit.
        max_videos = self.task.max_videos_per_batch if self.task.view else records_per_batch
        return feed.evaluation_batches(self.table.clips.codes, records_per_batch, max_videos)

    def run(
        self, batches: Sequence[np.ndarray], function: Callable[[object], Output]
    ) -> Iterator[list[Output]]:
        """For each batch, yield `function`'s output in a list.

        The list has several outputs if the batch had to be split to fit in memory.
        """
        threads = self.world.loader_threads(self.task.settings.job.loaders)
        loaded = feed.load_ahead(self._make_batch, batches, self.world.device, threads)
        with closing(loaded):
            for rows, batch in zip(batches, loaded, strict=True):
                yield self._run_or_halve(function, rows, batch)

    def _make_batch(self, rows: np.ndarray) -> object:
        records = [self.table[row] for row in rows]
        return self.task.batch(records, self.videos, predicting=self.predicting)

    @torch.no_grad()
    def _run_or_halve(
        self, function: Callable[[object], Output], rows: np.ndarray, batch: object
    ) -> list[Output]:
        """Apply `function` to the batch. If memory runs out, do so for each half of its rows."""
        try:
            return [function(batch)]
        except (RuntimeError, MemoryError) as error:
            if not is_out_of_memory(error) or len(rows) == 1:
                raise
        # The retry is outside the handler, whose traceback would keep the failed tensors alive.
        outputs = []
        for half in np.array_split(rows, 2):
            half_batch = feed.to_device(self._make_batch(half), self.world.device)
            outputs += self._run_or_halve(function, half, half_batch)
        return outputs

"""Computing the gradient of each step.

A step may be shared among processes, and each share may be split into parts to fit in memory.
Each part's loss is weighted by its share of the step's terms, so the sum of the parts' gradients
equals the gradient of the whole batch.
"""

import time
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from typing import NamedTuple

import numpy as np
import psutil
import torch
from torch import Tensor

from vqa.common.console import warn
from vqa.common.errors import is_out_of_memory
from vqa.common.memory import usable_memory
from vqa.runtime import feed
from vqa.runtime.distributed_context import DistributedContext
from vqa.runtime.precision import autocast
from vqa.stores.features.tables import Table
from vqa.tasks.trainable import AnyTrainableTask
from vqa.tasks.trains_backbone import TrainsBackbone
from vqa.tasks.video_reader import VideoReader
from vqa.train.optimisation import Optimisation

Step = list[np.ndarray]  # groups of rows, each group about one video
# A backbone's activations may take this share of the free memory. The rest is for the other
# layers' activations, the optimiser's state and the batches.
BACKBONE_MEMORY_SHARE = 0.4


class PlannedPart(NamedTuple):
    step: Step
    rows: np.ndarray | None  # None if this process has nothing to learn from in the step
    weight: float  # its share of the terms that the step's loss averages, over all processes
    ends_step: bool


class LoadedPart(NamedTuple):
    batch: object | None
    weight: float
    ends_step: bool


def _free_memory(world: DistributedContext) -> int:
    """Return this process's share of the bytes that are free on its machine."""
    processes = world.layout.local_world_size
    return usable_memory(in_use=processes * psutil.Process().memory_info().rss) // processes


class Stepper:
    def __init__(
        self,
        world: DistributedContext,
        task: AnyTrainableTask,
        state: Optimisation,
        table: Table,
        videos: VideoReader | None,
    ) -> None:
        self.world = world
        self.task = task
        self.state = state
        self.table = table
        self.videos = videos
        self.loss_terms = task.loss_terms(table)
        self.parts_per_step = task.settings.train.accumulate  # It doubles when memory runs out.
        self.seconds_waited = 0.0  # for batches to be loaded
        if isinstance(task, TrainsBackbone) and world.device.type == "cpu":
            # A full GPU raises an error, on which the step is repeated. A full machine kills.
            task.limit_activations(int(BACKBONE_MEMORY_SHARE * _free_memory(world)))

    def gradients(
        self, steps: Sequence[Step], first_step: int
    ) -> Generator[dict[str, Tensor], None, None]:
        """For each step, leave its gradient in the model, and yield this process's losses.

        `first_step` is the number of `steps[0]` in the whole run. The processes add up their
        gradients only at the end of a step. So one that runs out of memory can begin its share
        again in smaller parts, while the others wait.
        """
        done = 0
        while done < len(steps):
            with closing(self._load_parts(steps[done:])) as parts:
                for step in steps[done:]:
                    losses = self._try_backward(step, parts, first_step + done)
                    if losses is None:
                        self.state.optimizer.zero_grad()  # The gradient is incomplete.
                        break
                    if self.world.size > 1:
                        self.world.all_reduce_sum(self.state.gradients())
                    done += 1
                    yield losses

    def _use_less_memory(self, step: Step) -> bool:
        """Stop keeping a backbone's activations, or else double the parts. False if neither can."""
        if isinstance(self.task, TrainsBackbone) and self.task.limit_activations(0):
            warn("Note: a step did not fit in memory. The backbone now uses gradient checkpoints.")
            return True
        if all(len(rows) <= 1 for rows in self._split_step(step)):
            return False
        self.parts_per_step *= 2
        warn(f"Note: a step did not fit in memory. Steps now go in {self.parts_per_step} parts.")
        return True

    def _split_step(self, step: Step) -> list[np.ndarray]:
        """Split this process's share of a step into parts that fit in memory, as arrays of rows.

        A step is a list of groups of rows, each about one video. Groups stay whole, unless there
        are fewer groups than parts.
        """
        groups = step[self.world.rank :: self.world.size]
        count = self.parts_per_step
        if self.task.one_video_per_part:
            count = max(count, len(groups))
        if count <= len(groups):
            return [np.concatenate(groups[part::count]) for part in range(count)]
        parts = []
        for rows in groups:
            parts += np.array_split(rows, min(len(rows), count // len(groups)))
        return parts

    def _plan_parts(self, steps: Sequence[Step]) -> Iterator[PlannedPart]:
        """Yield this process's parts of each step, except those that add nothing to the loss.

        `loss_terms` holds, for each row, how many terms it adds to the loss. A part's weight is its
        share of the step's terms, so the parts' gradients add up to that of the whole step.
        """
        for step in steps:
            step_terms = sum(self.loss_terms[rows].sum() for rows in step)
            parts = [rows for rows in self._split_step(step) if self.loss_terms[rows].any()]
            if not parts:
                # An empty part still ends the step, which keeps the processes together.
                yield PlannedPart(step, rows=None, weight=0.0, ends_step=True)
            for rows in parts:
                weight = float(self.loss_terms[rows].sum() / step_terms)
                yield PlannedPart(step, rows, weight, ends_step=rows is parts[-1])

    def _load_part(self, part: PlannedPart) -> LoadedPart:
        """Read a part's records and videos, and make its batch. This runs on a loader thread."""
        if part.rows is None:
            return LoadedPart(batch=None, weight=part.weight, ends_step=part.ends_step)
        records = [self.table[row] for row in part.rows]

        def other_clips() -> list[str]:
            """The step's videos that are not in this part, for losses that contrast videos."""
            clips_of_step = {self.table[group[0]].clip for group in part.step}
            return sorted(clips_of_step - {record.clip for record in records})

        batch = self.task.training_batch(records, self.videos, other_clips)
        return LoadedPart(batch, part.weight, part.ends_step)

    def _load_parts(self, steps: Sequence[Step]) -> Generator[LoadedPart, None, None]:
        """The batches of all these steps' parts, which threads prepare ahead of the model."""
        threads = self.world.loader_threads(self.task.settings.job.loaders)
        return feed.load_ahead(self._load_part, self._plan_parts(steps), self.world.device, threads)

    def _try_backward(
        self, step: Step, parts: Iterator[LoadedPart], step_number: int
    ) -> dict[str, Tensor] | None:
        """Compute one step's gradient from its `parts`, and return its losses.

        Returns None if memory ran out, and the step is to be tried again with less.
        """
        try:
            return self._backward(parts, step_number)
        except (RuntimeError, MemoryError) as error:
            if is_out_of_memory(error) and self._use_less_memory(step):
                return None
            raise

    def _backward(self, parts: Iterator[LoadedPart], step_number: int) -> dict[str, Tensor]:
        """Accumulate the gradients of one step's parts, and return their weighted losses."""
        settings = self.task.settings.train
        # With a seed for each step, a resumed run draws the same dropout as an unbroken one.
        seeds = np.random.SeedSequence([settings.seed, step_number, self.world.rank])
        torch.manual_seed(int(seeds.generate_state(1)[0]))
        totals: dict[str, Tensor] = {}
        while True:
            began_waiting = time.monotonic()
            part = next(parts)
            self.seconds_waited += time.monotonic() - began_waiting
            if part.batch is not None:
                with autocast(self.world.device, settings.precision):
                    losses = self.task.loss(self.state.model, part.batch)
                self.state.scaler.scale(part.weight * losses["loss"]).backward()
                for name, value in losses.items():
                    totals[name] = totals.get(name, 0) + part.weight * value.detach().float()
            if part.ends_step:
                return totals

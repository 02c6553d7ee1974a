"""One step's gradient, which is the whole batch's however the step is cut up and shared out."""

import time
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from vqa.common.console import warn
from vqa.common.errors import out_of_memory
from vqa.runtime import feed
from vqa.runtime.distributed_context import DistributedContext, autocast
from vqa.stores.features.tables import Table
from vqa.tasks.base import Task, Videos
from vqa.train.optimisation import Optimisation

Step = list[np.ndarray]  # groups of rows, each about one video


class Part(NamedTuple):
    batch: Any
    share: float  # of the terms that the step's loss averages, over all processes
    last: bool
    step: Sequence[np.ndarray] = ()  # all of the step's groups


class Stepper:
    def __init__(
        self,
        world: DistributedContext,
        task: Task,
        state: Optimisation,
        table: Table,
        videos: Videos | None,
    ) -> None:
        self.world, self.task, self.state, self.table, self.videos = (
            world,
            task,
            state,
            table,
            videos,
        )
        self.terms, self.train = task.loss_terms(table), task.settings.train
        self.parts, self.waited = self.train.accumulate, 0.0

    def _cut(self, groups: Step) -> list[np.ndarray]:
        """This process's rows. A video's questions stay together for as long as they can."""
        mine = groups[self.world.rank :: self.world.size]
        if self.parts <= len(mine):
            return [np.concatenate(mine[part :: self.parts]) for part in range(self.parts)]
        pieces = (np.array_split(rows, min(len(rows), self.parts // len(mine))) for rows in mine)
        return [piece for own in pieces for piece in own]

    def _plan(self, steps: Sequence[Step]) -> Iterator[Part]:
        for groups in steps:
            total = sum(self.terms[rows].sum() for rows in groups)
            parts = [rows for rows in self._cut(groups) if self.terms[rows].any()]
            for rows in parts:
                yield Part(rows, float(self.terms[rows].sum() / total), rows is parts[-1], groups)
            if not parts:
                yield Part(None, 0.0, True)

    def _load(self, part: Part) -> Part:
        if part.batch is None:
            return part
        records = [self.table[row] for row in part.batch]
        clips = {self.table[group[0]].clip for group in part.step}
        other_clips = sorted(clips - {record.clip for record in records})
        return part._replace(batch=self.task.part_of_step(records, self.videos, other_clips))

    def _backward(self, parts: Iterator[Part], index: int) -> dict[str, Tensor]:
        seed = np.random.SeedSequence([self.train.seed, index, self.world.rank]).generate_state(1)
        torch.manual_seed(int(seed[0]))
        sums, last = dict[str, Tensor](), False
        while not last:
            asked = time.monotonic()
            batch, share, last, _ = next(parts)
            self.waited += time.monotonic() - asked
            if share:
                with autocast(self.world.device, self.train.precision):
                    figures = self.task.loss(self.state.model, batch)
                self.state.scaler.scale(share * figures["loss"]).backward()
                sums = {k: sums.get(k, 0) + share * v.detach().float() for k, v in figures.items()}
        return sums

    def gradients(
        self, steps: Sequence[Step], first: int
    ) -> Generator[dict[str, Tensor], None, None]:
        """Leave each step's gradient in the model, and yield this process's share of its figures.

        The processes add up only after all parts, so one that runs out of memory can start its
        share again in smaller parts while the others wait.
        """
        done, loaders = 0, self.world.loaders(self.task.settings.job.loaders)
        while done < len(steps):
            ahead = feed.load_ahead(
                self._load, self._plan(steps[done:]), self.world.device, loaders
            )
            with closing(ahead):
                while done < len(steps):
                    try:
                        figures = self._backward(ahead, first + done)
                    except (RuntimeError, MemoryError) as error:
                        if not out_of_memory(error) or max(map(len, self._cut(steps[done]))) == 1:
                            raise
                        break
                    if self.world.size > 1:
                        self.world.add_up(self.state.gradients())
                    done += 1
                    yield figures
            if done < len(steps):
                self.state.optimizer.zero_grad()
                self.parts *= 2
                warn(f"Note: a step did not fit in memory. Steps now go in {self.parts} parts.")

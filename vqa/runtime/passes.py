"""A pass over a table without gradients, shared out among the processes."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from typing import Any, TypeVar

import numpy as np
import torch

from vqa.common.errors import out_of_memory
from vqa.runtime import feed
from vqa.runtime.distributed_context import DistributedContext
from vqa.stores.features.tables import Table
from vqa.tasks.base import Task, Videos

T = TypeVar("T")


def plan(task: Task, table: Table, *, predicting: bool) -> list[np.ndarray]:
    """The same batches for any number of processes. None is repeated to even the shares out."""
    size = task.settings.eval.eval_batch_size
    if not predicting:  # A dialogue is then several questions.
        size = max(1, size * len(table) // task.count_questions(table))
    most = task.videos_at_once if task.view else size
    return feed.evaluation_batches(table.clips.codes, size, most)


def over(
    world: DistributedContext,
    task: Task,
    table: Table,
    videos: Videos | None,
    batches: Sequence[np.ndarray],
    work: Callable[[Any], T],
    *,
    predicting: bool,
) -> Iterator[list[T]]:
    """`work` of each batch: one result, or several if the batch had to be halved to fit."""

    def make(rows: np.ndarray) -> Any:
        return task.batch([table[row] for row in rows], videos, predicting=predicting)

    @torch.no_grad()
    def attempt(rows: np.ndarray, batch: Any) -> list[T]:
        try:
            return [work(batch)]
        except (RuntimeError, MemoryError) as error:
            if not out_of_memory(error) or len(rows) == 1:
                raise
        halves = np.array_split(rows, 2)
        return [one for h in halves for one in attempt(h, feed.to_device(make(h), world.device))]

    loaded = feed.load_ahead(make, batches, world.device, world.loaders(task.settings.job.loaders))
    with closing(loaded):
        yield from map(attempt, batches, loaded)

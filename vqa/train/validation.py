"""Scoring the model on the validation split, with the batches shared among the processes."""

from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from vqa.common.console import Progress
from vqa.runtime.distributed_context import DistributedContext
from vqa.runtime.passes import EvaluationPass
from vqa.runtime.precision import autocast
from vqa.stores.features.tables import Table
from vqa.tasks.trainable import AnyTrainableTask, ValidationResult
from vqa.tasks.video_reader import VideoReader


def validate(
    world: DistributedContext,
    task: AnyTrainableTask,
    model: nn.Module,
    table: Table,
    videos: VideoReader | None,
    precision: str,
) -> ValidationResult | None:
    """Score the model on the validation records in `table`, sharing batches among processes.

    Every process gets the same result. It is None if a signal asked the run to stop.
    """
    model.eval()
    world.broadcast_from_main(model.buffers())
    validation = EvaluationPass(world, task, table, videos, predicting=False)
    batches = validation.plan_batches()[world.rank :: world.size]
    batch_sums: list[Tensor] = []
    progress = Progress("Validating", total=len(batches), unit="batches", quiet=not world.is_main)
    with progress, autocast(world.device, precision):
        for outputs in validation.run(batches, partial(task.validation_sums, model)):
            batch_sums += [sums.double() for sums in outputs]
            progress.advance()
            if world.stop_signal:
                break
    if world.any(world.stop_signal != 0):
        return None
    # A process has no batch at all if there are more processes than batches.
    process_sums = torch.stack(batch_sums).sum(0).tolist() if batch_sums else None
    totals = np.sum([sums for sums in world.all_gather(process_sums) if sums], 0)
    return task.validation_result(totals.tolist())

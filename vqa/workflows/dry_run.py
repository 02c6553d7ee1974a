"""`vqa train --dry-run`: steps, memory and time, from a few real steps. No run is written."""

import resource
import statistics
import sys
import time
from contextlib import closing
from functools import partial

import numpy as np
import torch

from vqa.common.console import counted, duration, say, size
from vqa.runtime import passes
from vqa.runtime.distributed_context import autocast
from vqa.stores.features.tables import Table
from vqa.train.loop import Loop
from vqa.train.stepping import Step
from vqa.workflows.request import TrainingRequest
from vqa.workflows.training import TrainingJob

TIMED_STEPS = 4


def _largest(steps: list[Step], table: Table) -> list[Step]:
    """The step with the most text once it is padded, and the one with the most videos."""
    texts = [
        table.columns[name]
        for name in ("question", "options", "turns", "context")
        if name in table.columns
    ]
    length = sum(np.fromiter(map(len, column.values), int)[column.codes] for column in texts)

    def padded(step: Step) -> int:
        rows = np.concatenate(step)
        return len(rows) * int(np.asarray(length)[rows].max())

    return [max(steps, key=padded), max(steps, key=len)]


def _now(device: torch.device) -> float:
    if device.type == "cuda":
        torch.cuda.synchronize(device)
    return time.monotonic()


def _step_seconds(loop: Loop, steps: list[Step], total: int) -> float:
    """The largest steps go first, and also warm everything up."""
    largest, times = _largest(steps, loop.train), []
    loop.model.train()
    with closing(loop.stepper.gradients(largest + steps[:TIMED_STEPS], 0)) as gradients:
        for index, _ in enumerate(gradients):
            loop.state.step(index, max(total, index + 1))
            times.append(_now(loop.world.device))
    return statistics.median(np.diff(times[len(largest) - 1 :]).tolist())


def _pass_seconds(loop: Loop, table: Table, *, predicting: bool) -> float:
    task, world, plan = loop.task, loop.world, passes.plan(loop.task, table, predicting=predicting)
    work = partial(task.predict if predicting else task.validate, loop.model.eval())
    precision = task.settings.eval.eval_precision if predicting else loop.precision
    began = _now(world.device)
    with autocast(world.device, precision):
        list(passes.over(world, task, table, loop.videos, plan[:1], work, predicting=predicting))
    return (_now(world.device) - began) * len(plan) / world.size


def estimate_training(request: TrainingRequest) -> None:
    job = TrainingJob(request, dry_run=True)
    task, model, videos = job.build()
    for table in (job.train, job.val):
        task.prepare(table)
    with job.world.launched():
        loop = Loop(job.world, task, model, job.folder, (job.train, job.val), videos)
        steps = loop.steps(0)
        total = loop.total_steps(len(steps))
        step, epochs = _step_seconds(loop, steps, total), -(-total // len(steps))
        validation = epochs * _pass_seconds(loop, job.val, predicting=False)
        # The validation split stands in for the test splits, which choose nothing.
        tests = sum(len(job.inputs.parts[split]) for split in job.data.scored) / len(job.val)
        tests *= 3 if videos and job.settings.eval.controls else 1
        prediction = tests * _pass_seconds(loop, job.val, predicting=True)
    if not job.world.is_main:
        return
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (
        1 if sys.platform == "darwin" else 1024
    )
    memory = (
        f"{size(peak)} a process, and up to {job.settings.job.cache_gb:g} GB more of cached videos"
    )
    if job.world.device.type == "cuda":
        memory = f"{size(torch.cuda.max_memory_allocated())} on each GPU; {memory}"
    parts = f", each in {loop.stepper.parts} parts" if loop.stepper.parts > 1 else ""
    say(f"Steps: {total:,}, in {counted(epochs, 'epoch')} of {counted(len(steps), 'step')}{parts}.")
    say(f"Memory, with the largest batch: {memory}.")
    say(
        f"Time: about {duration(total * step + validation + prediction)}. Training "
        f"{duration(total * step)} ({step:.3g} s a step), validation {duration(validation)}, "
        f"prediction {duration(prediction)}. No run was written."
    )

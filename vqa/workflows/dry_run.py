"""`vqa train --dry-run`: steps, memory and time, from a few real steps. No run is written."""

import math
import resource
import statistics
import sys
import time
from collections.abc import Callable
from contextlib import closing
from functools import partial

import numpy as np
import torch

from vqa.common.console import Progress, format_bytes, format_count, format_duration, say
from vqa.common.errors import VqaError
from vqa.runtime.passes import EvaluationPass
from vqa.runtime.precision import autocast
from vqa.stores.features.tables import Table
from vqa.tasks.trainable import TrainableTask
from vqa.train.loop import TrainingLoop
from vqa.train.stepping import Step
from vqa.workflows.request import TrainingRequest
from vqa.workflows.training import TrainingJob

TIMED_STEPS = 4
PASSES_WITH_CONTROLS = 3  # the right videos, swapped videos and shuffled frames
TEXT_COLUMNS = ("question", "options", "turns", "context")


def _largest_steps(steps: list[Step], table: Table) -> list[Step]:
    """The two steps that need most memory: the one with most padded text, and most videos."""
    text_lengths = np.zeros(len(table), int)
    for name in TEXT_COLUMNS:
        if name in table.columns:
            column = table.columns[name]
            length_of_value = np.fromiter(map(len, column.values), int)
            text_lengths += length_of_value[column.codes]  # `codes` gives each row's value.

    def padded_length(step: Step) -> int:
        rows = np.concatenate(step)
        return len(rows) * int(text_lengths[rows].max())

    return [max(steps, key=padded_length), max(steps, key=len)]


def _time_when_idle(device: torch.device) -> float:
    """The clock's time, once the device has finished the work that it was given."""
    if device.type == "cuda":
        torch.cuda.synchronize(device)
    return time.monotonic()


def _measure_step_seconds(loop: TrainingLoop, steps: list[Step], total_steps: int) -> float:
    """The median time of a few steps. The largest steps run before them, untimed, as a warm-up."""
    warm_up = _largest_steps(steps, loop.train)
    trial_steps = warm_up + steps[:TIMED_STEPS]
    end_times = []
    loop.model.train()
    progress = Progress(
        "Timing", total=len(trial_steps), unit="steps", quiet=not loop.world.is_main
    )
    with progress, closing(loop.stepper.gradients(trial_steps, first_step=0)) as gradients:
        for index, _ in enumerate(gradients):
            loop.state.step(index, total_steps=max(total_steps, index + 1))  # updates the weights
            end_times.append(_time_when_idle(loop.world.device))
            progress.advance()
    step_seconds = np.diff(end_times[len(warm_up) - 1 :])  # from the end of the warm-up
    return statistics.median(step_seconds.tolist())


def _estimate_pass_seconds(loop: TrainingLoop, *, predicting: bool) -> float:
    """The time to validate, or to predict, the whole validation split, from its first batch."""
    function: Callable[[object], object]
    if predicting:
        function = partial(loop.task.predict, loop.model)
        precision: str = loop.settings.eval.eval_precision
    else:
        function = partial(loop.task.validation_sums, loop.model)
        precision = loop.precision
    loop.model.eval()
    evaluation = EvaluationPass(loop.world, loop.task, loop.val, loop.videos, predicting)
    batches = evaluation.plan_batches()
    began = _time_when_idle(loop.world.device)
    with autocast(loop.world.device, precision):
        list(evaluation.run(batches[:1], function))
    batch_seconds = _time_when_idle(loop.world.device) - began
    return batch_seconds * len(batches) / loop.world.size


def _estimate_prediction_seconds(job: TrainingJob, loop: TrainingLoop) -> float:
    """The time to predict the test splits, scaled from val so that no test record is touched."""
    test_records = sum(len(job.inputs.by_split[split]) for split in job.data.splits.scored)
    passes = PASSES_WITH_CONTROLS if loop.videos and job.settings.eval.controls else 1
    return passes * test_records / len(job.val) * _estimate_pass_seconds(loop, predicting=True)


def _describe_peak_memory(job: TrainingJob) -> str:
    """Say how much memory this process, and its GPU if it has one, has needed at most."""
    bytes_per_unit = 1 if sys.platform == "darwin" else 1024  # Linux counts in kibibytes.
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * bytes_per_unit
    cache_gb = job.settings.job.cache_gb
    description = f"{format_bytes(peak)} a process, and up to {cache_gb:g} GB more of cached videos"
    if job.world.device.type == "cuda":
        return f"{format_bytes(torch.cuda.max_memory_allocated())} on each GPU; {description}"
    return description


def estimate_training(request: TrainingRequest) -> None:
    """Print how many steps the requested run would take, how much memory and how much time."""
    job = TrainingJob(request, dry_run=True)
    built = job.build()
    if not isinstance(built.task, TrainableTask):
        raise VqaError(f"{job.spec.name} needs no training to estimate. Leave --dry-run out.")
    for table in (job.train, job.val):
        built.task.precompute(table)
    with job.world.launched():
        loop = job.make_loop(built.task, built)
        steps = loop.plan_epoch(0)
        total_steps = loop.count_total_steps(len(steps))
        epochs = math.ceil(total_steps / len(steps))
        step_seconds = _measure_step_seconds(loop, steps, total_steps)
        validation_seconds = epochs * _estimate_pass_seconds(loop, predicting=False)
        prediction_seconds = _estimate_prediction_seconds(job, loop)
    if not job.world.is_main:
        return
    say(
        f"{format_count(epochs, 'epoch')}, {format_count(len(steps), 'step')} each: "
        f"{total_steps:,} in all."
    )
    if loop.stepper.parts_per_step > 1:
        say(f"Each step is taken in {loop.stepper.parts_per_step} parts.")
    say(f"Memory, with the largest batch: {_describe_peak_memory(job)}.")
    training_seconds = total_steps * step_seconds
    say(
        "Time: about "
        f"{format_duration(training_seconds + validation_seconds + prediction_seconds)}. "
        f"Training {format_duration(training_seconds)} ({step_seconds:.3g} s a step), validation "
        f"{format_duration(validation_seconds)}, prediction {format_duration(prediction_seconds)}. "
        "No run was written."
    )

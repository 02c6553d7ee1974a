"""The training loop that every model shares."""

import math
import time
from contextlib import closing

import numpy as np
import torch
from torch import Tensor, nn

from vqa.common.console import Progress, format_duration, say, warn
from vqa.common.errors import Stopped, VqaError
from vqa.common.files import sync
from vqa.runtime import feed
from vqa.runtime.distributed_context import DistributedContext
from vqa.runtime.precision import resolve_precision
from vqa.runtime.weights import load_weights, save_weights
from vqa.stores.features.tables import Table
from vqa.stores.runs.folders import RunFolder
from vqa.stores.runs.manifests import Training, validation_scores
from vqa.tasks.trainable import AnyTrainableTask, ValidationResult
from vqa.tasks.video_reader import VideoReader
from vqa.train import checkpoint
from vqa.train.log import MetricsLog
from vqa.train.optimisation import Optimisation
from vqa.train.stepping import Step, Stepper
from vqa.train.validation import validate

MAX_AUTO_EPOCHS = 24


def _mean_losses(world: DistributedContext, steps: list[dict[str, Tensor]]) -> dict[str, float]:
    """Average each loss over the steps, adding up the shares of all processes.

    A step's dict is empty in a process that had nothing to learn from in that step.
    """
    nonempty = [losses for losses in steps if losses]
    sums = {}
    if nonempty:
        # One stack and one copy, since each read from a GPU waits for it.
        stacked = torch.stack([torch.stack(list(losses.values())) for losses in nonempty])
        sums = dict(zip(nonempty[0], stacked.sum(0).tolist(), strict=True))
    shares = world.all_gather(sums)
    names = max(shares, key=len)  # the loss names, from a process whose dict is not empty
    return {name: sum(share.get(name, 0) for share in shares) / len(steps) for name in names}


class TrainingLoop:
    def __init__(
        self,
        world: DistributedContext,
        task: AnyTrainableTask,
        model: nn.Module,
        folder: RunFolder,
        train: Table,
        val: Table,
        videos: VideoReader | None,
    ) -> None:
        """Set up the optimiser for one model. `videos` reads features, and is None if blind."""
        self.world = world
        self.task = task
        self.settings = task.settings
        self.model = model.to(world.device)
        self.folder = folder
        self.train = train
        self.val = val
        self.videos = videos
        self.precision = resolve_precision(self.settings.train.precision, world.device.type)
        self.state = Optimisation(model, task, fp16=self.precision == "fp16")
        self.stepper = Stepper(world, task, self.state, train, videos)
        self.question_count = task.count_questions(train)
        self.position = checkpoint.Position()
        self.log: MetricsLog | None = None  # Only the main process has one.
        self.unlogged_losses: list[dict[str, Tensor]] = []  # one dict a step, still on the device
        self.epoch_losses: list[float] = []
        self.last_save_time = 0.0
        self.last_log_time = 0.0

    def run(self) -> Training:
        """Train to the end, or resume doing so. The best weights are then in the run's folder."""
        with self.world.catching_signals():
            self._start_or_resume()
            steps = self.plan_epoch(self.position.epoch)
            self._check_steps_per_epoch(len(steps))
            total_steps = self.count_total_steps(len(steps))
            total_epochs = math.ceil(total_steps / len(steps))
            while not self.position.finished:
                self._train_epoch(steps, total_steps)
                self._validate_epoch(total_epochs)
                self.position.finished = (
                    self.position.step >= total_steps or self.position.epoch >= total_epochs
                )
                self._save_checkpoint()
                if not self.position.finished:
                    steps = self.plan_epoch(self.position.epoch)
        if self.log:
            self.log.close()
        # A signal may have reached any process after the last step.
        (stop_signal,) = self.world.all_reduce_max(self.world.stop_signal)
        self._stop_on_signal(stop_signal)
        return self._summarise_training()

    def plan_epoch(self, epoch: int) -> list[Step]:
        """Shuffle the training records into the steps of one epoch, grouped by video.

        The steps depend only on the seed and the epoch's number, so a resumed run gets the same.
        """
        settings = self.settings.train
        return feed.epoch_steps(
            video_of_row=self.train.clips.codes,  # an integer for each record's video
            questions=self.question_count,
            group_size=settings.group,
            batch_size=settings.batch_size,
            devices=self.world.size,
            seed=[settings.seed, epoch],
        )

    def count_total_steps(self, steps_per_epoch: int) -> int:
        """The number of steps in the whole run, from the settings `epochs` and `max_steps`.

        With `epochs=auto`, the run takes the number of epochs that comes nearest to `auto_steps`.
        """
        settings = self.settings.train
        if settings.epochs == "auto":
            epochs = min(max(round(settings.auto_steps / steps_per_epoch), 1), MAX_AUTO_EPOCHS)
        else:
            epochs = settings.epochs
        if settings.max_steps:
            return min(epochs * steps_per_epoch, settings.max_steps)
        return epochs * steps_per_epoch

    def _start_or_resume(self) -> None:
        """Load the checkpoint if there is one, give all processes one model, and open the log."""
        resuming = self.folder.checkpoint_file.exists()
        if resuming:
            self.position = checkpoint.load(self.folder.checkpoint_file, self.state)
            # If steps had to be split to fit in memory, split them from the start this time.
            self.stepper.parts_per_step = max(self.stepper.parts_per_step, self.position.parts)
        self.world.broadcast_from_main(
            [*self.state.parameters.values(), *self.state.average.values()]
        )
        self.last_save_time = time.monotonic()
        if self.world.is_main:
            if resuming:
                say(f"Resuming at step {self.position.step}.")
            self.log = MetricsLog(
                self.folder, self.position, tensorboard=self.settings.job.tensorboard
            )

    def _check_steps_per_epoch(self, steps: int) -> None:
        """Refuse to resume with another number of steps, and warn if batches are too large."""
        if self.position.steps_an_epoch not in (0, steps):  # It is 0 in a new run.
            raise VqaError(
                f"{self.folder.path} began with {self.position.steps_an_epoch:,} steps an epoch, "
                f"and these devices would make {steps:,}. Repeat its --devices and --nodes."
            )
        self.position.steps_an_epoch = steps
        questions_per_step = self.question_count / steps
        if self.world.is_main and questions_per_step > self.settings.train.batch_size:
            warn(
                f"Note: steps average {questions_per_step:.0f} questions, above batch_size, "
                "because each device takes at least one group of a video's records."
            )

    def _train_epoch(self, steps: list[Step], total_steps: int) -> None:
        """Take those of the epoch's steps that are not yet done, up to the end of the run."""
        steps_left_in_run = max(0, total_steps - self.position.step)
        remaining = steps[self.position.step_in_epoch :][:steps_left_in_run]
        self.model.train()
        # The bar counts the steps of the whole run, so that the time left is the whole run's.
        progress = Progress(
            f"Epoch {self.position.epoch + 1}",
            total=total_steps,
            unit="steps",
            quiet=not self.world.is_main,
            done=self.position.step,
        )
        with progress, closing(self.stepper.gradients(remaining, self.position.step)) as gradients:
            self.last_log_time = time.monotonic()
            for losses in gradients:
                self._step(losses, total_steps)
                if self.position.step == 1 or self.position.step % self.settings.job.log_every == 0:
                    self._log_losses()
                self._save_if_due_or_signalled()
                progress.advance()
        self._log_losses()

    def _step(self, losses: dict[str, Tensor], total_steps: int) -> None:
        """Update the weights from the gradient that the stepper has left in the model."""
        self.unlogged_losses.append(losses)
        self.state.step(self.position.step, total_steps)
        self.position.step += 1
        self.position.step_in_epoch += 1

    def _log_losses(self) -> None:
        """Log the mean losses of the steps since the last call. Only this waits for the GPU."""
        if not self.unlogged_losses:
            return
        means = _mean_losses(self.world, self.unlogged_losses)
        self._require_finite(math.isfinite(means["loss"]), "loss")
        now = time.monotonic()
        elapsed = now - self.last_log_time
        self.position.seconds += elapsed
        if self.log:
            share_waiting = self.stepper.seconds_waited / max(elapsed, 1e-9)
            self.log.write(
                means | {"learning_rate": self.state.learning_rate, "waiting": share_waiting}
            )
        # One entry for each step, so that the epoch's mean weights all steps equally.
        self.epoch_losses += [means["loss"]] * len(self.unlogged_losses)
        self.unlogged_losses = []
        self.stepper.seconds_waited = 0.0
        self.last_log_time = now

    def _validate_epoch(self, total_epochs: int) -> None:
        """Validate, and finish the epoch. If a signal interrupts that, save and stop instead."""
        self._require_finite_weights()
        with self.state.averaged_weights():
            result = validate(
                self.world, self.task, self.model, self.val, self.videos, self.precision
            )
            if result is not None:
                self._finish_epoch(result, total_epochs)
        if result is None:
            self._save_if_due_or_signalled()

    def _finish_epoch(self, result: ValidationResult, total_epochs: int) -> None:
        """Log the validation result, and save the weights if it is the best so far."""
        self._require_finite(all(map(math.isfinite, result.scores.values())), "validation loss")
        self.task.after_validation(self.model, result.scores)
        if self.log:
            self.log.write(result.scores)
        self.position.epoch += 1
        self.position.step_in_epoch = 0
        # `rank` is a list of scores that is compared in order, and in which greater is better.
        is_best = self.position.best is None or result.rank >= self.position.best
        if is_best:
            self.position.best = result.rank
            self.position.best_epoch = self.position.epoch
            self.position.best_figures = result.scores
        if self.world.is_main:
            if is_best:
                save_weights(self.folder.weights_file, self.task, self.model, self.position.epoch)
            self._print_epoch(result.scores, total_epochs, is_best=is_best)
        self.epoch_losses = []

    def _print_epoch(self, scores: dict[str, float], total_epochs: int, *, is_best: bool) -> None:
        """Print the epoch's mean training loss, its validation scores and the time so far."""
        if self.epoch_losses:
            scores = {"loss": float(np.mean(self.epoch_losses))} | scores
        listed = ", ".join(
            f"{name.replace('_', ' ')} {value:.3f}" for name, value in scores.items()
        )
        mark = " (best)" if is_best else ""
        say(
            f"Epoch {self.position.epoch}/{total_epochs}: {listed}, "
            f"{format_duration(self.position.seconds)}{mark}"
        )

    def _require_finite(self, is_finite: bool, what: str) -> None:
        """Stop the run in all processes if any of them has found an infinity or a NaN."""
        if not self.world.any(not is_finite):
            return
        remedy = "a lower learning_rate"
        if self.precision == "fp16":
            remedy = f"--set train.precision=fp32, as fp16 may have overflowed, or {remedy}"
        raise VqaError(
            f"The {what} stopped being finite by step {self.position.step}. The last good "
            f"checkpoint stays in {self.folder.path}. Train a new --run with {remedy}."
        )

    def _require_finite_weights(self) -> None:
        """Stop the run if any trainable weight has become infinite or NaN."""
        is_finite = [parameter.isfinite().all() for parameter in self.state.parameters.values()]
        self._require_finite(bool(torch.stack(is_finite).all()), "weights")

    def _save_checkpoint(self) -> None:
        """Write all that resuming needs, unless the weights are no longer finite."""
        self._log_losses()
        self._require_finite_weights()
        if self.stepper.parts_per_step > self.settings.train.accumulate:
            # Memory ran out, and steps were split further. A resumed run starts with that split.
            self.position.parts = self.stepper.parts_per_step
        if self.world.is_main:
            sync(self.folder.log_file)
            checkpoint.save(self.folder.checkpoint_file, self.state, self.position)
        self.world.barrier()  # No process goes on, or exits, before the file is complete.
        self.last_save_time = time.monotonic()

    def _save_if_due_or_signalled(self) -> None:
        """Save a checkpoint if it is time for one. If any process got a signal, save and stop."""
        seconds_since_save = time.monotonic() - self.last_save_time
        due_here = seconds_since_save >= 60 * self.settings.job.checkpoint_minutes
        stop_signal, due = self.world.all_reduce_max(self.world.stop_signal, due_here)
        if stop_signal or due:
            self._save_checkpoint()
        self._stop_on_signal(stop_signal)

    def _stop_on_signal(self, stop_signal: int) -> None:
        """Raise `Stopped` if a signal has arrived. The caller has already saved a checkpoint."""
        if stop_signal:
            # A cancellation may have followed a warning while the checkpoint was being saved.
            latest_signal = max(stop_signal, self.world.stop_signal)
            raise Stopped(latest_signal, f"saved at step {self.position.step}")

    def _final_validation_scores(self) -> dict[str, float]:
        """The best weights' validation scores, at the precision that `vqa predict` would use.

        The scores from training are reused if it ran at that precision.
        """
        precision = resolve_precision(self.settings.eval.eval_precision, self.world.device.type)
        if precision == self.precision and self.position.best_figures:
            return validation_scores(self.position.best_figures)
        load_weights(self.folder.weights_file, self.task, self.model)
        result = validate(self.world, self.task, self.model, self.val, self.videos, precision)
        assert result is not None, "Signals are no longer caught, so none can cut this short."
        return validation_scores(result.scores)

    def _summarise_training(self) -> Training:
        """What training.json records of the finished training."""
        return Training(
            steps=self.position.step,
            epochs=self.position.epoch,
            best_epoch=self.position.best_epoch,
            seconds=self.position.seconds,
            device=self.world.device.type,
            processes=self.world.size,
            precision=self.precision,
            parameters=sum(parameter.numel() for parameter in self.model.parameters()),
            validation=self._final_validation_scores(),
        )

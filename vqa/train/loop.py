"""The training loop that every model shares."""

import math
import time
from contextlib import closing
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from vqa.common.console import Progress, duration, say, warn
from vqa.common.errors import Stopped, VqaError
from vqa.common.files import sync
from vqa.runtime import feed, passes
from vqa.runtime.distributed_context import DistributedContext, autocast, concrete
from vqa.runtime.weights import save_weights
from vqa.stores.features.tables import Table
from vqa.stores.runs.folders import RunFolder
from vqa.stores.runs.manifests import Training, validation_scores
from vqa.tasks.base import Task, Videos
from vqa.train import checkpoint
from vqa.train.log import Log
from vqa.train.optimisation import Optimisation
from vqa.train.stepping import Step, Stepper

AUTO_EPOCHS = 1, 24


class Loop:
    def __init__(
        self,
        world: DistributedContext,
        task: Task,
        model: nn.Module,
        folder: RunFolder,
        tables: tuple[Table, Table],
        videos: Videos | None,
    ) -> None:
        self.world, self.task, self.settings, self.folder = world, task, task.settings, folder
        (self.train, self.val), self.videos, self.model = tables, videos, model.to(world.device)
        self.precision = concrete(self.settings.train.precision, world.device.type)
        self.state = Optimisation(model, task, fp16=self.precision == "fp16")
        self.stepper = Stepper(world, task, self.state, self.train, videos)
        self.questions = task.count_questions(self.train)
        self.at = checkpoint.Position()
        self.log: Log | None = None
        self.recent: list[dict[str, Tensor]] = []  # figures still on the device
        self.epoch_losses: list[float] = []
        self.saved, self.flushed = 0.0, 0.0

    def steps(self, epoch: int) -> list[Step]:
        train, codes = self.settings.train, self.train.clips.codes
        how = train.group, train.batch_size, self.world.size, [train.seed, epoch]
        return feed.epoch_steps(codes, self.questions, *how)

    def total_steps(self, an_epoch: int) -> int:
        train = self.settings.train
        fitting = min(max(round(train.auto_steps / an_epoch), AUTO_EPOCHS[0]), AUTO_EPOCHS[1])
        steps = an_epoch * (fitting if train.epochs == "auto" else train.epochs)
        return min(steps, train.max_steps or steps)

    def _stop_unless_finite(self, finite: bool, what: str) -> None:
        if self.world.any(not finite)[0]:
            raise VqaError(
                f"The {what} stopped being finite by step {self.at.step}. The last good checkpoint "
                f"stays in {self.folder.path}. Train a new --run with a lower learning_rate."
            )

    def _flush(self) -> None:
        """Read the losses since the last call. Between calls, nothing waits for the device."""
        if not self.recent:
            return
        rows = [torch.stack(list(step.values())) for step in self.recent if step]
        sums = torch.stack(rows).sum(0).tolist() if rows else []
        mine = dict(zip(next(filter(None, self.recent), {}), sums, strict=True))
        shares = self.world.gather(mine)
        means = {
            name: sum(share.get(name, 0) for share in shares) / len(self.recent)
            for name in max(shares, key=len)
        }
        self._stop_unless_finite(math.isfinite(means["loss"]), "loss")
        now = time.monotonic()
        waiting = self.stepper.waited / max(now - self.flushed, 1e-9)
        self.at.seconds += now - self.flushed
        if self.log:
            self.log.write(means | {"learning_rate": self.state.rate, "waiting": waiting})
        self.epoch_losses += [means["loss"]] * len(self.recent)
        self.recent, self.stepper.waited, self.flushed = [], 0.0, now

    def _check_weights(self) -> None:
        finite = torch.stack([p.isfinite().all() for p in self.state.learned.values()])
        self._stop_unless_finite(bool(finite.all()), "weights")

    def _save(self) -> None:
        self._flush()
        self._check_weights()
        if self.stepper.parts > self.settings.train.accumulate:
            self.at.parts = self.stepper.parts
        if self.world.is_main:
            sync(self.folder.log_file)
            checkpoint.save(self.folder.checkpoint_file, self.state, self.at)
        self.world.any(False)  # No process goes on, or exits, before the file is whole.
        self.saved = time.monotonic()

    def _save_if_asked(self) -> None:
        due = time.monotonic() - self.saved >= 60 * self.settings.job.checkpoint_minutes
        stopping, overdue = self.world.any(self.world.signalled, due)
        if stopping or overdue:
            self._save()
        self._stop_if(stopping)

    def _stop_if(self, signalled: int) -> None:
        if signalled:
            raise Stopped(max(signalled, self.world.signalled), f"saved at step {self.at.step}")

    def _step(self, figures: dict[str, Tensor], total: int) -> None:
        self.recent.append(figures)
        self.state.step(self.at.step, total)
        self.at.step += 1
        self.at.step_in_epoch += 1

    def _train_epoch(self, steps: list[Step], total: int) -> None:
        left = steps[self.at.step_in_epoch :][: max(0, total - self.at.step)]
        self.model.train()
        # It counts the steps of the whole run, so that the time left is the whole run's.
        label, quiet = f"Epoch {self.at.epoch + 1}", not self.world.is_main
        bar = Progress(label, total, "steps", quiet=quiet, done=self.at.step)
        with bar, closing(self.stepper.gradients(left, self.at.step)) as gradients:
            self.flushed = time.monotonic()
            for figures in gradients:
                self._step(figures, total)
                if self.at.step == 1 or self.at.step % self.settings.job.log_every == 0:
                    self._flush()
                self._save_if_asked()
                bar.advance()
        self._flush()

    def _validate(self) -> list[float] | None:
        """None if a signal cut it short."""
        world, sums = self.world, list[Tensor]()
        self.model.eval()
        world.follow_leader(self.model.buffers())
        mine = passes.plan(self.task, self.val, predicting=False)[world.rank :: world.size]
        work = partial(self.task.validate, self.model)
        with autocast(world.device, self.precision):
            for found in passes.over(
                world, self.task, self.val, self.videos, mine, work, predicting=False
            ):
                sums += [one.double() for one in found]
                if world.signalled:
                    break
        if world.any(world.signalled)[0]:
            return None
        shares = world.gather(torch.stack(sums).sum(0).tolist() if sums else None)
        return list(np.sum([share for share in shares if share], 0).tolist())

    def _keep_if_best(self, sums: list[float], epochs: int) -> None:
        at, (figures, key) = self.at, self.task.summarise(sums)
        self._stop_unless_finite(all(map(math.isfinite, figures.values())), "validation loss")
        self.task.settle(self.model, figures)
        if self.log:
            self.log.write(figures)
        better = at.best is None or key >= at.best
        at.epoch, at.step_in_epoch = at.epoch + 1, 0
        if better:
            at.best, at.best_epoch, at.best_figures = key, at.epoch, figures
        if self.world.is_main:
            if better:
                save_weights(self.folder.weights_file, self.model, at.epoch)
            if self.epoch_losses:
                figures = {"loss": float(np.mean(self.epoch_losses))} | figures
            shown = ", ".join(
                f"{name.replace('_', ' ')} {value:.3f}" for name, value in figures.items()
            )
            best = " (best)" if better else ""
            say(f"Epoch {at.epoch}/{epochs}: {shown}, {duration(at.seconds)}{best}")
        self.epoch_losses = []

    def _end_epoch(self, epochs: int) -> None:
        self._check_weights()
        with self.state.averaged():
            if (sums := self._validate()) is not None:
                self._keep_if_best(sums, epochs)
        if sums is None:
            self._save_if_asked()

    def _set_up(self) -> None:
        world, folder = self.world, self.folder
        if resuming := folder.checkpoint_file.exists():
            self.at = checkpoint.load(folder.checkpoint_file, self.state)
            self.stepper.parts = max(self.stepper.parts, self.at.parts)
        world.follow_leader([*self.state.learned.values(), *self.state.average.values()])
        self.saved = time.monotonic()
        if world.is_main:
            if resuming:
                say(f"Resuming at step {self.at.step}.")
            self.log = Log(folder, self.at, tensorboard=self.settings.job.tensorboard)

    def _check_steps(self, steps: int) -> None:
        if self.at.steps_an_epoch not in (0, steps):
            raise VqaError(
                f"{self.folder.path} began with {self.at.steps_an_epoch:,} steps an epoch, and "
                f"these devices would make {steps:,}. Repeat its --devices and --nodes."
            )
        self.at.steps_an_epoch = steps
        if self.world.is_main and self.questions / steps > self.settings.train.batch_size:
            warn(
                f"Note: steps average {self.questions / steps:.0f} questions, above batch_size, "
                "as each device takes at least one group."
            )

    def _summary(self) -> Training:
        at = self.at
        figures = at.best_figures and validation_scores(at.best_figures)
        return Training(
            steps=at.step,
            epochs=at.epoch,
            best_epoch=at.best_epoch,
            seconds=at.seconds,
            device=self.world.device.type,
            processes=self.world.size,
            precision=self.precision,
            parameters=sum(parameter.numel() for parameter in self.model.parameters()),
            validation=figures or self.folder.training().validation,
        )

    def run(self) -> Training:
        """Train to the end. The best weights are then in the run's folder."""
        with self.world.catching_signals():
            self._set_up()
            steps = self.steps(self.at.epoch)
            self._check_steps(len(steps))
            total = self.total_steps(len(steps))
            epochs = math.ceil(total / len(steps))
            while not self.at.finished:
                self._train_epoch(steps, total)
                self._end_epoch(epochs)
                self.at.finished = self.at.step >= total or self.at.epoch >= epochs
                self._save()
                steps = steps if self.at.finished else self.steps(self.at.epoch)
        if self.log:
            self.log.close()
        self._stop_if(self.world.any(self.world.signalled)[0])
        return self._summary()

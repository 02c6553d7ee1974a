"""The training loop that both models share."""

import json
import math
import os
import time
from collections.abc import Iterator
from contextlib import closing
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from vqa.console import Progress, duration, say, warn
from vqa.errors import VqaError
from vqa.model.features import FeatureInput
from vqa.runs import RunFolder
from vqa.stores.tables import Table
from vqa.train import checkpoint, feed
from vqa.train.settings import Settings, Train
from vqa.train.task import Task, Videos
from vqa.train.team import Team, autocast


def learning_rate(train: Train, step: int, total: int) -> float:
    """For the step with this index, from 0."""
    warmup = max(1.0, train.warmup * total if train.warmup < 1 else train.warmup)
    if train.schedule == "inverse_sqrt":
        decay = math.sqrt(warmup / (step + 1))
    else:
        decay = (total - step) / max(1.0, total - warmup)
    return train.learning_rate * min((step + 1) / warmup, decay, 1.0)


def build_optimizer(model: nn.Module, train: Train) -> torch.optim.AdamW:
    matrices = [parameter for parameter in model.parameters() if parameter.ndim > 1]
    others = [parameter for parameter in model.parameters() if parameter.ndim <= 1]
    groups: list[dict[str, Any]] = [{"params": matrices}, {"params": others, "weight_decay": 0.0}]
    return torch.optim.AdamW(
        groups, train.learning_rate, train.betas, train.epsilon, train.weight_decay, fused=True
    )


def share_of_batches(
    team: Team,
    task: Task,
    settings: Settings[Any],
    table: Table,
    videos: Videos | None,
    *,
    predicting: bool,
) -> tuple[list[np.ndarray], Iterator[Any]]:
    """This process's batches of a table. None is repeated to even the shares out."""
    size = settings.eval.eval_batch_size
    if not predicting:  # A dialogue is then several questions.
        size = max(1, size * len(table) // task.count_questions(table))
    most = task.videos_at_once if videos else size
    plan = feed.evaluation_batches(table.columns["video"].codes, size, most)[team.rank :: team.size]

    def make(rows: np.ndarray) -> Any:
        return task.batch([table[row] for row in rows], videos, predicting=predicting)

    return plan, feed.load_ahead(make, plan, team.device, team.loaders(settings.job.loaders))


class Loop:
    def __init__(
        self,
        team: Team,
        task: Task,
        settings: Settings[Any],
        folder: RunFolder,
        tables: tuple[Table, Table],
        videos: Videos | None,
    ) -> None:
        self.team, self.task, self.settings, self.folder = team, task, settings, folder
        (self.train, self.val), self.videos = tables, videos
        torch.manual_seed(settings.train.seed)
        self.model = task.build_model()
        self.resuming = folder.checkpoint_file.exists()
        if not self.resuming:
            task.initialise(self.model)
            for part in self.model.modules():
                if isinstance(part, FeatureInput) and part.standardise and videos:
                    part.fit(feed.sample_of_features(self.train, videos))
        self.questions = task.count_questions(self.train)
        self.recent: list[dict[str, Tensor]] = []  # figures still on the device
        self.epoch_losses: list[float] = []
        self.waited, self.saved, self.flushed = 0.0, 0.0, 0.0

    def _steps(self, epoch: int) -> list[list[np.ndarray]]:
        train, codes = self.settings.train, self.train.columns["video"].codes
        return feed.epoch_steps(
            codes,
            self.questions,
            train.group,
            train.batch_size,
            self.team.size,
            [train.seed, epoch],
        )

    def _parts(self, groups: list[np.ndarray]) -> list[np.ndarray]:
        """This process's rows of a step, in the parts whose gradients are summed."""
        mine = groups[self.team.rank :: self.team.size] or groups[:1]
        count = min(self.settings.train.accumulate, len(mine))
        return [np.concatenate(mine[part::count]) for part in range(count)]

    def _batch(self, rows: np.ndarray) -> Any:
        return self.task.batch([self.train[row] for row in rows], self.videos)

    def _log(self, figures: dict[str, float]) -> None:
        if not self.team.leads:
            return
        with self.folder.log_file.open("a") as file:
            print(
                json.dumps({"step": self.at.step, "epoch": self.at.epoch + 1, **figures}), file=file
            )
            self.at.log_bytes = file.tell()
        if self.board is not None:
            self.board.log_metrics(figures, self.at.step)

    def _stop_unless_finite(self, finite: bool, what: str) -> None:
        if self.team.any(not finite)[0]:
            raise VqaError(
                f"The {what} stopped being finite by step {self.at.step}. The last good checkpoint "
                f"stays in {self.folder.path}. Train a new --run with a lower learning_rate."
            )

    def _flush(self) -> None:
        """Read the losses since the last call. Between calls, nothing waits for the device."""
        if not self.recent:
            return
        names = list(self.recent[0])
        rows = torch.stack([torch.stack(list(step.values())) for step in self.recent])
        means = dict(zip(names, rows.mean(0).tolist(), strict=True))
        self._stop_unless_finite(math.isfinite(means["loss"]), "loss")
        now = time.monotonic()
        waiting = self.waited / max(now - self.flushed, 1e-9)
        self.at.seconds += now - self.flushed
        self._log(
            means | {"learning_rate": self.optimizer.param_groups[0]["lr"], "waiting": waiting}
        )
        self.epoch_losses += [means["loss"]] * len(self.recent)
        self.recent, self.waited, self.flushed = [], 0.0, now

    def _check_weights(self) -> None:
        finite = torch.stack([parameter.isfinite().all() for parameter in self.model.parameters()])
        self._stop_unless_finite(bool(finite.all()), "weights")

    def _save(self) -> None:
        self._flush()
        self._check_weights()
        if self.team.leads:
            scaler = self.team.fabric.strategy.precision
            checkpoint.save(
                self.folder.checkpoint_file, self.model, self.optimizer, scaler, self.at
            )
        self.team.any(False)  # No process goes on, or exits, before the file is whole.
        self.saved = time.monotonic()

    def _save_if_asked(self) -> None:
        due = time.monotonic() - self.saved >= 60 * self.settings.job.checkpoint_minutes
        stopping, due = self.team.any(self.team.signalled, due)
        if stopping or due:
            self._save()
        if stopping:
            self._stop()

    def _stop(self) -> None:
        raise VqaError(
            f"Stopped by a signal; saved at step {self.at.step}. Run the same command to resume."
        )

    def _backward(self, parts: list[np.ndarray], batches: Iterator[Any]) -> dict[str, Tensor]:
        fabric, rows, sums = self.team.fabric, sum(map(len, parts)), dict[str, Tensor]()
        for part in parts:
            asked = time.monotonic()
            batch, share = next(batches), len(part) / rows
            self.waited += time.monotonic() - asked
            with fabric.no_backward_sync(self.wrapped, enabled=part is not parts[-1]):
                figures = self.task.loss(self.wrapped, batch)
                fabric.backward(share * figures["loss"])
            sums = {k: sums.get(k, 0) + share * v.detach().float() for k, v in figures.items()}
        return sums

    def _step(self, parts: list[np.ndarray], batches: Iterator[Any], total: int) -> None:
        train = self.settings.train
        seed = np.random.SeedSequence([train.seed, self.at.step, self.team.rank]).generate_state(1)
        torch.manual_seed(int(seed[0]))
        for group in self.optimizer.param_groups:
            group["lr"] = learning_rate(train, self.at.step, total)
        self.recent.append(self._backward(parts, batches))
        if train.clip_norm:
            # Fabric would not clip for a fused optimiser, and any other waits for the device.
            if scaler := getattr(self.team.fabric.strategy.precision, "scaler", None):
                scaler.unscale_(self.optimizer.optimizer)
            nn.utils.clip_grad_norm_(self.model.parameters(), train.clip_norm)
        self.optimizer.step()
        self.optimizer.zero_grad()
        self.at.step += 1
        self.at.step_in_epoch += 1

    def _train_epoch(self, steps: list[list[np.ndarray]], total: int) -> None:
        done = self.at.step_in_epoch
        left = list(map(self._parts, steps[done:][: max(0, total - self.at.step)]))
        loaders = self.team.loaders(self.settings.job.loaders)
        batches = feed.load_ahead(self._batch, chain(*left), self.team.device, loaders)
        self.wrapped.train()
        label = f"Epoch {self.at.epoch + 1}"
        bar = Progress(label, done + len(left), "steps", quiet=not self.team.leads, done=done)
        with bar, closing(batches):
            self.flushed = time.monotonic()
            for parts in left:
                self._step(parts, batches, total)
                if self.at.step == 1 or self.at.step % self.settings.job.log_every == 0:
                    self._flush()
                self._save_if_asked()
                bar.advance()
        self._flush()

    @torch.no_grad()
    def _validate(self) -> list[float]:
        self.wrapped.eval()
        sums: list[Tensor] = []
        _, batches = share_of_batches(
            self.team, self.task, self.settings, self.val, self.videos, predicting=False
        )
        for batch in batches:
            if self.team.signalled:
                break
            with autocast(self.team.device, self.team.precision):
                sums.append(self.task.validate(self.model, batch).double())
        if self.team.any(self.team.signalled)[0]:
            self._save()
            self._stop()
        shares = self.team.gather(torch.stack(sums).sum(0).tolist() if sums else None)
        return list(np.sum([share for share in shares if share], 0).tolist())

    def _end_epoch(self, epochs: int) -> None:
        self._check_weights()
        figures, key = self.task.summarise(self._validate())
        self._stop_unless_finite(math.isfinite(figures["val_loss"]), "validation loss")
        self._log(figures)
        at = self.at
        better = at.best is None or key > at.best
        at.epoch, at.step_in_epoch = at.epoch + 1, 0
        if better:
            at.best, at.best_epoch = key, at.epoch
        if self.team.leads:
            if better:
                checkpoint.save_weights(self.folder.weights_file, self.model, at.epoch)
            if self.epoch_losses:
                figures = {"loss": float(np.mean(self.epoch_losses))} | figures
            shown = ", ".join(
                f"{name.replace('_', ' ')} {value:.3f}" for name, value in figures.items()
            )
            say(f"Epoch {at.epoch}/{epochs}: {shown}, {duration(at.seconds)}{' (best)' * better}")
        self.epoch_losses = []

    def _set_up(self) -> None:
        team, folder = self.team, self.folder
        self.wrapped = team.fabric.setup_module(self.model)
        optimizer = build_optimizer(self.model, self.settings.train)
        self.at = checkpoint.Position()
        if self.resuming:
            scaler = team.fabric.strategy.precision
            self.at = checkpoint.load(folder.checkpoint_file, self.model, optimizer, scaler)
        self.optimizer: Any = team.fabric.setup_optimizers(optimizer)
        self.saved = time.monotonic()
        self.board = None
        if team.leads:
            if self.resuming:
                say(f"Resuming at step {self.at.step}.")
            folder.log_file.touch()
            os.truncate(folder.log_file, min(self.at.log_bytes, folder.log_file.stat().st_size))
            if self.settings.job.tensorboard:
                from lightning_fabric.loggers import TensorBoardLogger

                self.board = TensorBoardLogger(folder.path, name="tensorboard", version="")

    def _check_steps(self, steps: int) -> None:
        if self.at.steps_an_epoch not in (0, steps):
            raise VqaError(
                f"{self.folder.path} began with {self.at.steps_an_epoch:,} steps an epoch, and "
                f"these devices would make {steps:,}. Repeat its --devices and --nodes."
            )
        self.at.steps_an_epoch = steps
        if self.team.leads and self.questions / steps > self.settings.train.batch_size:
            warn(
                f"Note: steps average {self.questions / steps:.0f} questions, above batch_size, "
                "as each device takes at least one group."
            )

    def run(self) -> checkpoint.Position:
        """Train to the end, and leave the best weights in `model`."""
        train = self.settings.train
        with self.team.catching_signals():
            self._set_up()
            steps = self._steps(self.at.epoch)
            self._check_steps(len(steps))
            total = min(train.epochs * len(steps), train.max_steps or train.epochs * len(steps))
            epochs = math.ceil(total / len(steps))
            while not self.at.finished:
                self._train_epoch(steps, total)
                self._end_epoch(epochs)
                self.at.finished = self.at.step >= total or self.at.epoch >= epochs
                self._save()
                steps = steps if self.at.finished else self._steps(self.at.epoch)
        if self.board is not None:
            self.board.finalize("success")
        if self.team.any(self.team.signalled)[0]:
            self._stop()
        checkpoint.load_weights(self.folder.weights_file, self.model)
        return self.at

"""From gradients to weights: the schedule, AdamW, loss scaling and the moving average."""

import math
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from vqa.tasks.base import Task
from vqa.tasks.settings import Train


def learning_rate(train: Train, step: int, total: int) -> float:
    """For the step with this index, from 0."""
    warmup = max(1.0, train.warmup * total if train.warmup < 1 else train.warmup)
    if train.schedule == "inverse_sqrt":
        decay = math.sqrt(warmup / (step + 1))
    else:
        decay = (total - step) / max(1.0, total - warmup)
    return train.learning_rate * min((step + 1) / warmup, decay, 1.0)


class Optimisation:
    def __init__(self, model: nn.Module, task: Task, *, fp16: bool) -> None:
        """`model` is on its device."""
        train = task.settings.train
        self.model, self.train = model, train
        self.learned = {name: p for name, p in model.named_parameters() if p.requires_grad}
        groups: dict[tuple[bool, float], list[Tensor]] = defaultdict(list)
        self.clipped_together: dict[str, list[Tensor]] = defaultdict(list)
        for name, parameter in self.learned.items():
            groups[parameter.ndim <= 1, task.rate(name)].append(parameter)
            self.clipped_together[task.clipping_group(name)].append(parameter)
        self.optimizer = torch.optim.AdamW(
            [
                {"params": members, "rate": multiple, **({"weight_decay": 0.0} if vector else {})}
                for (vector, multiple), members in sorted(groups.items())
            ],
            *(train.learning_rate, train.betas, train.epsilon, train.weight_decay),
            fused=True,
        )
        self.scaler = torch.amp.GradScaler("cuda", enabled=fp16)
        averaged = self.learned.items() if train.average else ()
        self.average = {name: parameter.detach().clone() for name, parameter in averaged}
        self.rate = 0.0

    def gradients(self) -> list[Tensor]:
        """One for every parameter: another process's share of the step may have used it."""
        for parameter in self.learned.values():
            if parameter.grad is None:
                parameter.grad = torch.zeros_like(parameter)
        return [p.grad for p in self.learned.values() if p.grad is not None]

    @torch.no_grad()
    def step(self, step: int, total: int) -> None:
        self.rate = learning_rate(self.train, step, total)
        for group in self.optimizer.param_groups:
            group["lr"] = self.rate * group["rate"]
        if self.train.clip_norm:
            self.scaler.unscale_(self.optimizer)
            for parameters in self.clipped_together.values():
                nn.utils.clip_grad_norm_(parameters, self.train.clip_norm)
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.optimizer.zero_grad()
        # Early on, the average forgets faster, or it would hold the random start.
        decay = min(self.train.average, (1 + step) / (10 + step))
        for name, average in self.average.items():
            average.lerp_(self.learned[name], 1 - decay)

    @torch.no_grad()
    def _swap(self) -> None:
        for name, average in self.average.items():
            held = average.clone()
            average.copy_(self.learned[name])
            self.learned[name].copy_(held)

    @contextmanager
    def averaged(self) -> Iterator[None]:
        """The model holds the averaged weights for the block, if there are any."""
        self._swap()
        try:
            yield
        finally:
            self._swap()

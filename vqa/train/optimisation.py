"""From gradients to weights: the schedule, AdamW, loss scaling and the moving average."""

import math
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from vqa.tasks.settings import TrainSettings
from vqa.tasks.trainable import AnyTrainableTask


def learning_rate(settings: TrainSettings, step: int, total_steps: int) -> float:
    """The learning rate of a step, counted from 0: a linear warm-up, and then the decay."""
    warmup_is_a_share = settings.warmup < 1
    warmup_steps = max(1.0, settings.warmup * total_steps if warmup_is_a_share else settings.warmup)
    if settings.schedule == "inverse_sqrt":
        decay = math.sqrt(warmup_steps / (step + 1))
    else:
        decay = (total_steps - step) / max(1.0, total_steps - warmup_steps)
    return settings.learning_rate * min((step + 1) / warmup_steps, decay, 1.0)


class Optimisation:
    """The optimiser of a model, which must already be on its device."""

    def __init__(self, model: nn.Module, task: AnyTrainableTask, *, fp16: bool) -> None:
        """Set up AdamW, gradient clipping, fp16 loss scaling and the weights' moving average."""
        self.model = model
        self.task = task
        self.settings = task.settings.train
        self.parameters = {
            name: parameter
            for name, parameter in model.named_parameters()
            if parameter.requires_grad
        }
        self.clipping_groups: dict[str, list[Tensor]] = defaultdict(list)
        for name, parameter in self.parameters.items():
            self.clipping_groups[task.parameter_rule(name).clipping_group].append(parameter)
        self.optimizer = torch.optim.AdamW(
            self._parameter_groups(),
            lr=self.settings.learning_rate,
            betas=self.settings.betas,
            eps=self.settings.epsilon,
            fused=True,
        )
        self.scaler = torch.amp.GradScaler("cuda", enabled=fp16)
        self.average: dict[str, Tensor] = {}  # the moving average of each parameter
        if self.settings.average:
            self.average = {name: value.detach().clone() for name, value in self.parameters.items()}
        self.learning_rate = 0.0  # of the latest step

    def _parameter_groups(self) -> list[dict[str, Any]]:
        """Group the parameters by their learning rate. Biases and norms get no weight decay."""
        groups: dict[tuple[bool, float], list[Tensor]] = defaultdict(list)
        for name, parameter in self.parameters.items():
            is_vector = parameter.ndim <= 1
            rate = self.task.parameter_rule(name).rate  # a multiplier of the learning rate
            groups[is_vector, rate].append(parameter)
        return [
            {
                "params": parameters,
                "rate": rate,
                "weight_decay": 0.0 if is_vector else self.settings.weight_decay,
            }
            # A checkpoint numbers the parameters in this order.
            for (is_vector, rate), parameters in sorted(groups.items())
        ]

    def gradients(self) -> list[Tensor]:
        """Every parameter's gradient, for adding up over the processes.

        A parameter that this process did not use gets zeros, as another process may have used it.
        """
        gradients = []
        for parameter in self.parameters.values():
            if parameter.grad is None:
                parameter.grad = torch.zeros_like(parameter)
            gradients.append(parameter.grad)
        return gradients

    @torch.no_grad()
    def step(self, step: int, total_steps: int) -> None:
        """Update the weights from their gradients, and clear the gradients."""
        self.learning_rate = learning_rate(self.settings, step, total_steps)
        for group in self.optimizer.param_groups:
            group["lr"] = self.learning_rate * group["rate"]  # "rate" is the group's multiplier.
        if self.settings.clip_norm:
            self.scaler.unscale_(self.optimizer)
            for parameters in self.clipping_groups.values():
                nn.utils.clip_grad_norm_(parameters, self.settings.clip_norm)
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.optimizer.zero_grad()
        self._update_average(step)

    def _update_average(self, step: int) -> None:
        """Move the moving average of each parameter towards its present value."""
        # The decay is lower in the first steps, so that the random initial weights soon fade.
        decay = min(self.settings.average, (1 + step) / (10 + step))
        for name, average in self.average.items():
            average.lerp_(self.parameters[name], 1 - decay)

    @torch.no_grad()
    def _swap_weights_and_average(self) -> None:
        """Exchange each parameter with its moving average. A second call undoes the first."""
        for name, average in self.average.items():
            saved_average = average.clone()
            average.copy_(self.parameters[name])
            self.parameters[name].copy_(saved_average)

    @contextmanager
    def averaged_weights(self) -> Iterator[None]:
        """Within the block, the model has the moving average of its weights, if one is kept."""
        self._swap_weights_and_average()
        try:
            yield
        finally:
            self._swap_weights_and_average()

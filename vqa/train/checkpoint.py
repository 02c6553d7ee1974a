"""Weights, and all else that resuming needs, each as one safetensors file written atomically."""

from collections import defaultdict
from dataclasses import asdict, dataclass
from pathlib import Path

from torch import Tensor

from vqa.runtime.weights import fill_model
from vqa.stores import tensor_files
from vqa.train.optimisation import Optimisation


@dataclass
class Position:
    """Random numbers are seeded from the step, so this is all of the loop's own state."""

    step: int = 0
    epoch: int = 0
    step_in_epoch: int = 0
    steps_an_epoch: int = 0
    best: list[float] | None = None
    best_epoch: int = 0
    log_bytes: int = 0
    seconds: float = 0.0
    finished: bool = False
    log_checksum: int | None = None
    best_figures: dict[str, float] | None = None
    parts: int = 1  # that a step had to be cut into, to fit


def save(path: Path, state: Optimisation, at: Position) -> None:
    tensors = {f"model.{name}": value for name, value in state.model.state_dict().items()}
    tensors |= {f"average.{name}": value for name, value in state.average.items()}
    for index, moments in state.optimizer.state_dict()["state"].items():
        tensors |= {f"{index}.{name}": value for name, value in moments.items()}
    tensor_files.write(path, tensors, {"position": asdict(at), "scaler": state.scaler.state_dict()})


def load(path: Path, state: Optimisation) -> Position:
    tensors, facts = tensor_files.read(path, "Copy it again, or delete it to train from the start.")
    owners: dict[str, dict[str, Tensor]] = defaultdict(dict)
    for key, value in tensors.items():
        owner, _, name = key.partition(".")
        owners[owner][name] = value.clone()
    fill_model(state.model, owners.pop("model"), path)
    for name, value in owners.pop("average", {}).items():
        state.average[name].copy_(value)
    moments = {int(index): values for index, values in owners.items()}
    groups = state.optimizer.state_dict()["param_groups"]
    state.optimizer.load_state_dict({"state": moments, "param_groups": groups})
    if facts["scaler"]:
        state.scaler.load_state_dict(facts["scaler"])
    return Position(**facts["position"])

"""Weights, and all else that resuming needs, each as one safetensors file written atomically."""

import json
from collections import defaultdict
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor, nn
from torch.optim import Optimizer

from vqa.errors import VqaError
from vqa.files import replacing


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


def _write(path: Path, tensors: dict[str, Tensor], facts: dict[str, Any]) -> None:
    plain = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    with replacing(path) as scratch:
        scratch.touch()
        mode = scratch.stat().st_mode  # safetensors would leave it unreadable to colleagues.
        try:
            save_file(plain, scratch, {"vqa": json.dumps(facts)})
        except SafetensorError as error:
            raise VqaError(
                f"{path} could not be saved ({error}). Free some space and rerun."
            ) from None
        scratch.chmod(mode)


def _read(path: Path) -> tuple[dict[str, Tensor], dict[str, Any]]:
    try:
        with safe_open(path, "pt") as file:
            names = file.keys()
            return {name: file.get_tensor(name).clone() for name in names}, json.loads(
                file.metadata()["vqa"]
            )
    except (SafetensorError, FileNotFoundError) as error:
        raise VqaError(
            f"{path} is missing or damaged ({error}). Copy it again, or retrain."
        ) from None


def save_weights(path: Path, model: nn.Module, epoch: int) -> None:
    _write(path, model.state_dict(), {"epoch": epoch})


def load_weights(path: Path, model: nn.Module) -> None:
    model.load_state_dict(_read(path)[0])


def save(path: Path, model: nn.Module, optimizer: Optimizer, scaler: Any, at: Position) -> None:
    tensors = {f"model.{name}": value for name, value in model.state_dict().items()}
    for index, state in optimizer.state_dict()["state"].items():
        tensors |= {f"{index}.{name}": value for name, value in state.items()}
    _write(path, tensors, {"position": asdict(at), "scaler": scaler.state_dict()})


def load(path: Path, model: nn.Module, optimizer: Optimizer, scaler: Any) -> Position:
    tensors, facts = _read(path)
    owners: dict[str, dict[str, Tensor]] = defaultdict(dict)
    for key, value in tensors.items():
        owner, _, name = key.partition(".")
        owners[owner][name] = value
    model.load_state_dict(owners.pop("model"))
    state = {int(index): values for index, values in owners.items()}
    optimizer.load_state_dict(
        {"state": state, "param_groups": optimizer.state_dict()["param_groups"]}
    )
    if facts["scaler"]:
        scaler.load_state_dict(facts["scaler"])
    return Position(**facts["position"])

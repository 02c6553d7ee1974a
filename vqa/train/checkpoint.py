"""The checkpoint: all that resuming needs, in one safetensors file that is written atomically."""

from collections import defaultdict
from dataclasses import asdict, dataclass
from pathlib import Path

from torch import Tensor

from vqa.runtime.weights import fill_model
from vqa.stores import tensor_files
from vqa.train.optimisation import Optimisation


@dataclass
class Position:
    """How far training has come. Random numbers are seeded from the step, so need no saving."""

    step: int = 0  # This and the next two count what is finished.
    epoch: int = 0
    step_in_epoch: int = 0
    steps_an_epoch: int = 0
    best: list[float] | None = None  # the rank of the best validation result so far
    best_epoch: int = 0
    log_bytes: int = 0  # the length of metrics.jsonl
    seconds: float = 0.0
    finished: bool = False
    log_checksum: int | None = None
    best_figures: dict[str, float] | None = None  # the validation scores of the best epoch
    parts: int = 1  # the number of parts that a step had to be split into, to fit in memory


def save(path: Path, state: Optimisation, position: Position) -> None:
    """Write a checkpoint: the weights, their moving average, AdamW's state and the position.

    Each tensor's name begins with "model", "average", or the index of AdamW's parameter.
    """
    groups = {
        "model": state.task.tensors_to_save(state.model),
        "average": state.average,
        **state.optimizer.state_dict()["state"],
    }
    tensors = {
        f"{prefix}.{name}": tensor
        for prefix, group in groups.items()
        for name, tensor in group.items()
    }
    metadata = {"position": asdict(position), "scaler": state.scaler.state_dict()}
    tensor_files.write(path, tensors, metadata)


def load(path: Path, state: Optimisation) -> Position:
    """Restore the model, its moving average, AdamW and the loss scaler. Returns the position."""
    remedy = "Copy it again, or delete it to train from the start."
    tensors, metadata = tensor_files.read(path, remedy)
    groups: dict[str, dict[str, Tensor]] = defaultdict(dict)
    for key, tensor in tensors.items():
        prefix, _, name = key.partition(".")
        groups[prefix][name] = tensor.clone()  # The file is mapped, and will be replaced.

    fill_model(state.task, state.model, groups.pop("model"), path)
    for name, tensor in groups.pop("average", {}).items():
        state.average[name].copy_(tensor)
    # Each group that is left holds AdamW's state for one parameter, under that one's index.
    state.optimizer.load_state_dict(
        {
            "state": {int(index): moments for index, moments in groups.items()},
            "param_groups": state.optimizer.state_dict()["param_groups"],
        }
    )
    if metadata["scaler"]:
        state.scaler.load_state_dict(metadata["scaler"])
    return Position(**metadata["position"])

"""A run's weights file: writing it, and loading it into a model."""

from pathlib import Path

from torch import Tensor, nn

from vqa.common.errors import VqaError
from vqa.stores import tensor_files


def read_weights(path: Path) -> dict[str, Tensor]:
    tensors, _ = tensor_files.read(path, "Copy it again, or train a new --run.")
    return tensors


def save_weights(path: Path, model: nn.Module, epoch: int) -> None:
    tensor_files.write(path, model.state_dict(), {"epoch": epoch})


def fill_model(model: nn.Module, tensors: dict[str, Tensor], path: Path) -> None:
    """Copy into the model the tensors that were read from `path`."""
    try:
        model.load_state_dict(tensors)
    except RuntimeError as error:
        cause = " ".join(str(error).split())[:300]
        raise VqaError(
            f"{path} does not fit the model ({cause}). Use the code and the files that it was "
            "trained with."
        ) from None


def load_weights(path: Path, model: nn.Module) -> None:
    fill_model(model, read_weights(path), path)

"""A run's weights file: writing it, and loading it into a model."""

from pathlib import Path

from torch import Tensor, nn

from vqa.common.errors import VqaError, list_first_few
from vqa.stores import tensor_files
from vqa.tasks.base import AnyTask


def read_weights(path: Path) -> dict[str, Tensor]:
    tensors, _ = tensor_files.read(path, "Copy it again, or train a new --run.")
    return tensors


def save_weights(path: Path, task: AnyTask, model: nn.Module, epoch: int) -> None:
    tensor_files.write(path, task.tensors_to_save(model), {"epoch": epoch})


def load_weights(path: Path, task: AnyTask, model: nn.Module) -> None:
    fill_model(task, model, read_weights(path), path)


def fill_model(task: AnyTask, model: nn.Module, tensors: dict[str, Tensor], path: Path) -> None:
    """Copy into the model the tensors that were read from `path`.

    Raises unless they are exactly the tensors that the task saves, which may be fewer than the
    model has.
    """
    expected = task.tensors_to_save(model).keys()
    if missing := expected - tensors.keys():
        raise _misfit(path, f"it lacks {list_first_few(sorted(missing))}")
    if unexpected := tensors.keys() - expected:
        raise _misfit(path, f"the model has no {list_first_few(sorted(unexpected))}")
    try:
        model.load_state_dict(tensors, strict=False)
    except RuntimeError as error:
        raise _misfit(path, " ".join(str(error).split())[:300]) from None


def _misfit(path: Path, cause: str) -> VqaError:
    """The error for a weights file whose tensors are not those of the model."""
    return VqaError(
        f"{path} does not fit the model ({cause}). Use the code and the files that it was trained "
        "with."
    )

"""Reading detectron2's checkpoints, most of which are pickles, without running their code."""

import pickle
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from vqa.common.errors import VqaError
from vqa.pretrained.weights import read_weights

_NEEDED_FOR_ARRAYS = {
    ("collections", "OrderedDict"),
    ("_codecs", "encode"),
    ("numpy", "ndarray"),
    ("numpy", "dtype"),
    ("numpy._core.multiarray", "_reconstruct"),
    ("numpy._core.multiarray", "scalar"),
    ("numpy._core.numeric", "_frombuffer"),
}


class _ArraysOnlyUnpickler(pickle.Unpickler):
    """Reads a pickle of NumPy arrays, and refuses one that names any other class or function."""

    def find_class(self, module: str, name: str) -> Any:
        """Let the pickle load only what NumPy arrays need, so that it cannot run other code."""
        module = module.replace("numpy.core.", "numpy._core.")  # NumPy 2 renamed it.
        if (module, name) not in _NEEDED_FOR_ARRAYS:
            raise pickle.UnpicklingError(f"it would run {module}.{name}")
        return super().find_class(module, name)


def read_checkpoint(path: Path) -> dict[str, Tensor]:
    """Return the tensors of a model-zoo .pkl file, or of a torch or safetensors file."""
    if path.suffix.lower() != ".pkl":
        return read_weights(path)
    try:
        with path.open("rb") as file:
            arrays = _ArraysOnlyUnpickler(file, encoding="latin1").load()["model"]
        return {name: torch.tensor(array) for name, array in arrays.items()}
    except Exception as error:
        raise VqaError(
            f"{path} is not a detectron2 checkpoint of plain arrays ({error}). Give "
            "--detector-weights a whole model-zoo .pkl, .pth or safetensors file."
        ) from error

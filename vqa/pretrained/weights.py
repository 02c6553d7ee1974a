"""Reading pretrained weights without running code, and loading them whole or not at all."""

from collections.abc import Mapping
from pathlib import Path

import torch
from torch import Tensor, nn

from vqa.common.errors import VqaError, list_first_few

_TORCH_SUFFIXES = (".pth", ".pt", ".bin")


def read_weights(path: Path) -> dict[str, Tensor]:
    """Return the tensors of a safetensors or torch file, without running any code that it holds."""
    from safetensors.torch import load_file

    try:
        if path.suffix.lower() not in _TORCH_SUFFIXES:
            return load_file(path)
        checkpoint = torch.load(path, map_location="cpu", weights_only=True)
        for key in ("model", "state_dict"):  # A training checkpoint nests its weights.
            if key in checkpoint:
                return dict(checkpoint[key])
        return dict(checkpoint)
    except Exception as error:
        raise VqaError(
            f"{path} is not a file of plain weights ({type(error).__name__}). Give a whole "
            "safetensors file, or a .pth file of tensors."
        ) from error


def load_all_weights(
    model: nn.Module, weights: Mapping[str, Tensor], path: Path, model_name: str
) -> None:
    """Load every weight of `model`, or refuse, as a part that stayed random would go unnoticed.

    Entries of `weights` that the model lacks are ignored. `path` and `model_name` are for errors.
    """
    shapes = {
        key: tensor.shape
        for key, tensor in model.state_dict().items()
        if "num_batches_tracked" not in key
    }
    unfit = [key for key in shapes if key not in weights or weights[key].shape != shapes[key]]
    if unfit:
        raise VqaError(
            f"{path} does not fit {model_name}: {len(unfit)} of {len(shapes)} weights are missing "
            f"or of another shape ({list_first_few(unfit, 3)}). Give the weights that were trained "
            "for it."
        )
    not_finite = [key for key in shapes if not weights[key].isfinite().all()]
    if not_finite:
        raise VqaError(
            f"{path} holds values that are not finite ({list_first_few(not_finite, 3)}). Replace "
            "it."
        )
    model.load_state_dict({key: weights[key] for key in shapes}, strict=False)

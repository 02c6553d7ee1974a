"""Pretrained weights: read without running code, and loaded whole or not at all."""

from collections.abc import Mapping
from pathlib import Path

import torch
from torch import Tensor, nn

from vqa.common.errors import VqaError, some


def read_weights(path: Path) -> dict[str, Tensor]:
    """A safetensors or torch file, without running any code that it holds."""
    from safetensors.torch import load_file

    try:
        if path.suffix.lower() in (".pth", ".pt", ".bin"):
            state = torch.load(path, map_location="cpu", weights_only=True)
            return dict(state.get("model", state.get("state_dict", state)))
        return load_file(path)
    except Exception as error:
        raise VqaError(
            f"{path} is not a file of plain weights ({type(error).__name__}). Give a whole "
            "safetensors file, or a .pth file of tensors."
        ) from error


def load_all(model: nn.Module, state: Mapping[str, Tensor], path: Path, what: str) -> None:
    """Fill every weight of `model`, or refuse: a part left at random would go unnoticed."""
    needed = {k: v for k, v in model.state_dict().items() if "num_batches_tracked" not in k}
    bad = [k for k, v in needed.items() if k not in state or state[k].shape != v.shape]
    if bad:
        raise VqaError(
            f"{path} does not fit {what}: {len(bad)} of {len(needed)} weights are missing or of "
            f"another shape ({some(bad, 3)}). Give the weights that were trained for it."
        )
    if bad := [key for key in needed if not state[key].isfinite().all()]:
        raise VqaError(f"{path} holds values that are not finite ({some(bad, 3)}). Replace it.")
    model.load_state_dict({key: state[key] for key in needed}, strict=False)

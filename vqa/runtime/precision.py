"""Mixed precision for training and prediction."""

import torch

from vqa.common.errors import VqaError
from vqa.common.hardware import best_precision

_AUTOCAST_DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16}


def resolve_precision(precision: str, device_type: str) -> str:
    """Turn a precision setting, which may be "auto", into fp32, bf16 or fp16."""
    if precision == "fp16" and device_type == "cpu":
        raise VqaError("fp16 is for GPUs. Set the precision to auto, fp32 or bf16.")
    return best_precision(device_type) if precision == "auto" else precision


def autocast(device: torch.device, precision: str) -> torch.autocast:
    """A context in which the model computes at this precision. For fp32 it does nothing."""
    dtype = _AUTOCAST_DTYPES.get(resolve_precision(precision, device.type))
    return torch.autocast(device.type, dtype, enabled=dtype is not None)

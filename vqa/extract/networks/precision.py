"""Running a network, or a part of one, in a lower precision than fp32."""

import torch
from torch import Tensor, nn

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


def autocast(device: torch.device, dtype: torch.dtype) -> torch.autocast:
    """Return an autocast context for `dtype`, which does nothing for fp32."""
    return torch.autocast(device.type, dtype, enabled=dtype != torch.float32)


class InPrecision(nn.Module):
    """Converts a module to `dtype`, and also its input, which it lays out channels last."""

    def __init__(self, module: nn.Module, dtype: torch.dtype) -> None:
        super().__init__()
        self.module = module.to(dtype)
        self.dtype = dtype

    def forward(self, maps: Tensor) -> Tensor:
        return self.module(maps.to(self.dtype, memory_format=torch.channels_last))

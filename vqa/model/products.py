"""Large fp32 matrix products on a CPU, as 1 x 1 convolutions.

Torch gives a linear layer to MKL and a convolution to oneDNN. On AMD's processors MKL leaves out
the widest instructions, and takes twice as long.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

# Below these, laying the weights out for oneDNN costs more than it saves.
LEAST_ROWS, LEAST_WEIGHTS = 256, 1 << 18


def _linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    if (
        x.dtype != torch.float32
        or x.shape[:-1].numel() < LEAST_ROWS
        or weight.numel() < LEAST_WEIGHTS
        or torch.is_autocast_enabled("cpu")
        or not torch.backends.mkldnn.is_available()
    ):
        return functional.linear(x, weight, bias)
    column = x.reshape(1, -1, 1, x.shape[-1]).permute(0, 3, 1, 2)
    y = torch.mkldnn_convolution(column, weight[..., None, None], bias, (0, 0), (1, 1), (1, 1), 1)
    return y.permute(0, 2, 3, 1).reshape(*x.shape[:-1], -1)


class FastCpuProducts(TorchFunctionMode):
    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        return (_linear if func is functional.linear else func)(*args, **kwargs or {})

"""Speeds up large fp32 linear layers on a CPU by running them as 1 x 1 convolutions.

Torch runs a linear layer with MKL and a convolution with oneDNN. On AMD's processors MKL does not
use the widest vector instructions, and takes twice as long.
"""

from collections.abc import Callable, Mapping, Sequence

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

# Below these sizes, rearranging the weights for oneDNN costs more than it saves.
MIN_ROWS = 256
MIN_WEIGHTS = 2**18


def _fast_linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Compute `functional.linear`, as a 1 x 1 convolution where that is faster."""
    convolution_is_faster = (
        x.dtype == torch.float32
        and x.shape[:-1].numel() >= MIN_ROWS
        and weight.numel() >= MIN_WEIGHTS
        and not torch.is_autocast_enabled("cpu")
        and torch.backends.mkldnn.is_available()
    )
    if not convolution_is_faster:
        return functional.linear(x, weight, bias)
    # The rows of x become the pixels of an image that is one pixel wide.
    image = x.reshape(1, -1, 1, x.shape[-1]).permute(0, 3, 1, 2)
    kernel = weight[..., None, None]
    output = torch.mkldnn_convolution(
        image, kernel, bias, padding=(0, 0), stride=(1, 1), dilation=(1, 1), groups=1
    )
    return output.permute(0, 2, 3, 1).reshape(*x.shape[:-1], -1)


class FastCpuProducts(TorchFunctionMode):
    """A context manager inside which large linear layers run as convolutions."""

    def __torch_function__(
        self,
        func: Callable[..., object],
        types: Sequence[type],
        args: Sequence[object] = (),
        kwargs: Mapping[str, object] | None = None,
    ) -> object:
        """Replace each call of `functional.linear`, and run other torch functions unchanged."""
        if func is functional.linear:
            func = _fast_linear
        return func(*args, **(kwargs or {}))

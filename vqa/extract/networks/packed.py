"""Linear layers for inference on a CPU, with their weights laid out for oneDNN once."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

_GELUS = {"GELUTanh": "tanh", "NewGELUActivation": "tanh", "GELUActivation": "none"}


def onednn_runs(dtype: torch.dtype, *operators: str) -> bool:
    """The operators are private, so another torch may lack them."""
    ops = torch.ops.mkldnn
    if not torch.backends.mkldnn.is_available() or not all(hasattr(ops, op) for op in operators):
        return False
    bf16 = getattr(ops, "_is_mkldnn_bf16_supported", bool)
    return dtype == torch.float32 or (dtype == torch.bfloat16 and bf16())


class PackedLinear(nn.Module):
    """Works in `dtype`; the sums and norms around it stay in fp32."""

    def __init__(self, layer: nn.Linear, dtype: torch.dtype, gelu: str | None = None) -> None:
        super().__init__()
        self.weight = layer.weight.detach().to(dtype)
        self.bias = None if layer.bias is None else layer.bias.detach().to(dtype)
        self.gelu, self.packed = gelu, False
        if onednn_runs(dtype, "_reorder_linear_weight", "_linear_pointwise"):
            self.weight, self.packed = torch.ops.mkldnn._reorder_linear_weight(self.weight), True

    def forward(self, x: Tensor) -> Tensor:
        x = x.to(self.weight.dtype)
        if self.packed:
            after: Any = ("gelu", [], self.gelu) if self.gelu else ("none", [], "")
            return torch.ops.mkldnn._linear_pointwise(x, self.weight, self.bias, *after)
        y = functional.linear(x, self.weight, self.bias)
        return functional.gelu(y, approximate=self.gelu) if self.gelu else y


def _time_first(_: nn.Module, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    """Otherwise, under autocast, torch copies the attention's weights once for every token."""
    return tuple(x.transpose(0, 1).contiguous().transpose(0, 1) for x in inputs)


def pack(module: nn.Module, dtype: torch.dtype) -> None:
    """Swap every plain linear layer, and fuse a feed-forward block's GELU into its first."""
    if isinstance(module, nn.MultiheadAttention) and module.batch_first:  # SigLIP's pooling
        module.register_forward_pre_hook(_time_first)
    gelu = _GELUS.get(type(getattr(module, "activation_fn", None)).__name__)
    for name, child in module.named_children():
        if type(child) is not nn.Linear:
            pack(child, dtype)
        elif name == "fc1" and gelu:
            setattr(module, name, PackedLinear(child, dtype, gelu))
            module.activation_fn = nn.Identity()
        else:
            setattr(module, name, PackedLinear(child, dtype))

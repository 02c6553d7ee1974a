"""Linear layers for inference on a CPU, whose weights are laid out for oneDNN only once."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

# The classes of `transformers` that are a GELU, each with torch's name for its approximation.
_GELU_APPROXIMATIONS = {"GELUTanh": "tanh", "NewGELUActivation": "tanh", "GELUActivation": "none"}
_QUICK_GELU_SLOPE = 1.702


def onednn_supports(dtype: torch.dtype, *operators: str) -> bool:
    """Return whether this torch has the named oneDNN operators, and this CPU runs them in `dtype`.

    The operators are private, so another version of torch may lack them.
    """
    onednn = torch.ops.mkldnn
    if not torch.backends.mkldnn.is_available():
        return False
    if not all(hasattr(onednn, operator) for operator in operators):
        return False
    if dtype == torch.bfloat16:
        return hasattr(onednn, "_is_mkldnn_bf16_supported") and onednn._is_mkldnn_bf16_supported()
    return dtype == torch.float32


class PackedLinear(nn.Module):
    """A linear layer that works in `dtype`. If `gelu` names an approximation, a GELU follows."""

    def __init__(self, layer: nn.Linear, dtype: torch.dtype, gelu: str | None = None) -> None:
        """Copy a linear layer in `dtype`, in the layout of the oneDNN CPU library if possible.

        `gelu` is the approximation of a GELU to apply afterwards, "tanh" or "none". None is no
        GELU.
        """
        super().__init__()
        self.weight = layer.weight.detach().to(dtype)
        self.bias = None if layer.bias is None else layer.bias.detach().to(dtype)
        self.gelu = gelu
        self.uses_onednn = onednn_supports(dtype, "_reorder_linear_weight", "_linear_pointwise")
        if self.uses_onednn:
            self.weight = torch.ops.mkldnn._reorder_linear_weight(self.weight)

    def forward(self, inputs: Tensor) -> Tensor:
        """Apply the linear layer and any GELU, as one fused CPU operator where torch has it."""
        inputs = inputs.to(self.weight.dtype)
        if self.uses_onednn:
            activation = "gelu" if self.gelu else "none"
            return torch.ops.mkldnn._linear_pointwise(
                inputs, self.weight, self.bias, activation, [], self.gelu or ""
            )
        output = functional.linear(inputs, self.weight, self.bias)
        return functional.gelu(output, approximate=self.gelu) if self.gelu else output


def pack(module: nn.Module, dtype: torch.dtype) -> None:
    """Replace every linear layer within `module` by a `PackedLinear`, in place.

    A feed-forward block's GELU is fused into the block's first layer, `fc1`.
    """
    if isinstance(module, nn.MultiheadAttention) and module.batch_first:  # SigLIP's pooling
        module.register_forward_pre_hook(_lay_out_sequence_first)
    if type(module).__name__ == "WhisperEncoderLayer":
        module.register_forward_pre_hook(_lay_out_channels_last)
    activation = getattr(module, "activation_fn", None)
    is_plain_block = dict(module.named_children()).keys() == {"fc1", "activation_fn", "fc2"}
    if is_plain_block and type(activation).__name__ == "QuickGELUActivation":
        _replace_quick_gelu(module)
    gelu = _GELU_APPROXIMATIONS.get(type(activation).__name__)
    for name, child in module.named_children():
        if type(child) is not nn.Linear:
            pack(child, dtype)
        elif name == "fc1" and gelu:
            setattr(module, name, PackedLinear(child, dtype, gelu))
            module.activation_fn = nn.Identity()
        else:
            setattr(module, name, PackedLinear(child, dtype))


@torch.no_grad()
def _replace_quick_gelu(block: Any) -> None:
    """Give a feed-forward block of CLIP a SiLU, which is one pass over the data instead of three.

    CLIP's activation is silu(slope * x) / slope, so the two layers can take over the scaling.
    """
    for parameter in block.fc1.parameters():
        parameter.mul_(_QUICK_GELU_SLOPE)
    block.fc2.weight.div_(_QUICK_GELU_SLOPE)
    block.activation_fn = nn.SiLU(inplace=True)


def _lay_out_sequence_first(_module: nn.Module, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    """Return an attention layer's inputs with the same shapes, but sequence-first in memory.

    Otherwise, under autocast, torch copies the layer's weights once for every token.
    """
    return tuple(tensor.transpose(0, 1).contiguous().transpose(0, 1) for tensor in inputs)


def _lay_out_channels_last(_module: nn.Module, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    """Return a layer's inputs, with the hidden states' channels side by side in memory.

    Whisper's convolutions leave them apart, and each layer would then copy them twice.
    """
    hidden_states, *others = inputs
    return (hidden_states.contiguous(), *others)

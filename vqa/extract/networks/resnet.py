"""ResNets for inference: norms folded into convolutions, channels last, activations fused."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from vqa.extract.networks.packed import onednn_runs
from vqa.pretrained.weights import load_all

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
_OPERATORS = "_reorder_convolution_weight", "_convolution_pointwise", "_convolution_pointwise_"


class FoldedConv(nn.Module):
    """relu(norm(conv(x)) + residual) as one call."""

    weight: Tensor
    bias: Tensor

    def __init__(self, conv: Any, norm: Any, *, relu: bool) -> None:
        super().__init__()
        scale = norm.weight.double() * (norm.running_var.double() + norm.eps).rsqrt()
        shift = norm.running_mean.double() - (0 if conv.bias is None else conv.bias.double())
        weight = (conv.weight.double() * scale[:, None, None, None]).float().detach()
        self.register_buffer("weight", weight.contiguous(memory_format=torch.channels_last))
        self.register_buffer("bias", (norm.bias.double() - shift * scale).float().detach())
        self.stride, self.padding, self.dilation = conv.stride, conv.padding, conv.dilation
        self.groups, self.relu = conv.groups, relu
        self.packed: Tensor | None = None

    def forward(self, x: Tensor, residual: Tensor | None = None) -> Tensor:
        """`residual` is overwritten."""
        if x.device.type == "cpu" and len(x) and onednn_runs(x.dtype, *_OPERATORS):
            return self._onednn(x, residual)
        y = functional.conv2d(
            x, self.weight, self.bias, self.stride, self.padding, self.dilation, self.groups
        )
        if residual is not None:
            y += residual
        return y.relu_() if self.relu else y

    def _onednn(self, x: Tensor, residual: Tensor | None) -> Tensor:
        # The operators that torch.compile would emit, without its minute of start-up.
        ops, shape = torch.ops.mkldnn, (self.padding, self.stride, self.dilation, self.groups)
        if self.packed is None:
            self.packed = ops._reorder_convolution_weight(self.weight, *shape, list(x.shape))
        conv = x, self.packed, self.bias, *shape
        if residual is None:
            return ops._convolution_pointwise(*conv, "relu" if self.relu else "none", [], "")
        return ops._convolution_pointwise_.binary(residual, *conv, "add", None, "relu", [], "")


class Bottleneck(nn.Module):
    def __init__(self, main: list[tuple[Any, Any]], shortcut: tuple[Any, Any] | None) -> None:
        super().__init__()
        self.conv1, self.conv2, self.conv3 = (FoldedConv(*pair, relu=True) for pair in main)
        self.shortcut = FoldedConv(*shortcut, relu=False) if shortcut else None

    def forward(self, x: Tensor) -> Tensor:
        """Overwrites `x` when the block has no shortcut convolution."""
        residual = self.shortcut(x) if self.shortcut else x
        return self.conv3(self.conv2(self.conv1(x)), residual)


def fold(resnet: Any) -> nn.Sequential:
    """The convolutional part of a torchvision ResNet."""
    blocks = [
        Bottleneck(
            [(block.conv1, block.bn1), (block.conv2, block.bn2), (block.conv3, block.bn3)],
            tuple(block.downsample) if block.downsample else None,
        )
        for layer in (resnet.layer1, resnet.layer2, resnet.layer3, resnet.layer4)
        for block in layer
    ]
    return nn.Sequential(FoldedConv(resnet.conv1, resnet.bn1, relu=True), resnet.maxpool, *blocks)


class InPrecision(nn.Module):
    """Runs a part in the working precision; the arithmetic around it stays in fp32."""

    def __init__(self, part: nn.Module, dtype: torch.dtype) -> None:
        super().__init__()
        self.part, self.dtype = part.to(dtype), dtype

    def forward(self, x: Tensor) -> Tensor:
        return self.part(x.to(self.dtype, memory_format=torch.channels_last))


def mixed(folded: nn.Sequential, dtype: torch.dtype) -> nn.Sequential:
    """The stem and first block stay in fp32: their large biases cause 90% of bf16's error."""
    return nn.Sequential(folded[:3], InPrecision(folded[3:], dtype))


def load_resnet50(state: Mapping[str, Tensor], path: Path) -> nn.Sequential:
    import torchvision

    with torch.device("meta"):  # Initialising weights only to replace them takes a second.
        resnet = torchvision.models.resnet50()
    resnet.fc = nn.Identity()
    load_all(resnet.to_empty(device="cpu"), state, path, "ResNet-50")
    return fold(resnet)

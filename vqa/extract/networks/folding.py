"""Copies of ResNets for fast inference, with each batch norm folded into its convolution."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from vqa.extract.networks.packed import onednn_supports
from vqa.extract.networks.precision import InPrecision
from vqa.model.backbones.resnet import ResNet50
from vqa.pretrained.weights import load_all_weights

_CONV_OPERATORS = "_reorder_convolution_weight", "_convolution_pointwise", "_convolution_pointwise_"
_STEM_AND_FIRST_BLOCK = 3  # modules: a convolution, a pooling and a bottleneck


class ConvAndNorm(NamedTuple):
    conv: nn.Conv2d
    norm: Any  # torch's BatchNorm2d, or detectron2's FrozenBatchNorm2d


class FoldedConv(nn.Module):
    """Computes `relu(norm(conv(maps)) + residual)` as one convolution with a fused activation."""

    weight: Tensor
    bias: Tensor

    def __init__(self, layers: ConvAndNorm, *, relu: bool) -> None:
        """Merge a convolution and the batch norm after it into one weight and one bias."""
        super().__init__()
        conv, norm = layers
        # The norm is `(y - mean) * scale + bias`, which is linear in the convolution's output y.
        scale = norm.weight.double() * (norm.running_var.double() + norm.eps).rsqrt()
        mean = norm.running_mean.double()
        if conv.bias is not None:
            mean = mean - conv.bias.double()
        weight = (conv.weight.double() * scale[:, None, None, None]).float().detach()
        self.register_buffer("weight", weight.contiguous(memory_format=torch.channels_last))
        self.register_buffer("bias", (norm.bias.double() - mean * scale).float().detach())
        self.stride = conv.stride
        self.padding = conv.padding
        self.dilation = conv.dilation
        self.groups = conv.groups
        self.relu = relu
        self.packed_weight: Tensor | None = None  # in oneDNN's layout, once it has been needed

    def forward(self, maps: Tensor, residual: Tensor | None = None) -> Tensor:
        """Convolve, add any `residual`, and apply any ReLU. `residual` may be overwritten."""
        on_cpu = maps.device.type == "cpu"
        if on_cpu and len(maps) > 0 and onednn_supports(maps.dtype, *_CONV_OPERATORS):
            return self._forward_onednn(maps, residual)
        output = functional.conv2d(
            maps, self.weight, self.bias, self.stride, self.padding, self.dilation, self.groups
        )
        if residual is not None:
            output += residual
        return output.relu_() if self.relu else output

    def _forward_onednn(self, maps: Tensor, residual: Tensor | None) -> Tensor:
        """Run the fused CPU operators that `torch.compile` would emit, without its slow start."""
        onednn = torch.ops.mkldnn
        geometry = self.padding, self.stride, self.dilation, self.groups
        if self.packed_weight is None:
            self.packed_weight = onednn._reorder_convolution_weight(
                self.weight, *geometry, list(maps.shape)
            )
        # After these, the operators take an activation with its scalars and its algorithm, which we
        # leave empty. The binary one first takes its operation and a scale factor.
        arguments = maps, self.packed_weight, self.bias, *geometry
        if residual is None:
            activation = "relu" if self.relu else "none"
            return onednn._convolution_pointwise(*arguments, activation, [], "")
        return onednn._convolution_pointwise_.binary(
            residual, *arguments, "add", None, "relu", [], ""
        )


class FoldedBottleneck(nn.Module):
    """A ResNet's bottleneck block, made of folded convolutions."""

    def __init__(self, main_path: Sequence[ConvAndNorm], shortcut: ConvAndNorm | None) -> None:
        """Build a ResNet block from its three convolutions and its shortcut, with norms merged."""
        super().__init__()
        first, second, third = main_path
        self.conv1 = FoldedConv(first, relu=True)
        self.conv2 = FoldedConv(second, relu=True)
        self.conv3 = FoldedConv(third, relu=True)
        self.shortcut = FoldedConv(shortcut, relu=False) if shortcut else None

    def forward(self, maps: Tensor) -> Tensor:
        """Apply the block. Without a shortcut convolution, the result may overwrite `maps`."""
        residual = self.shortcut(maps) if self.shortcut else maps
        return self.conv3(self.conv2(self.conv1(maps)), residual)


def fold_resnet(resnet: ResNet50) -> nn.Sequential:
    """Return a copy for inference that computes what `resnet` does in evaluation mode.

    It is faster, because each batch norm is merged into the convolution before it.
    """
    modules = [FoldedConv(ConvAndNorm(resnet.conv1, resnet.bn1), relu=True), resnet.maxpool]
    for stage in (resnet.layer1, resnet.layer2, resnet.layer3, resnet.layer4):
        for block in stage:
            main_path = [
                ConvAndNorm(block.conv1, block.bn1),
                ConvAndNorm(block.conv2, block.bn2),
                ConvAndNorm(block.conv3, block.bn3),
            ]
            shortcut = ConvAndNorm(*block.downsample) if block.downsample else None
            modules.append(FoldedBottleneck(main_path, shortcut))
    return nn.Sequential(*modules)


def in_mixed_precision(folded_resnet: nn.Sequential, dtype: torch.dtype) -> nn.Sequential:
    """Convert a folded ResNet to `dtype`, except for its stem and its first block.

    Those stay in fp32, because their large biases cause 90% of bf16's error.
    """
    early_layers = folded_resnet[:_STEM_AND_FIRST_BLOCK]
    later_layers = folded_resnet[_STEM_AND_FIRST_BLOCK:]
    return nn.Sequential(early_layers, InPrecision(later_layers, dtype))


def load_folded_resnet50(weights: Mapping[str, Tensor], path: Path) -> nn.Sequential:
    """Build a folded ResNet-50 from weights. `path` names their file in error messages."""
    with torch.device("meta"):  # Initialising weights only to replace them takes a second.
        resnet = ResNet50()
    load_all_weights(resnet.to_empty(device="cpu"), weights, path, "ResNet-50")
    return fold_resnet(resnet)

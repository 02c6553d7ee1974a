"""ResNets for inference: norms folded into convolutions, channels last, activations fused."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from vqa.errors import VqaError, some

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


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
        if x.device.type == "cpu" and len(x) and _onednn_runs(x.dtype):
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


def _onednn_runs(dtype: torch.dtype) -> bool:
    return torch.backends.mkldnn.is_available() and (
        dtype == torch.float32
        or (dtype == torch.bfloat16 and torch.ops.mkldnn._is_mkldnn_bf16_supported())
    )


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


def load_resnet50(state: Mapping[str, Tensor], path: Path) -> nn.Sequential:
    import torchvision

    with torch.device("meta"):  # Initialising weights only to replace them takes a second.
        resnet = torchvision.models.resnet50()
    resnet.fc = nn.Identity()
    load_all(resnet.to_empty(device="cpu"), state, path, "ResNet-50")
    return fold(resnet)


def upload(pixels: Any, device: torch.device) -> Tensor:
    """uint8 frames (N, H, W, 3) as (N, 3, H, W) on the device, still channels last in memory."""
    frames = torch.from_numpy(pixels)
    if device.type == "cuda":
        frames = frames.pin_memory().to(device, non_blocking=True)
    return frames.permute(0, 3, 1, 2)


def resize(frames: Tensor, size: tuple[int, int]) -> Tensor:
    """Antialiased bilinear resizing to whole levels, as Pillow does it."""
    if frames.shape[2:] == size:
        return frames.float()
    source = frames if frames.device.type == "cpu" else frames.float()  # CUDA has no uint8 form.
    return functional.interpolate(source, size, mode="bilinear", antialias=True).float().round_()


class Normalise(nn.Module):
    mean: Tensor
    std: Tensor

    def __init__(self, mean: tuple[float, ...], std: tuple[float, ...]) -> None:
        super().__init__()
        self.register_buffer("mean", 255 * torch.tensor(mean).view(3, 1, 1))
        self.register_buffer("std", 255 * torch.tensor(std).view(3, 1, 1))

    def forward(self, levels: Tensor, dtype: torch.dtype) -> Tensor:
        return ((levels - self.mean) / self.std).to(dtype, memory_format=torch.channels_last)

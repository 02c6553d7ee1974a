"""Checks of torch's build, and of the arithmetic of the CPU and each GPU."""

import copy
import shutil
import subprocess
from collections.abc import Iterator
from typing import TYPE_CHECKING

from vqa.common import hardware, process
from vqa.common.console import format_count
from vqa.workflows.doctor.finding import Finding

if TYPE_CHECKING:
    from torch import Tensor, nn

MAX_RELATIVE_GRADIENT_ERROR = 0.05


def _nvidia_driver_version() -> str | None:
    """Return the version that nvidia-smi reports, or None if that program is missing or fails."""
    if not shutil.which("nvidia-smi"):
        return None
    command = ["nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=20, check=False)
    if result.returncode != 0:
        return None
    return result.stdout.partition("\n")[0]


def check_torch() -> Iterator[Finding]:
    """Describe torch's build, and report a problem if there is a GPU that torch cannot use."""
    import torch

    target = f"CUDA {torch.version.cuda}" if torch.version.cuda else "CPUs only"
    driver = _nvidia_driver_version()
    detail = (
        f"PyTorch {torch.__version__}, built for {target}. NVIDIA driver: {driver or 'none'}. "
        f"{format_count(process.usable_core_count(), 'CPU core')} available."
    )
    if torch.cuda.is_available():
        yield Finding(check="torch", state="ok", detail=detail)
    elif allotted_gpus := hardware.allotted_gpus():
        detail += f" This job was given a GPU ({allotted_gpus}), but PyTorch cannot use it."
        yield Finding(check="torch", state="fault", detail=detail, remedy=hardware.why_no_cuda())
    elif driver:
        detail += " PyTorch cannot use any GPU."
        yield Finding(check="torch", state="warning", detail=detail, remedy=hardware.why_no_cuda())
    else:
        yield Finding(check="torch", state="ok", detail=detail)


def list_gpus() -> list[str]:
    """Return the names of the GPUs that torch can use: cuda:0, cuda:1 and so on."""
    import torch

    if not torch.cuda.is_available():
        return []
    return [f"cuda:{index}" for index in range(torch.cuda.device_count())]


def _compute_gradients(layers: "nn.ModuleDict", device: str, precision: str) -> "Tensor":
    """Run fixed random images through a copy of the layers and attention, and backpropagate.

    The result is the gradients of all the parameters, as one vector on the CPU.
    """
    import torch

    from vqa.model.layers import attend
    from vqa.runtime.precision import autocast

    layers = copy.deepcopy(layers).to(device)
    images = torch.randn(4, 3, 16, 16, generator=torch.Generator().manual_seed(0)).to(device)
    with autocast(torch.device(device), precision):
        cells = layers["convolution"](images).flatten(2).mT  # (images, cells, channels)
        tokens = layers["linear"](cells).unsqueeze(1)  # (images, 1 head, cells, channels)
        loss = attend(tokens, tokens, tokens).float().square().mean()
        gradients = torch.autograd.grad(loss, list(layers.parameters()))
    return torch.cat([gradient.flatten().cpu() for gradient in gradients])


def check_device(device: str) -> Iterator[Finding]:
    """Compare a tiny network's gradients on the device with its gradients on the CPU in fp32.

    The device is tested in fp32, and in the faster precision that training would use on it.
    """
    import torch
    from torch import nn

    convolution = nn.Conv2d(in_channels=3, out_channels=32, kernel_size=3)
    layers = nn.ModuleDict({"convolution": convolution, "linear": nn.Linear(32, 64)})
    expected = _compute_gradients(layers, "cpu", "fp32")
    device_type = torch.device(device).type
    device_name = torch.cuda.get_device_name(device) if device_type == "cuda" else "The CPU"
    precisions = ["fp32"]
    if hardware.best_precision(device_type) != "fp32":
        precisions.append(hardware.best_precision(device_type))

    for precision in precisions:
        gradients = _compute_gradients(layers, device, precision)
        error = float((gradients - expected).norm() / expected.norm())
        measurement = f"in {precision} (relative error {error:.1e})."
        if error < MAX_RELATIVE_GRADIENT_ERROR:
            yield Finding(
                check=device,
                state="ok",
                detail=f"{device_name} computes correct gradients {measurement}",
            )
        else:
            detail = f"{device_name} computes wrong gradients {measurement}"
            remedy = "Exclude this node from your jobs, and tell its administrators."
            yield Finding(check=device, state="fault", detail=detail, remedy=remedy)

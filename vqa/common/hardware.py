"""Choosing a device and a precision."""

import os

from vqa.common.errors import VqaError

DEVICES = ("auto", "cpu", "cuda")
CUDA_INSTALL = (
    "`make env CUDA=12.9` in a clone, or `pip install --force-reinstall torch torchvision`"
)
_GPU_VARIABLES = ("SLURM_STEP_GPUS", "SLURM_JOB_GPUS", "SLURM_GPUS_ON_NODE", "CUDA_VISIBLE_DEVICES")


def best_precision(device_type: str) -> str:
    """Return the fastest precision that the hardware supports natively: bf16, fp16 or fp32.

    Emulated bf16 is never chosen, because it is slower than fp32.
    """
    import torch

    if device_type == "cuda":
        return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp16"
    # These checks are private, so a later version of torch may lack them.
    for check_name in ("_is_avx512_bf16_supported", "_is_amx_tile_supported"):
        is_supported = getattr(torch.cpu, check_name, None)
        if is_supported and is_supported():
            return "bf16"
    return "fp32"


def allotted_gpus() -> str | None:
    """Return the environment variable that gives this job GPUs, as "NAME=VALUE", or else None."""
    visible_devices = os.environ.get("CUDA_VISIBLE_DEVICES")
    # Each of these values hides every GPU. SLURM sets the last in a job without one.
    if visible_devices is not None and visible_devices.strip() in ("", "-1", "NoDevFiles"):
        return None
    if os.environ.get("SLURM_GPUS_ON_NODE") == "0":
        return None
    for name in _GPU_VARIABLES:
        if value := os.environ.get(name):
            return f"{name}={value}"
    return None


def why_no_cuda() -> str:
    """Explain why torch cannot use a GPU, and how to install a build that can."""
    import torch

    if torch.version.cuda is None:
        return f"torch {torch.__version__} is a CPU build. Install a CUDA build: {CUDA_INSTALL}"
    return (
        f"torch {torch.__version__}, built for CUDA {torch.version.cuda}, finds no GPU, or no "
        "driver that is new enough. Install a build for the CUDA version that `nvidia-smi` "
        f"shows: {CUDA_INSTALL}"
    )


def choose_device(requested: str | None = None) -> str:
    """Return "cpu" or "cuda", from the --device option, VQA_DEVICE or what is available.

    A job that was given a GPU which torch cannot use is refused. Otherwise it could wait for
    hours in a GPU queue, and then run on the CPU.
    """
    import torch

    requested = (requested or os.environ.get("VQA_DEVICE") or "auto").lower()
    if requested not in DEVICES:
        raise VqaError(f"--device is one of {', '.join(DEVICES)}, not {requested}.")
    if requested == "cpu":
        return "cpu"
    if torch.cuda.is_available():
        return "cuda"
    gpu_request = "--device cuda" if requested == "cuda" else allotted_gpus()
    if gpu_request:
        raise VqaError(
            f"This job has a GPU ({gpu_request}), but {why_no_cuda()}. Or pass --device cpu."
        )
    return "cpu"

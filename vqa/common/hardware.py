"""Choosing a device and a precision, tuning this process, and finding its rank and shard."""

import ctypes
import importlib.util
import os
import platform
from pathlib import Path

from vqa.common.errors import VqaError

DEVICES = ("auto", "cpu", "cuda")
CUDA_INSTALL = (
    "`make env CUDA=12.9` in a clone, or `pip install --force-reinstall torch torchvision`"
)
_GPU_VARIABLES = ("SLURM_STEP_GPUS", "SLURM_JOB_GPUS", "SLURM_GPUS_ON_NODE", "CUDA_VISIBLE_DEVICES")
_RANK_VARIABLES = ("RANK", "LOCAL_RANK", "NODE_RANK", "SLURM_PROCID")

# Parameters of glibc's mallopt(), from malloc.h.
_M_TRIM_THRESHOLD = -1
_M_MMAP_MAX = -4
_M_ARENA_MAX = -8
_KEPT_FREE_BYTES = 1 << 30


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


def cores() -> int:
    """Return the number of CPU cores that this job may use. Under SLURM, the node has more."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def keep_freed_memory() -> None:
    """Make glibc reuse freed memory instead of returning it to the operating system.

    Otherwise every new large tensor causes a page fault for each of its pages. The setting lasts
    as long as the process, so only the command line applies it, and the Python API does not.
    """
    libc_name, _ = platform.libc_ver()
    if libc_name != "glibc":
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(_M_MMAP_MAX, 0)
    libc.mallopt(_M_TRIM_THRESHOLD, _KEPT_FREE_BYTES)
    # With a heap for each thread, a cache that several threads fill takes several times its size.
    libc.mallopt(_M_ARENA_MAX, 1)


def share_cores() -> None:
    """Make torch's idle threads sleep instead of spin. Call this before torch is imported.

    Spinning is very slow when another job uses one of the same cores. Only GNU OpenMP, which
    PyPI's torch bundles, needs the setting. Conda's torch uses another OpenMP library.
    """
    torch_spec = importlib.util.find_spec("torch")
    if torch_spec is None or torch_spec.origin is None:
        return
    bundled_libraries = Path(torch_spec.origin).with_name("lib")
    if any(bundled_libraries.glob("libgomp*")):
        os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")


def is_first_process() -> bool:
    """Return whether this process is alone, or has rank 0 among those that a launcher started."""
    return all(int(os.environ.get(name, 0)) == 0 for name in _RANK_VARIABLES)


def parse_shard(shard: str | None) -> tuple[int, int]:
    """Parse the option --shard I/N into (I, N). Without the option, all the work is one shard."""
    if not shard:
        return 0, 1
    index, _, count = shard.partition("/")
    if not (index.isdecimal() and count.isdecimal() and int(index) < int(count)):
        raise VqaError(f"--shard is I/N with I from 0 to N-1, such as 0/8; got {shard}.")
    return int(index), int(count)

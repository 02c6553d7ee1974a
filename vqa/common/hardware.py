"""What the machine at hand can do, and this process's place in its job."""

import ctypes
import importlib.util
import os
import platform
from pathlib import Path

from vqa.common.errors import VqaError

_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8
DEVICES = ("auto", "cpu", "cuda")
CUDA_INSTALL = (
    "`make env CUDA=12.9` in a clone, or `pip install --force-reinstall torch torchvision`"
)


def cores() -> int:
    """The cores that this job may use, which under SLURM are not all of the node's."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def best_precision(device_type: str) -> str:
    """The fastest precision that the hardware has. Emulated bf16 is slower than fp32."""
    import torch

    if device_type == "cuda":
        return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp16"
    checks = "_is_avx512_bf16_supported", "_is_amx_tile_supported"  # Private, so they may go.
    return "bf16" if any(getattr(torch.cpu, name, bool)() for name in checks) else "fp32"


def allotted_gpus() -> str | None:
    """The variable by which this job was given a GPU, if it was."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible is not None and visible.strip() in ("", "-1", "NoDevFiles"):
        return None
    names = "SLURM_STEP_GPUS", "SLURM_JOB_GPUS", "SLURM_GPUS_ON_NODE", "CUDA_VISIBLE_DEVICES"
    given = {name: os.environ[name] for name in names if os.environ.get(name)}
    if given.get("SLURM_GPUS_ON_NODE") == "0":
        return None
    return next((f"{name}={value}" for name, value in given.items()), None)


def why_no_cuda() -> str:
    import torch

    if torch.version.cuda is None:
        return f"torch {torch.__version__} is a CPU build. Install a CUDA build: {CUDA_INSTALL}"
    return (
        f"torch {torch.__version__}, built for CUDA {torch.version.cuda}, finds no GPU, or no "
        f"driver that is new enough. Install a build for `nvidia-smi`'s CUDA: {CUDA_INSTALL}"
    )


def choose_device(asked: str | None = None) -> str:
    """cpu or cuda. Hours in a queue for a GPU must not end in a run on its CPU."""
    import torch

    asked = (asked or os.environ.get("VQA_DEVICE") or "auto").lower()
    if asked not in DEVICES:
        raise VqaError(f"--device is one of {', '.join(DEVICES)}, not {asked}.")
    if asked == "cpu":
        return "cpu"
    if torch.cuda.is_available():
        return "cuda"
    if given := "--device cuda" if asked == "cuda" else allotted_gpus():
        raise VqaError(f"This job has a GPU ({given}), but {why_no_cuda()}. Or pass --device cpu.")
    return "cpu"


def is_first_process() -> bool:
    """Among those that a launcher (ours, torchrun or srun) started with one command."""
    ranks = ("RANK", "LOCAL_RANK", "NODE_RANK", "SLURM_PROCID")
    return not any(int(os.environ.get(name, 0)) for name in ranks)


def keep_freed_memory() -> None:
    """Have glibc reuse large blocks, or every large tensor faults all of its pages in anew.

    This lasts as long as the process, so commands do it and library calls do not.
    """
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, 1 << 30)
        # With a heap for each thread, a cache that several threads fill is held several times.
        libc.mallopt(_M_ARENA_MAX, 1)


def share_cores() -> None:
    """PyPI's torch spins while it waits, which is ruinous when another job holds one of its cores.

    It reads this as it loads. Conda's build has another OpenMP, which needs no help.
    """
    torch = importlib.util.find_spec("torch")
    if torch and torch.origin and any(Path(torch.origin).with_name("lib").glob("libgomp*")):
        os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")


def parse_shard(shard: str | None) -> tuple[int, int]:
    index, slash, count = (shard or "0/1").partition("/")
    if not (slash and index.isdecimal() and count.isdecimal() and int(index) < int(count)):
        raise VqaError(f"--shard is I/N with I from 0 to N-1, such as 0/8; got {shard}.")
    return int(index), int(count)

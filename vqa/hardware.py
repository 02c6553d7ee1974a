"""What the machine at hand can do, and this process's place in its job."""

import ctypes
import os
import platform

from vqa.errors import VqaError

_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8


def cores() -> int:
    """The cores that this job may use, which under SLURM are not all of the node's."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def best_precision(device_type: str) -> str:
    """The fastest precision that the hardware has. Emulated bf16 is slower than fp32."""
    import torch

    if device_type == "cuda":
        return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp16"
    native = torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()
    return "bf16" if native else "fp32"


def is_first_process() -> bool:
    """Among those that a launcher (ours, torchrun or srun) started with one command."""
    ranks = ("RANK", "LOCAL_RANK", "NODE_RANK", "SLURM_PROCID")
    return not any(int(os.environ.get(name, 0)) for name in ranks)


def keep_freed_memory() -> None:
    """Have glibc reuse large blocks, or every large tensor faults all of its pages in anew."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, 1 << 30)
        # With a heap for each thread, a cache that several threads fill is held several times.
        libc.mallopt(_M_ARENA_MAX, 1)


def parse_shard(shard: str | None) -> tuple[int, int]:
    index, slash, count = (shard or "0/1").partition("/")
    if not (slash and index.isdecimal() and count.isdecimal() and int(index) < int(count)):
        raise VqaError(f"--shard is I/N with I from 0 to N-1, such as 0/8; got {shard}.")
    return int(index), int(count)

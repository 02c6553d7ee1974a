"""This process: its cores and memory, and its place among the processes of a job."""

import ctypes
import importlib.util
import os
import platform
from pathlib import Path

from vqa.common.errors import VqaError

_RANK_VARIABLES = ("RANK", "LOCAL_RANK", "NODE_RANK", "SLURM_PROCID")

# Parameters of glibc's mallopt(), from malloc.h.
_M_TRIM_THRESHOLD = -1
_M_MMAP_MAX = -4
_M_ARENA_MAX = -8
_KEPT_FREE_BYTES = 1 << 30


def usable_core_count() -> int:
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
    libc.mallopt(_M_MMAP_MAX, 0)  # Large blocks come from the heap too, where they are reused.
    libc.mallopt(_M_TRIM_THRESHOLD, _KEPT_FREE_BYTES)
    # With a heap for each thread, a cache that several threads fill takes several times its size.
    libc.mallopt(_M_ARENA_MAX, 1)


def disable_openmp_spinning() -> None:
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

"""How much more memory a job may use before it is killed."""

import os
from contextlib import suppress
from pathlib import Path

import psutil

from vqa.common.process import usable_core_count

_MEBIBYTE = 2**20
_CGROUP_LIMIT_FILES = (
    Path("/sys/fs/cgroup/memory.max"),  # version 2
    Path("/sys/fs/cgroup/memory/memory.limit_in_bytes"),  # version 1
)


def usable_memory(*, in_use: int = 0) -> int:
    """Return the bytes of memory that are free, within the limits of the cgroup and of SLURM.

    `in_use` is how many bytes the job already holds, which count against those limits.
    """
    left_by_limits = [max(0, limit - in_use) for limit in _limits()]
    return min([psutil.virtual_memory().available, *left_by_limits])


def _limits() -> list[int]:
    """List the limits, in bytes, that a container or SLURM has set for this job."""
    # SLURM gives mebibytes, and 0 means no limit.
    per_node = int(os.environ.get("SLURM_MEM_PER_NODE", 0))
    per_core = int(os.environ.get("SLURM_MEM_PER_CPU", 0))
    limits = [(per_node or per_core * usable_core_count()) * _MEBIBYTE]
    for path in _CGROUP_LIMIT_FILES:
        with suppress(OSError, ValueError):  # Without a limit, the file is absent or says "max".
            limits.append(int(path.read_text()))
    return [limit for limit in limits if limit > 0]

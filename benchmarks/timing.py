"""Tools for timing functions and commands, and the row in which a result is printed."""

import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import torch

TABLE_HEADING = f"{'work':<46}{'ours':>9}{'baseline':>10} {'unit':<13}{'ratio':>6}"
POLL_SECONDS = 0.25


@dataclass(frozen=True)
class Row:
    """One measurement of vqa, with the same measurement of a baseline if there is one."""

    work: str
    ours: float
    baseline: float | None
    unit: str

    def __str__(self) -> str:
        """Format the row to fit under TABLE_HEADING. A ratio above 1 means that vqa is better."""
        start = f"{self.work:<46}{self.ours:>9.2f}"
        if self.baseline is None:
            return f"{start}{'':>10} {self.unit}"
        higher_is_better = self.unit.endswith("/s")
        ratio = self.ours / self.baseline if higher_is_better else self.baseline / self.ours
        return f"{start}{self.baseline:>10.2f} {self.unit:<13}{ratio:>5.2f}x"


def time_call(function: Callable[[], object]) -> float:
    """Call the function once, and return the seconds taken, including any queued GPU work."""
    start_time = time.perf_counter()
    function()
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter() - start_time


def median_seconds(*functions: Callable[[], object], rounds: int = 3) -> list[float]:
    """Return the median seconds that each function takes, after one call each to warm up.

    The functions take turns, so that a busy spell on the machine slows them all alike.
    """
    for function in functions:
        time_call(function)
    seconds_by_function: list[list[float]] = [[] for _ in functions]
    for _ in range(rounds):
        for function, seconds in zip(functions, seconds_by_function, strict=True):
            seconds.append(time_call(function))
    return [statistics.median(seconds) for seconds in seconds_by_function]


@dataclass(frozen=True)
class Usage:
    """The time and memory that a command used."""

    seconds: float
    gigabytes: float  # The peak resident memory of the command's largest process.


def _largest_process_bytes(pid: int) -> int:
    """Return the largest resident memory among a process and its descendants, or 0 if one ended."""
    import psutil

    try:
        parent = psutil.Process(pid)
        processes = [parent, *parent.children(recursive=True)]
        return max(process.memory_info().rss for process in processes)
    except psutil.Error:
        return 0


def run_vqa(*arguments: object, until: Callable[[], bool] = lambda: False) -> Usage:
    """Run `vqa` with the arguments in a subprocess, and measure its time and peak memory.

    The command is killed as soon as `until()` is true. If it fails, its output is raised.
    """
    command = [sys.executable, "-m", "vqa", *map(str, arguments)]
    start_time = time.perf_counter()
    peak_bytes = 0
    with tempfile.TemporaryFile("w+") as log:
        process = subprocess.Popen(command, stdout=log, stderr=log)
        while process.poll() is None and not until():
            peak_bytes = max(peak_bytes, _largest_process_bytes(process.pid))
            with suppress(subprocess.TimeoutExpired):
                process.wait(POLL_SECONDS)
        if process.poll() is None:
            process.kill()
        elif process.returncode != 0:
            log.seek(0)
            raise RuntimeError(log.read())
    return Usage(time.perf_counter() - start_time, peak_bytes / 1e9)

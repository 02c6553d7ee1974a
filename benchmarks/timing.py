"""Timing, and a line of results."""

import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import torch


@dataclass(frozen=True)
class Row:
    work: str
    ours: float
    baseline: float | None
    unit: str

    def __str__(self) -> str:
        if self.baseline is None:
            return f"{self.work:<46}{self.ours:>9.2f}{'':>10} {self.unit}"
        rate = self.unit.endswith("/s")
        ratio = self.ours / self.baseline if rate else self.baseline / self.ours
        return (
            f"{self.work:<46}{self.ours:>9.2f}{self.baseline:>10.2f} {self.unit:<13}{ratio:>5.2f}x"
        )


def once(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter() - began


def race(*works: Callable[[], object], rounds: int = 3) -> list[float]:
    """Median seconds of each, after a warm-up. They take turns, so that noise hits all alike."""
    times = [[once(work) for work in works] for _ in range(rounds + 1)][1:]
    return [statistics.median(column) for column in zip(*times, strict=True)]


@dataclass(frozen=True)
class Usage:
    seconds: float
    gigabytes: float  # the peak of the largest process


def run_vqa(*arguments: object, until: Callable[[], bool] = lambda: False) -> Usage:
    """Run the real command, to its end or `until` something holds."""
    import psutil

    began, peak = time.perf_counter(), 0
    with tempfile.TemporaryFile("w+") as log:
        command = [sys.executable, "-m", "vqa", *map(str, arguments)]
        job = psutil.Popen(command, stdout=log, stderr=log)
        while job.poll() is None and not until():
            with suppress(psutil.Error):
                peak = max(peak, *(one.memory_info().rss for one in [job, *job.children(True)]))
            with suppress(psutil.TimeoutExpired, subprocess.TimeoutExpired):
                job.wait(0.25)
        if job.poll() is None:
            job.kill()
        elif job.returncode:
            log.seek(0)
            raise RuntimeError(log.read())
    return Usage(time.perf_counter() - began, peak / 1e9)

"""The processes of one run: their devices, how they agree, and the signals that stop them."""

import os
import signal
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, distributed

from vqa.common.errors import VqaError, out_of_memory
from vqa.common.hardware import best_precision, choose_device, cores
from vqa.runtime.launch import find_place
from vqa.runtime.rendezvous import meet

_DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16}
_BUCKET = 1 << 24  # numbers sent at a time


def concrete(precision: str, device_type: str) -> str:
    if precision == "fp16" and device_type == "cpu":
        raise VqaError("fp16 is for GPUs. Set the precision to auto, fp32 or bf16.")
    return best_precision(device_type) if precision == "auto" else precision


def autocast(device: torch.device, precision: str) -> torch.autocast:
    precision = concrete(precision, device.type)
    return torch.autocast(device.type, _DTYPES.get(precision), enabled=precision in _DTYPES)


def _buckets(tensors: Iterable[Tensor]) -> Iterator[list[Tensor]]:
    bucket: list[Tensor] = []
    for tensor in tensors:
        bucket.append(tensor)
        if sum(one.numel() for one in bucket) >= _BUCKET:
            yield bucket
            bucket = []
    if bucket:
        yield bucket


class DistributedContext:
    def __init__(self, devices: int = 1, nodes: int = 1, device: str | None = None) -> None:
        kind, self.place = choose_device(device), find_place(devices, nodes)
        self.rank, self.size, self.devices = self.place.rank, self.place.size, self.place.local_size
        if kind == "cuda" and self.devices > (found := torch.cuda.device_count()):
            remedy = f"Ask for more, or use --devices {found}."
            if self.place.launcher == "srun":
                remedy = (
                    f"Each task must see all of its node's: ask for --gpus-per-node={self.devices} "
                    "in place of --gpus-per-task."
                )
            raise VqaError(
                f"--devices {self.devices} cannot be had: {found} GPUs are here. {remedy}"
            )
        self.device = torch.device(f"cuda:{self.place.local_rank}" if kind == "cuda" else kind)
        self.is_main = self.rank == 0
        self.signalled = 0  # the number of a signal that asked us to stop

    @contextmanager
    def launched(self) -> Iterator[None]:
        """With several devices, this runs the same command again for each of the others."""
        if self.device.type == "cuda":
            torch.cuda.set_device(self.device)
        meet(self.place, self.device.type)
        threads = torch.get_num_threads()
        if self.size > 1 and "SLURM_STEP_NUM_TASKS" not in os.environ:
            torch.set_num_threads(max(1, cores() // self.devices))
        try:
            yield
        except (RuntimeError, MemoryError) as error:
            if out_of_memory(error):
                raise VqaError(
                    f"The {'GPU' if self.device.type == 'cuda' else 'machine'} ran out of memory, "
                    "even for a single record. Ask for more, or choose a smaller model."
                ) from error
            if self.size == 1 or "by peer" not in str(error):
                raise
            raise VqaError(
                "Another process of this run stopped; its message gives the cause. Run the same "
                "command to resume."
            ) from error
        finally:
            torch.set_num_threads(threads)

    def add_up(self, tensors: Iterable[Tensor]) -> None:
        """Replace each tensor by its sum over the processes."""
        for bucket in _buckets(tensors if self.size > 1 else ()):
            flat = torch.cat([tensor.flatten() for tensor in bucket])
            distributed.all_reduce(flat)
            for tensor, total in zip(bucket, flat.split([t.numel() for t in bucket]), strict=True):
                tensor.copy_(total.view(tensor.shape))

    def follow_leader(self, tensors: Iterable[Tensor]) -> None:
        for tensor in tensors if self.size > 1 else ():
            distributed.broadcast(copy := tensor.detach().contiguous(), 0)
            tensor.detach().copy_(copy)

    def loaders(self, wanted: int) -> int:
        return wanted or (
            min(8, max(1, cores() // self.devices)) if self.device.type == "cuda" else 1
        )

    def gather(self, value: Any) -> list[Any]:
        if self.size == 1:
            return [value]
        values = [None] * self.size
        distributed.all_gather_object(values, value)
        return values

    def any(self, *flags: int) -> list[int]:
        """For each flag, the highest that any process has raised."""
        if self.size == 1:
            return list(flags)
        raised = torch.tensor(flags, dtype=torch.int32)
        distributed.all_reduce(raised, distributed.ReduceOp.MAX)
        return raised.tolist()

    @contextmanager
    def catching_signals(self) -> Iterator[None]:
        """A scheduler's warning, or Ctrl-C, only raises `signalled`: the loop saves and stops."""
        numbers = (signal.SIGTERM, signal.SIGUSR1, signal.SIGINT)
        if threading.current_thread() is not threading.main_thread():
            numbers = ()  # type: ignore[assignment]

        def note(number: int, frame: object) -> None:
            if self.signalled and number == signal.SIGINT:
                raise KeyboardInterrupt
            self.signalled = max(self.signalled, number)  # A cancellation outranks a warning.

        before = {number: signal.signal(number, note) for number in numbers}
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)

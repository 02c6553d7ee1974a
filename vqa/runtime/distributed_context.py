"""The processes of one run: their devices, their collectives, and the signals that stop them."""

import os
import signal
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any, TypeVar

import torch
from torch import Tensor, distributed

from vqa.common.errors import VqaError, is_out_of_memory
from vqa.common.hardware import choose_device
from vqa.common.process import usable_core_count
from vqa.runtime.launch import find_process_layout
from vqa.runtime.rendezvous import OTHER_PROCESS_STOPPED, ending_job_on_failure, init_process_group

T = TypeVar("T")
BUCKET_ELEMENTS = 1 << 24  # Tensors are joined into all-reduces of about this size.
MAX_LOADER_THREADS = 8
STOP_SIGNALS = (signal.SIGTERM, signal.SIGUSR1, signal.SIGINT)


def _buckets(tensors: Iterable[Tensor]) -> Iterator[list[Tensor]]:
    """Group consecutive tensors until a group has at least `BUCKET_ELEMENTS` elements."""
    bucket: list[Tensor] = []
    for tensor in tensors:
        bucket.append(tensor)
        if sum(member.numel() for member in bucket) >= BUCKET_ELEMENTS:
            yield bucket
            bucket = []
    if bucket:
        yield bucket


class DistributedContext:
    """This process's rank and device. With a single process, the collectives do nothing."""

    def __init__(self, devices: int = 1, nodes: int = 1, device: str | None = None) -> None:
        """Find this process's rank among the run's processes, and choose its GPU or the CPU."""
        device_type = choose_device(device)
        self.layout = find_process_layout(devices, nodes)
        self.rank = self.layout.rank
        self.size = self.layout.world_size
        self.is_main = self.rank == 0
        self.device = torch.device("cpu")
        if device_type == "cuda":
            self._require_enough_gpus()
            self.device = torch.device("cuda", self.layout.local_rank)
        self.stop_signal = 0  # the number of a signal that asked this process to stop, or 0

    def _require_enough_gpus(self) -> None:
        """Raise an error if this node has more of the run's processes than visible GPUs."""
        wanted, visible = self.layout.local_world_size, torch.cuda.device_count()
        if wanted <= visible:
            return
        remedy = f"Ask for more, or use --devices {visible}."
        if self.layout.launcher == "srun":
            remedy = (
                f"Each task must see all of its node's GPUs: ask for --gpus-per-node={wanted} in "
                "place of --gpus-per-task."
            )
        raise VqaError(f"--devices {wanted} needs more GPUs than the {visible} here. {remedy}")

    @property
    def _cores_per_process(self) -> int:
        return max(1, usable_core_count() // self.layout.local_world_size)

    def loader_threads(self, setting: int) -> int:
        """The number of threads that prepare batches. A `setting` of 0 leaves the choice to us."""
        if setting:
            return setting
        if self.device.type == "cuda":
            return min(MAX_LOADER_THREADS, self._cores_per_process)
        return 1

    @contextmanager
    def launched(self) -> Iterator[None]:
        """Join the run's other processes for the block, starting them if no launcher has."""
        if self.device.type == "cuda":
            torch.cuda.set_device(self.device)
        init_process_group(self.layout, self.device.type)
        threads_before = torch.get_num_threads()
        if self.size > 1 and "SLURM_STEP_NUM_TASKS" not in os.environ:  # srun divides the cores.
            torch.set_num_threads(self._cores_per_process)
        try:
            with (
                ending_job_on_failure() if self.size > 1 else nullcontext(),
                self._explaining_errors(),
            ):
                yield
        finally:
            torch.set_num_threads(threads_before)

    @contextmanager
    def _explaining_errors(self) -> Iterator[None]:
        """Add a remedy to torch's errors for a lack of memory and for a lost process."""
        try:
            yield
        except (RuntimeError, MemoryError) as error:
            if is_out_of_memory(error):
                where = "GPU" if self.device.type == "cuda" else "machine"
                raise VqaError(
                    f"The {where} ran out of memory, even for a single record. Ask for more, or "
                    "choose a smaller model."
                ) from error
            if self.size > 1 and "by peer" in str(error):  # as in "Connection reset by peer"
                raise VqaError(
                    f"{OTHER_PROCESS_STOPPED} Run the same command to resume."
                ) from error
            raise

    def all_reduce_sum(self, tensors: Iterable[Tensor]) -> None:
        """Replace each tensor, in place, by its sum over the processes."""
        if self.size == 1:
            return
        for bucket in _buckets(tensors):
            flat = torch.cat([tensor.flatten() for tensor in bucket])
            distributed.all_reduce(flat)
            totals = flat.split([tensor.numel() for tensor in bucket])
            for tensor, total in zip(bucket, totals, strict=True):
                tensor.copy_(total.view(tensor.shape))

    def broadcast_from_main(self, tensors: Iterable[Tensor]) -> None:
        """Replace each tensor, in place, by the main process's."""
        if self.size == 1:
            return
        for tensor in tensors:
            contiguous = tensor.detach().contiguous()
            distributed.broadcast(contiguous, src=0)
            tensor.detach().copy_(contiguous)

    def all_gather(self, value: T) -> list[T]:
        """Every process's value, in the order of their ranks."""
        if self.size == 1:
            return [value]
        values: list[Any] = [None] * self.size
        distributed.all_gather_object(values, value)
        return values

    def all_reduce_max(self, *values: int) -> list[int]:
        """For each of the values, the greatest that any process passed."""
        if self.size == 1:
            return list(values)
        tensor = torch.tensor(values, dtype=torch.int32)
        distributed.all_reduce(tensor, distributed.ReduceOp.MAX)
        return tensor.tolist()

    def any(self, condition: bool) -> bool:
        """Whether the condition holds in at least one process."""
        return bool(self.all_reduce_max(condition)[0])

    def barrier(self) -> None:
        """Wait until all processes are here. A collective on the CPU does not involve the GPU."""
        self.all_reduce_max(0)

    @contextmanager
    def catching_signals(self) -> Iterator[None]:
        """Within the block, a signal only sets `stop_signal`, so that the loop can save first.

        A second Ctrl-C stops at once.
        """
        if threading.current_thread() is not threading.main_thread():
            yield  # Python lets only the main thread set handlers.
            return

        def record_signal(number: int, frame: object) -> None:
            """Remember the signal for the training loop. A second Ctrl-C interrupts at once."""
            if self.stop_signal and number == signal.SIGINT:
                raise KeyboardInterrupt
            # A cancellation (SIGTERM) has a higher number than a warning (SIGUSR1), and must win.
            self.stop_signal = max(self.stop_signal, number)

        previous_handlers = {
            number: signal.signal(number, record_signal) for number in STOP_SIGNALS
        }
        try:
            yield
        finally:
            for number, handler in previous_handlers.items():
                signal.signal(number, handler)

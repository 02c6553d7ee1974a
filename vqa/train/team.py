"""The processes of one run: their devices, how they agree, and the signals that stop them."""

import logging
import os
import signal
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

import torch
from lightning_fabric import Fabric
from lightning_fabric.plugins import MixedPrecision
from lightning_fabric.plugins.environments import LightningEnvironment
from torch import distributed

from vqa.errors import VqaError
from vqa.hardware import best_precision, cores, is_first_process, keep_freed_memory

_MIXED: dict[str, Any] = {"bf16": "bf16-mixed", "fp16": "16-mixed"}
_PATIENCE = timedelta(hours=6)  # The others wait while the leader scores a large split.
_DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16}


def device_type() -> str:
    return "cuda" if torch.cuda.is_available() else "cpu"


def concrete(precision: str) -> str:
    return best_precision(device_type()) if precision == "auto" else precision


def autocast(device: torch.device, precision: str) -> torch.autocast:
    return torch.autocast(device.type, _DTYPES.get(precision), enabled=precision in _DTYPES)


class _Mixed(MixedPrecision):
    def convert_input(self, data: Any) -> Any:
        """The models convert features themselves, and boxes must not be rounded."""
        return data


class Team:
    def __init__(self, devices: int, nodes: int, precision: str) -> None:
        kind, self.precision = device_type(), concrete(precision)
        if devices < 1 or nodes < 1 or (kind == "cuda" and devices > torch.cuda.device_count()):
            found = torch.cuda.device_count()
            raise VqaError(
                f"--devices {devices} --nodes {nodes} cannot be had ({found} GPUs here)."
            )
        if kind == "cpu" and self.precision == "fp16":
            raise VqaError("fp16 is for GPUs. Set train.precision to auto, fp32 or bf16.")
        logging.getLogger("lightning_fabric").setLevel(logging.ERROR)
        warnings.filterwarnings("ignore", message=".*`srun` command is available")
        plugins: list[Any] = []
        if self.precision in _MIXED:
            plugins.append(_Mixed(_MIXED[self.precision], kind))
        if nodes == 1 and os.environ.get("SLURM_NTASKS") == "1":
            plugins.append(LightningEnvironment())  # SLURM starts no others, so we do.
        try:
            self.fabric = Fabric(
                accelerator=kind,
                devices=devices,
                num_nodes=nodes,
                strategy="ddp" if devices * nodes > 1 else "auto",
                plugins=plugins,
            )
        except (ValueError, RuntimeError) as error:
            raise VqaError(f"The devices cannot be set up: {error}") from error
        self.devices, self.size, self.group = devices, devices * nodes, None
        if kind == "cpu":
            keep_freed_memory()
        self.signalled = False
        self.leads = self.size == 1 or is_first_process()

    @contextmanager
    def launched(self) -> Iterator[None]:
        """With several devices, this runs the same command again for each of the others."""
        try:
            self.fabric.launch()
        except ValueError as error:
            raise VqaError(f"The processes cannot be started: {error}") from error
        if self.fabric.world_size != self.size:
            raise VqaError(
                f"--devices and --nodes ask for {self.size} processes, and the launcher started "
                f"{self.fabric.world_size}. Start one task for each device."
            )
        if self.size > 1:
            # Flags and answers travel between CPUs, so that no step waits for a GPU.
            self.group = distributed.new_group(backend="gloo", timeout=_PATIENCE)
            if "SLURM_PROCID" not in os.environ:
                torch.set_num_threads(max(1, cores() // self.devices))
        self.device, self.rank = self.fabric.device, self.fabric.global_rank
        self.leads = self.rank == 0
        try:
            yield
        except torch.OutOfMemoryError as error:
            raise VqaError(
                "The GPU ran out of memory. In training, take each step in parts with --set "
                "accumulate=4; in validation or prediction, lower eval_batch_size."
            ) from error
        except RuntimeError as error:
            if self.size == 1 or "by peer" not in str(error):
                raise
            raise VqaError(
                "Another process of this run stopped; its message gives the cause. Run the same "
                "command to resume."
            ) from error

    def loaders(self, wanted: int) -> int:
        return wanted or (
            min(8, max(1, cores() // self.devices)) if self.device.type == "cuda" else 1
        )

    def gather(self, value: Any) -> list[Any]:
        if self.size == 1:
            return [value]
        values = [None] * self.size
        distributed.all_gather_object(values, value, group=self.group)
        return values

    def any(self, *flags: bool) -> list[bool]:
        """For each flag, whether any process has raised it."""
        if self.size == 1:
            return list(flags)
        raised = torch.tensor(flags, dtype=torch.int32)
        distributed.all_reduce(raised, group=self.group)
        return [count > 0 for count in raised.tolist()]

    @contextmanager
    def catching_signals(self) -> Iterator[None]:
        """A scheduler's warning, or Ctrl-C, only raises `signalled`: the loop saves and stops."""
        numbers = (signal.SIGTERM, signal.SIGUSR1, signal.SIGINT)
        if threading.current_thread() is not threading.main_thread():
            numbers = ()  # type: ignore[assignment]

        def note(number: int, frame: object) -> None:
            if self.signalled and number == signal.SIGINT:
                raise KeyboardInterrupt
            self.signalled = True

        before = {number: signal.signal(number, note) for number in numbers}
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)

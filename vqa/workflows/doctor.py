"""`vqa doctor`: whether this node can do the work, found out before hours in a queue."""

import copy
import os
import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Literal

from vqa.common import hardware
from vqa.common.console import size
from vqa.common.environment import environment
from vqa.common.errors import SHARING, VqaError
from vqa.common.files import scratch_in, sync

LEAST_FREE_BYTES = 1e9


@dataclass(frozen=True)
class Finding:
    check: str
    state: Literal["ok", "warning", "fault"]
    detail: str
    remedy: str | None = None


def _driver() -> str | None:
    if not shutil.which("nvidia-smi"):
        return None
    query = ["nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"]
    done = subprocess.run(query, capture_output=True, text=True, timeout=20, check=False)
    return done.stdout.partition("\n")[0] if not done.returncode else None


def _torch() -> Iterator[Finding]:
    import torch

    build = f"for CUDA {torch.version.cuda}" if torch.version.cuda else "for CPUs"
    driver = _driver()
    detail = f"{torch.__version__}, built {build}; NVIDIA driver: {driver or 'none'}"
    detail += f"; {hardware.cores()} cores"
    if not torch.cuda.is_available() and (given := hardware.allotted_gpus()):
        yield Finding(
            "torch", "fault", f"{detail}; this job has a GPU ({given})", hardware.why_no_cuda()
        )
    elif not torch.cuda.is_available() and driver:
        yield Finding("torch", "warning", f"{detail}; it uses no GPU", hardware.why_no_cuda())
    else:
        yield Finding("torch", "ok", detail)


def _gradients(network: Any, device: str, precision: str) -> Any:
    import torch

    from vqa.model.layers import attend
    from vqa.runtime.distributed_context import autocast

    network = copy.deepcopy(network).to(device)
    images = torch.randn(4, 3, 16, 16, generator=torch.Generator().manual_seed(0)).to(device)
    with autocast(torch.device(device), precision):
        tokens = network[1](network[0](images).flatten(2).mT)[:, None]
        attend(tokens, tokens, tokens).float().square().mean().backward()
    return torch.cat([parameter.grad.flatten().cpu() for parameter in network.parameters()])


def _device(device: str) -> Iterator[Finding]:
    import torch

    network = torch.nn.Sequential(torch.nn.Conv2d(3, 32, 3), torch.nn.Linear(32, 64))
    exact, kind = _gradients(network, "cpu", "fp32"), device.partition(":")[0]
    name = torch.cuda.get_device_name(device) if kind == "cuda" else "the processor"
    for precision in dict.fromkeys(["fp32", hardware.best_precision(kind)]):
        error = float((_gradients(network, device, precision) - exact).norm() / exact.norm())
        detail = f"{name}, {precision}: gradients are within {error:.1e} of the CPU's in fp32"
        if error < 0.05:
            yield Finding(device, "ok", detail)
        else:
            yield Finding(
                device, "fault", detail, "Exclude this node, and tell its administrators."
            )


def _decoders() -> Iterator[Finding]:
    import av
    import numpy as np

    from vqa.media import frames

    with tempfile.TemporaryDirectory() as folder:
        for suffix in ("mp4", "ts"):  # The first is decord's, and the second PyAV's.
            with av.open(str(path := Path(folder, f"clip.{suffix}")), "w") as file:
                stream = file.add_stream("mpeg4", 10, width=64, height=48)
                for level in range(20, 220, 20):
                    file.mux(
                        stream.encode(
                            av.VideoFrame.from_ndarray(np.full((48, 64, 3), level, np.uint8))
                        )
                    )
                file.mux(stream.encode())
            shown = frames.decode(path, [2], deadline=20)
            if np.abs(shown.frames[0].pixels.mean((1, 2, 3)) - [60, 160]).max() < 8:
                yield Finding(
                    "decoders", "ok", f"{shown.decoder} gives the right frames of a .{suffix}"
                )
            else:
                yield Finding(
                    "decoders",
                    "fault",
                    f"{shown.decoder} gives wrong frames",
                    "Install av and decord again.",
                )


def _weights() -> Iterator[Finding]:
    import huggingface_hub.constants  # noqa: F401  It must not be imported while offline.

    from vqa.workflows.fetching import wanted

    have, lack = [], []
    with environment({"HF_HUB_OFFLINE": "1"}):
        for name, get in wanted(
            os.environ.get("VQA_DETECTOR", "auto").lower(), [], None, {}
        ).items():
            try:
                get()
                have.append(name)
            except VqaError:
                lack.append(name)
    if have:
        yield Finding("weights", "ok", f"at hand: {', '.join(have)}")
    if lack:
        remedy = "If a job needs these, run `vqa fetch` online, with this HF_HOME and VQA_CACHE."
        yield Finding("weights", "warning", f"not in the cache: {', '.join(lack)}", remedy)


def _java() -> Iterator[Finding]:
    from vqa.metrics import java

    try:
        java.ptb_tokens(["It runs."])
        yield Finding("java", "ok", "it runs the PTB tokenizer")
    except java.JavaUnavailable as error:
        yield Finding(
            "java",
            "warning",
            str(error),
            "Install openjdk for METEOR and the official dialogue scores.",
        )


def _store(path: Path) -> Iterator[Finding]:
    import psutil

    from vqa.stores.features import nodes
    from vqa.stores.features.store import Store

    store, real = Store.find(path), path.resolve()
    folder = (
        real / nodes.WORK if store else next(one for one in (real, *real.parents) if one.is_dir())
    )
    mounts = (
        one for one in psutil.disk_partitions(all=True) if real.is_relative_to(one.mountpoint)
    )
    kind = max(mounts, key=lambda one: len(one.mountpoint)).fstype
    free = shutil.disk_usage(folder).free
    state = f"has store format {store.version}" if store else "does not exist yet"
    detail = f"{path} {state}; {kind}, {size(free)} free"
    closed = [
        name for name in (store.sets() if store else ()) if not os.access(real / name, os.W_OK)
    ]
    try:
        with scratch_in(folder) as one, scratch_in(folder) as other:
            one.mkdir()
            (one / "file").write_text("written")
            sync(one / "file")
            one.rename(other)
            skew = abs((other / "file").stat().st_mtime - time.time())
    except OSError as error:
        closed.append(f"{folder} ({error.strerror})")
        skew = 0
    if closed:  # Training only reads a store.
        yield Finding(
            "store",
            "warning" if store else "fault",
            f"{detail}; cannot write {', '.join(closed)}",
            SHARING,
        )
    elif free < LEAST_FREE_BYTES:
        yield Finding("store", "fault", detail, "Free some space, or choose another --store.")
    elif skew > 60:
        yield Finding(
            "store",
            "warning",
            f"{detail}; its clock is {skew:.0f} s off",
            "Have the clocks set, or jobs may repeat each other's videos.",
        )
    else:
        yield Finding("store", "ok", f"{detail}; it can be written, flushed and renamed")


def _slurm() -> Iterator[Finding]:
    env = os.environ
    if "SLURM_JOB_ID" not in env:
        yield Finding("slurm", "ok", "this is not a SLURM job")
        return
    tasks, nodes = int(env.get("SLURM_STEP_NUM_TASKS", 1)), int(env.get("SLURM_STEP_NUM_NODES", 1))
    if tasks > 1:
        meaning = (
            f"srun started {tasks} tasks, so train with --nodes {nodes} --devices {tasks // nodes}"
        )
    else:
        meaning = "this is one process, so --devices N starts the others on this node"
    yield Finding(
        "slurm",
        "ok",
        f"job {env['SLURM_JOB_ID']}: {meaning}; GPUs: {hardware.allotted_gpus() or 'none'}",
    )
    if tasks == 1 and int(env.get("SLURM_JOB_NUM_NODES", 1)) > 1:
        yield Finding(
            "slurm",
            "warning",
            "the job's other nodes are idle",
            "Start it with srun, and give --nodes.",
        )
    if not shutil.which("scontrol"):
        yield Finding(
            "slurm", "warning", "scontrol is not on the PATH", "Add it, or --requeue cannot work."
        )


def _guarded(name: str, check: Callable[[], Iterator[Finding]], remedy: str) -> Iterator[Finding]:
    try:
        yield from check()
    except Exception as error:  # A broken node is what this command is for.
        yield Finding(name, "fault", f"{error!s:.300}" or type(error).__name__, remedy)


def examine(store: Path) -> Iterator[Finding]:
    reinstall = "Install vqa and its dependencies again."
    yield from (found := list(_guarded("torch", _torch, reinstall)))
    gpus = 0
    if found[0].state == "ok":
        import torch

        gpus = torch.cuda.device_count() if torch.cuda.is_available() else 0
    for device in ("cpu", *(f"cuda:{index}" for index in range(gpus))):
        remedy = f"Try another node. If all fail, install another torch: {hardware.CUDA_INSTALL}"
        yield from _guarded(device, partial(_device, device), remedy if gpus else reinstall)
    yield from _guarded("decoders", _decoders, reinstall)
    yield from _guarded("weights", _weights, "Run `vqa fetch` again.")
    yield from _guarded("java", _java, "Install openjdk again.")
    yield from _guarded("store", partial(_store, store), "Check --store.")
    yield from _guarded("slurm", _slurm, "Check the job's SLURM variables.")

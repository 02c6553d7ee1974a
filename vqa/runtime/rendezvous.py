"""Starting a run's other processes, and meeting them."""

import atexit
import os
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import Future
from datetime import timedelta
from threading import Thread

from torch import distributed

from vqa.common.console import duration, warn
from vqa.common.environment import environment
from vqa.common.errors import VqaError
from vqa.runtime.launch import MEETING, Place

MEETING_SECONDS, FIRST_WORD_SECONDS = 1800, 20
_PATIENCE = timedelta(hours=6)  # The others wait while the leader scores a large split.
_started: list[subprocess.Popen[bytes]] = []


def _start_others(place: Place, meeting: str) -> None:
    """Each runs this very command again."""
    for local in range(1, place.local_size):
        own = {"RANK": place.rank + local, "LOCAL_RANK": local, MEETING: meeting}
        own |= {"WORLD_SIZE": place.size, "LOCAL_WORLD_SIZE": place.local_size}
        env = os.environ | {name: str(value) for name, value in own.items()}
        _started.append(subprocess.Popen([sys.executable, *sys.orig_argv[1:]], env=env))


@atexit.register
def _leave() -> None:
    if distributed.is_initialized():
        distributed.destroy_process_group()
    for process in _started:
        try:
            process.wait(20)
        except subprocess.TimeoutExpired:
            process.kill()


def _wait(met: Future[None], place: Place, meeting: str) -> None:
    began, next_word = time.monotonic(), FIRST_WORD_SECONDS
    while not met.done():
        time.sleep(0.05)
        if any(process.poll() for process in _started):
            raise VqaError("Another process of this run stopped; its message gives the cause.")
        if (waited := time.monotonic() - began) > next_word:
            next_word *= 3
            warn(
                f"Process {place.rank} has waited {duration(waited)} for all {place.size} to meet "
                f"at {meeting}. If they have all started, set MASTER_ADDR to the first node and "
                "GLOO_SOCKET_IFNAME to an interface that the nodes share."
            )


def meet(place: Place, device_type: str) -> None:
    """A script that trains twice meets once."""
    if place.size == 1 or distributed.is_initialized():
        return
    if (meeting := place.meeting) is None:
        meeting = f"file://{(folder := tempfile.mkdtemp())}/meeting"
        atexit.register(shutil.rmtree, folder, ignore_errors=True)
    if place.starts_others:
        _start_others(place, meeting)
    met: Future[None] = Future()

    def join() -> None:
        try:
            limit = timedelta(seconds=MEETING_SECONDS)
            store, *_ = next(distributed.rendezvous(meeting, place.rank, place.size, timeout=limit))
            # Flags and answers travel between CPUs, so that no step waits for a GPU.
            backend = "cpu:gloo,cuda:nccl" if device_type == "cuda" else "gloo"
            how = {"rank": place.rank, "world_size": place.size}
            distributed.init_process_group(backend, timeout=_PATIENCE, store=store, **how)  # type: ignore[arg-type]
            met.set_result(None)
        except Exception as error:
            met.set_exception(error)

    local = place.size == place.local_size and sys.platform == "linux"
    loopback = {"GLOO_SOCKET_IFNAME": os.environ.get("GLOO_SOCKET_IFNAME", "lo")} if local else {}
    with environment(loopback):
        Thread(target=join, daemon=True).start()
        _wait(met, place, meeting)
    if error := met.exception():
        raise VqaError(
            f"The {place.size} processes could not meet at {meeting} ({error!s:.200}). Check "
            "MASTER_ADDR, MASTER_PORT and GLOO_SOCKET_IFNAME."
        ) from error

"""Starts the other processes of a distributed run, and connects them all into a process group."""

import atexit
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from datetime import timedelta
from threading import Event, Thread
from typing import NoReturn
from urllib.parse import urlsplit

from torch import distributed

from vqa.common.console import format_duration, warn
from vqa.common.environment import environment
from vqa.common.errors import Stopped, VqaError
from vqa.runtime.launch import LOOPBACK, RENDEZVOUS_VARIABLE, ProcessLayout

RENDEZVOUS_TIMEOUT_SECONDS = 1800  # How long to wait for all the processes to connect.
FIRST_WARNING_SECONDS = 20  # How long to wait for them before the first warning.
CHILD_EXIT_SECONDS = 20
# This is long because the other processes wait while the first one scores a large split.
COLLECTIVE_TIMEOUT = timedelta(hours=6)

OTHER_PROCESS_STOPPED = "Another process of this run stopped; its message gives the cause."

_child_processes: list[subprocess.Popen[bytes]] = []
_failed = Event()  # Set when this process has failed while the others may be waiting for it.


def _start_child_processes(layout: ProcessLayout, url: str) -> None:
    """Run this process's command line again for each of the other devices on this node."""
    for local_rank in range(1, layout.local_world_size):
        rank_variables = {
            "RANK": str(layout.rank + local_rank),
            "LOCAL_RANK": str(local_rank),
            "WORLD_SIZE": str(layout.world_size),
            "LOCAL_WORLD_SIZE": str(layout.local_world_size),
            RENDEZVOUS_VARIABLE: url,
        }
        command = [sys.executable, *sys.orig_argv[1:]]
        _child_processes.append(subprocess.Popen(command, env=os.environ | rank_variables))


@atexit.register
def _shut_down() -> None:
    """Leave the process group and wait for the child processes, killing any that do not exit."""
    if _failed.is_set():
        _abort_job()
    if distributed.is_initialized():
        distributed.destroy_process_group()
    for process in _child_processes:
        try:
            process.wait(CHILD_EXIT_SECONDS)
        except subprocess.TimeoutExpired:
            process.kill()


def _abort_job() -> NoReturn:
    """Kill the child processes and exit at once.

    Leaving the process group in good order would wait for the others, which wait in a collective
    for this process. Its closed connections tell the processes on other nodes to stop.
    """
    for process in _child_processes:
        process.kill()
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(1)


def _abort_if_a_child_fails(finished: Event) -> None:
    """Watch the child processes until `finished` is set, in case this one is stuck on the GPU."""
    while not finished.wait(1):
        child_failed = any(process.poll() not in (None, 0) for process in _child_processes)
        # Unless it is stuck, this process notices by itself, and stops with its own message.
        if child_failed and not finished.wait(CHILD_EXIT_SECONDS):
            warn(f"Error: {OTHER_PROCESS_STOPPED} Run the same command to resume.")
            _abort_job()


@contextmanager
def ending_job_on_failure() -> Iterator[None]:
    """If the block fails in any process, the whole job ends at once instead of waiting for it."""
    _failed.clear()
    finished = Event()
    Thread(target=_abort_if_a_child_fails, args=(finished,), daemon=True).start()
    try:
        yield
    except Stopped:  # All the processes have agreed to stop.
        raise
    except BaseException:
        _failed.set()
        raise
    finally:
        finished.set()


def _open_store(layout: ProcessLayout, url: str) -> distributed.Store:
    """Open the key-value store through which the processes find one another."""
    timeout = timedelta(seconds=RENDEZVOUS_TIMEOUT_SECONDS)
    address = urlsplit(url)
    if address.hostname == LOOPBACK and address.port and layout.rank == 0:
        # Left to itself, torch would listen on every interface.
        listener = socket.create_server((LOOPBACK, address.port))
        return distributed.TCPStore(
            LOOPBACK,
            address.port,
            layout.world_size,
            is_master=True,
            timeout=timeout,
            master_listen_fd=listener.detach(),
        )
    store, _, _ = next(distributed.rendezvous(url, layout.rank, layout.world_size, timeout=timeout))
    return store


def _temporary_file_url() -> str:
    """Return a rendezvous URL in a new temporary folder, which is removed when Python exits."""
    folder = tempfile.mkdtemp()
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return f"file://{folder}/meeting"


def _join_process_group(
    layout: ProcessLayout, url: str, device_type: str, joined: Future[None]
) -> None:
    """Block until all the processes have connected, and put the outcome in `joined`."""
    # Even with GPUs, stop flags and answers go between CPUs by gloo, so they never wait for a GPU.
    backend = "cpu:gloo,cuda:nccl" if device_type == "cuda" else "gloo"
    try:
        distributed.init_process_group(
            backend,
            store=_open_store(layout, url),
            rank=layout.rank,
            world_size=layout.world_size,
            timeout=COLLECTIVE_TIMEOUT,
        )
    except Exception as error:
        joined.set_exception(error)
    else:
        joined.set_result(None)


def _wait_until_joined(joined: Future[None], layout: ProcessLayout, url: str) -> None:
    """Wait for `joined`, with a warning now and then. Raise an error if a child process fails."""
    start_time = time.monotonic()
    next_warning_seconds = FIRST_WARNING_SECONDS
    while not joined.done():
        time.sleep(0.05)
        if any(process.poll() not in (None, 0) for process in _child_processes):
            raise VqaError(OTHER_PROCESS_STOPPED)
        waited_seconds = time.monotonic() - start_time
        if waited_seconds > next_warning_seconds:
            next_warning_seconds *= 3
            warn(
                f"Process {layout.rank} has waited {format_duration(waited_seconds)} for all "
                f"{layout.world_size} to meet at {url}. If they have all started, set MASTER_ADDR "
                "to the first node and GLOO_SOCKET_IFNAME to an interface that the nodes share."
            )


def init_process_group(layout: ProcessLayout, device_type: str) -> None:
    """Set up torch's process group, first starting this node's other processes if necessary.

    This does nothing for a single process, or if an earlier call has already set the group up.
    """
    if layout.world_size == 1 or distributed.is_initialized():
        return
    url = layout.rendezvous_url or _temporary_file_url()
    if layout.starts_others:
        _start_child_processes(layout, url)

    gloo_variables = {}
    on_one_node = layout.world_size == layout.local_world_size
    if on_one_node and sys.platform == "linux" and "GLOO_SOCKET_IFNAME" not in os.environ:
        gloo_variables["GLOO_SOCKET_IFNAME"] = "lo"  # The loopback interface.
    if on_one_node and device_type == "cuda":
        os.environ.setdefault("NCCL_SOCKET_IFNAME", "lo")  # NCCL reads it at its first collective.

    # Joining blocks, so a thread does it while this one watches the child processes.
    joined: Future[None] = Future()
    with environment(gloo_variables):
        arguments = (layout, url, device_type, joined)
        Thread(target=_join_process_group, args=arguments, daemon=True).start()
        _wait_until_joined(joined, layout, url)
    if error := joined.exception():
        raise VqaError(
            f"The {layout.world_size} processes could not meet at {url} ({error!s:.200}). Check "
            "MASTER_ADDR, MASTER_PORT and GLOO_SOCKET_IFNAME."
        ) from error

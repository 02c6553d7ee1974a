"""Starting a local dask cluster, or connecting to the user's."""

import logging
import signal
import time
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager
from multiprocessing import resource_tracker
from typing import TYPE_CHECKING, Any, NamedTuple

from vqa.common.console import format_duration, silence_logger, warn, working
from vqa.common.environment import environment
from vqa.common.errors import VqaError
from vqa.common.memory import usable_memory
from vqa.common.process import usable_core_count

if TYPE_CHECKING:
    from distributed import Client, Future

WORKER_BYTES = 2.5e9  # the memory that one worker needs
MAX_TASKS_PER_GPU = 16
FIRST_NOTE_SECONDS = 5  # until the first message about waiting for a worker
WAIT_FOR_WORKERS_SECONDS = 24 * 3600  # A job queue may take long to start them.
_MEBIBYTE = 2**20

_LOCAL_CLUSTER_CONFIG = {
    "distributed.scheduler.worker-saturation": 1.0,
    "distributed.scheduler.worker-ttl": None,  # A long call may hold the GIL.
    # Dask's monitoring would take a tenth of a core, and our tasks leave it no data to manage.
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "1s",
    "distributed.admin.system-monitor.interval": "10s",
    "distributed.scheduler.active-memory-manager.start": False,
    "distributed.nanny.pre-spawn-environ": {
        # Keeping freed memory spares a page fault for every activation. Dask would give it back.
        "MALLOC_TRIM_THRESHOLD_": str(512 * _MEBIBYTE),
        "MALLOC_MMAP_THRESHOLD_": str(32 * _MEBIBYTE),
        "OPENBLAS_NUM_THREADS": "1",
    },
}


class ClusterShape(NamedTuple):
    workers: int
    tasks_per_worker: int
    torch_threads: int  # of each worker


def local_shape(requested_workers: int | None, task_count: int, device: str | None) -> ClusterShape:
    """Choose the size of a local cluster. `device` is None for a job that runs no network.

    By default there is a worker for each GPU, or for each core as far as the memory allows.
    """
    if requested_workers:
        workers = requested_workers
    elif device == "cuda":
        import torch

        workers = torch.cuda.device_count()
    else:
        workers = min(usable_core_count(), int(usable_memory() // WORKER_BYTES))
    workers = max(1, min(workers, task_count))
    cores_per_worker = max(1, usable_core_count() // workers)

    if device == "cuda":  # Several tasks must decode at once to keep a GPU busy.
        tasks_per_worker = min(MAX_TASKS_PER_GPU, max(2, cores_per_worker))
    elif device == "cpu":  # One task decodes while the other runs the network.
        tasks_per_worker = 2
    else:
        tasks_per_worker = 1
    return ClusterShape(
        workers=workers, tasks_per_worker=tasks_per_worker, torch_threads=cores_per_worker
    )


@contextmanager
def connect(scheduler: str | None, shape: ClusterShape) -> Iterator["Client"]:
    """Yield a client of the scheduler at that address, or else of a new local cluster of `shape`.

    If the cluster fails within the block, the error is raised as a `VqaError` with a remedy.
    """
    from distributed import KilledWorker
    from distributed.comm import CommClosedError

    with ExitStack() as stack:
        with working("Starting the workers"):
            if scheduler:
                client = stack.enter_context(_connect_to_scheduler(scheduler))
            else:
                client = stack.enter_context(_start_local_cluster(shape))
        try:
            yield client
        except (KilledWorker, CommClosedError, CancelledError, ImportError) as error:
            raise VqaError(
                f"The dask cluster failed ({error!r:.200}). Its scheduler and workers need vqa, "
                "and each worker 2.5 GB. Finished videos are kept: run the same command again."
            ) from error


def _connect_to_scheduler(address: str) -> "Client":
    """Connect to the user's running dask scheduler, or raise a VqaError if none answers."""
    from distributed import Client

    try:
        return Client(address, timeout=30, set_as_default=False)
    except (OSError, ValueError) as error:
        raise VqaError(
            f"No dask scheduler answers at {address} ({error}). Check --scheduler."
        ) from error


@contextmanager
def _start_local_cluster(shape: ClusterShape) -> Iterator["Client"]:
    """Yield a client of new worker processes on this machine, which stop after the block."""
    import dask
    from distributed import Client, LocalCluster

    with (
        silence_logger("distributed"),
        # Dask sets thread counts in our environment too, which would slow training afterwards.
        environment({}),
        dask.config.set(_LOCAL_CLUSTER_CONFIG),
        _hide_main_module(),
        ExitStack() as stack,
    ):
        with _shield_children_from_ctrl_c():
            cluster = LocalCluster(
                n_workers=shape.workers,
                threads_per_worker=shape.tasks_per_worker,
                host="127.0.0.1",
                dashboard_address=None,
                scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
                memory_limit=0,  # A worker near its limit would pause for good.
                silence_logs=logging.CRITICAL,
            )
            stack.enter_context(cluster)
        yield stack.enter_context(Client(cluster, set_as_default=False))


@contextmanager
def _shield_children_from_ctrl_c() -> Iterator[None]:
    """Block SIGINT for good in the threads and processes that are started within the block.

    A terminal sends Ctrl-C to the workers too, and each would print a traceback. Instead, this
    process stops them. The threads that restart a worker pass the blocked signal on to it.
    """
    resource_tracker.ensure_running()  # Starting it later would unblock the signal.
    earlier_mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, earlier_mask)


@contextmanager
def _hide_main_module() -> Iterator[None]:
    """Keep worker processes that are spawned within the block from running the user's script.

    `multiprocessing` finds that script through `__main__`'s `__file__` and `__spec__`.
    """
    import __main__

    attributes = vars(__main__)
    hidden = {key: attributes.pop(key) for key in attributes.keys() & {"__file__", "__spec__"}}
    attributes["__spec__"] = None
    try:
        yield
    finally:
        attributes.update(hidden)


def gather(client: "Client", futures: list["Future"]) -> list[Any]:
    """Return the futures' results, and print a note now and then while there is no worker.

    Tasks must be submitted before waiting, because an adaptive cluster grows only when it has work.
    """
    started = time.monotonic()
    next_note_seconds = FIRST_NOTE_SECONDS
    # `nthreads` has an entry for each connected worker.
    while not client.nthreads():
        time.sleep(0.2)
        waited = time.monotonic() - started
        if waited > WAIT_FOR_WORKERS_SECONDS:
            raise VqaError("No dask worker came within a day. Start some, and run this again.")
        if waited > next_note_seconds:
            next_note_seconds *= 4
            address = client.scheduler.address
            warn(f"Waiting for a worker of {address}: none after {format_duration(waited)}.")
    return list(client.gather(futures))


def replace_worker(client: "Client", address: str) -> None:
    """Restart the worker at `address`, or retire it if it has no nanny process to restart it."""
    workers = client.scheduler_info(n_workers=-1)["workers"]  # -1 lists all of them.
    if workers.get(address, {}).get("nanny"):
        client.restart_workers([address], raise_for_error=False)
    else:
        client.retire_workers([address])

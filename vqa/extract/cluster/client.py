"""A dask cluster, ours or the user's, and a way to run tasks on it that survives lost workers."""

import logging
import os
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from typing import Any

import psutil

from vqa.common.console import duration, silenced, warn
from vqa.common.environment import environment
from vqa.common.errors import VqaError, some
from vqa.common.hardware import cores
from vqa.extract.cluster.worker import Outcome

BROKEN_WORKERS = 3  # that are replaced, and one more for every ten videos done
WORKER_BYTES = 2.5e9
FIRST_WORD_SECONDS = 5
WAIT_FOR_WORKERS_SECONDS = 24 * 3600  # a job queue may take long to start them
# Keeping freed memory spares a page fault for every activation; dask's default gives it back.
_KEEP_MEMORY = {"MALLOC_TRIM_THRESHOLD_": str(1 << 29), "MALLOC_MMAP_THRESHOLD_": str(1 << 25)}


def local_shape(workers: int | None, tasks: int, device: str | None) -> tuple[int, int, int]:
    """Workers, tasks at once on each, and torch threads for each. No device: no networks."""
    from distributed.system import MEMORY_LIMIT

    gpus = 0
    if device == "cuda":
        import torch

        gpus = torch.cuda.device_count()
    memory = min(psutil.virtual_memory().available, MEMORY_LIMIT)  # The latter knows cgroups.
    if allowed := int(os.environ.get("SLURM_MEM_PER_NODE", 0)):  # 0 is all of the node's.
        memory = min(memory, allowed << 20)
    elif allowed := int(os.environ.get("SLURM_MEM_PER_CPU", 0)):
        memory = min(memory, cores() * allowed << 20)
    count = workers or gpus or min(cores(), int(memory // WORKER_BYTES))
    count = max(1, min(count, tasks))
    share = max(1, cores() // count)
    # A second task decodes ahead of a CPU's network; a GPU needs several to keep it fed.
    return count, min(16, max(2, share)) if gpus else 2 if device else 1, share


@contextmanager
def _explaining_losses() -> Iterator[None]:
    from distributed import KilledWorker
    from distributed.comm import CommClosedError

    try:
        yield
    except (KilledWorker, CommClosedError, CancelledError, ImportError) as error:
        raise VqaError(
            f"The dask cluster failed ({error!r:.200}). Its scheduler and workers need vqa, and "
            "each worker 2.5 GB. Finished videos are kept: run the same command again."
        ) from error


@contextmanager
def connect(scheduler: str | None, workers: int, tasks_each: int) -> Iterator[Any]:
    import dask
    from distributed import Client, LocalCluster

    if scheduler:
        try:
            client = Client(scheduler, timeout=30, set_as_default=False)
        except (OSError, ValueError) as error:
            raise VqaError(
                f"No dask scheduler answers at {scheduler} ({error}). Check --scheduler."
            ) from error
        with client, _explaining_losses():
            yield client
        return

    config = {
        "distributed.scheduler.worker-saturation": 1.0,
        "distributed.scheduler.worker-ttl": None,  # A long call may hold the GIL.
        # Dask's watch over itself would take a tenth of a core, and tasks leave it no data.
        "distributed.worker.profile.enabled": False,
        "distributed.admin.tick.interval": "1s",
        "distributed.admin.system-monitor.interval": "10s",
        "distributed.scheduler.active-memory-manager.start": False,
        "distributed.nanny.pre-spawn-environ": _KEEP_MEMORY | {"OPENBLAS_NUM_THREADS": "1"},
    }
    with (
        silenced("distributed"),
        # The nanny sets thread counts here too, which would slow a training run that follows.
        environment({}),
        dask.config.set(config),
        _without_main_module(),
        LocalCluster(
            n_workers=workers,
            threads_per_worker=tasks_each,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            memory_limit=0,  # A worker near its limit would pause for good.
            silence_logs=logging.CRITICAL,
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
        _explaining_losses(),
    ):
        yield client


@contextmanager
def _without_main_module() -> Iterator[None]:
    """Workers need nothing from the user's script, so keep them from running it again."""
    import __main__

    hidden: dict[str, Any] = {
        key: vars(__main__).pop(key) for key in ("__file__", "__spec__") if key in vars(__main__)
    }
    __main__.__spec__ = None
    try:
        yield
    finally:
        vars(__main__).update(hidden)


def results(client: Any, futures: list[Any]) -> list[Any]:
    """They are submitted before any wait, as that is what makes an adaptive cluster grow."""
    began, next_word = time.monotonic(), FIRST_WORD_SECONDS
    while not client.nthreads():
        time.sleep(0.2)
        if (waited := time.monotonic() - began) > WAIT_FOR_WORKERS_SECONDS:
            raise VqaError("No dask worker came within a day. Start some, and run this again.")
        if waited > next_word:
            next_word *= 4
            warn(
                f"Waiting for a worker of {client.scheduler.address}: none after "
                f"{duration(waited)}."
            )
    return list(client.gather(futures))


def _replace(client: Any, address: str) -> None:
    """A worker with a nanny starts again; one without is only sent away."""
    nanny = client.scheduler_info(n_workers=-1)["workers"].get(address, {}).get("nanny")
    if nanny:
        client.restart_workers([address], raise_for_error=False)
    else:
        client.retire_workers([address])


def run_all(
    client: Any, task: Callable[..., Outcome], arguments: Iterable[tuple[Any, ...]], each: int = 0
) -> Iterator[tuple[tuple[Any, ...], Outcome]]:
    """Yield each task's outcome. One that another job holds is tried until that job ends it.

    `each` is how many tasks a worker takes at once, if that is more than its threads.
    """
    from distributed import KilledWorker, as_completed

    queue = deque(arguments)
    held: list[tuple[Any, ...]] = []
    suspects: list[tuple[Any, ...]] = []
    running: dict[str, tuple[Any, ...]] = {}
    finished = as_completed(loop=client.loop)
    window, measured, succeeded, broken = 0, 0.0, 0, set[str]()
    while queue or running or held:
        if time.monotonic() - measured > 5:
            # Twice the threads, so that an adaptive cluster sees a reason to grow.
            window, measured = (
                2 + 2 * sum(max(each, n) for n in client.nthreads().values()),
                time.monotonic(),
            )
        if not queue and not running:
            time.sleep(0.5)
            queue, held = deque(held), []
        while queue and len(running) < window:
            future = client.submit(task, *queue[0], pure=False)
            running[future.key] = queue.popleft()
            finished.add(future)
        future = next(finished)
        args = running.pop(future.key)
        try:
            outcome = future.result()
        except KilledWorker:
            suspects.append(args)
            continue
        finally:
            future.release()  # Or dask would run it again if its worker died.
        if outcome.state == "claimed":
            held.append(args)
        elif outcome.state == "broken":
            if outcome.worker not in broken:
                broken.add(outcome.worker)
                cause = some(outcome.failed.values(), 1)
                if len(broken) - 1 > BROKEN_WORKERS + succeeded // 10:
                    raise VqaError(
                        f"CUDA failed on {len(broken)} workers in turn ({cause}). Run `vqa doctor` "
                        "on their nodes. Finished videos are kept."
                    )
                warn(f"CUDA failed on {outcome.worker} ({cause}), so that worker is replaced.")
                _replace(client, outcome.worker)
            queue.append(args)
        else:
            succeeded += 1
            yield args, outcome

    # A crash blames every task that was on the worker, so each gets a run of its own.
    for args in suspects:
        try:
            while (outcome := client.submit(task, *args, pure=False).result()).state == "claimed":
                time.sleep(0.5)
        except KilledWorker:
            outcome = Outcome("killed")
        yield args, Outcome("killed") if outcome.state == "broken" else outcome

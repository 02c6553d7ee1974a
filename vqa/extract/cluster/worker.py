"""What a dask worker keeps from one task to the next: its GPU and its loaded networks."""

import fcntl
import os
import tempfile
import threading
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from vqa.common.errors import VqaError
from vqa.common.files import json_digest
from vqa.common.hardware import choose_device
from vqa.extract.cluster.messages import ExtractionJob, WorkerDescription

if TYPE_CHECKING:
    from vqa.extract.networks.loaded import Networks

_loading_lock = threading.Lock()
_networks_by_key: dict[str, "Networks"] = {}  # It holds only the latest job's networks.


def get_networks(job: ExtractionJob) -> "Networks":
    """Return the job's networks, and load them if this is the worker's first task of the job."""
    recipes = {name: spec.stored_recipe() for name, spec in job.specs.items()}
    key = json_digest([recipes, job.precision])
    with _loading_lock:
        if key not in _networks_by_key:
            _networks_by_key.clear()  # Frees the memory of an earlier job's networks.
            try:
                _networks_by_key[key] = _load_networks(job)
            except VqaError:
                raise
            except Exception as error:
                raise VqaError(
                    f"A worker could not load its networks ({error!r}). Every worker needs the "
                    "same environment, and the weights at the same path."
                ) from error
        return _networks_by_key[key]


def describe_worker(job: ExtractionJob) -> WorkerDescription:
    """Load the job's networks on this worker, and return the device and precision they run in."""
    networks = get_networks(job)
    return WorkerDescription(device_type=networks.device.type, precision=networks.precision)


def _load_networks(job: ExtractionJob) -> "Networks":
    """Set this worker's number of torch threads, and load the networks on its GPU or the CPU."""
    import torch
    from distributed import get_worker

    from vqa.extract.networks.loaded import Networks

    dask_worker = get_worker()
    torch.set_num_threads(job.torch_threads or dask_worker.state.nthreads)
    device = torch.device("cpu")
    if choose_device(job.device) == "cuda":
        # The workers of a local cluster are named 0, 1, 2 and so on.
        worker_number = dask_worker.name if job.on_local_cluster else claim_gpu_number()
        device = torch.device("cuda", worker_number % torch.cuda.device_count())
    return Networks(job.specs, job.precision, device)


@cache
def claim_gpu_number() -> int:
    """Return the lowest GPU number that no other worker with the same visible GPUs has taken.

    dask-jobqueue shows all the workers of a node the same GPUs, so they would all use the first.
    A number is taken by locking a file until the process ends, which frees it for a replacement.
    """
    visible_gpus = os.environ.get("CUDA_VISIBLE_DEVICES")
    group = json_digest([os.getuid(), visible_gpus, os.environ.get("SLURM_JOB_ID")])
    number = 0
    while not _lock_until_exit(Path(tempfile.gettempdir(), f"vqa-card-{group}-{number}")):
        number += 1
    return number


def _lock_until_exit(path: Path) -> bool:
    """Lock a file for the life of this process. Return False if it is locked already."""
    descriptor = os.open(path, os.O_CREAT | os.O_RDWR)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        return False
    return True

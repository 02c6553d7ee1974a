"""How the processes of a job meet, and how the job ends when one of them fails."""

import os
import socket
import subprocess
import sys

import psutil
import pytest

from vqa.common.errors import is_out_of_memory

# Leaving the process group hangs here, as it does under NCCL while others wait in a collective.
FAILING_JOB = """
import sys, time, torch.distributed
from vqa.runtime.distributed_context import DistributedContext
from vqa.runtime import rendezvous
torch.distributed.destroy_process_group = lambda: time.sleep(3600)
rendezvous.CHILD_EXIT_SECONDS = 1
world = DistributedContext(2, 1, "cpu")
with world.launched():
    world.barrier()
    if world.rank == int(sys.argv[1]):
        raise ValueError("This rank failed.")
    time.sleep(3600)
"""
WAITING_JOB = """
from vqa.runtime.distributed_context import DistributedContext
world = DistributedContext(2, 1, "cpu")
with world.launched():
    world.barrier()
    print("met", flush=True)
    input()
    world.barrier()
"""


@pytest.mark.slow
@pytest.mark.parametrize("failing_rank", ["0", "1"])
def test_a_process_that_fails_ends_the_job(failing_rank):
    job = subprocess.run(
        [sys.executable, "-c", FAILING_JOB, failing_rank],
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert job.returncode == 1 and "This rank failed." in job.stderr


@pytest.mark.slow
def test_srun_on_one_node_listens_only_on_loopback():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    step = {"SLURM_STEP_NUM_TASKS": "2", "SLURM_STEP_NUM_NODES": "1", "MASTER_PORT": str(port)}
    tasks = [
        psutil.Popen(
            [sys.executable, "-c", WAITING_JOB],
            env=os.environ | step | {"SLURM_PROCID": rank},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        for rank in "01"
    ]
    try:
        assert all("met\n" in task.stdout for task in tasks)  # It reads lines up to that one.
        sockets = [connection for task in tasks for connection in task.net_connections()]
        listening = [one.laddr for one in sockets if one.status == psutil.CONN_LISTEN]
    finally:
        for task in tasks:
            task.kill()
            task.communicate()
    assert ("127.0.0.1", port) in listening
    assert {address.ip for address in listening} <= {"127.0.0.1", "::1"}


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`", True),
        ("CUDA error: out of memory", True),
        ("cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED", True),
        ("CUDA error: an illegal memory access was encountered", False),
    ],
)
def test_cudas_own_words_for_a_lack_of_memory_are_known(message, expected):
    assert is_out_of_memory(RuntimeError(message)) == expected

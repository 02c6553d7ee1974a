"""Launchers, GPUs that are or are not there, and requeueing. The variables are those SLURM sets."""

import importlib.util
import json
import os
import signal
from pathlib import Path
from threading import Barrier

import distributed
import pytest
import torch

import vqa
from tests import helpers
from tests.helpers import painted
from vqa.common import process
from vqa.extract.cluster import client as cluster
from vqa.extract.cluster import worker
from vqa.extract.cluster.task_runner import TaskRunner
from vqa.extract.networks.loaded import Networks
from vqa.runtime import rendezvous
from vqa.runtime.distributed_context import DistributedContext
from vqa.runtime.launch import find_process_layout
from vqa.stores.runs.folders import RunFolder
from vqa.tasks.dsr.task import DsrTask
from vqa.train.loop import TrainingLoop

JOB = {"SLURM_JOB_ID": "7", "SLURM_PROCID": "0", "SLURM_LOCALID": "0"}
EXTRACT = "extract", "--videos", "videos", "--features", "grids", "--grid-frames", 1


def step(tasks, nodes, rank, **more):
    each = tasks // nodes
    own = {"STEP_NUM_TASKS": tasks, "NTASKS": tasks, "STEP_NUM_NODES": nodes, "STEP_ID": 0}
    own |= {"PROCID": rank, "LOCALID": rank % each, "STEP_TASKS_PER_NODE": f"{each}(x{nodes})"}
    own |= {"STEP_NODELIST": "gpu[03-04]", **more}
    return JOB | {f"SLURM_{name}": str(value) for name, value in own.items()}


@pytest.mark.parametrize(
    ("env", "devices", "nodes", "expected"),
    [
        (JOB | {"SLURM_NTASKS": "8"}, 1, 1, (0, 1, 0, False)),  # sbatch -n 8
        (JOB | {"SLURM_NTASKS": "2", "SLURM_NTASKS_PER_NODE": "2"}, 2, 1, (0, 2, 0, True)),
        (step(1, 1, 0), 4, 1, (0, 4, 0, True)),
        (step(8, 2, 5), 4, 2, (5, 8, 1, False)),
        (step(2, 2, 1, JOB_NAME="interactive"), 1, 2, (1, 2, 0, False)),  # srun inside salloc
        (step(2, 2, 1), 4, 2, (4, 8, 0, True)),  # a task a node
        (
            step(2, 2, 1) | {"RANK": "3", "LOCAL_RANK": "1", "WORLD_SIZE": "4"},
            1,
            1,
            (3, 4, 1, False),
        ),
    ],
)
def test_every_usual_launch_finds_its_place(env, devices, nodes, expected):
    place = find_process_layout(devices, nodes, env)
    assert (place.rank, place.world_size, place.local_rank, place.starts_others) == expected
    assert place.launcher != "srun" or place.rendezvous_url.startswith("tcp://gpu03:")


@pytest.mark.parametrize(
    ("env", "devices", "nodes", "line"),
    [
        (step(8, 1, 3), 1, 1, "srun --nodes=1 --ntasks=1 --ntasks-per-node=1 vqa train dsr"),
        (JOB | {"SLURM_NTASKS": "4"}, 2, 2, "srun --nodes=2 --ntasks=4 --ntasks-per-node=2 vqa"),
        (
            {"RANK": "0", "LOCAL_RANK": "0", "WORLD_SIZE": "4", "LOCAL_WORLD_SIZE": "2"},
            3,
            1,
            "--nodes 2 --devices 2",
        ),
    ],
)
def test_what_cannot_work_is_refused_with_the_corrected_line(
    env, devices, nodes, line, monkeypatch
):
    monkeypatch.setattr("sys.argv", ["vqa", "train", "dsr"])
    with pytest.raises(vqa.VqaError, match=line):
        find_process_layout(devices, nodes, env)


def test_one_gpu_for_each_task_gets_the_remedy(monkeypatch):
    for name, value in step(4, 1, 2).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    with pytest.raises(vqa.VqaError, match="--gpus-per-node=4 in place of --gpus-per-task"):
        DistributedContext(4, 1, "cuda")


@pytest.mark.slow
def test_a_rendezvous_says_what_it_waits_for(monkeypatch, capsys):
    monkeypatch.setattr(rendezvous, "FIRST_WARNING_SECONDS", 0.1)
    monkeypatch.setattr(rendezvous, "RENDEZVOUS_TIMEOUT_SECONDS", 1)
    place = find_process_layout(
        1, 2, {"NODE_RANK": "0", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "0"}
    )
    with pytest.raises(vqa.VqaError, match="could not meet"):
        rendezvous.init_process_group(place, "cpu")
    said = capsys.readouterr().err
    assert "for all 2 to meet" in said and "GLOO_SOCKET_IFNAME" in said


@pytest.mark.slow
@pytest.mark.parametrize("variable", ["SLURM_JOB_GPUS", "CUDA_VISIBLE_DEVICES"])
def test_an_allotted_gpu_is_never_passed_over(cli, toy, monkeypatch, variable):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.delenv("VQA_DEVICE")
    monkeypatch.setenv(variable, "0")
    painted("videos/a.mp4", "red")
    for command in (toy.command("dsr", "run", epochs=1), EXTRACT):
        said = cli(*command, code=1).text
        assert f"{variable}=0" in said and "make env CUDA=" in said and "--device cpu" in said
    cli(*toy.command("dsr", "run", epochs=1), "--device", "cpu")


@pytest.fixture
def requeued(monkeypatch):
    """Within a job of an array, with an scontrol that keeps what it is asked."""
    Path("bin").mkdir()
    Path("bin/scontrol").write_text('#!/bin/sh\necho "$@" >> asked\n')
    Path("bin/scontrol").chmod(0o755)
    Path("asked").touch()
    own = JOB | {"SLURM_ARRAY_JOB_ID": "5", "SLURM_ARRAY_TASK_ID": "2"}
    for name, value in (own | {"PATH": f"{Path('bin').absolute()}:{os.environ['PATH']}"}).items():
        monkeypatch.setenv(name, value)
    return lambda: Path("asked").read_text().splitlines()


def signal_in(monkeypatch, owner, name, number):
    """At the next call."""
    real = getattr(owner, name)

    def signalling(*arguments):
        monkeypatch.setattr(owner, name, real)
        os.kill(os.getpid(), number)
        return real(*arguments)

    monkeypatch.setattr(owner, name, signalling)


@pytest.mark.slow
def test_the_warning_requeues_and_a_cancellation_or_an_error_does_not(
    cli, toy, requeued, monkeypatch
):
    command = *toy.command("dsr", "run"), "--requeue"
    signal_in(monkeypatch, TrainingLoop, "_step", signal.SIGUSR1)
    cli(*command, code=75)
    signal_in(monkeypatch, TrainingLoop, "_step", signal.SIGTERM)
    assert "saved at step 2" in cli(*command, code=1).text
    cli(*command, "--seed", 1, code=1)
    signal_in(monkeypatch, DsrTask, "predict", signal.SIGUSR1)
    cli(*command, "--set", "accumulate=2", code=75)  # It may change on resuming.
    assert "only predicts" in cli(*command).text
    assert requeued() == ["requeue 5_2"] * 2


@pytest.mark.slow
def test_predict_ablate_and_extract_requeue_too(
    cli, toy, toy_runs, requeued, by_colour, monkeypatch
):
    painted("videos/a.mp4", "red")
    ablate = "ablate", *toy.command("dsr", "table")[1:], "--rows", "full,blind", "--seeds", 1
    for command, owner, name in (
        (("predict", toy_runs / "dsr", "--out", "out"), DsrTask, "predict"),
        (ablate, TrainingLoop, "_step"),
        (EXTRACT, TaskRunner, "run"),
    ):
        signal_in(monkeypatch, owner, name, signal.SIGUSR1)
        cli(*command, "--requeue", code=75)
        cli(*command, "--requeue")
    assert len(requeued()) == 3


@pytest.mark.slow
def test_one_row_that_fails_does_not_end_an_ablation(cli, toy, monkeypatch):
    real = DsrTask.loss

    def loss(task, *arguments):
        if task.settings.model.sampling == "sparse":
            raise torch.OutOfMemoryError("CUDA out of memory")
        return real(task, *arguments)

    monkeypatch.setattr(DsrTask, "loss", loss)
    rows = "--rows", "sparse-16,full", "--seeds", 2
    said = cli("ablate", *toy.command("dsr", "table", epochs=1)[1:], *rows, code=1).text
    assert "2 runs failed" in said and RunFolder("table/full-seed1").finished


def test_a_dry_run_measures_and_writes_nothing(cli, toy):
    said = cli(*toy.command("dsr", "run"), "--dry-run").text
    assert (
        "2 epochs, 4 steps each: 8 in all." in said
        and "largest batch" in said
        and "Time: about" in said
    )
    assert not Path("run").exists()


def test_the_doctor_passes_a_healthy_machine_and_gives_a_fault_its_remedy(cli, monkeypatch):
    checks = json.loads(cli("doctor", "--json").out)["checks"]
    assert {one["check"] for one in checks} >= {
        "torch",
        "cpu",
        "decoders",
        "weights",
        "java",
        "store",
        "slurm",
    }
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr("vqa.metrics.java.installed", lambda: False)
    for name, value in (step(8, 2, 0) | {"SLURM_JOB_GPUS": "0,1"}).items():
        monkeypatch.setenv(name, value)
    said = cli("doctor", code=1).text
    assert all(
        part in said for part in ("make env CUDA=", "--nodes 2 --devices 4", "Install openjdk")
    )


def test_pypis_torch_is_told_not_to_spin(monkeypatch):
    Path("site/torch/lib").mkdir(parents=True)
    spec = importlib.util.spec_from_file_location(
        "torch", Path("site/torch/__init__.py").absolute()
    )
    monkeypatch.setattr(importlib.util, "find_spec", lambda _: spec)
    monkeypatch.setattr(os, "environ", {})
    process.disable_openmp_spinning()
    assert not os.environ
    Path("site/torch/lib/libgomp.so.1").touch()
    process.disable_openmp_spinning()
    assert os.environ == {"OMP_WAIT_POLICY": "PASSIVE"}


def test_all_of_a_nodes_memory_is_not_none_of_it(monkeypatch):
    monkeypatch.setattr(cluster, "usable_core_count", lambda: 4)
    monkeypatch.setattr(cluster, "WORKER_BYTES", 1 << 20)
    for megabytes, workers in (("0", 4), ("2", 2)):
        monkeypatch.setenv("SLURM_MEM_PER_NODE", megabytes)
        assert cluster.local_shape(None, 100, "cpu")[0] == workers


def test_workers_that_see_the_same_cards_each_take_their_own(monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", os.getcwd())
    assert [worker.claim_gpu_number.__wrapped__() for _ in range(3)] == [0, 1, 2]
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1,0")  # as dask-cuda sets it
    assert worker.claim_gpu_number.__wrapped__() == 0


@pytest.mark.slow
def test_a_worker_with_a_broken_cuda_context_is_replaced(cli, by_colour, monkeypatch):
    real, replaced = Networks.__call__, []

    def sticky(*arguments):
        if not replaced:
            raise RuntimeError("CUDA error: an illegal memory access was encountered")
        return real(*arguments)

    monkeypatch.setattr(Networks, "__call__", sticky)
    monkeypatch.setattr(cluster, "replace_worker", lambda client, address: replaced.append(address))
    for name in "abc":
        painted(f"videos/{name}.mp4", "red")
    said = cli(*EXTRACT).text
    assert "that worker is replaced" in said and "3 extracted" in said and len(replaced) == 1


@pytest.mark.slow
def test_an_empty_cluster_is_given_work_and_a_one_thread_worker_decodes_several(
    cli, by_colour, monkeypatch
):
    together, real = Barrier(3, timeout=60), Networks.decode_clips
    monkeypatch.setattr(Networks, "decode_clips", lambda *how: (together.wait(), real(*how))[1])
    monkeypatch.setattr(worker, "describe_worker", lambda job: ("cuda", "bf16"))
    monkeypatch.setattr(cluster, "FIRST_NOTE_SECONDS", 0)
    for name in "abc":
        painted(f"videos/{name}.mp4", "red")
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
    with distributed.LocalCluster(**local) as adaptive:
        adaptive.scale(0)
        helpers.wait_until(lambda: not adaptive.scheduler.workers)
        adaptive.adapt(maximum=1, wait_count=1000)
        said = cli(*EXTRACT, "--scheduler", adaptive.scheduler_address).text
    assert "Waiting for a worker" in said and "3 extracted" in said

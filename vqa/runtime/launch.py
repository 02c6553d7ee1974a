"""This process's place in its run, under whichever launcher started it."""

import os
import re
import shlex
import sys
from collections.abc import Mapping
from dataclasses import dataclass

from vqa.common.console import counted
from vqa.common.errors import VqaError

MEETING = "VQA_RENDEZVOUS"  # where processes that we start ourselves meet


@dataclass(frozen=True)
class Place:
    launcher: str  # none, vqa, torchrun or srun
    rank: int = 0
    size: int = 1
    local_rank: int = 0
    local_size: int = 1
    starts_others: bool = False  # on its own node
    meeting: str | None = None  # a URL for torch.distributed; None: any local file


def first_host(nodes: str) -> str:
    """Of a SLURM list such as gpu[03-05,07],big1."""
    return re.sub(r"\[(\d+)[^\]]*\]", r"\1", nodes).split(",")[0]


def _slurm_meeting(env: Mapping[str, str]) -> str:
    nodes = env.get("SLURM_STEP_NODELIST") or env.get("SLURM_NODELIST", "127.0.0.1")
    alone = env.get("SLURM_STEP_NUM_NODES") == "1"
    host = env.get("MASTER_ADDR") or ("127.0.0.1" if alone else first_host(nodes))
    # Jobs that share a node, and steps that follow one another, get different ports.
    serial = 7 * int(env.get("SLURM_JOB_ID", 0)) + int(env.get("SLURM_STEP_ID", 0))
    return f"tcp://{host}:{env.get('MASTER_PORT') or 15_000 + serial % 15_000}"


def corrected(launch: str) -> str:
    return f"{launch} vqa {shlex.join(sys.argv[1:])}".strip()


def _under_srun(devices: int, nodes: int, env: Mapping[str, str]) -> Place:
    tasks, rank = int(env["SLURM_STEP_NUM_TASKS"]), int(env["SLURM_PROCID"])
    hosts, size = int(env.get("SLURM_STEP_NUM_NODES", 1)), devices * nodes
    layout = env.get("SLURM_STEP_TASKS_PER_NODE", "")
    even = len(set(re.sub(r"\(x\d+\)", "", layout).split(","))) == 1
    if hosts == nodes and even and tasks == size:
        local = int(env.get("SLURM_LOCALID", rank % devices))
        return Place("srun", rank, size, local, devices, False, _slurm_meeting(env))
    if hosts == nodes == tasks:
        return Place("srun", rank * devices, size, 0, devices, True, _slurm_meeting(env))
    line = corrected(f"srun --nodes={nodes} --ntasks={size} --ntasks-per-node={devices}")
    other = f"--nodes {hosts} --devices {tasks // hosts}"
    raise VqaError(
        f"srun started {tasks} tasks on {counted(hosts, 'node')}, and --nodes {nodes} "
        f"--devices {devices} asks for {size}. Ask for cores with --cpus-per-task, and run: {line}"
        + (f" (or, to use every task, add {other})" if even else "")
    )


def find_place(devices: int, nodes: int, env: Mapping[str, str] = os.environ) -> Place:
    if devices < 1 or nodes < 1:
        raise VqaError("--devices and --nodes must each be at least 1.")
    size = devices * nodes
    if "RANK" in env and "LOCAL_RANK" in env and "WORLD_SIZE" in env:
        started = int(env["WORLD_SIZE"])
        local = int(env.get("LOCAL_WORLD_SIZE", devices))
        if size not in (1, started) and (devices, nodes) != (local, 1):
            raise VqaError(
                f"The launcher started {started} processes, and --devices and --nodes ask for "
                f"{size}. Use --nodes {started // local} --devices {local}, or leave both out."
            )
        launcher = "vqa" if MEETING in env else "torchrun"
        rank, local_rank = int(env["RANK"]), int(env["LOCAL_RANK"])
        return Place(launcher, rank, started, local_rank, local, False, env.get(MEETING, "env://"))
    # A batch script has SLURM_NTASKS too, but only srun starts those tasks.
    if int(env.get("SLURM_STEP_NUM_TASKS", 1)) > 1:
        return _under_srun(devices, nodes, env)
    if nodes == 1:
        return Place("vqa" if devices > 1 else "none", 0, size, 0, devices, devices > 1)
    if "NODE_RANK" in env and "MASTER_ADDR" in env:
        meeting = f"tcp://{env['MASTER_ADDR']}:{env.get('MASTER_PORT', 29500)}"
        return Place("vqa", int(env["NODE_RANK"]) * devices, size, 0, devices, True, meeting)
    line = corrected(f"srun --nodes={nodes} --ntasks={size} --ntasks-per-node={devices}")
    raise VqaError(f"--nodes {nodes} needs srun or torchrun to start the other nodes. Run: {line}")

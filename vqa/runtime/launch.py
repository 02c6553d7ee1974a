"""Works out this process's rank in a distributed run from the variables that its launcher set."""

import os
import re
import shlex
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from vqa.common.console import format_count
from vqa.common.errors import VqaError

LOOPBACK = "127.0.0.1"
# When vqa starts worker processes itself, this variable gives them the rendezvous URL.
RENDEZVOUS_VARIABLE = "VQA_RENDEZVOUS"
TORCH_DEFAULT_PORT = 29_500
SLURM_PORTS = range(15_000, 30_000)


@dataclass(frozen=True, kw_only=True)
class ProcessLayout:
    """The position of this process among all the processes of a run."""

    launcher: Literal["none", "vqa", "torchrun", "srun"]
    rank: int = 0
    world_size: int = 1  # The number of processes on all nodes.
    local_rank: int = 0
    local_world_size: int = 1  # The number of processes on this node.
    starts_others: bool = False  # Whether this process must start the others on its node.
    rendezvous_url: str | None = None  # With None, a temporary file is used.


def _first_host(node_list: str) -> str:
    """Return the first host of a SLURM node list: "gpu03" for "gpu[03-05,07],big1"."""
    without_ranges = re.sub(r"\[(\d+)[^\]]*\]", r"\1", node_list)
    return without_ranges.split(",")[0]


def _slurm_rendezvous_url(env: Mapping[str, str]) -> str:
    """Return the TCP address at which all the tasks of an srun step connect to each other."""
    if env.get("SLURM_STEP_NUM_NODES") == "1":
        host = LOOPBACK
    elif env.get("MASTER_ADDR"):
        host = env["MASTER_ADDR"]
    else:
        host = _first_host(env.get("SLURM_STEP_NODELIST") or env.get("SLURM_NODELIST", LOOPBACK))
    # Jobs that share a node, and consecutive steps of one job, must get different ports.
    step_number = 7 * int(env.get("SLURM_JOB_ID", 0)) + int(env.get("SLURM_STEP_ID", 0))
    port = env.get("MASTER_PORT") or SLURM_PORTS[step_number % len(SLURM_PORTS)]
    return f"tcp://{host}:{port}"


def _suggest_srun_command(devices: int, nodes: int) -> str:
    """Return the user's vqa command, prefixed with an srun that starts one task for each device."""
    srun = f"srun --nodes={nodes} --ntasks={devices * nodes} --ntasks-per-node={devices}"
    return f"{srun} {shlex.join(['vqa', *sys.argv[1:]])}"


def _tasks_are_spread_evenly(env: Mapping[str, str]) -> bool:
    """Return whether srun started the same number of tasks on every node."""
    # SLURM writes "4(x2),3" for two nodes with four tasks each and one node with three.
    layout = env.get("SLURM_STEP_TASKS_PER_NODE", "")
    task_counts = re.sub(r"\(x\d+\)", "", layout).split(",")
    return len(set(task_counts)) == 1


def _place_under_srun(devices: int, nodes: int, env: Mapping[str, str]) -> ProcessLayout:
    """Return the ranks of an srun task. There must be one task for each device or for each node."""
    task_count = int(env["SLURM_STEP_NUM_TASKS"])
    task_index = int(env["SLURM_PROCID"])
    step_nodes = int(env.get("SLURM_STEP_NUM_NODES", 1))
    world_size = devices * nodes

    if step_nodes == nodes and task_count == world_size and _tasks_are_spread_evenly(env):
        return ProcessLayout(
            launcher="srun",
            rank=task_index,
            world_size=world_size,
            local_rank=int(env.get("SLURM_LOCALID", task_index % devices)),
            local_world_size=devices,
            rendezvous_url=_slurm_rendezvous_url(env),
        )
    if step_nodes == nodes and task_count == nodes:
        return ProcessLayout(
            launcher="srun",
            rank=task_index * devices,
            world_size=world_size,
            local_world_size=devices,
            starts_others=True,
            rendezvous_url=_slurm_rendezvous_url(env),
        )

    message = (
        f"srun started {task_count} tasks on {format_count(step_nodes, 'node')}, but --nodes "
        f"{nodes} --devices {devices} asks for {world_size}. Ask for cores with --cpus-per-task, "
        f"and run: {_suggest_srun_command(devices, nodes)}"
    )
    if _tasks_are_spread_evenly(env):
        matching_flags = f"--nodes {step_nodes} --devices {task_count // step_nodes}"
        message += f" (or, to use every task, add {matching_flags})"
    raise VqaError(message)


def _place_from_rank_variables(devices: int, nodes: int, env: Mapping[str, str]) -> ProcessLayout:
    """Return the ranks that torchrun, or a parent vqa process, set in RANK and WORLD_SIZE.

    Raise an error if --devices and --nodes contradict the number of processes that were started.
    """
    world_size = int(env["WORLD_SIZE"])
    local_world_size = int(env.get("LOCAL_WORLD_SIZE", devices))
    requested_size = devices * nodes
    flags_left_out = requested_size == 1
    flags_describe_this_node = nodes == 1 and devices == local_world_size
    if not (flags_left_out or flags_describe_this_node or requested_size == world_size):
        raise VqaError(
            f"The launcher started {world_size} processes, but --devices and --nodes ask for "
            f"{requested_size}. Use --nodes {world_size // local_world_size} --devices "
            f"{local_world_size}, or leave both out."
        )
    return ProcessLayout(
        launcher="vqa" if RENDEZVOUS_VARIABLE in env else "torchrun",
        rank=int(env["RANK"]),
        world_size=world_size,
        local_rank=int(env["LOCAL_RANK"]),
        local_world_size=local_world_size,
        rendezvous_url=env.get(RENDEZVOUS_VARIABLE, "env://"),
    )


def find_process_layout(
    devices: int, nodes: int, env: Mapping[str, str] = os.environ
) -> ProcessLayout:
    """Work out this process's rank from --devices, --nodes and its launcher's variables."""
    if devices < 1 or nodes < 1:
        raise VqaError("--devices and --nodes must each be at least 1.")
    if "RANK" in env and "LOCAL_RANK" in env and "WORLD_SIZE" in env:
        return _place_from_rank_variables(devices, nodes, env)
    # SLURM_NTASKS would mislead: a batch script has it too, yet runs as a single process.
    if int(env.get("SLURM_STEP_NUM_TASKS", 1)) > 1:
        return _place_under_srun(devices, nodes, env)
    if nodes == 1 and devices == 1:
        return ProcessLayout(launcher="none")
    if nodes == 1:
        return ProcessLayout(
            launcher="vqa", world_size=devices, local_world_size=devices, starts_others=True
        )
    if "NODE_RANK" in env and "MASTER_ADDR" in env:  # The user ran the command on each node.
        port = env.get("MASTER_PORT", TORCH_DEFAULT_PORT)
        return ProcessLayout(
            launcher="vqa",
            rank=int(env["NODE_RANK"]) * devices,
            world_size=devices * nodes,
            local_world_size=devices,
            starts_others=True,
            rendezvous_url=f"tcp://{env['MASTER_ADDR']}:{port}",
        )
    raise VqaError(
        f"--nodes {nodes} needs srun or torchrun to start the other nodes. Run: "
        f"{_suggest_srun_command(devices, nodes)}"
    )

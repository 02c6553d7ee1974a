"""The check of the SLURM job that this process runs in."""

import os
import shutil
from collections.abc import Iterator

from vqa.common import hardware
from vqa.workflows.doctor.finding import Finding


def check_slurm() -> Iterator[Finding]:
    """Say which training flags suit this SLURM job, and warn of idle nodes or missing scontrol."""
    job_id = os.environ.get("SLURM_JOB_ID")
    if job_id is None:
        yield Finding(
            check="slurm",
            state="ok",
            detail="This is not a SLURM job, so there is nothing to check.",
        )
        return

    task_count = int(os.environ.get("SLURM_STEP_NUM_TASKS", 1))
    node_count = int(os.environ.get("SLURM_STEP_NUM_NODES", 1))
    if task_count > 1:
        flags = f"--nodes {node_count} --devices {task_count // node_count}"
        advice = f"srun started {task_count} tasks, so train with {flags}."
    else:
        advice = "It runs one process, so use --devices N to train on N GPUs of this node."
    gpus = hardware.allotted_gpus() or "none"
    yield Finding(check="slurm", state="ok", detail=f"This is job {job_id}. {advice} GPUs: {gpus}.")

    allocated_node_count = int(os.environ.get("SLURM_JOB_NUM_NODES", 1))
    if task_count == 1 and allocated_node_count > 1:
        detail = f"The job has {allocated_node_count} nodes, but this command runs on only one."
        remedy = "To use them all, start `vqa train` with srun, and give it --nodes."
        yield Finding(check="slurm", state="warning", detail=detail, remedy=remedy)
    if not shutil.which("scontrol"):
        remedy = "Add scontrol to the PATH if you use --requeue."
        yield Finding(
            check="slurm",
            state="warning",
            detail="SLURM's scontrol is not on the PATH.",
            remedy=remedy,
        )

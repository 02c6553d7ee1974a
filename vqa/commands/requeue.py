"""`--requeue`: on SLURM's warning signal, the job saves its work and goes back into the queue."""

import os
import shutil
import signal
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import NoReturn

from vqa.common.console import say, warn
from vqa.common.errors import Stopped, VqaError
from vqa.common.process import is_first_process

# EX_TEMPFAIL. It is not 0, so that a script with `set -e` does not go on to its next command.
REQUEUED_EXIT_CODE = 75


class _TimeLimitWarning(BaseException):
    """SLURM sent SIGUSR1. As a BaseException, this passes through every `except Exception`."""


def _raise_time_limit_warning(signal_number: int, frame: FrameType | None) -> NoReturn:
    """Handle the signal by interrupting the main thread, and ignore any repeats of it."""
    signal.signal(signal_number, signal.SIG_IGN)
    raise _TimeLimitWarning


def _slurm_job_id() -> str:
    """Return this job's id as scontrol expects it, which is JOB_TASK within a job array."""
    if task_id := os.environ.get("SLURM_ARRAY_TASK_ID"):
        return f"{os.environ['SLURM_ARRAY_JOB_ID']}_{task_id}"
    return os.environ["SLURM_JOB_ID"]


def _requeue_and_exit() -> NoReturn:
    """Ask SLURM to requeue this job, and exit. Only the job's first process asks."""
    signal.signal(signal.SIGUSR1, signal.SIG_IGN)
    if not is_first_process():
        # On any other exit code, srun would kill the first process before it has requeued the job.
        raise SystemExit(0)
    job_id = _slurm_job_id()
    say(f"The work so far is saved. Requeueing job {job_id}.")
    result = subprocess.run(
        ["scontrol", "requeue", job_id], capture_output=True, text=True, check=False
    )
    if result.returncode != 0:
        raise VqaError(
            f"scontrol could not requeue job {job_id} ({result.stderr.strip()}). The work is "
            "saved: submit the job again, with `#SBATCH --requeue`."
        )
    raise SystemExit(REQUEUED_EXIT_CODE)


@contextmanager
def requeue_on_signal(enabled: bool) -> Iterator[None]:
    """If enabled, requeue the SLURM job and exit when SIGUSR1 arrives during the block.

    Most work is saved as it goes, so the signal simply interrupts it. The training loop installs
    its own handler, saves a checkpoint after the current step, and then raises `Stopped`.
    """
    if not enabled:
        yield
        return
    if "SLURM_JOB_ID" not in os.environ:
        warn("Note: --requeue has no effect outside a SLURM job.")
        yield
        return
    if not shutil.which("scontrol"):
        raise VqaError("--requeue needs SLURM's scontrol. Add it to this node's PATH.")
    previous_handler = signal.signal(signal.SIGUSR1, _raise_time_limit_warning)
    try:
        yield
    except _TimeLimitWarning:
        _requeue_and_exit()
    except Stopped as stopped:
        if stopped.signal != signal.SIGUSR1:
            raise  # The job was cancelled, and must not come back.
        _requeue_and_exit()
    finally:
        signal.signal(signal.SIGUSR1, previous_handler)

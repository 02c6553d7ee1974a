"""`--requeue`: on SLURM's warning signal, the job saves its work and goes back into the queue."""

import os
import shutil
import signal
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager

from vqa.common.console import say, warn
from vqa.common.errors import Stopped, VqaError
from vqa.common.hardware import is_first_process

REQUEUED = 75  # EX_TEMPFAIL. A script with `set -e` does not go on to its next command.


class _Warned(BaseException):
    """Not an Exception, so that no handler of one video's or one row's failure takes it."""


def _warned(number: int, frame: object) -> None:
    signal.signal(number, signal.SIG_IGN)
    raise _Warned


def _job() -> str:
    if task := os.environ.get("SLURM_ARRAY_TASK_ID"):
        return f"{os.environ['SLURM_ARRAY_JOB_ID']}_{task}"
    return os.environ["SLURM_JOB_ID"]


def _requeue() -> None:
    say(f"The work so far is saved. Requeueing job {_job()}.")
    done = subprocess.run(
        ["scontrol", "requeue", _job()], capture_output=True, text=True, check=False
    )
    if done.returncode:
        raise VqaError(
            f"scontrol could not requeue job {_job()} ({done.stderr.strip()}). The work is saved: "
            "submit the job again, with `#SBATCH --requeue`."
        )


@contextmanager
def requeueing(asked: bool) -> Iterator[None]:
    """Training catches the signal itself, to finish its step. All else is saved as it goes."""
    if asked and "SLURM_JOB_ID" not in os.environ:
        warn("Note: --requeue has no effect outside a SLURM job.")
    if not asked or "SLURM_JOB_ID" not in os.environ:
        yield
        return
    if not shutil.which("scontrol"):
        raise VqaError("--requeue needs scontrol, which is not on this node's PATH. Add it.")
    before = signal.signal(signal.SIGUSR1, _warned)
    try:
        yield
    except (_Warned, Stopped) as stop:
        if isinstance(stop, Stopped) and stop.signal != signal.SIGUSR1:
            raise  # A cancellation.
        signal.signal(signal.SIGUSR1, signal.SIG_IGN)
        if not is_first_process():
            raise SystemExit(0) from None  # Or srun would kill the one that has yet to requeue.
        _requeue()
        raise SystemExit(REQUEUED) from None
    finally:
        signal.signal(signal.SIGUSR1, before)

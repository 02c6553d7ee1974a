"""Claims let several jobs share the videos of one store, with no lock or scheduler.

A claim is a small file in the work folder. It holds its job's host name and process id, and the job
keeps touching it. Claims only save effort: if two jobs do extract the same video, the atomic rename
still keeps exactly one whole copy.
"""

import os
import shutil
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from vqa.common.files import json_digest
from vqa.stores.features import nodes
from vqa.stores.features.retries import retry_transient_errors
from vqa.stores.features.store import Store

HEARTBEAT_SECONDS = 10
STALE_CLAIM_SECONDS = 90
STALE_EMPTY_CLAIM_SECONDS = 5
STALE_STAGING_SECONDS = 3600


def _seconds_since_change(path: Path) -> float:
    """Return how long ago a file was modified, or a folder was changed or renamed."""
    status = path.stat()
    changed_at = status.st_mtime if path.is_file() else status.st_ctime  # A rename sets only ctime.
    return time.time() - changed_at


def _is_dead(pid: int) -> bool:
    """Return whether a process on this machine is known to have ended."""
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
    except psutil.AccessDenied:
        return False


def _is_abandoned(claim_file: Path) -> bool:
    """Return whether the job that made a claim has released it, died or stopped touching it."""
    try:
        age = _seconds_since_change(claim_file)
        host, _, pid = claim_file.read_text().partition(" ")
    except FileNotFoundError:
        return True
    if not pid.isdigit():  # The job has created the file, but has not written to it.
        return age > STALE_EMPTY_CLAIM_SECONDS
    if host == socket.gethostname() and _is_dead(int(pid)):
        return True
    return age > STALE_CLAIM_SECONDS


def _create_claim_file(claim_file: Path) -> bool:
    """Create a claim file that names this process. Return False if the file already exists."""
    try:
        with claim_file.open("x") as file:
            file.write(f"{socket.gethostname()} {os.getpid()}")
    except FileExistsError:
        return False
    return True


@retry_transient_errors
def _acquire(claim_file: Path) -> bool:
    """Take a claim that is free or abandoned. Return False if a live job holds it."""
    if _create_claim_file(claim_file):
        return True
    if not _is_abandoned(claim_file):
        return False
    claim_file.unlink(missing_ok=True)
    return _create_claim_file(claim_file)


@contextmanager
def claim(store: Store, name: str) -> Iterator[bool]:
    """Reserve a piece of work, such as a video, so that other jobs on the store skip it.

    Yield True and hold the claim on `name` during the block, or yield False if another job has it.
    """
    claim_file = nodes.ensure_work_folder(store.path) / f"claim-{json_digest(name)}"
    if not _acquire(claim_file):
        yield False
        return
    released = threading.Event()

    def touch_until_released() -> None:
        """Keep updating the file's time, which shows other jobs that this one is alive."""
        while not released.wait(HEARTBEAT_SECONDS):
            with suppress(OSError):
                os.utime(claim_file)

    threading.Thread(target=touch_until_released, daemon=True).start()
    try:
        yield True
    finally:
        released.set()
        with suppress(OSError):
            claim_file.unlink()


def has_live_claims(store: Store) -> bool:
    """Return whether some job is working on a video, or on a block of parses, in the store."""
    claim_files = (store.path / nodes.WORK).glob("claim-*")
    return not all(map(_is_abandoned, claim_files))


@retry_transient_errors
def sweep(store: Store) -> None:
    """Delete the claim files and staging folders that killed jobs left in the work folder."""
    work_folder = store.path / nodes.WORK
    if not work_folder.is_dir():
        return
    for path in filter(nodes.is_work_entry, work_folder.iterdir()):
        with suppress(OSError):  # Another job may be sweeping too.
            if path.is_file() and _is_abandoned(path):
                path.unlink()
            elif path.is_dir() and _seconds_since_change(path) > STALE_STAGING_SECONDS:
                shutil.rmtree(path, ignore_errors=True)

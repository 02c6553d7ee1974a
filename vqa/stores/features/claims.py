"""Hints that let jobs share work with no lock or scheduler.

A claim is a small file that its holder keeps fresh. It only saves effort: if two jobs do take
one video, the atomic rename still keeps exactly one whole copy.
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

from vqa.common.files import digest
from vqa.stores.features import nodes
from vqa.stores.features.store import Store

BEAT_SECONDS = 10
STALE_SECONDS = 90
SWEEP_SECONDS = 3600


def _age(path: Path) -> float:
    # A rename keeps the old mtime but updates ctime.
    status = path.stat()
    return time.time() - (status.st_mtime if path.is_file() else status.st_ctime)


def _abandoned(path: Path) -> bool:
    try:
        age = _age(path)
        host, _, pid = path.read_text().partition(" ")
        if not pid.isdigit():
            return age > 5  # Its holder died between creating and filling it.
        if host == socket.gethostname() and psutil.Process(int(pid)).status() == "zombie":
            return True
    except (FileNotFoundError, psutil.NoSuchProcess):
        return True
    except psutil.AccessDenied:
        pass
    return age > STALE_SECONDS


def _take(path: Path) -> bool:
    for _ in range(2):
        try:
            with path.open("x") as file:
                file.write(f"{socket.gethostname()} {os.getpid()}")
            return True
        except FileExistsError:
            if not _abandoned(path):
                return False
            path.unlink(missing_ok=True)
    return False


@contextmanager
def claim(store: Store, what: str) -> Iterator[bool]:
    """Yield True while holding the claim, or False if a live job holds it."""
    path = store.path / nodes.WORK / f"claim-{digest(what)}"
    if not nodes.retrying(lambda: _take(path)):
        yield False
        return
    released = threading.Event()

    def beat() -> None:
        while not released.wait(BEAT_SECONDS):
            with suppress(OSError):
                os.utime(path)

    threading.Thread(target=beat, daemon=True).start()
    try:
        yield True
    finally:
        released.set()
        with suppress(OSError):
            path.unlink()


def sweep(store: Store) -> None:
    """Delete what killed jobs left behind."""
    for path in nodes.retrying(lambda: list((store.path / nodes.WORK).iterdir())):
        if nodes.is_ours(path.name):
            with suppress(OSError):  # Another job may be sweeping too.
                if path.is_file() and _abandoned(path):
                    path.unlink()
                elif path.is_dir() and _age(path) > SWEEP_SECONDS:
                    shutil.rmtree(path, ignore_errors=True)

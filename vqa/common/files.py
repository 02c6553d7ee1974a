"""Files: walking, hashing, and writes that a kill or a power cut leaves whole or absent."""

import fcntl
import hashlib
import json
import os
import re
import shutil
import socket
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from vqa.common.errors import VqaError


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


_PARTIAL = re.compile(r"\.(?:([0-9a-f]{8})-(\d+)-)?[0-9a-f]{32}\.partial")
ABANDONED_SECONDS = 24 * 3600


def _host() -> str:
    return digest(socket.gethostname())[:8]


def _remove(path: Path) -> None:
    shutil.rmtree(path, ignore_errors=True) if path.is_dir() else path.unlink(missing_ok=True)


@contextmanager
def scratch_in(folder: Path) -> Iterator[Path]:
    """A path that is gone after the block, and that `clear_partials` knows after a kill."""
    scratch = folder / f".{_host()}-{os.getpid()}-{uuid.uuid4().hex}.partial"
    try:
        yield scratch
    finally:
        _remove(scratch)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path that takes the place of `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with scratch_in(path.parent) as scratch:
        yield scratch
        sync(scratch)
        scratch.replace(path)
        sync(path.parent)


def clear_partials(folder: Path, *, all_dead: bool = False) -> None:
    """Delete what killed writers left. `all_dead` is for the holder of the folder's lock."""
    import psutil

    for path in folder.glob(".*.partial"):
        if match := _PARTIAL.fullmatch(path.name):
            with suppress(OSError):
                died = match[1] == _host() and not psutil.pid_exists(int(match[2]))
                if all_dead or died or time.time() - path.stat().st_mtime > ABANDONED_SECONDS:
                    _remove(path)


@contextmanager
def sole_writer(folder: Path, refusal: str) -> Iterator[None]:
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / ".lock").open("a") as lock:
        with suppress(OSError):  # Some cluster file systems have no locks.
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise VqaError(refusal) from None
        for place in (folder, folder / "predictions", folder / "examples"):
            clear_partials(place, all_dead=True)
        yield


def write_text(path: Path, text: str) -> None:
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def write_json(path: Path, value: Any) -> None:
    with replacing(path) as scratch:
        # A file's name may hold bytes that are no UTF-8; escaped, they are still JSON.
        text = json.dumps(value, ensure_ascii=False) + "\n"
        scratch.write_text(text, encoding="utf-8", errors="backslashreplace")


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def digest(value: Any) -> str:
    """A short, stable name for a JSON value."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:20]


def _unreadable(error: OSError) -> None:
    raise VqaError(f"{error.filename} cannot be listed ({error.strerror}). Fix its permissions.")


def walk(root: Path) -> Iterator[tuple[Path, list[str], list[str]]]:
    """Each folder once, through links, without hidden entries, stores or runs."""
    seen = set()
    for folder, inner, names in os.walk(root, followlinks=True, onerror=_unreadable):
        real = os.path.realpath(folder)
        if real in seen or "zarr.json" in names or "run.json" in names:
            inner.clear()
            continue
        seen.add(real)
        inner[:] = sorted(name for name in inner if name[0] != "." and name != "__MACOSX")
        yield Path(folder), inner, sorted(name for name in names if not name.startswith("._"))

"""Atomic writes, folder locks, hashes and folder walks.

A file is written under a temporary name that ends in `.partial`, and then renamed. A kill or a
power cut therefore leaves either the whole file or none.
"""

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
from typing import NoReturn

from vqa.common.errors import VqaError

_PARTIAL_NAME = re.compile(r"\.(?:(?P<host>[0-9a-f]{8})-(?P<pid>\d+)-)?[0-9a-f]{32}\.partial")
ABANDONED_AFTER_SECONDS = 24 * 3600


def sync(path: Path) -> None:
    """Flush a file, or a folder's list of entries, to the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _host_id() -> str:
    """Return eight hex digits that identify this machine in the names of temporary files."""
    return json_digest(socket.gethostname())[:8]


def _remove_file_or_folder(path: Path) -> None:
    """Delete a file, or a folder with all that it holds. A missing path is no error."""
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)


@contextmanager
def temporary_path_in(folder: Path) -> Iterator[Path]:
    """Yield an unused temporary path in `folder`, and delete whatever is there after the block.

    The name holds the host and the process id, so that `remove_abandoned_files` can tell if
    the writer was killed.
    """
    temporary_path = folder / f".{_host_id()}-{os.getpid()}-{uuid.uuid4().hex}.partial"
    try:
        yield temporary_path
    finally:
        _remove_file_or_folder(temporary_path)


@contextmanager
def atomic_write(path: Path) -> Iterator[Path]:
    """Yield a temporary path whose file atomically replaces `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with temporary_path_in(path.parent) as temporary_path:
        yield temporary_path
        sync(temporary_path)
        temporary_path.replace(path)
        sync(path.parent)


def remove_abandoned_files(folder: Path, *, all_dead: bool = False) -> None:
    """Delete the temporary files that killed processes left in a folder.

    A file is deleted if its writer ran on this machine and has exited, or if it is a day old.
    `all_dead` deletes every temporary file, which is safe only while holding the folder's lock.
    """
    import psutil

    for path in folder.glob(".*.partial"):
        match = _PARTIAL_NAME.fullmatch(path.name)
        if not match:
            continue
        with suppress(OSError):  # Another job may delete the file first.
            writer_exited = match["host"] == _host_id() and not psutil.pid_exists(int(match["pid"]))
            age_seconds = time.time() - path.lstat().st_mtime
            if all_dead or writer_exited or age_seconds > ABANDONED_AFTER_SECONDS:
                _remove_file_or_folder(path)


@contextmanager
def lock_folder(folder: Path, refusal: str) -> Iterator[None]:
    """Lock a run's folder for the block, and delete the temporary files of earlier writers.

    If another job holds the lock, raise a VqaError at once, with `refusal` as its message.
    """
    import filelock

    folder.mkdir(parents=True, exist_ok=True)
    # The lock file stays, as it marks the folder as vqa's. A soft lock would outlive a killed job.
    lock = filelock.FileLock(folder / ".lock", preserve_lock_file=True, fallback_to_soft=False)
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout:
        raise VqaError(refusal) from None
    except PermissionError:
        raise
    except OSError:
        pass  # Some cluster file systems have no locks, so the job goes on without one.
    try:
        for written_folder in (folder, folder / "predictions", folder / "examples"):
            remove_abandoned_files(written_folder, all_dead=True)
        yield
    finally:
        lock.release()


def write_text(path: Path, text: str) -> None:
    """Write a UTF-8 text file atomically."""
    with atomic_write(path) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8")


def write_json(path: Path, value: object) -> None:
    """Write a JSON file atomically."""
    text = json.dumps(value, ensure_ascii=False) + "\n"
    with atomic_write(path) as temporary_path:
        # A file name in `value` may hold bytes that are not UTF-8. Escaped, they are valid JSON.
        temporary_path.write_text(text, encoding="utf-8", errors="backslashreplace")


def sha256(path: Path) -> str:
    """Return the SHA-256 hash of a file's content, in hex."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def json_digest(value: object) -> str:
    """Return a hash of a JSON value in 20 hex digits. The order of keys does not affect it."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:20]


def _refuse_unreadable_folder(error: OSError) -> NoReturn:
    raise VqaError(f"{error.filename} cannot be listed ({error.strerror}). Fix its permissions.")


def walk(root: Path) -> Iterator[tuple[Path, list[str], list[str]]]:
    """Yield (folder, subfolder names, file names) as `os.walk` does, sorted and following links.

    Each folder is visited once. Hidden folders, macOS's metadata, feature stores and runs are
    skipped.
    """
    visited = set()
    for folder, subfolders, file_names in os.walk(
        root, followlinks=True, onerror=_refuse_unreadable_folder
    ):
        real_path = os.path.realpath(folder)
        is_store_or_run = "zarr.json" in file_names or "run.json" in file_names
        if real_path in visited or is_store_or_run:
            subfolders.clear()  # os.walk enters only the subfolders that remain in this list.
            continue
        visited.add(real_path)
        subfolders[:] = sorted(
            name for name in subfolders if not name.startswith(".") and name != "__MACOSX"
        )
        kept_file_names = sorted(name for name in file_names if not name.startswith("._"))
        yield Path(folder), subfolders, kept_file_names

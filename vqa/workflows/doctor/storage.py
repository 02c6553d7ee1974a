"""The check of the disk that holds the store, or that will hold it."""

import os
import shutil
import time
from collections.abc import Iterator
from pathlib import Path

from vqa.common.console import format_bytes
from vqa.common.errors import PERMISSION_ADVICE
from vqa.common.files import sync, temporary_path_in
from vqa.workflows.doctor.finding import Finding

MIN_FREE_BYTES = 1e9
MAX_CLOCK_SKEW_SECONDS = 60


def _nearest_existing_folder(path: Path) -> Path:
    """Return the path if it is a folder, or else its closest ancestor that is one."""
    return next(folder for folder in (path, *path.parents) if folder.is_dir())


def _file_system_type(path: Path) -> str:
    """Return the type of the file system that holds an absolute path, such as ext4 or nfs."""
    import psutil

    all_mounts = psutil.disk_partitions(all=True)
    enclosing_mounts = [mount for mount in all_mounts if path.is_relative_to(mount.mountpoint)]
    innermost_mount = max(enclosing_mounts, key=lambda mount: len(mount.mountpoint))
    return innermost_mount.fstype


def _write_and_measure_clock_skew(folder: Path) -> float:
    """Write, flush and rename temporary files in the folder, as extraction does.

    Return the seconds by which the file system's clock differs from this machine's. Raise OSError
    if a step fails.
    """
    with temporary_path_in(folder) as written_folder, temporary_path_in(folder) as renamed_folder:
        written_folder.mkdir()
        (written_folder / "file").write_text("written")
        sync(written_folder / "file")
        written_folder.rename(renamed_folder)
        return abs((renamed_folder / "file").stat().st_mtime - time.time())


def check_store(path: Path) -> Iterator[Finding]:
    """Check that the store can be written, and that its disk has free space and a right clock."""
    from vqa.stores.features import nodes
    from vqa.stores.features.store import Store

    store = Store.find(path)
    root = path.resolve()
    if store:
        detail = f"{path} is a store in format {store.version}."
        test_folder = root / nodes.WORK
        unwritable = [name for name in store.sets() if not os.access(root / name, os.W_OK)]
    else:
        detail = f"{path} does not exist yet."
        test_folder = _nearest_existing_folder(root)
        unwritable = []
    free_bytes = shutil.disk_usage(test_folder).free
    detail += f" Its disk ({_file_system_type(root)}) has {format_bytes(free_bytes)} free."

    clock_skew = 0.0
    try:
        clock_skew = _write_and_measure_clock_skew(test_folder)
    except OSError as error:
        unwritable.append(f"{test_folder} ({error.strerror})")

    if unwritable:
        detail += f" You cannot write to {', '.join(unwritable)}."
        # A store that exists is still useful, because training only reads it.
        yield Finding(
            check="store",
            state="warning" if store else "fault",
            detail=detail,
            remedy=PERMISSION_ADVICE,
        )
    elif free_bytes < MIN_FREE_BYTES:
        yield Finding(
            check="store",
            state="fault",
            detail=detail,
            remedy="Free some space, or choose another --store.",
        )
    elif clock_skew > MAX_CLOCK_SKEW_SECONDS:
        detail += f" The disk's clock differs from this machine's by {clock_skew:.0f} s."
        remedy = "Have the clocks synchronised, or parallel jobs may extract the same videos twice."
        yield Finding(check="store", state="warning", detail=detail, remedy=remedy)
    else:
        yield Finding(check="store", state="ok", detail=f"{detail} Writing to it works.")

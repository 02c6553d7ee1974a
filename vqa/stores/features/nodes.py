"""Names, lists, publishes and removes the zarr nodes of a store that many jobs share.

A node is a folder that holds a zarr group or array. It is written in the store's work folder and
then renamed into place, so a reader sees all of it or none of it. `root` is the store's folder.
"""

import errno
import re
import shutil
import stat
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

from vqa.common.files import sync
from vqa.stores.features.node_files import METADATA, write_group
from vqa.stores.features.retries import retry_transient_errors

WORK = "work"
_WORK_ENTRY = re.compile("claim-[0-9a-f]{20}|staged-[0-9a-f]{32}")


def escape_name(name: str) -> str:
    """Return the folder name for an id, escaped if zarr or a file system would misread the id."""
    is_reserved = name.startswith(("__", ".", "%")) or name == METADATA
    if not is_reserved and "/" not in name and "\\" not in name:
        return name
    return "%" + re.sub(r"[%/\\]", lambda match: quote(match[0], safe=""), name)


def unescape_name(folder_name: str) -> str:
    """Return the id that `escape_name` turned into this folder name."""
    return unquote(folder_name[1:]) if folder_name.startswith("%") else folder_name


def children(group: Path) -> list[str]:
    """Return the sorted ids of a group's members, or an empty list if there is no such group."""
    if not group.is_dir():
        return []
    names = (entry.name for entry in group.iterdir())
    return sorted(
        unescape_name(name) for name in names if name != METADATA and not name.startswith(".")
    )


def is_work_entry(path: Path) -> bool:
    """Return whether the path is named like one of vqa's claim files or staging folders."""
    return _WORK_ENTRY.fullmatch(path.name) is not None


def is_work_folder(folder: Path) -> bool:
    """Return whether this is a folder that holds nothing but claim files and staging folders."""
    return folder.is_dir() and all(is_work_entry(entry) for entry in folder.iterdir())


def _grant_group_access(root: Path, paths: list[Path]) -> None:
    """If the store is group-writable, open these new paths to the group, whatever the umask."""
    if not root.stat().st_mode & stat.S_IWGRP:
        return
    for path in paths:
        group_permissions = stat.S_IRWXG if path.is_dir() else stat.S_IRGRP
        path.chmod(path.stat().st_mode | group_permissions)


def ensure_work_folder(root: Path) -> Path:
    """Return the store's work folder, and create it if it is missing."""
    work_folder = root / WORK
    with suppress(FileExistsError):
        work_folder.mkdir()
        _grant_group_access(root, [work_folder])
    return work_folder


@contextmanager
def _staging_path(root: Path) -> Iterator[Path]:
    """Yield an unused path in the work folder, and afterwards delete whatever is left there."""
    path = ensure_work_folder(root) / f"staged-{uuid.uuid4().hex}"
    try:
        yield path
    finally:
        if path.is_symlink():  # What it points to is not the store's to delete.
            path.unlink()
        shutil.rmtree(path, ignore_errors=True)


def remove(root: Path, target: Path) -> None:
    """Delete a node if it exists. It is renamed away first, so no reader sees a part of it."""
    if not target.exists():
        return
    with _staging_path(root) as trash, suppress(FileNotFoundError):  # Another job may be first.
        target.rename(trash)


def _rename_unless_taken(staged: Path, target: Path) -> bool:
    """Rename a folder to `target`. Return False if another node is already there."""
    try:
        staged.rename(target)
    except OSError as error:
        if error.errno in (errno.ENOTEMPTY, errno.EEXIST):
            return False
        raise
    return True


@retry_transient_errors
def publish(
    root: Path, target: Path, write: Callable[[Path], object], keep_existing: Callable[[], bool]
) -> None:
    """Have `write` fill a staging folder, flush that folder to disk, and rename it to `target`.

    A node that is already at `target` is replaced, unless `keep_existing` returns True.
    """
    with _staging_path(root) as staged:
        write(staged)
        written_paths = [*staged.rglob("*"), staged]
        _grant_group_access(root, written_paths)
        for path in written_paths:
            sync(path)
        while not _rename_unless_taken(staged, target):
            if keep_existing():
                return
            remove(root, target)
        sync(target.parent)


@retry_transient_errors
def replace_attributes(root: Path, group: Path, attributes: Mapping[str, Any]) -> None:
    """Replace a group's zarr.json atomically with one that holds these attributes.

    The group's members are not touched.
    """
    with _staging_path(root) as staged:
        write_group(staged, attributes)
        _grant_group_access(root, [staged / METADATA])
        sync(staged / METADATA)
        (staged / METADATA).replace(group / METADATA)
        sync(group)

"""A store's root folder, whose zarr.json holds the version of the store format."""

import json
from pathlib import Path

from vqa.common.errors import VqaError
from vqa.stores.features import nodes, retries
from vqa.stores.features.node_files import METADATA

FORMAT_VERSION = 3


def is_vacant(path: Path) -> bool:
    """Return whether a store can be created at `path` without touching anybody's files."""
    if not path.exists():
        return True
    if not path.is_dir():
        return False
    entries = {entry.name for entry in path.iterdir()}
    if entries == {nodes.WORK}:  # Another job has just begun to create the store.
        return nodes.is_work_folder(path / nodes.WORK)
    return not entries


def read_version(path: Path) -> int:
    """Return a store's format version. Raise VqaError if this vqa cannot read a store there."""
    try:
        metadata = json.loads(retries.read_bytes(path / METADATA))
        version = metadata["attributes"]["vqa_store_version"]
    except (FileNotFoundError, NotADirectoryError, ValueError, KeyError, TypeError):
        raise VqaError(
            f"There is no vqa store at {path}. Make one with `vqa extract`, or name another with "
            "--store."
        ) from None
    if version not in range(1, FORMAT_VERSION + 1):
        raise VqaError(
            f"{path} has store format {version}, and this vqa reads formats up to "
            f"{FORMAT_VERSION}. Upgrade vqa."
        )
    return version


def write_newest_version(path: Path) -> None:
    """Mark the folder as a store of the newest format.

    Jobs may race to do so, because each replaces the file atomically with the same content.
    """
    nodes.replace_attributes(path, path, {"vqa_store_version": FORMAT_VERSION})

"""`vqa store export`: writes a folder or an HDF5 file, which appears whole or not at all."""

import io
import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from vqa.common.errors import VqaError
from vqa.common.files import (
    atomic_write,
    remove_abandoned_files,
    sync,
    temporary_path_in,
    write_json,
)
from vqa.stores.exchange.export_contents import ExportContents
from vqa.stores.features.store import Store

# Where an export keeps each set's recipe and each video's provenance.
RECIPES_FILE = "recipes.json"
SOURCES_FILE = "sources.json"
RECIPES_ATTRIBUTE = "recipes"
SOURCES_ATTRIBUTE = "sources"


class _ErrorDeferringFile(io.FileIO):
    """A file that keeps its first write error in `error`, and does not raise it.

    The HDF5 library crashes the process after a failed write, such as on a full disk.
    """

    error: OSError | None = None

    def write(self, data: Any) -> int:
        """Write all of `data` unless a write has failed. Report all of it as written either way."""
        all_bytes = memoryview(data).cast("B")
        remaining = all_bytes
        try:
            while remaining and not self.error:
                written_count = super().write(remaining)
                remaining = remaining[written_count:]
        except OSError as error:
            self.error = error
        return len(all_bytes)

    def truncate(self, size: int | None = None) -> int:
        """Resize the file. If that fails, keep the error and report success."""
        try:
            return super().truncate(size)
        except OSError as error:
            self.error = self.error or error
            return size or 0


def _write_hdf5(out: Path, contents: ExportContents) -> None:
    """Write an export as one HDF5 file, which is renamed to `out` once it is complete."""
    import h5py

    escape_ids = contents.has_id_that_is_a_folder()  # In HDF5, an array cannot also be a group.
    with atomic_write(out) as scratch, _ErrorDeferringFile(scratch, "w+") as stream:
        try:
            with h5py.File(stream, "w") as file:
                file.attrs[RECIPES_ATTRIBUTE] = json.dumps(contents.recipes)
                for name, member in contents.read_members(escape_ids=escape_ids):
                    array = np.frombuffer(member, np.uint8) if isinstance(member, bytes) else member
                    file.create_dataset(name, data=array, compression="gzip", compression_opts=1)
                    if stream.error:
                        break
                file.attrs[SOURCES_ATTRIBUTE] = json.dumps(contents.provenance())
        finally:
            if stream.error:
                raise OSError(stream.error.errno, stream.error.strerror, str(out))


def _write_files(folder: Path, contents: ExportContents) -> None:
    """Write an export's arrays and files into a folder, and flush them to disk."""
    for name, member in contents.read_members():
        path = folder / (name if isinstance(member, bytes) else f"{name}.npy")
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("wb") as file:
            if isinstance(member, bytes):
                file.write(member)
            else:
                np.save(file, member)
            file.flush()
            os.fsync(file.fileno())
    write_json(folder / SOURCES_FILE, contents.provenance())
    write_json(folder / RECIPES_FILE, contents.recipes)
    for subfolder, _, _ in os.walk(folder):
        sync(Path(subfolder))


def _write_new_folder(out: Path, contents: ExportContents) -> None:
    """Write an export in a scratch folder, and rename that folder to `out`."""
    with temporary_path_in(out.parent) as scratch:
        _write_files(scratch, contents)
        scratch.rename(out)
        sync(out.parent)


def _fill_empty_folder(out: Path, contents: ExportContents) -> None:
    """Write an export in a scratch folder inside `out`, and then move its entries up.

    `out` cannot be replaced by a rename, because it may be a mount point.
    """
    with temporary_path_in(out) as scratch:
        _write_files(scratch, contents)
        # The folders of arrays move first, so that a JSON file never describes missing arrays.
        folders_then_files = sorted(scratch.iterdir(), key=Path.is_file)
        for entry in folders_then_files:
            entry.rename(out / entry.name)
        sync(out)


def export(
    store: Store,
    out: Path,
    features: Sequence[str],
    layout: str,
    *,
    questions: bool = False,
    quiet: bool,
) -> int:
    """Export feature sets in the layout "npy" or "hdf5". Return the number of feature arrays.

    With `questions`, the export also carries all the store's records and parses.
    """
    remove_abandoned_files(out.parent)
    remove_abandoned_files(out)
    if out.exists() and (out.is_file() or any(out.iterdir())):
        raise VqaError(f"{out} exists. Export to a new path.")
    contents = ExportContents(store, features, questions=questions, quiet=quiet)
    if layout == "hdf5":
        _write_hdf5(out, contents)
    elif out.exists():
        _fill_empty_folder(out, contents)
    else:
        _write_new_folder(out, contents)
    return len(contents.items)

"""`vqa store export`: writes features as .npy files or HDF5, which appear whole or not at all."""

import io
import json
import os
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from vqa.common.console import Progress, warn
from vqa.common.errors import VqaError
from vqa.common.files import (
    atomic_write,
    remove_abandoned_files,
    sync,
    temporary_path_in,
    write_json,
)
from vqa.stores.exchange.public_paths import provenance_without_folders, recipe_without_folders
from vqa.stores.features import ledger, nodes
from vqa.stores.features.kinds import arrays_of, content_hash
from vqa.stores.features.names import stored_record_paths
from vqa.stores.features.store import Store

# Where an export keeps each set's recipe and each video's provenance.
RECIPES_FILE = "recipes.json"
SOURCES_FILE = "sources.json"
RECIPES_ATTRIBUTE = "recipes"
SOURCES_ATTRIBUTE = "sources"


class _ExportContents:
    """The arrays, recipes and provenance that an export holds, whatever its file format."""

    def __init__(self, store: Store, features: Sequence[str], *, quiet: bool) -> None:
        """List the usable videos of these sets, and warn if any stored video is left out."""
        self.store = store
        self.quiet = quiet
        self.items = [
            (feature, video)
            for feature in features
            for video in sorted(ledger.usable_videos(store, feature))
        ]
        if not self.items:
            raise VqaError(
                f"{store.path} holds no {' or '.join(features)}. Run `vqa extract` first."
            )
        stored_count = sum(len(store.videos(feature)) for feature in features)
        if stored_count > len(self.items):
            warn(
                f"{stored_count - len(self.items):,} arrays are stale or damaged, and are left "
                "out. See `vqa store info`."
            )
        self.recipes = {name: recipe_without_folders(store.recipe(name)) for name in features}
        self._provenance: dict[str, dict[str, Any]] = {feature: {} for feature in features}

    def provenance(self) -> dict[str, dict[str, Any]]:
        """Return the provenance of the arrays that have been read, by set and then by video."""
        record_paths = set(stored_record_paths(self.store))
        return {
            feature: provenance_without_folders(by_video, record_paths)
            for feature, by_video in self._provenance.items()
        }

    def has_id_that_is_a_folder(self) -> bool:
        """Return whether one video's id, such as kitchen, is a folder of another's: kitchen/001."""
        videos = {video for _, video in self.items}
        folders = {str(folder) for video in videos for folder in PurePosixPath(video).parents}
        return not videos.isdisjoint(folders)

    def read_arrays(self, *, escape_ids: bool = False) -> Iterator[tuple[str, np.ndarray]]:
        """Yield each array with its name in the export, and note its provenance meanwhile.

        Features are named SET/VIDEO. A video's other arrays are named like SET_boxes/VIDEO.
        """
        with Progress(
            "Exporting", total=len(self.items), unit="arrays", quiet=self.quiet
        ) as progress:
            for feature, video in self.items:
                value, provenance = self.store.read_with_provenance(feature, video)
                # An import checks the arrays against this hash.
                self._provenance[feature][video] = {**provenance, "content": content_hash(value)}
                name = nodes.escape_name(video) if escape_ids else video
                for part, array in arrays_of(value).items():  # "features", "boxes" and so on
                    group = feature if part == "features" else f"{feature}_{part}"
                    yield f"{group}/{name}", array
                progress.advance()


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


def _write_hdf5(out: Path, contents: _ExportContents) -> None:
    """Write an export as one HDF5 file, which is renamed to `out` once it is complete."""
    import h5py

    escape_ids = contents.has_id_that_is_a_folder()  # In HDF5, an array cannot also be a group.
    with atomic_write(out) as scratch, _ErrorDeferringFile(scratch, "w+") as stream:
        try:
            with h5py.File(stream, "w") as file:
                file.attrs[RECIPES_ATTRIBUTE] = json.dumps(contents.recipes)
                for name, array in contents.read_arrays(escape_ids=escape_ids):
                    file.create_dataset(name, data=array, compression="gzip", compression_opts=1)
                    if stream.error:
                        break
                file.attrs[SOURCES_ATTRIBUTE] = json.dumps(contents.provenance())
        finally:
            if stream.error:
                raise OSError(stream.error.errno, stream.error.strerror, str(out))


def _write_npy_files(folder: Path, contents: _ExportContents) -> None:
    """Write an export's arrays and its two JSON files into a folder, and flush them to disk."""
    for name, array in contents.read_arrays():
        path = folder / f"{name}.npy"
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("wb") as file:
            np.save(file, array)
            file.flush()
            os.fsync(file.fileno())
    write_json(folder / SOURCES_FILE, contents.provenance())
    write_json(folder / RECIPES_FILE, contents.recipes)
    for entry in folder.iterdir():
        sync(entry)


def _write_new_folder(out: Path, contents: _ExportContents) -> None:
    """Write an export as .npy files in a scratch folder, and rename that folder to `out`."""
    with temporary_path_in(out.parent) as scratch:
        _write_npy_files(scratch, contents)
        scratch.rename(out)
        sync(out.parent)


def _fill_empty_folder(out: Path, contents: _ExportContents) -> None:
    """Write an export as .npy files in a scratch folder inside `out`, and then move them up.

    `out` cannot be replaced by a rename, because it may be a mount point.
    """
    with temporary_path_in(out) as scratch:
        _write_npy_files(scratch, contents)
        # The folders of arrays move first, so that a JSON file never describes missing arrays.
        folders_then_files = sorted(scratch.iterdir(), key=Path.is_file)
        for entry in folders_then_files:
            entry.rename(out / entry.name)
        sync(out)


def export(store: Store, out: Path, features: Sequence[str], layout: str, *, quiet: bool) -> int:
    """Export feature sets in the layout "npy" or "hdf5". Return the number of feature arrays."""
    remove_abandoned_files(out.parent)
    remove_abandoned_files(out)
    if out.exists() and (out.is_file() or any(out.iterdir())):
        raise VqaError(f"{out} exists. Export to a new path.")
    contents = _ExportContents(store, features, quiet=quiet)
    if layout == "hdf5":
        _write_hdf5(out, contents)
    elif out.exists():
        _fill_empty_folder(out, contents)
    else:
        _write_new_folder(out, contents)
    return len(contents.items)

"""`vqa store export`: features as .npy files or HDF5, which appear whole or not at all."""

import io
import json
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from vqa.common.console import Progress, warn
from vqa.common.errors import VqaError
from vqa.common.files import clear_partials, replacing, scratch_in, sync, write_json
from vqa.stores.features import ledger
from vqa.stores.features.kinds import arrays_of, content_hash
from vqa.stores.features.store import Store

RECIPES, SOURCES = "recipes", "sources"  # as JSON files, or as attributes in HDF5


class _Export:
    def __init__(self, store: Store, features: Sequence[str], *, quiet: bool) -> None:
        self.store, self.quiet = store, quiet
        self.work = [(name, v) for name in features for v in sorted(ledger.usable(store, name))]
        if not self.work:
            raise VqaError(
                f"{store.path} holds no {' or '.join(features)}. Run `vqa extract` first."
            )
        if left := sum(len(store.videos(name)) for name in features) - len(self.work):
            warn(f"{left:,} arrays are stale or damaged, and are left out. See `vqa store info`.")
        self.recipes = {name: store.recipe(name) for name in features}
        self.sources: dict[str, dict[str, Any]] = {name: {} for name in features}

    def arrays(self) -> Iterator[tuple[str, np.ndarray]]:
        """`SET/VIDEO` for the features, and `SET_PART/VIDEO` for what goes with them."""
        with Progress("Exporting", len(self.work), "arrays", quiet=self.quiet) as bar:
            for name, video in self.work:
                value, provenance = self.store.read_with_provenance(name, video)
                self.sources[name][video] = provenance | {"content": content_hash(value)}
                for part, array in arrays_of(value).items():
                    yield f"{name if part == 'features' else f'{name}_{part}'}/{video}", array
                bar.advance()


class _Deferring(io.FileIO):
    """HDF5 crashes after a write that fails, so the error is kept from it, and raised by us."""

    error: OSError | None = None

    def write(self, data: Any) -> int:
        rest = whole = memoryview(data).cast("B")
        try:
            while rest and not self.error:
                rest = rest[super().write(rest) :]
        except OSError as error:
            self.error = error
        return len(whole)

    def truncate(self, size: int | None = None) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self.error = self.error or error
            return size or 0


def _write_hdf5(out: Path, job: _Export) -> None:
    import h5py

    with replacing(out) as scratch, _Deferring(scratch, "w+") as stream:
        try:
            with h5py.File(stream, "w") as file:
                file.attrs[RECIPES] = json.dumps(job.recipes)
                for name, array in job.arrays():
                    file.create_dataset(name, data=array, compression="gzip", compression_opts=1)
                    if stream.error:
                        break
                file.attrs[SOURCES] = json.dumps(job.sources)
        finally:
            if stream.error:
                raise OSError(stream.error.errno, stream.error.strerror, str(out))


def _write_folder(out: Path, job: _Export) -> None:
    # A folder that exists may be a mount point, which nothing can be renamed onto.
    with scratch_in(out if out.exists() else out.parent) as scratch:
        for name, array in job.arrays():
            (path := scratch / f"{name}.npy").parent.mkdir(parents=True, exist_ok=True)
            with path.open("wb") as file:
                np.save(file, array)
                file.flush()
                os.fsync(file.fileno())
        write_json(scratch / f"{SOURCES}.json", job.sources)
        write_json(scratch / f"{RECIPES}.json", job.recipes)
        for entry in sorted(scratch.iterdir(), key=Path.is_file):
            sync(entry)
            if scratch.parent == out:
                entry.rename(out / entry.name)
        if scratch.parent != out:
            scratch.rename(out)
        sync(scratch.parent)


def export(store: Store, out: Path, features: Sequence[str], layout: str, *, quiet: bool) -> int:
    """The number of arrays of features written."""
    clear_partials(out.parent)
    clear_partials(out)
    if out.exists() and (out.is_file() or any(out.iterdir())):
        raise VqaError(f"{out} exists. Export to a new path.")
    job = _Export(store, features, quiet=quiet)
    (_write_hdf5 if layout == "hdf5" else _write_folder)(out, job)
    return len(job.work)

"""`vqa store export`: features as .npy files or HDF5."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from vqa.console import Progress
from vqa.errors import VqaError
from vqa.files import replacing, write_json
from vqa.stores import ledger
from vqa.stores.store import Store


def _arrays(store: Store, features: Sequence[str], quiet: bool) -> Iterator[tuple[str, str, Any]]:
    work = [(name, video) for name in features for video in sorted(ledger.usable(store, name))]
    if not work:
        raise VqaError(f"{store.path} holds no {' or '.join(features)}. Run `vqa extract` first.")
    with Progress("Exporting", len(work), "arrays", quiet=quiet) as bar:
        for feature, video in work:
            yield feature, video, store.read(feature, video)
            bar.advance()


def export(store: Store, out: Path, features: Sequence[str], layout: str, *, quiet: bool) -> int:
    """Write `FEATURE/VIDEO` for the features and `FEATURE_PART/VIDEO` for what goes with them."""
    if out.exists() and (out.is_file() or any(out.iterdir())):
        raise VqaError(f"{out} exists. Export to a new path.")
    recipes = {name: store.recipe(name) for name in features}
    count = 0

    def named() -> Iterator[tuple[str, np.ndarray]]:
        nonlocal count
        for feature, video, value in _arrays(store, features, quiet):
            count += 1
            for part, array in vars(value).items():
                group = feature if part == "features" else f"{feature}_{part}"
                yield f"{group}/{video}", array

    if layout == "hdf5":
        import h5py

        with replacing(out) as scratch, h5py.File(scratch, "w") as file:
            file.attrs["recipes"] = json.dumps(recipes)
            for name, array in named():
                file.create_dataset(name, data=array, compression="gzip", compression_opts=1)
    else:
        for name, array in named():
            with replacing(out / f"{name}.npy") as scratch, scratch.open("wb") as stream:
                np.save(stream, array)
        write_json(out / "recipes.json", recipes)
    return count

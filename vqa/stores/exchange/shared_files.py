"""The files in which this field shares features, as one lazy array a video. No pickle is read."""

import json
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np

from vqa.common.errors import VideoError, VqaError, some
from vqa.common.files import walk
from vqa.datasets.records import video_id, video_of
from vqa.stores.exchange.export import RECIPES, SOURCES
from vqa.stores.features.kinds import PARTS

MOST_BYTES = 1 << 31  # of one video, unpacked
_IDS = ("ids", "id", "video_ids", "video_id", "vids", "names")
Load = Callable[[], np.ndarray]


@dataclass(frozen=True)
class Entry:
    video: str
    file: Path
    load: Load
    parts: Mapping[str, Load] = field(default_factory=dict)  # what our own export keeps beside it


@dataclass(frozen=True)
class Shared:
    entries: list[Entry]
    recipe: dict[str, Any] | None = None  # of our own export
    sources: Mapping[str, Any] = field(default_factory=dict)


def _choose(names: Collection[str], key: str | None, where: Path, usual: str = "") -> str:
    if key is None and len(names) == 1:
        return next(iter(names))
    if (key or usual) in names:
        return key or usual
    problem = f"has no array {key}" if key else "holds several arrays" if names else "is empty"
    raise VqaError(f"{where} {problem}. Choose with --key: {some(names, 12) or 'there is none'}.")


def _check_size(count: int) -> None:
    if count > MOST_BYTES:
        raise VideoError(f"its {count / 1e9:.1f} GB are past the limit of 2 GB a video. Pool it.")


def _load_numpy(path: Path, key: str | None) -> np.ndarray:
    try:
        loaded = np.load(path, mmap_mode="r", allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            _check_size(loaded.nbytes)
            return np.array(loaded)
        with loaded:
            name = _choose(loaded.files, key, path, "features")
            _check_size(
                max(
                    member.file_size
                    for member in loaded.zip.infolist()
                    if Path(member.filename).stem == name
                )
            )
            return loaded[name]
    except (
        ValueError,
        EOFError,
        OSError,
        KeyError,
        zipfile.BadZipFile,
        zlib.error,
        TokenError,
    ) as error:
        raise VideoError(
            f"it is no whole array of numbers, and pickles are not loaded ({error!s:.120}). Save "
            "it again with numpy.save."
        ) from None


def _json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes())) if path.is_file() else {}
    except (ValueError, TypeError) as error:
        raise VqaError(f"{path} is damaged ({error}). Copy it again, or export again.") from None


def _numpy_files(root: Path) -> list[Path]:
    inside = (folder / name for folder, _, names in walk(root) for name in names)
    return [path for path in inside if path.suffix.lower() in (".npy", ".npz")]


def _from_export(root: Path, name: str) -> Shared:
    def entry(path: Path) -> Entry:
        within = path.relative_to(root / name)
        beside = {part: root / f"{name}_{part}" for part in PARTS}
        parts = {
            k: partial(_load_numpy, at / within, None) for k, at in beside.items() if at.is_dir()
        }
        video = video_id(within.with_suffix("").as_posix())
        return Entry(video, path, partial(_load_numpy, path, None), parts)

    entries = list(map(entry, _numpy_files(root / name)))
    sources = _json(root / f"{SOURCES}.json").get(name, {})
    return Shared(entries, _json(root / f"{RECIPES}.json")[name], sources)


def _from_folder(root: Path, key: str | None, name: str) -> Shared:
    if held := [one for one, recipe in _json(root / f"{RECIPES}.json").items() if recipe]:
        return _from_export(root, _choose(held, key, root, name))
    if _json((whole := root.absolute()).with_name(f"{RECIPES}.json")).get(whole.name):
        return _from_export(whole.parent, whole.name)
    files = _numpy_files(root)
    places = defaultdict(set)
    for path in files:
        places[video_of(path.stem)].add(str(path.parent))
    if several := next((found for found in places.values() if len(found) > 1), None):
        raise VqaError(
            f"The same videos are in {some(sorted(several))}. Import each of these folders under "
            "its own --name."
        )
    return Shared([Entry(video_of(p.stem), p, partial(_load_numpy, p, key)) for p in files])


def _load_hdf5(file: Any, name: str, row: int | None = None) -> np.ndarray:
    try:
        array = file[name]
        _check_size(array.nbytes // (1 if row is None else len(array)))
        if array.size and not array.id.get_storage_size():
            raise VideoError("its array was never written. Compute it again.")
        values = np.asarray(array[() if row is None else row])
        if row is not None and values.size and (values == array.fillvalue).all():
            raise VideoError("its row was never written. Compute it again.")
        return values
    except (OSError, KeyError, TypeError) as error:
        raise VideoError(f"it cannot be read ({error!s:.120}). Copy the file again.") from None


def _id(value: Any) -> str:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return video_of(value.decode(errors="replace") if isinstance(value, bytes) else str(value))


def _from_hdf5(file: Any, path: Path, key: str | None, name: str) -> Shared:
    names: list[str] = []
    file.visititems(lambda at, node: names.append(at) if hasattr(node, "dtype") else None)
    load = partial(partial, _load_hdf5, file)
    if RECIPES in file.attrs:
        recipes = {one: r for one, r in json.loads(file.attrs[RECIPES]).items() if r}
        own = _choose(recipes, key, path, name)
        beside = [part for part in PARTS if f"{own}_{part}" in file]
        videos = [at.removeprefix(f"{own}/") for at in names if at.startswith(f"{own}/")]
        entries = [
            Entry(v, path, load(f"{own}/{v}"), {p: load(f"{own}_{p}/{v}") for p in beside})
            for v in videos
        ]
        return Shared(entries, recipes[own], json.loads(file.attrs.get(SOURCES, "{}")).get(own, {}))
    if listing := next((at for at in names if at.lower() in _IDS), None):
        ids = list(map(_id, file[listing][()].ravel().tolist()))
        own = _choose([at for at in names if at != listing and file[at].ndim > 1], key, path)
        if len(file[own]) != len(ids):
            raise VqaError(
                f"{path} has {len(ids):,} ids for {len(file[own]):,} rows of {own}. Mend it."
            )
        return Shared([Entry(video, path, load(own, row)) for row, video in enumerate(ids)])
    if not any("/" in at for at in names):
        return Shared([Entry(_id(at), path, load(at)) for at in names])
    # Either KEY/VIDEO or VIDEO/KEY: there are more videos than keys.
    pairs = [at.rpartition("/")[::2] for at in names if "/" in at]
    groups, leaves = ({pair[side] for pair in pairs} for side in (0, 1))
    side = int(key in leaves if key in groups | leaves else len(leaves) < len(groups))
    own = _choose(sorted(leaves if side else groups), key, path)
    chosen = [pair for pair in pairs if pair[side] == own]
    return Shared([Entry(_id(pair[1 - side]), path, load("/".join(pair))) for pair in chosen])


@contextmanager
def opened(path: Path, key: str | None, name: str) -> Iterator[Shared]:
    """`key` chooses among several arrays a video; among an export's sets, `name` may too."""
    import h5py

    if path.is_dir():
        yield _from_folder(path, key, name)
    elif path.is_file() and h5py.is_hdf5(path):
        try:
            file = h5py.File(path, "r")
            shared = _from_hdf5(file, path, key, name)
        except (OSError, RuntimeError, ValueError) as error:
            raise VqaError(f"{path} is damaged ({error!s:.120}). Copy it again.") from None
        with file:
            yield shared
    else:
        problem = "is neither" if path.exists() else "does not exist"
        raise VqaError(f"Give a folder of .npy or .npz files, or an HDF5 file. {path} {problem}.")

"""Zarr nodes on a shared file system: written aside and renamed, read with every check.

An array is one zstd chunk with a crc32c. Zarr's own reader takes a missing chunk for zeros, so
reading decodes the chunk here.
"""

import errno
import json
import re
import shutil
import stat
import time
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote, unquote

import google_crc32c
import numpy as np

from vqa.common.errors import DamageError
from vqa.common.files import digest, sync

METADATA = "zarr.json"
WORK = "work"
_PASSING = {errno.EIO, errno.ESTALE, errno.EAGAIN, errno.EBUSY, errno.ETIMEDOUT}
RETRY_SECONDS = (0.2, 1.0, 4.0)
T = TypeVar("T")


def key_of(name: str) -> str:
    """The node name for an id: the id itself, unless zarr or a file system would misread it."""
    if name.startswith(("__", ".", "%")) or name == METADATA or "/" in name or "\\" in name:
        return "%" + "".join(quote(c, safe="") if c in "%/\\" else c for c in name)
    return name


def name_of(key: str) -> str:
    return unquote(key[1:]) if key.startswith("%") else key


def children(group: Path) -> list[str]:
    if not group.is_dir():
        return []
    keys = (entry.name for entry in group.iterdir())
    return sorted(name_of(key) for key in keys if key != METADATA and not key.startswith("."))


def retrying(action: Callable[[], T]) -> T:
    """Outlast the errors that network file systems raise for a moment."""
    for pause in RETRY_SECONDS:
        try:
            return action()
        except OSError as error:
            if error.errno not in _PASSING:
                raise
            time.sleep(pause)
    return action()


def _sealed(attributes: Mapping[str, Any]) -> dict[str, Any]:
    """Zarr checksums chunks only, and timestamps, boxes and recipes live in attributes."""
    return {**attributes, "checksum": digest(attributes)}


def write_group(folder: Path, attributes: Mapping[str, Any]) -> None:
    folder.mkdir(exist_ok=True)
    metadata = {"zarr_format": 3, "node_type": "group", "attributes": _sealed(attributes)}
    (folder / METADATA).write_text(json.dumps(metadata))


def write_array(folder: Path, data: np.ndarray, attributes: Mapping[str, Any]) -> None:
    import zarr
    from zarr.codecs import Crc32cCodec, ZstdCodec

    array = zarr.create_array(
        zarr.storage.LocalStore(folder),
        shape=data.shape,
        chunks=tuple(max(1, side) for side in data.shape),
        dtype=str if data.dtype == object else data.dtype,
        compressors=[ZstdCodec(level=1), Crc32cCodec()],
        chunk_key_encoding={"name": "default", "separator": "."},
        attributes=_sealed(attributes),
        config={"write_empty_chunks": True},
    )
    array[...] = data


def _metadata(folder: Path) -> dict[str, Any]:
    try:
        metadata: dict[str, Any] = json.loads(retrying((folder / METADATA).read_bytes))
        sealed = metadata["attributes"].pop("checksum") == digest(metadata["attributes"])
    except (FileNotFoundError, NotADirectoryError):
        raise DamageError(f"{METADATA} is missing") from None
    except (ValueError, KeyError, TypeError, AttributeError):
        raise DamageError(f"{METADATA} is unreadable") from None
    if not sealed:
        raise DamageError(f"{METADATA} fails its checksum")
    return metadata


def read_attributes(folder: Path) -> dict[str, Any]:
    return dict(_metadata(folder)["attributes"])


def describe(folder: Path) -> dict[str, Any]:
    """A node's attributes, with an array's `shape` if its chunk is there."""
    metadata = _metadata(folder)
    if not isinstance(shape := metadata.get("shape"), list):
        return dict(metadata["attributes"])
    if not chunk_file(folder, len(shape)).exists():
        raise DamageError("its chunk is missing")
    return {**metadata["attributes"], "shape": shape}


def chunk_file(folder: Path, dimensions: int) -> Path:
    return folder / ("c" + ".0" * dimensions)


def read_array(folder: Path) -> tuple[np.ndarray, dict[str, Any]]:
    from numcodecs import VLenUTF8, zstd

    metadata = _metadata(folder)
    try:
        shape, text = metadata["shape"], metadata["data_type"] == "string"
        dtype = np.dtype(object if text else metadata["data_type"])
        if 0 in shape and not chunk_file(folder, len(shape)).exists():
            return np.empty(shape, dtype), metadata["attributes"]
        chunk = retrying(chunk_file(folder, len(shape)).read_bytes)
        body = chunk[:-4]
        if not body or google_crc32c.value(body) != int.from_bytes(chunk[-4:], "little"):
            raise DamageError("its chunk fails its checksum")
        if text:
            data = VLenUTF8().decode(zstd.decompress(body))
        else:
            data = np.frombuffer(zstd.decompress(body), dtype).copy()
        return data.reshape(shape), metadata["attributes"]
    except FileNotFoundError:
        raise DamageError("its chunk is missing") from None
    except (ValueError, KeyError, TypeError, SyntaxError):
        raise DamageError(f"{METADATA} does not describe its chunk") from None


def is_ours(name: str) -> bool:
    """Whether an entry of the work folder is a claim or a staging folder of ours."""
    return bool(re.fullmatch("claim-[0-9a-f]{20}|staged-[0-9a-f]{32}", name))


def is_our_work(folder: Path) -> bool:
    return folder.is_dir() and all(is_ours(entry.name) for entry in folder.iterdir())


def _share(root: Path, paths: list[Path]) -> None:
    """A store that a group may write stays so, whatever each member's umask."""
    for path in paths if root.stat().st_mode & stat.S_IWGRP else ():
        path.chmod(path.stat().st_mode | (stat.S_IRWXG if path.is_dir() else stat.S_IRGRP))


def ensure_work(root: Path) -> None:
    with suppress(FileExistsError):
        (root / WORK).mkdir(parents=True)
        _share(root, [root / WORK])


@contextmanager
def _staging(root: Path) -> Iterator[Path]:
    folder = root / WORK / f"staged-{uuid.uuid4().hex}"
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def remove(root: Path, target: Path) -> None:
    """Take a node out in one step, so that no reader sees part of it."""
    with _staging(root) as trash:
        try:
            target.rename(trash)
        except FileNotFoundError:
            return


def publish(
    root: Path, target: Path, write: Callable[[Path], object], keep: Callable[[], bool]
) -> None:
    """Write a node aside, flush it, and rename it to `target`.

    If `target` is taken, `keep` says whether what is there should stay.
    """

    def attempt() -> None:
        with _staging(root) as staged:
            write(staged)
            _share(root, paths := [*staged.rglob("*"), staged])
            for path in paths:
                sync(path)
            while True:
                try:
                    staged.rename(target)
                except OSError as error:
                    if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):
                        raise
                    if keep():
                        return None
                    remove(root, target)
                else:
                    return sync(target.parent)

    retrying(attempt)


def intact(folder: Path) -> bool:
    try:
        read_attributes(folder)
    except DamageError:
        return False
    return True


def ensure_group(root: Path, target: Path, attributes: Mapping[str, Any] | None = None) -> None:
    """Create a group unless it exists; of several racing creators, one wins."""
    if not target.is_dir():
        publish(root, target, lambda folder: write_group(folder, attributes or {}), lambda: True)
    elif not intact(target):
        restore_metadata(root, target, attributes or {})


def restore_metadata(root: Path, group: Path, attributes: Mapping[str, Any]) -> None:
    """Write a group's metadata without touching its members."""

    def attempt() -> None:
        with _staging(root) as staged:
            write_group(staged, attributes)
            _share(root, [staged / METADATA])
            sync(staged / METADATA)
            (staged / METADATA).replace(group / METADATA)

    retrying(attempt)

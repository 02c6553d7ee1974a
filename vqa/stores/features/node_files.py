"""Writes the files of one zarr node (a group or an array), and reads them through checksums.

An array is one zstd chunk with a crc32c. Zarr's own reader takes a missing chunk for zeros, so
this module decodes the chunk itself.
"""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import google_crc32c
import numpy as np

from vqa.common.errors import DamageError
from vqa.common.files import json_digest
from vqa.stores.features import retries

METADATA = "zarr.json"
_CRC_BYTES = 4  # at the end of each chunk


class StoredArray(NamedTuple):
    data: np.ndarray
    attributes: dict[str, Any]


def _with_checksum(attributes: Mapping[str, Any]) -> dict[str, Any]:
    """Return the attributes with their checksum added, since zarr only checksums chunks."""
    return {**attributes, "checksum": json_digest(attributes)}


def write_group(folder: Path, attributes: Mapping[str, Any]) -> None:
    """Make `folder` a zarr group with these attributes. The write is not atomic."""
    folder.mkdir(exist_ok=True)
    metadata = {"zarr_format": 3, "node_type": "group", "attributes": _with_checksum(attributes)}
    (folder / METADATA).write_text(json.dumps(metadata))


def write_array(folder: Path, data: np.ndarray, attributes: Mapping[str, Any]) -> None:
    """Write `data` to `folder` as a zarr array of one chunk. The write is not atomic."""
    import zarr
    from zarr.codecs import Crc32cCodec, ZstdCodec

    array = zarr.create_array(
        zarr.storage.LocalStore(folder),
        shape=data.shape,
        chunks=tuple(max(1, side) for side in data.shape),
        dtype=str if data.dtype == object else data.dtype,
        compressors=[ZstdCodec(level=1), Crc32cCodec()],
        chunk_key_encoding={"name": "default", "separator": "."},
        attributes=_with_checksum(attributes),
        config={"write_empty_chunks": True},
    )
    array[...] = data


def _read_metadata(folder: Path) -> dict[str, Any]:
    """Read a node's zarr.json, and raise DamageError unless its attributes match their checksum."""
    try:
        metadata: dict[str, Any] = json.loads(retries.read_bytes(folder / METADATA))
        stored_checksum = metadata["attributes"].pop("checksum")
    except (FileNotFoundError, NotADirectoryError):
        raise DamageError(f"{METADATA} is missing") from None
    except (ValueError, KeyError, TypeError, AttributeError):
        raise DamageError(f"{METADATA} is unreadable") from None
    if stored_checksum != json_digest(metadata["attributes"]):
        raise DamageError(f"{METADATA} fails its checksum")
    return metadata


def read_attributes(folder: Path) -> dict[str, Any]:
    """Return a node's attributes. Raise DamageError if they are missing or damaged."""
    return _read_metadata(folder)["attributes"]


def has_intact_attributes(folder: Path) -> bool:
    """Return whether the node exists and its attributes match their checksum."""
    try:
        read_attributes(folder)
    except DamageError:
        return False
    return True


def _chunk_file(folder: Path, dimensions: int) -> Path:
    """Return the path of an array's only chunk, such as c.0.0 for two dimensions."""
    return folder / ("c" + ".0" * dimensions)


def read_attributes_and_shape(folder: Path) -> dict[str, Any]:
    """Return a node's attributes, with `shape` added if the node is an array.

    An array's chunk is not read, but DamageError is raised if the chunk's file is missing.
    """
    metadata = _read_metadata(folder)
    shape = metadata.get("shape")
    if not isinstance(shape, list):
        return metadata["attributes"]
    if 0 not in shape and not _chunk_file(folder, len(shape)).exists():
        raise DamageError("its chunk is missing")
    return {**metadata["attributes"], "shape": shape}


def _decode_chunk(chunk: bytes, dtype: np.dtype) -> np.ndarray:
    """Check a chunk's crc32c, and decompress the chunk into a flat array."""
    from numcodecs import VLenUTF8, zstd

    compressed = chunk[:-_CRC_BYTES]
    stored_crc = int.from_bytes(chunk[-_CRC_BYTES:], "little")
    if not compressed or google_crc32c.value(compressed) != stored_crc:
        raise DamageError("its chunk fails its checksum")
    if dtype.hasobject:
        return VLenUTF8().decode(zstd.decompress(compressed))
    return np.frombuffer(zstd.decompress(compressed), dtype).copy()


def read_array(folder: Path) -> StoredArray:
    """Read an array and its attributes. Raise DamageError if either is missing or damaged."""
    metadata = _read_metadata(folder)
    try:
        shape = metadata["shape"]
        holds_text = metadata["data_type"] == "string"
        dtype = np.dtype(object if holds_text else metadata["data_type"])
        chunk_file = _chunk_file(folder, len(shape))
        if 0 in shape and not chunk_file.exists():  # Zarr writes no chunk for an empty array.
            return StoredArray(np.empty(shape, dtype), metadata["attributes"])
        data = _decode_chunk(retries.read_bytes(chunk_file), dtype)
        return StoredArray(data.reshape(shape), metadata["attributes"])
    except FileNotFoundError:
        raise DamageError("its chunk is missing") from None
    except (ValueError, KeyError, TypeError, SyntaxError):
        raise DamageError(f"{METADATA} does not describe its chunk") from None

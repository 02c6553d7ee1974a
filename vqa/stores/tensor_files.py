"""Safetensors files with a little JSON metadata, written atomically and read through a checksum."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import google_crc32c
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from vqa.common.errors import DamageError, VqaError
from vqa.common.files import atomic_write, json_digest
from vqa.stores import migrations

_BYTES_COPIED_AT_ONCE = 1 << 22


def _crc32c(tensor: Tensor) -> int:
    """Return the crc32c of a tensor's bytes. It works in pieces, so as not to copy them all."""
    data = tensor.reshape(-1).view(torch.uint8).numpy()
    crc = 0
    for start in range(0, len(data), _BYTES_COPIED_AT_ONCE):
        crc = google_crc32c.extend(crc, data[start : start + _BYTES_COPIED_AT_ONCE].tobytes())
    return crc


def _checksum(tensors: Mapping[str, Tensor], metadata_json: str) -> str:
    """Return a digest of the metadata, and of each tensor's name, type, shape and bytes."""
    summaries = {
        name: [str(tensor.dtype), list(tensor.shape), _crc32c(tensor)]
        for name, tensor in tensors.items()
    }
    return json_digest([summaries, metadata_json])


def _untied_on_cpu(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Return contiguous CPU tensors that share no memory, as safetensors refuses tied weights."""
    untied = {}
    used_storages = set()
    for name, tensor in tensors.items():
        on_cpu = tensor.detach().cpu().contiguous()
        storage = on_cpu.untyped_storage().data_ptr()
        untied[name] = on_cpu.clone() if storage in used_storages else on_cpu
        used_storages.add(storage)
    return untied


def write(path: Path, tensors: Mapping[str, Tensor], metadata: Mapping[str, Any]) -> None:
    """Save tensors and JSON metadata atomically, with a checksum of both."""
    tensors = _untied_on_cpu(tensors)
    # "checked" tells a reader to expect a checksum, even if that key is damaged.
    metadata_json = json.dumps({**metadata, "checked": True})
    header = {"vqa": metadata_json, "checksum": _checksum(tensors, metadata_json)}
    with atomic_write(path) as scratch:
        # safetensors makes its file private, so find the permissions of an ordinary new file.
        scratch.touch()
        usual_permissions = scratch.stat().st_mode
        try:
            save_file(tensors, scratch, header)
        except SafetensorError as error:
            raise VqaError(
                f"{path} could not be saved ({error}). Free some space and rerun."
            ) from None
        scratch.chmod(usual_permissions)


def read(path: Path, remedy: str) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """Return a file's tensors, which are memory-mapped, and its metadata.

    Raise DamageError, with `remedy` in its message, if the file is missing or damaged.
    """
    try:
        with safe_open(path, "pt") as file:
            header = file.metadata()
            names = file.keys()
            tensors = {name: file.get_tensor(name) for name in names}
        metadata = json.loads(header["vqa"])
        has_checksum = migrations.tensor_file_has_checksum(header, metadata)
        if has_checksum and header.get("checksum") != _checksum(tensors, header["vqa"]):
            raise ValueError("it fails its checksum")
    except (SafetensorError, FileNotFoundError, ValueError, KeyError, TypeError) as error:
        raise DamageError(str(error), f"{path} is missing or damaged ({error}). {remedy}") from None
    return tensors, metadata

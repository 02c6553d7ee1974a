"""Tensors with a few facts, as a safetensors file that is written whole and read with a check."""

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
from vqa.common.files import digest, replacing
from vqa.stores import migrations

_PIECE = 1 << 22


def _checksum(tensors: Mapping[str, Tensor], facts: str) -> str:
    parts = {}
    for name, tensor in tensors.items():
        data, crc = tensor.reshape(-1).view(torch.uint8).numpy(), 0
        for start in range(0, len(data), _PIECE):
            crc = google_crc32c.extend(crc, data[start : start + _PIECE].tobytes())
        parts[name] = [str(tensor.dtype), list(tensor.shape), crc]
    return digest([parts, facts])


def write(path: Path, tensors: Mapping[str, Tensor], facts: Mapping[str, Any]) -> None:
    plain, storages = {}, set()
    for name, tensor in tensors.items():
        value = tensor.detach().cpu().contiguous()
        # safetensors refuses tied weights.
        plain[name] = value.clone() if value.untyped_storage().data_ptr() in storages else value
        storages.add(value.untyped_storage().data_ptr())
    text = json.dumps({**facts, "checked": True})
    with replacing(path) as scratch:
        scratch.touch()
        mode = scratch.stat().st_mode  # safetensors would leave it unreadable to colleagues.
        try:
            save_file(plain, scratch, {"vqa": text, "checksum": _checksum(plain, text)})
        except SafetensorError as error:
            raise VqaError(
                f"{path} could not be saved ({error}). Free some space and rerun."
            ) from None
        scratch.chmod(mode)


def read(path: Path, remedy: str) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """The tensors are mapped from the file."""
    try:
        with safe_open(path, "pt") as file:
            names, metadata = file.keys(), file.metadata()
            tensors = {name: file.get_tensor(name) for name in names}
        facts = json.loads(metadata["vqa"])
        checked = migrations.tensor_file_has_checksum(metadata, facts)
        if checked and metadata.get("checksum") != _checksum(tensors, metadata["vqa"]):
            raise ValueError("it fails its checksum")
    except (SafetensorError, FileNotFoundError, ValueError, KeyError, TypeError) as error:
        raise DamageError(str(error), f"{path} is missing or damaged ({error}). {remedy}") from None
    return tensors, facts

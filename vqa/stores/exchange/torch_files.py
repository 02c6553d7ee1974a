"""Reads the tensors of a .pt or .pth file, without running any code that the file holds."""

import warnings
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch

from vqa.common.errors import VideoError
from vqa.stores.exchange.array_files import UNNAMED, ArrayFile
from vqa.stores.exchange.sources import check_size

MAX_ARRAYS = 2_000_000  # A small file can name one dict many times over.


def _load_tensors_only(path: Path) -> object:
    """Return a file's tensors, in their dicts and lists. Raise VideoError if it holds more."""
    try:
        with warnings.catch_warnings(action="ignore"):  # They are about the pickle's protocol.
            can_be_mapped = zipfile.is_zipfile(path)
            return torch.load(path, map_location="cpu", weights_only=True, mmap=can_be_mapped)
    except Exception as error:  # torch raises errors of many types for a damaged file.
        raise VideoError(
            f"it is damaged, or holds more than tensors ({type(error).__name__}), and pickles are "
            "not loaded. Save tensors alone with torch.save, or arrays with numpy.save."
        ) from None


def _is_list_of(value: object, types: type | tuple[type, ...]) -> bool:
    return isinstance(value, list | tuple) and all(isinstance(item, types) for item in value)


def _to_numpy(tensor: torch.Tensor) -> np.ndarray:
    """Copy a tensor into an array. Raise VideoError if it is too large, or is not dense."""
    check_size(tensor.numel() * tensor.element_size())
    try:
        if tensor.dtype == torch.bfloat16:  # numpy has no such type.
            tensor = tensor.float()
        return np.array(tensor.detach().numpy())
    except (TypeError, RuntimeError) as error:
        raise VideoError(f"it is no dense tensor ({error!s:.120}). Save it as one.") from None


class TorchFile(ArrayFile):
    """A file with a tensor, a list of them, or a dict of those, which may hold further dicts."""

    def __init__(self, path: Path) -> None:
        """Load the file, and name each tensor or list in it: OUTER/INNER in a nested dict."""
        content = _load_tensors_only(path)
        self._values: dict[str, Any] = {}
        members = content if isinstance(content, Mapping) else {UNNAMED: content}
        for name, value in members.items():
            if isinstance(value, Mapping):
                for inner_name, inner_value in value.items():
                    self._add(f"{name}/{inner_name}", inner_value)
            else:
                self._add(str(name), value)
        self.names = list(self._values)

    def _add(self, name: str, value: object) -> None:
        """Keep a value if it is an array of some form, and not a setting such as a name."""
        if isinstance(value, torch.Tensor | list | tuple):
            self._values[name] = value
        if len(self._values) > MAX_ARRAYS:
            raise VideoError(f"it holds over {MAX_ARRAYS:,} tensors. Split it into several files.")

    def shape(self, name: str) -> tuple[int, ...]:
        """Return the shape of a named tensor. A list counts as its items stacked."""
        value = self._values[name]
        if isinstance(value, torch.Tensor):
            return tuple(value.shape)
        if value and isinstance(value[0], torch.Tensor):
            return (len(value), *value[0].shape)
        return (len(value),)

    def load(self, name: str, row: int | None = None) -> np.ndarray:
        """Read a named tensor or list, or one row of it, as a numpy array."""
        value = self._values[name] if row is None else self._values[name][row]
        if isinstance(value, torch.Tensor):
            return _to_numpy(value)
        if _is_list_of(value, (str, int, float)):  # ids or times
            return np.array(value)
        if _is_list_of(value, torch.Tensor) and len({item.shape for item in value}) == 1:
            check_size(len(value) * value[0].numel() * value[0].element_size())
            return np.stack([_to_numpy(item) for item in value])
        raise VideoError("it is no tensor, or list of tensors of one shape. Save it as one.")

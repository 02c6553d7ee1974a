"""Files that hold named arrays, and how numpy's are read. No pickle is ever loaded."""

import zipfile
import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from tokenize import TokenError

import numpy as np

from vqa.common.errors import VideoError
from vqa.stores.exchange.sources import check_size

NUMPY_SUFFIXES = (".npy", ".npz")
TORCH_SUFFIXES = (".pt", ".pth")
UNNAMED = "features"  # the name of the array in a file that holds just one, without a name

# What numpy raises for a file that is cut short, is damaged or holds a pickle.
_NUMPY_ERRORS = (
    ValueError,
    EOFError,
    OSError,
    KeyError,
    zipfile.BadZipFile,
    zlib.error,
    TokenError,
)


class ArrayFile(ABC):
    """An open file of arrays. The name of an array in a group has a slash, as in "rgb/kite".

    Its methods raise VideoError for an array that cannot be read.
    """

    names: list[str]

    @abstractmethod
    def shape(self, name: str) -> tuple[int, ...]:
        """Return the shape of an array."""

    @abstractmethod
    def load(self, name: str, row: int | None = None) -> np.ndarray:
        """Read an array, or one row of it."""


@contextmanager
def _explaining_numpy_errors() -> Iterator[None]:
    """Turn numpy's errors for a damaged or pickled file into a VideoError with a remedy."""
    try:
        yield
    except _NUMPY_ERRORS as error:
        raise VideoError(
            f"it is not a complete array of numbers, and pickles are not loaded ({error!s:.120}). "
            "Save it again with numpy.save."
        ) from None


class _NpyFile(ArrayFile):
    """An .npy file, which is mapped into memory."""

    def __init__(self, array: np.ndarray) -> None:
        self.names = [UNNAMED]
        self._array = array

    def shape(self, name: str) -> tuple[int, ...]:
        return self._array.shape

    def load(self, name: str, row: int | None = None) -> np.ndarray:
        """Copy the file's only array, or one row of it, into memory. `name` is not needed."""
        values = self._array if row is None else self._array[row]
        check_size(values.nbytes)
        return np.array(values)


class _NpzFile(ArrayFile):
    """An .npz file, whose arrays can only be read whole."""

    def __init__(self, archive: np.lib.npyio.NpzFile) -> None:
        """List the archive's arrays and their uncompressed sizes, without reading them."""
        assert archive.zip is not None
        self.names = archive.files
        self._archive = archive
        self._bytes_by_name = {
            member.filename.removesuffix(".npy"): member.file_size
            for member in archive.zip.infolist()
        }
        # A table of features and a table of times are each read once for all their rows.
        self._read = lru_cache(maxsize=2)(self._read_whole)

    def _read_whole(self, name: str) -> np.ndarray:
        """Read one array of the archive, unless it is too large to load."""
        check_size(self._bytes_by_name[name])
        with _explaining_numpy_errors():
            return np.asarray(self._archive[name])

    def shape(self, name: str) -> tuple[int, ...]:
        return self._read(name).shape

    def load(self, name: str, row: int | None = None) -> np.ndarray:
        return self._read_whole(name) if row is None else np.asarray(self._read(name)[row])


@contextmanager
def open_array_file(path: Path) -> Iterator[ArrayFile]:
    """Open a numpy or torch file for the block. Raise VideoError if it cannot be read."""
    if path.suffix.lower() in TORCH_SUFFIXES:
        from vqa.stores.exchange.torch_files import TorchFile

        yield TorchFile(path)
        return
    with _explaining_numpy_errors():
        opened = np.load(path, mmap_mode="r", allow_pickle=False)
    if isinstance(opened, np.ndarray):
        yield _NpyFile(opened)
        return
    with opened:
        yield _NpzFile(opened)

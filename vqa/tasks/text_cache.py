"""A folder that keeps a frozen network's states for each text once, for any number of jobs.

Each file is a block of texts that were encoded together, and never changes. It lists its texts'
keys, so a job finds any text whichever job encoded it, and with whichever other texts.
"""

import hashlib
from array import array
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from vqa.common.errors import DamageError, VqaError
from vqa.common.files import remove_abandoned_files
from vqa.stores import tensor_files

_KEY_BYTES = 16


def text_key(token_ids: Sequence[int]) -> bytes:
    """Return the hash under which a text is stored."""
    return hashlib.blake2b(array("q", token_ids), digest_size=_KEY_BYTES).digest()


class Location(NamedTuple):
    """The rows of a block that hold one text's states."""

    block_states: Tensor  # (rows, C) float16, mapped from the block's file
    start: int
    end: int


class TextCache:
    """Reads and adds the blocks in one folder."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.locations: dict[bytes, Location] = {}  # of the texts in the blocks read so far

    def load(self, keys: Collection[bytes]) -> None:
        """Find the texts with these hashes in the cache's files, and add them to `locations`.

        A file that holds none of them is not loaded.
        """
        missing_keys = {key for key in keys if key not in self.locations}
        for path in sorted(self.folder.glob("*.safetensors")):
            if not missing_keys:
                return
            # The texts of a damaged block stay missing, and so are encoded again.
            with suppress(DamageError, SafetensorError, OSError):
                block_keys = _read_keys(path)
                if not missing_keys.isdisjoint(block_keys):
                    self._load_block(path)
                    missing_keys.difference_update(block_keys)

    def _load_block(self, path: Path) -> None:
        """Read one cache file, and record in `locations` which rows hold each text's states."""
        tensors, _ = tensor_files.read(path, "Run the same command again.")
        # "states" has all texts' rows, one text after another. "ends" says where each text ends.
        start = 0
        for key, end in zip(_split_keys(tensors["keys"]), tensors["ends"].tolist(), strict=True):
            self.locations.setdefault(
                key, Location(block_states=tensors["states"], start=start, end=end)
            )
            start = end

    def add(self, keys: Sequence[bytes], states: Sequence[Tensor]) -> None:
        """Store the states (rows, C) of these texts as a new block, and add them to `locations`."""
        joined_keys = b"".join(keys)
        path = self.folder / f"{hashlib.sha256(joined_keys).hexdigest()[:20]}.safetensors"
        tensors = {
            "keys": torch.frombuffer(bytearray(joined_keys), dtype=torch.uint8),
            "states": torch.cat(list(states)),
            "ends": torch.tensor([len(rows) for rows in states]).cumsum(0),
        }
        try:
            tensor_files.write(path, tensors, {})
        except OSError as error:
            raise VqaError(
                f"{self.folder} cannot be written ({error.strerror}). Set VQA_CACHE to a writable "
                "folder."
            ) from None
        self._load_block(path)  # Reading maps the file, so the states need not stay in memory.

    @contextmanager
    def lock(self, wait: bool) -> Iterator[bool]:
        """Keep other jobs from adding blocks. Unless `wait`, yield False if one is doing so now."""
        import filelock

        is_our_turn = True
        with ExitStack() as held:
            try:
                self.folder.mkdir(parents=True, exist_ok=True)
                # A soft lock would outlive a killed job.
                lock = filelock.FileLock(self.folder / ".lock", fallback_to_soft=False)
                held.enter_context(lock.acquire(blocking=wait))
            except filelock.Timeout:
                is_our_turn = False
            except OSError:
                pass  # Some file systems have no locks. At worst, a text is then stored twice.
            remove_abandoned_files(self.folder)
            yield is_our_turn


def _read_keys(path: Path) -> list[bytes]:
    """Return the keys of a block's texts, without reading their states."""
    with safe_open(path, "pt") as file:
        return _split_keys(file.get_tensor("keys"))


def _split_keys(keys: Tensor) -> list[bytes]:
    joined = keys.numpy().tobytes()
    return [joined[start : start + _KEY_BYTES] for start in range(0, len(joined), _KEY_BYTES)]

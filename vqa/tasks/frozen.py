"""Pretrained networks that do not learn, and a disk cache of their outputs for each text."""

import os
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor

from vqa.common.console import Progress, working
from vqa.common.errors import DamageError, VqaError
from vqa.common.files import json_digest, remove_abandoned_files
from vqa.common.process import is_first_process
from vqa.pretrained import folders, hub
from vqa.pretrained import models as pretrained
from vqa.stores import tensor_files

TEXTS_PER_BLOCK = 1024  # Each block is one file of the cache.
TOKENS_PER_BATCH = {"cpu": 1024, "cuda": 32_768}
TokenIds = tuple[int, ...]
TextNetwork = Callable[[Tensor], Tensor]  # token ids (N, L) -> states (N, rows, C)


@dataclass(frozen=True)
class PinnedModel:
    """A `transformers` model that can be loaded only while its files have the recorded hashes."""

    source: str  # NAME@COMMIT or a folder; an old run has a name without its commit
    sha256: str  # of the weights
    option: str  # the command-line option that chooses the model, for error messages
    tokenizer_sha256: str | None = None  # of the tokenizer and the config; an old run has none

    @classmethod
    def pin(cls, source: str, option: str) -> Self:
        """Record the commit and the hashes that `source` has at present."""
        pinned_source = hub.pinned_source(source, option, needs="tokenizer")
        folder = hub.pretrained_folder(pinned_source, option)
        with working(f"Checking the weights of {source}", quiet=not is_first_process()):
            weights_sha256 = hub.weights_hash(folder)
        return cls(pinned_source, weights_sha256, option, folders.tokenizer_hash(folder))

    def description(self) -> str:
        """Name the model, its revision and its hashes. Of a folder, only the last name is given."""
        name = Path(self.source).name if hub.is_local_path(self.source) else self.source
        hashes = f"weights {self.sha256[:8]}"
        if self.tokenizer_sha256:
            hashes += f", tokenizer {self.tokenizer_sha256[:8]}"
        return f"{name} ({hashes})"

    def folder(self) -> Path:
        """Return the model's local folder. Raise if its tokenizer or its config has changed."""
        folder = hub.pretrained_folder(self._source_with_commit, self.option)
        if not self._has_recorded_tokenizer(folder):
            raise VqaError(
                f"The tokenizer or the config of {self.source} is not the one that this run was "
                f"made with. Restore the original files in {folder}, or train a new run."
            )
        return folder

    @cached_property
    def _source_with_commit(self) -> str:
        return hub.source_with_weights(self.source, self.sha256)

    def _has_recorded_tokenizer(self, folder: Path) -> bool:
        if self.tokenizer_sha256 is None:
            return True
        if hub.is_local_path(self.source):
            return folders.tokenizer_hash(folder) == self.tokenizer_sha256
        return folders.had_tokenizer_hash(folder, self.tokenizer_sha256)

    def load_tokenizer(self) -> Any:
        return self._load_without_weights("AutoTokenizer")

    def load_config(self) -> Any:
        return self._load_without_weights("AutoConfig")

    def _load_without_weights(self, auto_class: str) -> Any:
        """Load the tokenizer or the config. The first call is slow, as it imports transformers."""
        folder = self.folder()
        with working(f"Loading {self.source}", quiet=not is_first_process()):
            return pretrained.from_local_folder(auto_class, folder, self.option)

    def load_model(self, auto_class: str) -> Any:
        """Load the model as `auto_class`, such as AutoModel. Raise if its weights have changed."""
        folder = self.folder()
        with working(f"Loading {self.source}", quiet=not is_first_process()):
            if hub.weights_hash(folder) != self.sha256:
                raise VqaError(
                    f"The weights of {self.source} are not those that this run was made with. "
                    "Restore the original weights, or train a new run."
                )
            return pretrained.load_model(auto_class, folder, self.option)


class _Block(NamedTuple):
    """The states of several texts, one text after another."""

    states: Tensor  # (rows, C) float16
    ends: Tensor  # (texts,) the row after each text's last


class _Location(NamedTuple):
    """The rows of a block that hold one text's states."""

    block_states: Tensor
    start: int
    end: int


class FrozenTexts:
    """Gives a frozen network's states for a text, and keeps them on disk for later runs.

    `name` is for messages, and `cache_key` identifies the network's weights. The network is loaded
    only if some text is missing from the cache.
    """

    def __init__(
        self,
        name: str,
        cache_key: str,
        load_network: Callable[[], TextNetwork],
        device: torch.device,
    ) -> None:
        self.name = name
        self.cache_key = cache_key
        self.device = device
        self._network = lru_cache(maxsize=1)(load_network)
        self._network_lock = threading.Lock()  # Several threads prepare batches.
        self._blocks: dict[str, _Block] = {}
        self._locations: dict[TokenIds, _Location] = {}
        self._encode_one = lru_cache(maxsize=256)(lambda ids: next(self._encode([ids])))

    def states(self, ids: TokenIds) -> Tensor:
        """Return a text's states (rows, C), and encode the text first if it was not precomputed."""
        if ids not in self._locations:
            return self._encode_one(ids)
        block_states, start, end = self._locations[ids]
        return block_states[start:end]

    def precompute(self, texts: Iterable[TokenIds]) -> None:
        """Read the states of these texts from the cache, and encode those that it lacks."""
        by_length = sorted(set(texts), key=lambda ids: (len(ids), ids))
        starts = range(0, len(by_length), TEXTS_PER_BLOCK)
        blocks = [by_length[start : start + TEXTS_PER_BLOCK] for start in starts]
        remove_abandoned_files(_cache_folder())
        # Jobs that start together begin at different blocks, and so share the work.
        first = os.getpid() % max(1, len(blocks))
        label = f"Encoding with {self.name}"
        with Progress(label, len(by_length), "texts", quiet=not is_first_process()) as progress:
            for block_texts in blocks[first:] + blocks[:first]:
                self._add_block(block_texts)
                progress.advance(len(block_texts))
        self._network.cache_clear()  # Free the network's memory.

    def _add_block(self, texts: Sequence[TokenIds]) -> None:
        """Load the block that holds these texts, and record which of its rows each text has."""
        name = json_digest([self.cache_key, texts])
        if name not in self._blocks:
            self._blocks[name] = self._read_or_encode_block(texts, name)
        block = self._blocks[name]
        start = 0
        for ids, end in zip(texts, block.ends.tolist(), strict=False):
            self._locations[ids] = _Location(block.states, start, end)
            start = end

    def _read_or_encode_block(self, texts: Sequence[TokenIds], name: str) -> _Block:
        """Read a block's cache file. If that is missing or damaged, encode and write it first."""
        path = _cache_folder() / f"{name}.safetensors"
        with suppress(DamageError):
            return _read_block(path)
        states = list(self._encode(texts))
        block = _Block(torch.cat(states), ends=torch.tensor(list(map(len, states))).cumsum(0))
        if not block.states.isfinite().all():
            raise VqaError(
                f"The outputs of {self.name} are too large to store as float16. Choose another "
                "model."
            )
        _write_block(path, block)
        return _read_block(path)  # Reading maps the file, so the states need not stay in memory.

    def _encode(self, texts: Sequence[TokenIds]) -> Iterator[Tensor]:
        """Yield each text's states. Only texts of equal length share a batch, so none is padded."""
        for length, same_length in groupby(texts, len):
            ids = torch.tensor(list(same_length), device=self.device)
            batch_size = max(1, TOKENS_PER_BATCH[self.device.type] // length)
            for batch in ids.split(batch_size):
                with (
                    self._network_lock,
                    pretrained.without_cudnn_attention(),
                    torch.no_grad(),
                    torch.autocast(self.device.type, enabled=False),
                ):
                    network = self._network()
                    states = network(batch).half().cpu()
                yield from states


def _cache_folder() -> Path:
    return hub.cache_folder() / "texts"


def _read_block(path: Path) -> _Block:
    tensors, _ = tensor_files.read(path, "Run the same command again.")
    return _Block(tensors["states"], tensors["ends"])


def _write_block(path: Path, block: _Block) -> None:
    try:
        tensor_files.write(path, block._asdict(), {})
    except OSError as error:
        raise VqaError(
            f"{path.parent} cannot be written ({error.strerror}). Set VQA_CACHE to a writable "
            "folder."
        ) from None

"""Pretrained networks that do not learn, and a disk cache of their outputs for each text."""

import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import groupby
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor

from vqa.common.console import Progress, working
from vqa.common.errors import VqaError
from vqa.common.files import json_digest
from vqa.common.process import is_first_process
from vqa.pretrained import folders, hub
from vqa.pretrained import models as pretrained
from vqa.tasks.text_cache import Location, TextCache, text_key

TEXTS_PER_BLOCK = 1024  # Each block is one file of the cache.
CACHE_PARTS = 16  # Texts are divided by their length, and one job at a time adds to a part.
TOKENS_PER_BATCH = {"cpu": 1024, "cuda": 32_768}
TokenIds = tuple[int, ...]
_TextByKey = dict[bytes, TokenIds]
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
        """Whether the folder's tokenizer and config match the hash that the run recorded."""
        if self.tokenizer_sha256 is None:  # An old run recorded no hash.
            return True
        if hub.is_local_path(self.source):
            return folders.tokenizer_hash(folder) == self.tokenizer_sha256
        return folders.had_tokenizer_hash(folder, self.tokenizer_sha256)

    def load_tokenizer(self) -> Any:
        """Load the tokenizer, and refuse one that found no vocabulary of its own kind."""
        tokenizer = self._load_without_weights("AutoTokenizer")
        # Without its file, SentencePiece still has one piece: the mark for a space.
        if len(tokenizer) <= len(tokenizer.added_tokens_decoder) + 1:
            raise VqaError(
                f"The tokenizer of {self.source} has no vocabulary, so every word would be "
                f"unknown. Save the whole tokenizer beside the weights, or check {self.option}."
            )
        return tokenizer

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
                    "Restore the original weights (for a hub model, `vqa fetch` their revision as "
                    "NAME@REVISION), or train a new run."
                )
            return pretrained.load_model(auto_class, folder, self.option)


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
        self.device = device
        self._network = lru_cache(maxsize=1)(load_network)  # loaded at the first call
        self._network_lock = threading.Lock()  # Several threads prepare batches.
        folder = hub.cache_folder() / "texts" / json_digest(cache_key)
        self._parts = [TextCache(folder / str(number)) for number in range(CACHE_PARTS)]
        self._locations: dict[TokenIds, Location] = {}  # where each precomputed text's states are
        # A text that was not precomputed is encoded alone, and kept only in memory.
        self._encode_one = lru_cache(maxsize=256)(lambda ids: next(self._encode([ids])))

    def states(self, ids: TokenIds) -> Tensor:
        """Return a text's states (rows, C), and encode the text first if it was not precomputed."""
        if ids not in self._locations:
            return self._encode_one(ids)
        block_states, start, end = self._locations[ids]
        return block_states[start:end]

    def precompute(self, texts: Iterable[TokenIds]) -> None:
        """Read the states of these texts from the cache, and encode those that it lacks."""
        texts_by_part: dict[TextCache, _TextByKey] = defaultdict(dict)
        for ids in set(texts):
            if ids not in self._locations:
                part = self._parts[len(ids) % CACHE_PARTS]  # The cache is divided by text length.
                texts_by_part[part][text_key(ids)] = ids
        total = sum(map(len, texts_by_part.values()))
        label = f"Encoding with {self.name}"
        with Progress(label, total=total, unit="texts", quiet=not is_first_process()) as progress:
            # A part that another job is filling is left until last, so that jobs share the work.
            for wait in (False, True):
                for part, text_by_key in list(texts_by_part.items()):
                    if self._fill_part(part, text_by_key, wait, progress):
                        del texts_by_part[part]
        self._network.cache_clear()  # Free the network's memory.

    def _fill_part(
        self, part: TextCache, text_by_key: _TextByKey, wait: bool, progress: Progress
    ) -> bool:
        """Record where one part of the disk cache holds these texts, first encoding any it lacks.

        If another job is writing to the part and `wait` is false, return False instead.
        """
        part.load(text_by_key)
        if text_by_key.keys() <= part.locations.keys():
            progress.advance(len(text_by_key))
        else:
            with part.lock(wait) as is_our_turn:
                if not is_our_turn:
                    return False
                part.load(text_by_key)  # Another job may have added some before we had the lock.
                self._encode_missing(part, text_by_key, progress)
        for key, ids in text_by_key.items():
            self._locations[ids] = part.locations[key]
        return True

    def _encode_missing(self, part: TextCache, text_by_key: _TextByKey, progress: Progress) -> None:
        """Encode the texts that this part of the disk cache lacks, and store them in blocks."""
        missing = [ids for key, ids in text_by_key.items() if key not in part.locations]
        missing.sort(key=lambda ids: (len(ids), ids))
        progress.advance(len(text_by_key) - len(missing))
        for start in range(0, len(missing), TEXTS_PER_BLOCK):
            texts = missing[start : start + TEXTS_PER_BLOCK]
            states = list(self._encode(texts))
            if not torch.cat(states).isfinite().all():
                raise VqaError(
                    f"The outputs of {self.name} are too large to store as float16. Choose another "
                    "model."
                )
            part.add([text_key(ids) for ids in texts], states)
            progress.advance(len(texts))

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

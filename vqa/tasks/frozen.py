"""What a frozen network gives for each text: computed once, and kept on disk for later runs."""

import os
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import groupby
from typing import Any

import torch
from torch import Tensor

from vqa.common.console import Progress
from vqa.common.errors import DamageError, VqaError
from vqa.common.files import clear_partials, digest
from vqa.common.hardware import is_first_process
from vqa.pretrained import hub
from vqa.pretrained import models as pretrained
from vqa.stores import tensor_files

BLOCK_TEXTS = 1024
TOKENS_AT_ONCE = {"cpu": 1024, "cuda": 32_768}
Ids = tuple[int, ...]


class Pinned:
    """A pretrained model that is loaded on first use, and only if its weights are the run's."""

    def __init__(self, source: str, sha256: str, option: str) -> None:
        self.source, self.sha256, self.option = source, sha256, option

    @classmethod
    def now(cls, source: str, option: str) -> "Pinned":
        return cls(source, hub.weights_hash(hub.pretrained_folder(source, option)), option)

    def part(self, auto_class: str) -> Any:
        """Its tokenizer or its config."""
        return pretrained.load(
            auto_class, hub.pretrained_folder(self.source, self.option), self.option
        )

    def model(self, auto_class: str) -> Any:
        folder = hub.pretrained_folder(self.source, self.option)
        if hub.weights_hash(folder) != self.sha256:
            raise VqaError(
                f"The weights of {self.source} are not those that this run was made with. Put "
                "those back, or train a new run."
            )
        return pretrained.load_model(auto_class, folder, self.option)


class FrozenTexts:
    """Texts are known by their token ids. `load` gives a function from (N, L) to (N, rows, C)."""

    def __init__(
        self,
        name: str,
        key: str,
        load: Callable[[], Callable[[Tensor], Tensor]],
        device: torch.device,
    ) -> None:
        self.name, self.key, self.device = name, key, device
        self.network, self.lock = lru_cache(maxsize=1)(load), threading.Lock()
        self.known: dict[Ids, tuple[Tensor, int, int]] = {}
        self.blocks: dict[str, dict[str, Tensor]] = {}
        self.alone = lru_cache(maxsize=256)(lambda ids: next(self._encode([ids])))

    def _encode(self, texts: Sequence[Ids]) -> Iterator[Tensor]:
        """Texts of one length go together, so that no padding is computed or can matter."""
        for length, alike in groupby(texts, len):
            ids = torch.tensor(list(alike), device=self.device)
            for part in ids.split(max(1, TOKENS_AT_ONCE[self.device.type] // length)):
                with (
                    self.lock,
                    pretrained.any_shape(),
                    torch.no_grad(),
                    torch.autocast(self.device.type, enabled=False),
                ):
                    states = self.network()(part).half().cpu()
                yield from states

    def _block(self, texts: Sequence[Ids], name: str) -> dict[str, Tensor]:
        path = hub.cache_folder() / "texts" / f"{name}.safetensors"
        with suppress(DamageError):
            return tensor_files.read(path, "")[0]
        rows = list(self._encode(texts))
        block = {"states": torch.cat(rows), "ends": torch.tensor(list(map(len, rows))).cumsum(0)}
        if not block["states"].isfinite().all():
            raise VqaError(f"The states of {self.name} do not fit float16. Choose another model.")
        try:
            tensor_files.write(path, block, {})
        except OSError as error:
            raise VqaError(
                f"{path.parent} cannot be written ({error.strerror}). Set VQA_CACHE to a folder "
                "that can."
            ) from None
        return tensor_files.read(path, "Run the same command again.")[0]  # Mapped, not held.

    def prepare(self, texts: Iterable[Ids]) -> None:
        ordered = sorted(set(texts), key=lambda ids: (len(ids), ids))
        blocks = [ordered[at : at + BLOCK_TEXTS] for at in range(0, len(ordered), BLOCK_TEXTS)]
        clear_partials(hub.cache_folder() / "texts")
        # Jobs that start together each begin elsewhere, and then find the others' blocks.
        first = os.getpid() % max(1, len(blocks))
        with Progress(
            f"Encoding with {self.name}", len(ordered), "texts", quiet=not is_first_process()
        ) as bar:
            for texts in blocks[first:] + blocks[:first]:
                if (name := digest([self.key, texts])) not in self.blocks:
                    self.blocks[name] = self._block(texts, name)
                states, ends = self.blocks[name]["states"], self.blocks[name]["ends"].tolist()
                places = zip(texts, [0, *ends], ends, strict=False)
                self.known.update((ids, (states, start, end)) for ids, start, end in places)
                bar.advance(len(texts))
        self.network.cache_clear()

    def __call__(self, ids: Ids) -> Tensor:
        if ids not in self.known:
            return self.alone(ids)
        states, start, end = self.known[ids]
        return states[start:end]

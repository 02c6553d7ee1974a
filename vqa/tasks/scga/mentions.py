"""The words of a prompt, as the backbone's text tower sees them."""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import pairwise
from typing import Any

import torch

from vqa.model.scga.lookup import Mentions
from vqa.tasks.batching import pad
from vqa.tasks.frozen import Ids
from vqa.tasks.text_tower import TextTower


class Words:
    """A language model splits rare words, and only a whole one can be looked for."""

    def __init__(self, tokenizer: Any, tower: TextTower) -> None:
        self.tokenizer, self.tower = tokenizer, tower
        self.before = tokenizer("a", add_special_tokens=False)["input_ids"]
        self.starts, self.word = lru_cache(None)(self._starts), lru_cache(100_000)(self._word)

    def _starts(self, token: int) -> bool:
        return not self.tokenizer.decode([*self.before, token])[1:2].isalnum()

    def _word(self, ids: Ids) -> str:
        return re.sub(
            r"^\W+|\W+$", "", self.tokenizer.decode(ids, skip_special_tokens=True).lower()
        )

    def of(self, ids: Ids) -> list[str]:
        """For each token, the word that it is part of."""
        starts = [at for at, token in enumerate(ids) if not at or self.starts(token)]
        groups = (ids[start:end] for start, end in pairwise([*starts, len(ids)]))
        return [self.word(own) for own in groups for _ in own]

    def prepare(self, prompts: Iterable[Ids]) -> None:
        self.tower.prepare({word for ids in prompts for word in self.of(ids)})

    def batch(self, prompts: Sequence[Ids]) -> Mentions:
        place: dict[str, int] = {}
        rows = [[place.setdefault(word, len(place)) for word in self.of(ids)] for ids in prompts]
        return Mentions(torch.stack(list(map(self.tower, place))), torch.from_numpy(pad(rows)))

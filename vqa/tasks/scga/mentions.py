"""Embeds the words of a prompt with the backbone's text tower, to look for them in the video."""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import pairwise
from typing import Any

import torch

from vqa.model.scga.lookup import Mentions
from vqa.tasks.batching import pad
from vqa.tasks.frozen import TokenIds
from vqa.tasks.text_tower import TextTower


class WordEmbedder:
    """Joins a language model's tokens into whole words, and embeds those with the text tower."""

    def __init__(self, tokenizer: Any, tower: TextTower) -> None:
        self._tokenizer = tokenizer
        self._tower = tower
        self._ids_of_letter_a = tokenizer("a", add_special_tokens=False)["input_ids"]
        self._cached_starts_word = lru_cache(maxsize=None)(self._starts_word)
        self._cached_decode_word = lru_cache(maxsize=100_000)(self._decode_word)

    def _starts_word(self, token: int) -> bool:
        """Whether a token starts a new word, judged by decoding it after the word "a"."""
        decoded = self._tokenizer.decode([*self._ids_of_letter_a, token])
        character_after_a = decoded[1:2]
        return not character_after_a.isalnum()

    def _decode_word(self, ids: TokenIds) -> str:
        """Decode one word's tokens into lower case, without punctuation at either end."""
        word = self._tokenizer.decode(ids, skip_special_tokens=True).lower()
        return re.sub(r"^\W+|\W+$", "", word)

    def word_of_each_token(self, ids: TokenIds) -> list[str]:
        """For each token, return the whole word that it is part of."""
        starts = [
            position
            for position, token in enumerate(ids)
            if position == 0 or self._cached_starts_word(token)
        ]
        words = []
        for start, end in pairwise([*starts, len(ids)]):
            words += [self._cached_decode_word(ids[start:end])] * (end - start)
        return words

    def precompute(self, prompts: Iterable[TokenIds]) -> None:
        """Embed all words of these prompts, so that `batch` only has to look them up."""
        self._tower.precompute({word for ids in prompts for word in self.word_of_each_token(ids)})

    def batch(self, prompts: Sequence[TokenIds]) -> Mentions:
        """Embed the prompts' distinct words, and give each token the index of its word."""
        index_of_word: dict[str, int] = {}
        indices = []
        for ids in prompts:
            words = self.word_of_each_token(ids)
            indices.append([index_of_word.setdefault(word, len(index_of_word)) for word in words])
        embeddings = torch.stack([self._tower.embed(word) for word in index_of_word])
        return Mentions(embeddings, torch.from_numpy(pad(indices)))

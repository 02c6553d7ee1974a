"""Texts in the space of a vision-language backbone's pooled vectors."""

from collections.abc import Callable, Iterable
from functools import cached_property, lru_cache
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn import functional

from vqa.stores.features.store import Recipe
from vqa.tasks.feature_view import FeatureView
from vqa.tasks.frozen import FrozenTexts, Ids, Pinned

PROMPT = "a photo of {}"  # Such models were trained on captions, not on bare words.


class TextTower:
    def __init__(self, recipe: Recipe, device: torch.device) -> None:
        self.source = Pinned(recipe["sources"]["weights"], recipe["weights_sha256"], "--weights")
        self.device, self.ids = device, lru_cache(maxsize=50_000)(self._ids)
        key = f"text tower {self.source.sha256}"
        self.frozen = FrozenTexts(f"{recipe['backbone']}'s text tower", key, self._load, device)

    @classmethod
    def of(cls, view: FeatureView | None, device: torch.device) -> Self | None:
        """That of the set whose pooled vectors the model sees, if it has one."""
        recipe = view.recipes[view.pooled[0]] if view and view.pooled else {}
        return cls(recipe, device) if recipe.get("text_tower") else None

    @cached_property
    def _tokenizer(self) -> tuple[Any, int]:
        longest = self.source.part("AutoConfig").text_config.max_position_embeddings
        return self.source.part("AutoTokenizer"), longest

    def _ids(self, text: str) -> Ids:
        """SigLIP reads its padding, and was trained with all of it."""
        tokenizer, longest = self._tokenizer
        how = {"padding": "max_length", "truncation": True, "max_length": longest}
        return tuple(tokenizer(PROMPT.format(text), **how)["input_ids"])

    def _load(self) -> Callable[[Tensor], Tensor]:
        model = self.source.model("AutoModel")
        del model.vision_model
        model.to(self.device)
        return lambda ids: functional.normalize(
            model.get_text_features(input_ids=ids).pooler_output, dim=-1
        )[:, None]

    def prepare(self, texts: Iterable[str]) -> None:
        self.frozen.prepare(map(self.ids, texts))

    def __call__(self, text: str) -> Tensor:
        return self.frozen(self.ids(text))[0]

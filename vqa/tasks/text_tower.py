"""Embeds texts in the same space as a vision-language backbone's pooled frame vectors."""

from collections.abc import Iterable
from functools import cached_property, lru_cache
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn import functional

from vqa.stores.features.store import Recipe
from vqa.tasks.feature_view import FeatureView
from vqa.tasks.frozen import FrozenTexts, PinnedModel, TextNetwork, TokenIds

PROMPT = "a photo of {}"  # Such models were trained on captions, not on bare words.
# These were trained on lower-cased text. SigLIP 2's tokenizer does not lower-case it by itself.
_LOWER_CASE_MODELS = ("siglip", "siglip2")
# SigLIP was trained to attend to its padding, and CLIP's vector cannot depend on it. Other models
# were trained with their padding masked, which is the same as having none.
_PADDED_MODELS = ("siglip", "siglip2", "clip")


class TextTower:
    """The frozen text encoder of the backbone, such as SigLIP, that extracted a feature set.

    With `as_pretrained`, a text is prepared as in the backbone's own training. Old runs were
    trained without it: their texts keep their case, and are always padded.
    """

    def __init__(self, recipe: Recipe, device: torch.device, as_pretrained: bool = False) -> None:
        """Prepare to embed texts with the backbone that a feature set's `recipe` records."""
        self.device = device
        self._as_pretrained = as_pretrained
        self._backbone = PinnedModel(
            source=recipe["sources"]["weights"], sha256=recipe["weights_sha256"], option="--weights"
        )
        self._token_ids = lru_cache(maxsize=50_000)(self._tokenize)
        self._texts = FrozenTexts(
            name=f"{recipe['backbone']}'s text tower",
            cache_key=f"text tower {self._backbone.sha256}",
            load_network=self._load_network,
            device=device,
        )

    @classmethod
    def for_view(
        cls, view: FeatureView | None, device: torch.device, as_pretrained: bool = False
    ) -> Self | None:
        """Return the text tower that matches the view's pooled vectors, or None if none does."""
        if view is None or view.pooled is None:
            return None
        set_name, _ = view.pooled
        recipe = view.recipes[set_name]
        return cls(recipe, device, as_pretrained) if recipe.get("text_tower") else None

    def precompute(self, texts: Iterable[str]) -> None:
        """Embed these texts in batches, so that `embed` only has to look them up."""
        self._texts.precompute(map(self._token_ids, texts))

    def embed(self, text: str) -> Tensor:
        """Return the text's embedding (D,), which has unit length."""
        return self._texts.states(self._token_ids(text))[0]

    @cached_property
    def _tokenizer(self) -> Any:
        return self._backbone.load_tokenizer()

    @cached_property
    def _config(self) -> Any:
        return self._backbone.load_config()

    def _tokenize(self, text: str) -> TokenIds:
        """Put the text into the prompt, and return the ids that the model reads."""
        prompt = PROMPT.format(text)
        model_type = self._config.model_type
        max_tokens = self._config.text_config.max_position_embeddings
        padding = "max_length"
        if self._as_pretrained and model_type in _LOWER_CASE_MODELS:
            prompt = prompt.lower()
        if self._as_pretrained and model_type not in _PADDED_MODELS:
            padding = "do_not_pad"
            # RoBERTa has two more positions than it can read tokens.
            max_tokens = min(max_tokens, self._tokenizer.model_max_length)
        encoding = self._tokenizer(prompt, padding=padding, truncation=True, max_length=max_tokens)
        return tuple(encoding["input_ids"])

    def _load_network(self) -> TextNetwork:
        """Load the backbone's text half, as a function from token ids (N, L) to (N, 1, D)."""
        model = self._backbone.load_model("AutoModel")
        del model.vision_model
        model.to(self.device)

        def embed_batch(ids: Tensor) -> Tensor:
            embeddings = model.get_text_features(input_ids=ids).pooler_output
            return functional.normalize(embeddings, dim=-1)[:, None]

        return embed_batch

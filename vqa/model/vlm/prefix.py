"""A video's prefix: what the language model receives, up to and including the last visual token.

It holds the vision tower's output, so with it the tower is not needed again. It is taken from the
model's own forward pass, which spares us from knowing how each family merges pictures with text.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

# These arguments of a language model describe one call, and not the video.
_PER_CALL_ARGUMENTS = ("attention_mask", "cache_position", "input_ids")


class Prefix(NamedTuple):
    """The language model's inputs for the P tokens of a prefix."""

    embeddings: Tensor  # (1, P, width)
    # (..., P + 1), ending with the position of the next token. Some families have several axes.
    positions: Tensor
    # Any further arguments. Qwen3-VL, for one, gives its first layers more visual features.
    token_masks: dict[str, Tensor]  # each (1, P)
    feature_lists: dict[str, list[Tensor]]

    @property
    def length(self) -> int:
        return self.embeddings.shape[1]

    def to(self, device: torch.device) -> "Prefix":
        """Return the prefix with all of its tensors on the device."""
        return Prefix(
            embeddings=self.embeddings.to(device),
            positions=self.positions.to(device),
            token_masks={name: mask.to(device) for name, mask in self.token_masks.items()},
            feature_lists={
                name: [features.to(device) for features in feature_list]
                for name, feature_list in self.feature_lists.items()
            },
        )


class _ReachedLanguageModel(Exception):
    """Ends a forward pass at the language model, and carries the arguments that it was given."""

    def __init__(self, arguments: dict[str, Any]) -> None:
        self.arguments = arguments


def _stop_at_language_model(_module: nn.Module, _args: Any, arguments: dict[str, Any]) -> None:
    raise _ReachedLanguageModel(arguments)


def _language_model_arguments(model: Any, inputs: Mapping[str, Any]) -> dict[str, Any]:
    """Run the model until it calls its language model, and return that call's arguments."""
    decoder = model.get_decoder()
    was_training = model.training
    with decoder.register_forward_pre_hook(_stop_at_language_model, with_kwargs=True):
        try:
            model.eval()(**inputs, use_cache=False)  # A vision tower may have dropout.
        except _ReachedLanguageModel as reached:
            return reached.arguments
        finally:
            model.train(was_training)
    raise ValueError("its language model cannot be run alone")


@torch.no_grad()
def compute_prefix(model: Any, inputs: Mapping[str, Any], length: int) -> Prefix:
    """Run the vision tower on a processor's `inputs`, and keep the first `length` tokens.

    The prompt in `inputs` must be longer than that. Raises ValueError if the language model takes
    inputs that cannot be shared among questions, as with cross-attention to the frames.
    """
    arguments = _language_model_arguments(model, inputs)
    embeddings = arguments.pop("inputs_embeds", None)
    if embeddings is None:
        raise ValueError("the frames do not reach its language model as tokens")
    positions = arguments.pop("position_ids", None)
    if positions is None:
        positions = torch.arange(embeddings.shape[1], device=embeddings.device)[None]
    token_masks, feature_lists = {}, {}
    for name, value in arguments.items():
        if name in _PER_CALL_ARGUMENTS:
            continue
        if isinstance(value, Tensor) and value.shape == embeddings.shape[:2]:
            token_masks[name] = value[:, :length]
        elif isinstance(value, list | tuple):
            feature_lists[name] = list(value)
        elif isinstance(value, Tensor):
            raise ValueError(f"its language model also takes {name}")
    return Prefix(embeddings[:, :length], positions[..., : length + 1], token_masks, feature_lists)


def empty_prefix(model: Any) -> Prefix:
    """Return the prefix of a prompt that has no frames."""
    weights = model.get_input_embeddings().weight
    return Prefix(
        embeddings=weights.new_empty(1, 0, weights.shape[1]),
        positions=torch.zeros(1, 1, dtype=torch.long, device=weights.device),
        token_masks={},
        feature_lists={},
    )

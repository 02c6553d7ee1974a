"""Makes a `transformers` sequence-to-sequence model ready to learn SCGA's answers."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from vqa.model.scga.config import ScgaConfig
from vqa.pretrained import models as pretrained

PART = 12  # texts at once, on a CPU


def adapt(language: Any, config: ScgaConfig, *, cached: bool) -> None:
    """If its encoder's states are `cached`, that encoder's layers go."""
    encoder = language.get_encoder()
    language.requires_grad_(config.language_rate > 0)
    if cached:
        for name, child in list(encoder.named_children()):
            if isinstance(child, nn.ModuleList):
                setattr(encoder, name, nn.ModuleList())
        encoder.requires_grad_(False)
    for table in (language.get_input_embeddings(), language.get_output_embeddings()):
        table.requires_grad_(False)
    for part in list(language.modules()):
        if isinstance(part, nn.Dropout):
            part.p = config.dropout
        elif isinstance(getattr(part, "dropout", None), float):
            part.dropout = config.dropout
        if type(getattr(part, "act", None)).__name__ == "NewGELUActivation":
            part.act = nn.GELU("tanh")  # The same function, as one operator in place of eight.
    language._reorder_cache = _reorder_own_words  # Beam search asks a model for this.


def encode(language: Any, ids: Tensor, lengths: list[int]) -> Tensor:
    """(N, S) -> (N, S, E). On a CPU, texts of like length go together, for less padding."""
    size = PART if ids.device.type == "cpu" else len(ids)
    own, order = torch.tensor(lengths).sort(stable=True)
    parts = []
    for rows, ends in zip(order.split(size), own.split(size), strict=True):
        longest = int(ends[-1])
        said = (torch.arange(longest) < ends[:, None]).to(ids.device)
        with pretrained.any_shape():
            read = language.get_encoder()(input_ids=ids[rows, :longest], attention_mask=said)
        parts.append(functional.pad(read.last_hidden_state, (0, 0, 0, ids.shape[1] - longest)))
    return torch.cat(parts)[order.argsort()]


@contextmanager
def watching_states(language: Any) -> Iterator[list[Tensor]]:
    """A list whose one item is the decoder's latest states (N, L, E), as its logits read them."""
    latest: list[Tensor] = []

    def keep(_: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        latest[:] = inputs[:1]

    with language.get_output_embeddings().register_forward_pre_hook(keep):
        yield latest


def _reorder_own_words(cache: Any, beams: Tensor) -> Any:
    """A dialogue's beams all read the same prompt, so its half of the cache need not be copied."""
    cache.self_attention_cache.reorder_cache(beams)
    return cache

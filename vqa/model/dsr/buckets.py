"""DSR's evaluation on a CPU: small parts of like length have little padding, and stay in cache."""

import torch
from torch import Tensor

from vqa.model.dsr.model import Dsr, DsrInput
from vqa.model.products import FastCpuProducts

CACHED_ACTIVATIONS = 1 << 22


def logits_by_length(model: Dsr, inputs: DsrInput) -> Tensor:
    words, mask, visual = model.encode(inputs)
    assert visual is not None
    seen, (lengths, order) = visual.tokens, mask.sum(1).sort()
    tokens = seen.shape[1] * (words.shape[1] + seen.shape[2])
    size = max(1, CACHED_ACTIVATIONS // (tokens * model.config.hidden))
    with FastCpuProducts():
        parts = [
            model.answer(words[rows, : own[-1]], mask[rows, : own[-1]], seen[rows])
            for rows, own in zip(order.split(size), lengths.split(size), strict=True)
        ]
    return torch.cat(parts)[order.argsort()]

"""Fast evaluation of DSR on a CPU.

Shapes: N sequences, L tokens, c clips, n visual tokens, d width.
"""

import torch
from torch import Tensor

from vqa.model.dsr.model import Dsr, DsrInput, Encoded
from vqa.model.products import FastCpuProducts

CACHED_ACTIVATIONS = 2**22  # About this many feed-forward activations fit in a CPU's cache.


def logits_by_length(model: Dsr, inputs: DsrInput, encoded: Encoded | None = None) -> Tensor:
    """Return the model's logits, computed in small chunks of questions of similar length.

    Such chunks have little padding, and their activations stay in the CPU's cache. `encoded` is
    the result of `model.encode(inputs)`, if the caller has it already.
    """
    word_states, token_mask, visual = encoded or model.encode(inputs)
    assert visual is not None
    _, clip_count, visual_count, _ = visual.tokens.shape  # (N, c, n, d)
    tokens_per_question = clip_count * (word_states.shape[1] + visual_count)
    chunk_size = max(1, CACHED_ACTIVATIONS // (tokens_per_question * model.config.hidden))
    sorted_lengths, order = token_mask.sum(1).sort()
    chunks = zip(order.split(chunk_size), sorted_lengths.split(chunk_size), strict=True)

    chunk_logits = []
    with FastCpuProducts():
        for rows, lengths in chunks:
            longest = lengths[-1]
            logits = model.answer(
                word_states[rows, :longest], token_mask[rows, :longest], visual.tokens[rows]
            )
            chunk_logits.append(logits)
    return torch.cat(chunk_logits)[order.argsort()]  # back in the batch's order

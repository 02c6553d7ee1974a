"""Beam search over all beams of all dialogues at once, with cached keys and values.

Shapes: N dialogues, B beams.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from vqa.model.scga.config import END, NO_HISTORY, PAD, START, UNKNOWN
from vqa.model.scga.decoder import MaskedStates, Memory
from vqa.model.scga.model import Scga, ScgaInput
from vqa.model.scga.scoring import word_log_probabilities

NEVER_SAID = [PAD, UNKNOWN, START, NO_HISTORY]


class Answers(NamedTuple):
    words: Tensor  # (N, max_length), padded
    scores: Tensor  # (N,) log probability, plus the length penalty for each word


@torch.no_grad()
def beam_search(
    model: Scga, inputs: ScgaInput, beams: int, max_length: int, length_penalty: float
) -> Answers:
    """The best answer of 1 to `max_length` words. Every live beam may end at every step."""
    memories, pointer = model.remember(model.resolve(inputs).sources)
    question, device = inputs.question, inputs.question.device
    count = len(question)
    best = Answers(
        torch.full((count, max_length), PAD, device=device),
        torch.full((count,), -torch.inf, device=device, dtype=torch.float64),
    )
    live = torch.arange(count, device=device)
    said = torch.full((count, 1, 1), START, device=device)
    scores = torch.zeros(count, 1, device=device, dtype=torch.float64)
    caches: list[list[Tensor]] = [[] for _ in model.layers]
    for length in range(max_length + 1):
        z = model.text(said[..., -1], slice(length, length + 1))
        for layer, memory, cache in zip(model.layers, memories, caches, strict=True):
            z = layer(z, memory, cache)
        logits, copies = model.head(z, pointer, model.text.words.weight, None)
        next_word = word_log_probabilities(logits, copies, question[:, None])

        rows = torch.arange(len(live), device=device)
        if length:
            ended, beam = (scores + next_word[..., END]).max(1)
            better = ended > best.scores[live]
            kept = best.words[live, :length]
            best.words[live, :length] = torch.where(better[:, None], said[rows, beam, 1:], kept)
            best.scores[live] = torch.maximum(ended, best.scores[live])
        if length == max_length:
            break

        next_word[..., [*NEVER_SAID, END]] = -torch.inf
        gains, words = next_word.topk(min(beams, next_word.shape[-1]))
        totals = (scores[..., None] + gains + length_penalty).flatten(1)
        scores, picks = totals.topk(min(beams, totals.shape[1]))
        parent, width = picks // gains.shape[-1], said.shape[1]
        said = torch.cat(
            [said[rows[:, None], parent], words.flatten(1).gather(1, picks)[..., None]], 2
        )

        # A dialogue is done when even certain words to the end could not beat its best answer.
        reachable = scores[:, 0] + max(length_penalty, 0) * (max_length - length - 1)
        going = (reachable > best.scores[live]).nonzero()[:, 0]
        if not len(going):
            break
        lineage = (going[:, None] * width + parent[going]).flatten()
        caches = [[part.index_select(0, lineage) for part in cache] for cache in caches]
        if len(going) < len(live):
            live, said, scores, question = live[going], said[going], scores[going], question[going]
            memories = [[Memory(*(x[going] for x in one)) for one in layer] for layer in memories]
            pointer = MaskedStates(*(x[going] for x in pointer))
    return best

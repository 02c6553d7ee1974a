"""Runs a batch with long texts or many options in chunks, so that its memory stays bounded.

In training, a chunk's activations are dropped at once and computed again for its gradient. So only
one chunk's are held at a time, and the gradient is that of the whole batch.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Protocol, Self, TypeVar

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from vqa.model.dsr.model import PAD, Chunk, DsrOutput
from vqa.model.dsr.sampling import Grouping, Samples

SHORTEST_COST = 64  # Even a short sequence has its visual tokens.
LONGEST_LINEAR_COST = 256  # Past this length, the attention weights take most of the memory.
COST_PER_QUESTION = 5 * 128  # An ordinary question has at most five sequences of 128 tokens.
MIN_QUESTIONS = 32


class SequenceInput(Protocol):
    """The input of any DSR model. It has a row for each sequence."""

    @property
    def tokens(self) -> Tensor: ...

    @property
    def grouping(self) -> Grouping: ...

    def take(self, chunk: Chunk) -> Self: ...


InputT = TypeVar("InputT", bound=SequenceInput)


def run_in_chunks(
    run_model: Callable[[InputT], DsrOutput], inputs: InputT, batch_size: int
) -> DsrOutput:
    """Return `run_model(inputs)`, within the memory that `batch_size` ordinary questions take."""
    budget = COST_PER_QUESTION * max(batch_size, MIN_QUESTIONS)
    sequence_count, length = inputs.tokens.shape
    if sequence_count * _sequence_cost(length) <= budget:
        return run_model(inputs)
    chunks = _plan_chunks(inputs, budget)
    outputs = []
    for chunk in chunks:
        if torch.is_grad_enabled():
            outputs.append(checkpoint(run_model, inputs.take(chunk), use_reentrant=False))
        else:
            outputs.append(run_model(inputs.take(chunk)))
    return _join_outputs(outputs, chunks)


def _sequence_cost(length: int) -> float:
    """Estimate the memory of a sequence, in units of what one token of a short text takes."""
    return max(length, SHORTEST_COST) * max(1, length / LONGEST_LINEAR_COST)


def _plan_chunks(inputs: SequenceInput, budget: int) -> list[Chunk]:
    """Cut the sequences, longest first, into chunks that each cost at most `budget`."""
    lengths, order = (inputs.tokens != PAD).sum(1).sort(descending=True, stable=True)
    sorted_lengths = lengths.tolist()
    sorted_videos = inputs.grouping.video[order].tolist()
    chunks = []
    start = 0
    while start < len(order):
        length = sorted_lengths[start]
        end = start + max(1, int(budget / _sequence_cost(length)))
        grouping = _group_by_video(sorted_videos[start:end], order.device)
        chunks.append(Chunk(order[start:end], length, grouping))
        start = end
    return chunks


def _group_by_video(videos: Sequence[int], device: torch.device) -> Grouping:
    """Give each sequence a slot in the group of its video, whose index `videos` holds."""
    group_size = max(Counter(videos).values())
    filled_slots = Counter[int]()
    slots = []
    for video in videos:
        slots.append(video * group_size + filled_slots[video])
        filled_slots[video] += 1
    return Grouping(torch.tensor(slots, device=device), group_size)


def _join_outputs(outputs: Sequence[DsrOutput], chunks: Sequence[Chunk]) -> DsrOutput:
    """Put the chunks' rows back into the batch's order, and average their losses over all rows."""
    batch_order = torch.cat([chunk.rows for chunk in chunks]).argsort()
    shares = [len(chunk.rows) / len(batch_order) for chunk in chunks]

    def join_rows(tensors: Sequence[Tensor]) -> Tensor:
        return torch.cat(list(tensors))[batch_order]

    def join_optional_rows(tensors: Sequence[Tensor | None]) -> Tensor | None:
        present = [tensor for tensor in tensors if tensor is not None]
        return join_rows(present) if present else None

    samples = []
    for layer in zip(*(output.samples or () for output in outputs), strict=True):
        points, weights = zip(*layer, strict=True)
        samples.append(Samples(join_rows(points), join_rows(weights)))
    return DsrOutput(
        logits=join_rows([output.logits for output in outputs]),
        diversity=_weighted_sum([output.diversity for output in outputs], shares),
        samples=samples or None,
        mention_loss=_weighted_sum([output.mention_loss for output in outputs], shares),
        line_weights=join_optional_rows([output.line_weights for output in outputs]),
        speech_advantage=join_optional_rows([output.speech_advantage for output in outputs]),
    )


def _weighted_sum(losses: Sequence[Tensor | None], shares: Sequence[float]) -> Tensor | None:
    """Add up the chunks' weighted losses. Return None if the model has no such loss."""
    terms = [share * loss for loss, share in zip(losses, shares, strict=True) if loss is not None]
    return torch.stack(terms).sum() if terms else None

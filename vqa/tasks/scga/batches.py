"""The batch of the paper's SCGA, and the decoder's scores for the answers in it.

Shapes: D dialogues, R turns of history, S and L words, P answer words in the whole batch.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from vqa.metrics.prediction import ReplyLoss
from vqa.model.scga.config import END, PAD, START
from vqa.model.scga.decoder import Packing
from vqa.model.scga.model import ResolvedSources, Scga, ScgaInput
from vqa.model.scga.scoring import word_log_probabilities
from vqa.tasks.batching import pad


class ScgaBatch(NamedTuple):
    inputs: ScgaInput
    question_words: list[list[str]]  # as written, to spell the words that an answer copies
    previous: Tensor  # (P,) the word before each target
    targets: Tensor  # (P,)
    packing: Packing


# The parts of a batch, by the index of each one's first dialogue. They are padded separately. This
# is not a list, because the tensors in a list would not be moved to the device.
ScgaParts = dict[int, ScgaBatch]


class Logits(NamedTuple):
    """The decoder's output for each answer word."""

    vocabulary: Tensor  # (P, vocabulary) for generating a word
    pointer: Tensor  # (P, S) for copying each word of the question
    question: Tensor  # (P, S) the ids of those words


def pad_histories(histories: list[list[list[int]]]) -> Tensor:
    """Pad the word ids of each turn of each dialogue into one tensor (D, R, L)."""
    max_turns = max(map(len, histories))
    turns = []
    for history in histories:
        turns += history + [[]] * (max_turns - len(history))
    return torch.from_numpy(pad(turns)).unflatten(0, (len(histories), max_turns))


def pack_answers(answers: list[list[int]]) -> tuple[Tensor, Tensor, Packing]:
    """Join the answers' word ids, unpadded, into the decoder's inputs (P,) and targets (P,).

    The packing that is also returned says where each word lies in a padded batch.
    """
    previous = pad([[START, *answer] for answer in answers])
    targets = pad([[*answer, END] for answer in answers])
    places = np.flatnonzero(targets != PAD)  # of the real words, in the flattened array
    answer_count, padded_length = targets.shape
    return (
        torch.from_numpy(previous.ravel()[places]),
        torch.from_numpy(targets.ravel()[places]),
        Packing(places=torch.from_numpy(places), rows=answer_count, length=padded_length),
    )


def teacher_forced_logits(model: Scga, batch: ScgaBatch) -> Logits:
    """Score each answer word, given the words before it that `batch.previous` holds."""
    vocabulary_logits, pointer_logits = model(batch.inputs, batch.previous, batch.packing)
    # `places` index the flattened (question, position) grid, so dividing gives each word's row.
    question_of_word = batch.packing.places // batch.packing.length
    return Logits(vocabulary_logits, pointer_logits, batch.inputs.question[question_of_word])


def word_losses(logits: Logits, targets: Tensor) -> Tensor:
    """Return the cross-entropy (P,) of each word of the answers."""
    return -word_log_probabilities(*logits).gather(1, targets[:, None])[:, 0]


def sum_by_reply(losses: Tensor, packing: Packing) -> list[ReplyLoss]:
    """Add up the words' losses (P,) for each reply."""
    reply_lengths = (packing.places // packing.length).bincount().tolist()
    return [ReplyLoss(float(part.sum()), len(part)) for part in losses.cpu().split(reply_lengths)]


def score_generated(
    model: Scga, batch: ScgaBatch, resolved: ResolvedSources, answers: list[list[int]]
) -> tuple[list[ReplyLoss], Tensor | None]:
    """Decode generated answers again, for their losses and their attention to the objects."""
    device = batch.previous.device
    previous, targets, packing = pack_answers(answers)
    packing = packing._replace(places=packing.places.to(device))
    word_logits, pointer_logits, object_weights = model.decode_with_attention(
        resolved.sources, previous.to(device), packing
    )
    question = batch.inputs.question[packing.places // packing.length]
    losses = word_losses(Logits(word_logits, pointer_logits, question), targets.to(device))
    return sum_by_reply(losses, packing), object_weights


def true_word_losses(model: Scga, batch: ScgaBatch) -> Tensor:
    """Return the cross-entropy (P,) of each word of the true answers."""
    return word_losses(teacher_forced_logits(model, batch), batch.targets)


def find_copied_words(model: Scga, batch: ScgaBatch, answer: list[int]) -> list[bool]:
    """For each word of the batch's one answer, tell whether copying outscored generating it."""
    device = batch.previous.device
    previous = torch.tensor([START, *answer[:-1]], device=device)
    packing = Packing(places=torch.arange(len(answer), device=device), rows=1, length=len(answer))
    logits = teacher_forced_logits(model, batch._replace(previous=previous, packing=packing))
    is_copied = []
    for position, word in enumerate(answer):
        in_vocabulary = word < logits.vocabulary.shape[1]
        generate_logit = logits.vocabulary[position, word] if in_vocabulary else -torch.inf
        copy_logits = logits.pointer[position][logits.question[position] == word]
        is_copied.append(bool((copy_logits > generate_logit).any()))
    return is_copied

"""Beam search over all beams of all dialogues at once, with cached keys and values.

Shapes: N dialogues, B beams, S tokens of a question, W words in the vocabulary.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from vqa.model.scga.config import END, NO_HISTORY, PAD, START, UNKNOWN
from vqa.model.scga.decoder import KeyValueCache
from vqa.model.scga.model import Scga, ScgaInput
from vqa.model.scga.scoring import word_log_probabilities

NEVER_GENERATED = [PAD, UNKNOWN, START, NO_HISTORY]


class BestAnswers(NamedTuple):
    words: Tensor  # (N, max_length), padded
    scores: Tensor  # (N,): the log probability, plus the length penalty for each word


class Beams(NamedTuple):
    """The unfinished answers of the dialogues that are still being searched, best first."""

    dialogues: Tensor  # (N,): each dialogue's index in the original batch
    words: Tensor  # (N, B, length): START, and the words so far
    scores: Tensor  # (N, B)

    def select(self, rows: Tensor) -> "Beams":
        """Keep only the beams of the dialogues in these rows."""
        return Beams(self.dialogues[rows], self.words[rows], self.scores[rows])


class IncrementalDecoder:
    """Runs the model's decoder one word at a time, and holds the state between the steps."""

    def __init__(self, model: Scga, inputs: ScgaInput) -> None:
        self.model = model
        self.question = inputs.question
        self.memories, self.pointer_keys = model.project_sources(model.resolve(inputs).sources)
        self.caches = [KeyValueCache() for _ in model.layers]

    def next_word_log_probabilities(self, last_words: Tensor, position: int) -> Tensor:
        """Feed in each beam's last word (N, B), and score every next word (N, B, W + S)."""
        model = self.model
        hidden_states = model.text(last_words, slice(position, position + 1))
        for layer, memories, cache in zip(model.layers, self.memories, self.caches, strict=True):
            hidden_states = layer(hidden_states, memories, cache=cache)
        word_logits, pointer_logits = model.head(
            hidden_states, self.pointer_keys, model.text.words.weight, packing=None
        )
        return word_log_probabilities(word_logits, pointer_logits, self.question[:, None])

    def reorder_beams(self, parent_rows: Tensor) -> None:
        """Give each new beam the cached keys and values of its parent, a row among N * B."""
        for cache in self.caches:
            cache.keep_rows(parent_rows)

    def keep_dialogues(self, rows: Tensor) -> None:
        """Drop the question and the sources of every dialogue that is not in `rows`."""
        self.question = self.question[rows]
        self.pointer_keys = self.pointer_keys.select(rows)
        self.memories = [[memory.select(rows) for memory in layer] for layer in self.memories]


@torch.no_grad()
def beam_search(
    model: Scga, inputs: ScgaInput, beam_size: int, max_length: int, length_penalty: float
) -> BestAnswers:
    """Find each dialogue's best answer of 1 to `max_length` words.

    Every beam may end at every step. `length_penalty` is added to the score for each word.
    """
    decoder = IncrementalDecoder(model, inputs)
    count = len(inputs.question)
    device = inputs.question.device
    best = BestAnswers(
        words=torch.full((count, max_length), PAD, device=device),
        scores=torch.full((count,), -torch.inf, device=device, dtype=torch.float64),
    )
    beams = Beams(
        dialogues=torch.arange(count, device=device),
        words=torch.full((count, 1, 1), START, device=device),
        scores=torch.zeros(count, 1, device=device, dtype=torch.float64),
    )
    for length in range(max_length + 1):
        log_probabilities = decoder.next_word_log_probabilities(beams.words[..., -1], length)
        if length > 0:
            _update_best_answers(best, beams, log_probabilities[..., END])
        if length == max_length:
            break
        beams, parent_rows = _extend_beams(beams, log_probabilities, beam_size, length_penalty)

        # A dialogue is finished when further words of probability 1 could not beat its best answer.
        words_left = max_length - length - 1
        highest_possible = beams.scores[:, 0] + max(length_penalty, 0) * words_left
        unfinished = (highest_possible > best.scores[beams.dialogues]).nonzero()[:, 0]
        if len(unfinished) == 0:
            break
        decoder.reorder_beams(parent_rows[unfinished].flatten())
        if len(unfinished) < len(beams.dialogues):
            beams = beams.select(unfinished)
            decoder.keep_dialogues(unfinished)
    return best


def _update_best_answers(best: BestAnswers, beams: Beams, end_log_probabilities: Tensor) -> None:
    """Try ending every beam here, and write into `best` each answer that beats its dialogue's."""
    scores, best_beam = (beams.scores + end_log_probabilities).max(1)
    rows = torch.arange(len(scores), device=scores.device)
    words = beams.words[rows, best_beam, 1:]  # without START
    length = words.shape[1]
    previous_words = best.words[beams.dialogues, :length]
    previous_scores = best.scores[beams.dialogues]
    is_better = scores > previous_scores
    best.words[beams.dialogues, :length] = torch.where(is_better[:, None], words, previous_words)
    best.scores[beams.dialogues] = torch.maximum(scores, previous_scores)


def _extend_beams(
    beams: Beams, log_probabilities: Tensor, beam_size: int, length_penalty: float
) -> tuple[Beams, Tensor]:
    """Add one word to the beams, and keep the `beam_size` best results for each dialogue.

    It also returns each new beam's parent (N, B), as a row among the N * B old beams. It overwrites
    the `log_probabilities` (N, B, W + S) of the words that cannot continue an answer.
    """
    log_probabilities[..., [*NEVER_GENERATED, END]] = -torch.inf
    dialogue_count, old_beam_count, word_count = log_probabilities.shape
    words_per_beam = min(beam_size, word_count)
    word_scores, candidate_words = log_probabilities.topk(words_per_beam)
    candidate_scores = (beams.scores[..., None] + word_scores + length_penalty).flatten(1)
    scores, chosen = candidate_scores.topk(min(beam_size, candidate_scores.shape[1]))

    rows = torch.arange(dialogue_count, device=scores.device)[:, None]
    parents = chosen // words_per_beam
    new_words = candidate_words.flatten(1).gather(1, chosen)
    words = torch.cat([beams.words[rows, parents], new_words[..., None]], 2)
    return Beams(beams.dialogues, words, scores), rows * old_beam_count + parents

"""Beam search over all beams of all dialogues at once, with cached keys and values.

Shapes: N dialogues, B beams, S tokens of a question, W words in the vocabulary.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from vqa.model.scga.config import END, NO_HISTORY, PAD, START, UNKNOWN
from vqa.model.scga.decoder import KeyValueCache, MaskedStates
from vqa.model.scga.model import Scga, ScgaInput
from vqa.model.scga.scoring import word_log_probabilities

NEVER_GENERATED = [PAD, UNKNOWN, START, NO_HISTORY]
LOOKAHEAD = 3  # words. With a penalty of 1, an answer with a probability of 70% then always wins.


class BestAnswers(NamedTuple):
    words: Tensor  # (N, max_length), padded
    scores: Tensor  # (N,): by the search's `LengthRule`
    reached_limit: Tensor  # (N,): whether `max_length` ended the search


class LengthRule(NamedTuple):
    """How answers of different lengths are compared."""

    penalty: float
    normalise: bool  # whether `penalty` is an exponent of the length, or a bonus for each word

    def score(self, log_probabilities: Tensor, word_count: int) -> Tensor:
        """Score finished answers, whose log probabilities include that of their END."""
        if self.normalise:
            return log_probabilities / (word_count + 1) ** self.penalty
        return log_probabilities + self.penalty * word_count

    def prospect(self, log_probabilities: Tensor, word_count: int, max_length: int) -> Tensor:
        """Return the score that unfinished answers would have if their next words were certain.

        With a bonus, that is all the words up to `max_length`. When normalising it is only a few,
        so that a loop cannot make up for an unlikely start by going on for long.
        """
        if self.normalise:
            return self.score(log_probabilities, min(word_count + LOOKAHEAD, max_length))
        return self.score(log_probabilities, max_length if self.penalty > 0 else word_count)


class Beams(NamedTuple):
    """The unfinished answers of the dialogues that are still being searched, best first."""

    dialogues: Tensor  # (N,): each dialogue's index in the original batch
    words: Tensor  # (N, B, length): START, and the words so far
    log_probabilities: Tensor  # (N, B), in float64

    def select(self, rows: Tensor) -> "Beams":
        """Keep only the beams of the dialogues in these rows."""
        return Beams(self.dialogues[rows], self.words[rows], self.log_probabilities[rows])


class IncrementalDecoder:
    """Runs the model's decoder one word at a time, and holds the state between the steps."""

    def __init__(self, model: Scga, inputs: ScgaInput, sources: list[MaskedStates] | None) -> None:
        self.model = model
        self.question = inputs.question
        sources = sources or model.resolve(inputs).sources
        self.memories, self.pointer_keys = model.project_sources(sources)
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
    model: Scga,
    inputs: ScgaInput,
    beam_size: int,
    max_length: int,
    length_penalty: float,
    sources: list[MaskedStates] | None = None,
) -> BestAnswers:
    """Find each dialogue's best answer of 1 to `max_length` words.

    Every beam may end at every step. The model's config says how `length_penalty` is applied.
    `sources` are those of `model.resolve(inputs)`, if the caller already has them.
    """
    rule = LengthRule(length_penalty, model.config.normalise_length)
    decoder = IncrementalDecoder(model, inputs, sources)
    count = len(inputs.question)
    device = inputs.question.device
    best = BestAnswers(
        words=torch.full((count, max_length), PAD, device=device),
        scores=torch.full((count,), -torch.inf, device=device, dtype=torch.float64),
        reached_limit=torch.zeros(count, device=device, dtype=torch.bool),
    )
    beams = Beams(
        dialogues=torch.arange(count, device=device),
        words=torch.full((count, 1, 1), START, device=device),
        log_probabilities=torch.zeros(count, 1, device=device, dtype=torch.float64),
    )
    for length in range(max_length + 1):
        log_probabilities = decoder.next_word_log_probabilities(beams.words[..., -1], length)
        if length == max_length and rule.normalise:
            log_probabilities[..., END] = 0  # The limit ends the answer, whatever the model says.
        if length > 0:
            _update_best_answers(best, beams, log_probabilities[..., END], rule)
        if length == max_length:
            best.reached_limit[beams.dialogues] = True
            break
        beams, parent_rows = _extend_beams(beams, log_probabilities, beam_size)

        # A dialogue is finished once its best beam has no prospect of beating its best answer.
        prospects = rule.prospect(beams.log_probabilities[:, 0], length + 1, max_length)
        unfinished = (prospects > best.scores[beams.dialogues]).nonzero()[:, 0]
        if len(unfinished) == 0:
            break
        decoder.reorder_beams(parent_rows[unfinished].flatten())
        if len(unfinished) < len(beams.dialogues):
            beams = beams.select(unfinished)
            decoder.keep_dialogues(unfinished)
    return best


def _update_best_answers(
    best: BestAnswers, beams: Beams, end_log_probabilities: Tensor, rule: LengthRule
) -> None:
    """Try ending every beam here, and write into `best` each answer that beats its dialogue's."""
    log_probabilities, best_beam = (beams.log_probabilities + end_log_probabilities).max(1)
    rows = torch.arange(len(best_beam), device=best_beam.device)
    words = beams.words[rows, best_beam, 1:]  # without START
    length = words.shape[1]
    scores = rule.score(log_probabilities, length)
    previous_words = best.words[beams.dialogues, :length]
    previous_scores = best.scores[beams.dialogues]
    is_better = scores > previous_scores
    best.words[beams.dialogues, :length] = torch.where(is_better[:, None], words, previous_words)
    best.scores[beams.dialogues] = torch.maximum(scores, previous_scores)


def _extend_beams(beams: Beams, log_probabilities: Tensor, beam_size: int) -> tuple[Beams, Tensor]:
    """Add one word to the beams, and keep the `beam_size` best results for each dialogue.

    It also returns each new beam's parent (N, B), as a row among the N * B old beams. It overwrites
    the `log_probabilities` (N, B, W + S) of the words that cannot continue an answer.
    """
    log_probabilities[..., [*NEVER_GENERATED, END]] = -torch.inf
    dialogue_count, old_beam_count, word_count = log_probabilities.shape
    words_per_beam = min(beam_size, word_count)
    word_scores, candidate_words = log_probabilities.topk(words_per_beam)
    candidate_scores = (beams.log_probabilities[..., None] + word_scores).flatten(1)
    scores, chosen = candidate_scores.topk(min(beam_size, candidate_scores.shape[1]))

    rows = torch.arange(dialogue_count, device=scores.device)[:, None]
    parents = chosen // words_per_beam
    new_words = candidate_words.flatten(1).gather(1, chosen)
    words = torch.cat([beams.words[rows, parents], new_words[..., None]], 2)
    parent_rows = rows * old_beam_count + parents
    return Beams(beams.dialogues, words, scores), parent_rows

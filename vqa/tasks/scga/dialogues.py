"""What all of SCGA's tasks read from dialogues, and how they score a validation."""

import math
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from vqa.common.console import Progress
from vqa.common.process import is_first_process
from vqa.datasets.records import Dialogue
from vqa.model.scga.config import ScgaConfig
from vqa.stores.features.tables import Table
from vqa.tasks import scripts
from vqa.tasks.settings import Settings
from vqa.tasks.trainable import ValidationResult

MAX_EXPONENT = 700  # math.exp overflows a little above this.


class Turn(NamedTuple):
    number: int  # within its dialogue, from 0
    question: str
    answer: str | None  # None if it is undisclosed


def answers_of(dialogue: Dialogue) -> list[str | None]:
    """List each turn's answer. If the last is undisclosed, the first reference replaces it."""
    answers = [answer for _, answer in dialogue.turns]
    if answers[-1] is None and dialogue.references:
        answers[-1] = dialogue.references[0]
    return answers


def turns_to_answer(dialogue: Dialogue, *, predicting: bool) -> list[Turn]:
    """Return only the last turn when predicting, and otherwise every turn that has an answer."""
    answers = answers_of(dialogue)
    turns = [
        Turn(number, question, answers[number])
        for number, (question, _) in enumerate(dialogue.turns)
    ]
    if predicting:
        return [turns[-1]]
    return [turn for turn in turns if turn.answer is not None]


def join_subtitles(dialogue: Dialogue, max_turns: int) -> list[str]:
    """Return the dialogue's subtitles, joining neighbours if there are more than `max_turns`."""
    subtitles = dialogue.context
    group_size = max(1, math.ceil(len(subtitles) / max_turns))
    return [
        " ".join(subtitles[start : start + group_size])
        for start in range(0, len(subtitles), group_size)
    ]


def last_question(dialogue: Dialogue) -> str:
    question, _ = dialogue.turns[-1]
    return question


def sample_texts(table: Table, *, captions: bool) -> dict[str, list[str]]:
    """Return the texts of an evenly spaced sample of the table's dialogues, by their kind."""
    texts: dict[str, list[str]] = {"questions": [], "answers": [], "captions": [], "subtitles": []}
    for row in scripts.sample_evenly(range(len(table))):
        dialogue = table[row]
        texts["questions"] += [question for question, _ in dialogue.turns]
        texts["answers"] += [answer for answer in answers_of(dialogue) if answer]
        texts["subtitles"] += dialogue.context
        if captions and dialogue.caption:
            texts["captions"].append(dialogue.caption)
    return texts


def with_progress(table: Table, label: str) -> Iterator[Dialogue]:
    """Yield the table's dialogues, while the first process shows how many are done."""
    with Progress(
        label, total=len(table), unit="dialogues", quiet=not is_first_process()
    ) as progress:
        for dialogue in table:
            yield dialogue
            progress.advance()


def of_all_splits(splits: Mapping[str, Table]) -> Iterator[Dialogue]:
    for split, table in splits.items():
        yield from with_progress(table, f"Checking the {split} split")


def count_turns(table: Table) -> int:
    return int(table.columns["turns"].map(len, int).sum())


def count_answer_tokens(table: Table, count_tokens: Callable[[str], int]) -> np.ndarray:
    """For each dialogue, add up `count_tokens` over all of its disclosed answers."""

    def dialogue_total(dialogue: Dialogue) -> int:
        return sum(count_tokens(answer) for answer in answers_of(dialogue) if answer is not None)

    totals = [dialogue_total(dialogue) for dialogue in with_progress(table, "Measuring answers")]
    return np.array(totals, float)


def longest_answer(table: Table, count_tokens: Callable[[str], int]) -> int:
    """Return the greatest `count_tokens` of any disclosed answer in the table."""
    answers = set()
    for dialogue in with_progress(table, "Measuring answers"):
        answers.update(answers_of(dialogue))
    return max((count_tokens(answer) for answer in answers if answer), default=0)


def uses_captions(settings: Settings[ScgaConfig], train: Table) -> bool:
    """Whether a new run reads captions: the settings allow it, and the training data has some."""
    return settings.data.captions and any(train.columns["caption"].values_in_use())


def perplexity_result(loss: float, **other_scores: float) -> ValidationResult:
    """Report a mean loss per token with its perplexity, and rank a lower loss as better."""
    perplexity = math.exp(min(loss, MAX_EXPONENT))
    scores = {"val_perplexity": perplexity, "val_loss": loss, **other_scores}
    return ValidationResult(scores, rank=[-loss])

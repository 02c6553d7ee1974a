"""The commonest training answers, as baselines that need no model."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from vqa.datasets.records import Dialogue, Record, canonical_answer
from vqa.stores.features.tables import Table


def _counts(train: Table, *, choices: bool) -> Iterable[tuple[str, Any, int]]:
    if "turns" in train.columns:
        turns = (turn for dialogue in train for turn in dialogue.turns if turn[1] is not None)
        return ((canonical_answer(q), canonical_answer(a), 1) for q, a in turns)
    asked, said = train.columns["question"], train.columns["choice" if choices else "answer"]
    questions = list(map(canonical_answer, asked.distinct()))
    answers = [canonical_answer(a) if isinstance(a, str) else a for a in said.distinct()]
    pairs = asked.codes.astype(np.int64) * len(answers) + said.codes
    return (
        (questions[pair // len(answers)], answers[pair % len(answers)], count)
        for pair, count in zip(
            *(x.tolist() for x in np.unique(pairs, return_counts=True)), strict=True
        )
    )


@dataclass(frozen=True)
class Priors:
    """The commonest training answer: of all, and to the very same question."""

    choices: bool
    answers: list[Any]  # every training answer
    commonest: Any
    to_question: dict[str, Any]  # where that is another answer

    @classmethod
    def of(cls, train: Table) -> "Priors":
        overall: Counter[Any] = Counter()
        by_question: dict[str, Counter[Any]] = defaultdict(Counter)
        choices = "options" in train.columns and any(train.columns["options"].used())
        for question, answer, count in _counts(train, choices=choices):
            overall[answer] += count
            by_question[question][answer] += count
        others = train.columns["other_answers"].used() if "other_answers" in train.columns else ()
        known = {*overall, *(a if choices else canonical_answer(a) for own in others for a in own)}
        commonest = max(sorted(overall), key=overall.__getitem__)
        best = {
            question: max(counts, key=lambda answer: (counts[answer], overall[answer], answer))
            for question, counts in by_question.items()
        }
        rest = {question: answer for question, answer in best.items() if answer != commonest}
        return cls(choices, sorted(known), commonest, {} if choices else rest)

    def __call__(self, record: Record) -> dict[str, Any]:
        if self.choices:  # An option's place says nothing about a repeated question.
            return {"commonest_answer": self.commonest}
        question = record.turns[-1][0] if isinstance(record, Dialogue) else record.question
        return {
            "commonest_answer": self.commonest,
            "commonest_to_question": self.to_question.get(
                canonical_answer(question), self.commonest
            ),
        }

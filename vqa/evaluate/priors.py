"""The most common training answers, as baselines that need no model."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from vqa.datasets.records import Dialogue, Record, canonical_answer
from vqa.stores.features.tables import Table
from vqa.stores.runs.examples import Answer


class _AnswerCount(NamedTuple):
    """How many times a question had an answer. Both texts are in canonical form."""

    question: str
    answer: Answer
    times: int


def _canonical(answer: Answer) -> Answer:
    """Return a text in its canonical form, and an option's number unchanged."""
    return canonical_answer(answer) if isinstance(answer, str) else answer


def _dialogue_answer_counts(dialogues: Table) -> Iterator[_AnswerCount]:
    """Yield a count of one for every answered turn of every dialogue."""
    for dialogue in dialogues:
        for question, answer in dialogue.turns:
            if answer is not None:
                yield _AnswerCount(
                    question=canonical_answer(question), answer=canonical_answer(answer), times=1
                )


def _question_answer_counts(table: Table, answer_column_name: str) -> Iterator[_AnswerCount]:
    """Count each distinct pair of a question and an answer, using the columns' integer codes."""
    question_column = table.columns["question"]
    answer_column = table.columns[answer_column_name]
    questions = [canonical_answer(question) for question in question_column.distinct()]
    answers = [_canonical(answer) for answer in answer_column.distinct()]
    # A code is an index into a column's distinct values. Pack each row's two into one integer.
    pair_codes = question_column.codes.astype(np.int64) * len(answers) + answer_column.codes
    distinct_pairs, counts = np.unique(pair_codes, return_counts=True)
    for pair_code, count in zip(distinct_pairs.tolist(), counts.tolist(), strict=True):
        question_code, answer_code = divmod(pair_code, len(answers))
        yield _AnswerCount(
            question=questions[question_code], answer=answers[answer_code], times=count
        )


def _alternative_answers(table: Table) -> set[Any]:
    """Return every answer that a question accepts besides its first."""
    if "other_answers" not in table.columns:
        return set()
    answer_lists = table.columns["other_answers"].values_in_use()
    return {_canonical(answer) for answers in answer_lists for answer in answers}


def _most_common_answer(counts: Counter[Any], overall_counts: Counter[Any]) -> Answer:
    """Return the most frequent answer in `counts`. A tie goes to the one more frequent overall."""
    return max(counts, key=lambda answer: (counts[answer], overall_counts[answer], answer))


@dataclass(frozen=True)
class Priors:
    """The most common training answer, overall and for each question. It is kept as priors.json."""

    choices: bool  # whether the questions have options, so that answers are their numbers
    answers: list[Any]  # every training answer
    commonest: Answer
    to_question: dict[str, Answer]  # only the questions whose answer is not `commonest`

    @classmethod
    def from_training_split(cls, train: Table) -> "Priors":
        """Find the most common training answer, both overall and for each question's text."""
        has_options = "options" in train.columns and any(train.columns["options"].values_in_use())
        if "turns" in train.columns:
            answer_counts = _dialogue_answer_counts(train)
        else:
            answer_counts = _question_answer_counts(train, "choice" if has_options else "answer")

        overall: Counter[Any] = Counter()
        by_question: dict[str, Counter[Any]] = defaultdict(Counter)
        for question, answer, times in answer_counts:
            overall[answer] += times
            by_question[question][answer] += times
        commonest = max(sorted(overall), key=lambda answer: overall[answer])

        to_question = {}
        if not has_options:  # The same question may come with other options, or in another order.
            for question, counts in by_question.items():
                answer = _most_common_answer(counts, overall)
                if answer != commonest:
                    to_question[question] = answer
        all_answers = sorted({*overall, *_alternative_answers(train)})
        return cls(
            choices=has_options, answers=all_answers, commonest=commonest, to_question=to_question
        )

    def answers_for(self, record: Record) -> dict[str, Answer]:
        """Return the baselines' answers to this record, by the name of each control."""
        answers = {"commonest_answer": self.commonest}
        if not self.choices:  # Multiple-choice questions have no baseline by question.
            question = record.turns[-1][0] if isinstance(record, Dialogue) else record.question
            answer = self.to_question.get(canonical_answer(question), self.commonest)
            answers["commonest_to_question"] = answer
        return answers

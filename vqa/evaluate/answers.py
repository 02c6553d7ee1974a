"""Turning the values in a predictions file into answers that can be scored."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from vqa.common.errors import VqaError
from vqa.datasets.benchmarks import avsd
from vqa.datasets.files.rows import Row
from vqa.datasets.records import Question, Record, canonical_answer, is_right
from vqa.metrics.relaxed import Candidates, read_reply
from vqa.metrics.relaxed.options import read_option_text
from vqa.metrics.relaxed.words import phrase_of
from vqa.stores.runs.examples import Answer

_WHOLE_NUMBER = re.compile(r"(-?[0-9]{1,9})(?:[.,]0{1,2})?")


class Reading(NamedTuple):
    """The answer to score for one record."""

    answer: Answer
    said: str | None = None  # the reply, unless it is exactly the answer, its number or its letter


class _Reply(NamedTuple):
    """One record's prediction, as its file gives it."""

    record: Record
    text: str | None  # with its line breaks; None if it is empty
    is_quoted: bool  # whether the file holds it as text, and not as a number

    @property
    def options(self) -> tuple[str, ...]:
        return self.record.options if isinstance(self.record, Question) else ()

    @property
    def number(self) -> int | None:
        """The number that is all of a reply to a multiple-choice question."""
        match = _WHOLE_NUMBER.fullmatch(self.text) if self.options and self.text else None
        return int(match[1]) if match else None

    def option_spelled(self) -> int | None:
        """Return the option whose text the reply is, apart from case and spacing."""
        spelling = canonical_answer(self.text or "")
        spellings = [canonical_answer(option) for option in self.options]
        return spellings.index(spelling) if self.is_quoted and spelling in spellings else None

    def option_numbered(self) -> int | None:
        """Return the option whose number, from 0, the reply is."""
        number = self.number
        return number if number is not None and 0 <= number < len(self.options) else None


def _error_location(path: Path, record: Record) -> Row:
    """Return an empty row, whose errors name this file and this record."""
    return Row(path, where=f"record {record.id}", cells={})


def _replies(path: Path, records: Sequence[Record], values: Mapping[str, Any]) -> Iterator[_Reply]:
    """Yield each record's reply, after checking that it is one piece of text or a number."""
    for record in records:
        location = _error_location(path, record)
        value = values.get(record.id)
        if isinstance(value, list) and len(value) == 1:
            value = value[0]
        text = location.clean(value, "prediction")
        if text == avsd.UNDISCLOSED:
            raise location.error(
                "the answer is undisclosed. Give the model's output, not the test file."
            )
        if text and isinstance(value, str):  # A line break tells an answer from its reason.
            text = value.strip().encode(errors="replace").decode()
        yield _Reply(record, text, is_quoted=isinstance(value, str))


def _options_of_numbers(path: Path, replies: Sequence[_Reply]) -> dict[int, int | None]:
    """Map the index of each reply that is a bare number to its option, or to None if it has none.

    Options may themselves be numbers, so one reply alone can be ambiguous, and the whole file
    decides. If it holds only numbers, all are read in one way. Otherwise an option's text wins.
    """
    numbers = {index: reply for index, reply in enumerate(replies) if reply.number is not None}
    texts = {}  # each reply's option, if the number is read as an option's text
    for index, reply in numbers.items():
        option = read_option_text(str(reply.number), reply.options) if reply.is_quoted else None
        if option is not None:
            texts[index] = option

    from_zero = {index: reply.option_numbered() for index, reply in numbers.items()}
    if any(reply.options and reply.text and reply.number is None for reply in replies):
        return from_zero | texts  # Some replies are words, so the texts win.
    if len(texts) < len(numbers):  # Some number is no option's text, so all count the options.
        return from_zero
    if None not in from_zero.values() and from_zero != texts:
        raise VqaError(
            f"The predictions in {path} could be options' texts or their numbers. Give a JSON "
            "file with each option's number, from 0, without quotes."
        )
    return dict(texts)


def exact_answers(
    path: Path, records: Sequence[Record], values: Mapping[str, Any]
) -> list[Reading]:
    """Return each record's predicted text, or the number of the option that it names exactly.

    `values` are the predictions by record id, from the file `path`.
    """
    replies = list(_replies(path, records, values))
    numbered_options = _options_of_numbers(path, replies)
    readings = []
    for index, reply in enumerate(replies):
        if reply.text is None or not reply.options:
            readings.append(Reading(reply.text and " ".join(reply.text.split())))
            continue
        option = numbered_options.get(index, reply.option_spelled())
        if option is None:
            raise _error_location(path, reply.record).error(
                f"{reply.text[:80]} is neither an option's text nor its number, from 0 to "
                f"{len(reply.options) - 1}. For sentences or letters, leave out --match exact."
            )
        readings.append(Reading(option))
    return readings


def _worded_as_label(answer: str, question: Question) -> str:
    """Return the label's own wording of an answer that has been read, if they are the same words.

    One question's label may be "2" or "cook", and another's "two" or "cooking". The reader cannot
    know which wording this question has, and a sentence must not be wrong for that.
    """
    if question.accepts(answer) or not phrase_of(answer):
        return answer
    labels = (label for label in question.right_answers if phrase_of(label) == phrase_of(answer))
    return next(labels, answer)


def _read_open(text: str, question: Question, candidates: Candidates) -> Reading:
    """Find the answer in a reply to an open question. `candidates` are all known answers.

    A reply that is itself a candidate is left as it is. `said` keeps the whole reply, if it holds
    more than the answer.
    """
    if text in candidates:
        return Reading(" ".join(text.split()))
    answer = read_reply(text, question.question, candidates)
    if isinstance(answer, str):
        answer = _worded_as_label(answer, question)
    return Reading(answer, said=None if is_right(text, answer) else text)


def _read_choice(reply: _Reply, text: str, question: Question) -> Reading:
    """Read a reply to a multiple-choice question that is not a bare number."""
    option = read_reply(text, question.question, question.options)
    is_exact = option is not None and (len(text) == 1 or option == reply.option_spelled())
    return Reading(option, said=None if is_exact else text)


def relaxed_answers(
    path: Path, questions: Sequence[Question], values: Mapping[str, Any]
) -> list[Reading]:
    """Find the answer in each question's free-form reply, such as a whole sentence.

    `values` are the predictions by id, from the file `path`. A reading's `said` keeps the reply if
    it was not a bare answer.
    """
    open_questions = [question for question in questions if not question.options]
    candidates = Candidates(label for item in open_questions for label in item.right_answers)
    replies = list(_replies(path, questions, values))
    numbered_options = _options_of_numbers(path, replies)
    readings = []
    for index, (question, reply) in enumerate(zip(questions, replies, strict=True)):
        if reply.text is None:
            readings.append(Reading(None, said="" if question.id in values else None))
        elif index in numbered_options:
            option = numbered_options[index]
            readings.append(Reading(option, said=reply.text if option is None else None))
        elif question.options:
            readings.append(_read_choice(reply, reply.text, question))
        else:
            readings.append(_read_open(reply.text, question, candidates))
    return readings

"""Turning the values in a predictions file into answers that can be scored."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from vqa.common.errors import VqaError
from vqa.datasets.benchmarks import avsd
from vqa.datasets.files.rows import Row, whole_number
from vqa.datasets.records import Question, Record, canonical_answer
from vqa.metrics import relaxed
from vqa.stores.runs.examples import Answer


class OptionReadings(NamedTuple):
    """The option, counted from 0, that a prediction names under each way of reading it."""

    as_text: int | None
    as_number: int | None

    @property
    def names_an_option(self) -> bool:
        return self.as_text is not None or self.as_number is not None


def read_option(record: Record, value: Any) -> OptionReadings:
    """Read a predicted value both as an option's text and as an option's number."""
    options = record.options if isinstance(record, Question) else ()
    option_texts = [canonical_answer(option) for option in options]
    text = canonical_answer(str(value))
    number = whole_number(text)
    is_option_text = isinstance(value, str) and text in option_texts
    is_option_number = number is not None and number < len(options)
    return OptionReadings(
        as_text=option_texts.index(text) if is_option_text else None,
        as_number=number if is_option_number else None,
    )


def _ambiguous_options_error(path: Path) -> VqaError:
    return VqaError(
        f"The predictions in {path} could be options' texts or their numbers. Give a JSON file "
        "with each option's number, from 0, without quotes."
    )


def _unwrap(value: Any) -> Any:
    """Return the only item of a one-item list, and any other value unchanged."""
    return value[0] if isinstance(value, list) and len(value) == 1 else value


def _error_location(path: Path, record: Record) -> Row:
    """Return an empty row, whose errors name this file and this record."""
    return Row(path, f"record {record.id}", {})


def _resolve_options(path: Path, readings: Sequence[OptionReadings]) -> list[int | None]:
    """Choose the option that each prediction names, reading the whole file in one way.

    Options may themselves be digits, so one prediction alone can be ambiguous. If all can be read
    as numbers, they are. Otherwise each is read as a text where that is possible.
    """
    as_texts = [reading.as_text for reading in readings]
    as_numbers = [reading.as_number for reading in readings]
    if None in as_numbers:
        return [number if text is None else text for text, number in readings]
    if None not in as_texts and as_texts != as_numbers:
        raise _ambiguous_options_error(path)
    return as_numbers


def exact_answers(path: Path, records: Sequence[Record], values: Mapping[str, Any]) -> list[Answer]:
    """Return each record's predicted text, or the number of the option that it names exactly."""
    answers: list[Answer] = []
    readings_by_index = {}
    for index, record in enumerate(records):
        location = _error_location(path, record)
        value = _unwrap(values.get(record.id))
        text = location.clean(value, "prediction")
        if text == avsd.UNDISCLOSED:
            raise location.error(
                "the answer is undisclosed. Give the model's output, not the test file."
            )
        answers.append(text)
        if text is not None and isinstance(record, Question) and record.options:
            readings_by_index[index] = read_option(record, value)
            if not readings_by_index[index].names_an_option:
                raise location.error(
                    f"{text} is neither an option's text nor its number, from 0 to "
                    f"{len(record.options) - 1}. For sentences or letters, pass --match relaxed."
                )
    options = _resolve_options(path, list(readings_by_index.values()))
    for index, option in zip(readings_by_index, options, strict=True):
        answers[index] = option
    return answers


def _relaxed_answer(
    path: Path, question: Question, value: Any, open_answers: relaxed.OpenAnswers
) -> Answer:
    """Find the answer within one predicted sentence. A bare number is an option's number."""
    text = _error_location(path, question).clean(value, "prediction")
    if text is None:
        return None
    if not question.options:
        return open_answers.find_answer(text, question)
    if not isinstance(value, int):
        option = relaxed.find_option(text, question.options)
        if option is not None:
            return option
    return read_option(question, value).as_number


def relaxed_answers(
    path: Path, questions: Sequence[Question], values: Mapping[str, Any]
) -> list[Answer]:
    """Return the answer that each question's predicted sentence gives, by the relaxed rules."""
    open_answers = relaxed.OpenAnswers(question for question in questions if not question.options)
    answers = [
        _relaxed_answer(path, question, _unwrap(values.get(question.id)), open_answers)
        for question in questions
    ]

    # If the file holds only options' numbers, a number must not be taken for the text of an option
    # such as "2". That reading is possible only if every number spells an option.
    answered = [question for question in questions if values.get(question.id) not in (None, "")]
    numbers = {item.id: read_option(item, values[item.id]).as_number for item in answered}
    if not numbers or None in numbers.values():
        return answers
    if list(numbers.values()) == [answer for answer in answers if answer is not None]:
        return answers
    if all(
        relaxed.find_option(str(values[item.id]), item.options) is not None for item in answered
    ):
        raise _ambiguous_options_error(path)
    return [numbers.get(question.id) for question in questions]

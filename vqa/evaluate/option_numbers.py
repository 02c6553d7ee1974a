"""Deciding whether predictions count the options from 0 or from 1."""

from collections.abc import Mapping, Sequence
from typing import Any

from vqa.datasets.column_paths import choice_error
from vqa.datasets.files.rows import whole_number
from vqa.datasets.records import Question, Record
from vqa.evaluate.predictions import FIRST_OPTION_NUMBERS, PredictionFile

# Among so many predictions, a model that counted from 0 would have chosen the first option.
_CONCLUSIVE_COUNT = 20


def count_from_zero(
    file: PredictionFile,
    records: Sequence[Record],
    values: Mapping[str, Any],
    *,
    references_count_from_one: bool,
) -> dict[str, Any]:
    """Return the predictions by id, with options' numbers from 1 changed to numbers from 0."""
    numbered = []
    for record in records:
        if isinstance(record, Question) and record.options:
            number = _as_number(values.get(record.id))
            if number is not None:
                numbered.append((record, number))
    first_number = file.first_option_number
    if first_number is None:
        mostly_numbers = len(numbered) > len(values) / 2
        first_number = (
            _infer_first_number(file, numbered, references_count_from_one) if mostly_numbers else 0
        )
        if first_number == 0:
            return dict(values)
    return {**values, **{question.id: number - first_number for question, number in numbered}}


def _as_number(value: Any) -> int | None:
    """Return the whole number that a prediction consists of, if it is one."""
    if isinstance(value, list) and len(value) == 1:
        value = value[0]
    return whole_number(str(value).strip())


def _infer_first_number(
    file: PredictionFile, numbered: list[tuple[Question, int]], references_count_from_one: bool
) -> int:
    """Tell whether the predictions count the options from 0 or from 1. Raise if it is unclear.

    `numbered` pairs each question with its predicted number. A 0 can occur only when counting from
    0, and a number equal to the count of options only when counting from 1.
    """
    if all(str(number) in question.options for question, number in numbered):
        return 0  # They may be the options' texts, which the reader of answers decides.
    zero_count = sum(number == 0 for _, number in numbered)
    last_count = sum(number == len(question.options) for question, number in numbered)
    if last_count > zero_count:
        is_conclusive = len(numbered) >= _CONCLUSIVE_COUNT and zero_count == 0 and last_count > 1
        if references_count_from_one or is_conclusive:
            return 1
    elif zero_count or not references_count_from_one:
        return 0
    raise choice_error(
        f"The predictions in {file.path} could count the options from 0 or from 1.",
        file.first_row,
        [{role: file.column or "prediction"} for role in FIRST_OPTION_NUMBERS],
    )

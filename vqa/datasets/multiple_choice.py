"""Working out which options the answers of a multiple-choice file point to."""

import shlex
from collections.abc import Callable, Sequence
from functools import partial
from string import ascii_lowercase
from typing import NamedTuple

from vqa.datasets.column_names import ANSWER_NOTATIONS
from vqa.datasets.column_paths import choice_error
from vqa.datasets.files.rows import Row, whole_number
from vqa.datasets.labels import could_be_placeholder
from vqa.datasets.options import LETTERED_TEXT, Options
from vqa.datasets.records import canonical_answer

_INDEX_BY_LETTER = {letter: index for index, letter in enumerate(ascii_lowercase)}


class WrittenAnswer(NamedTuple):
    """An answer as the file has it, which is an option's text, letter or number."""

    row: Row
    options: Options
    text: str


def choose_notation(
    answers: Sequence[WrittenAnswer], notations: Sequence[str], answer_column: str
) -> str:
    """Return how a file's answers point to their options, such as "as letters" or "from 0".

    This is the one of `notations` that fits the most answers. Raise if two fit equally well and
    disagree. `answer_column` is only for that error's advice.
    """
    # If options carry their own labels, a number means a label, unless the labels are letters.
    if answers and all(answer.options.labels for answer in answers) and len(notations) > 1:
        notations = ["as text", "as labels", "as letters"]
        if all(answer.options.labels[0].isalpha() for answer in answers):
            notations += ["from 0", "from 1"]
    # For each notation, the option that each answer would point to, or None if it misses.
    indices = {name: [find_option(answer, name) for answer in answers] for name in notations}
    best = min(indices, key=lambda name: indices[name].count(None))
    miss_count = indices[best].count(None)
    for rival in indices:
        if indices[rival].count(None) == miss_count and indices[rival] != indices[best]:
            raise _ambiguity_error(answers[0], (best, rival), answer_column)
    return best


def _ambiguity_error(
    answer: WrittenAnswer, notations: tuple[str, str], answer_column: str
) -> Exception:
    """Return the refusal of answers that fit two notations, with the flag for each."""
    role_by_notation = {notation: role for role, notation in ANSWER_NOTATIONS.items()}
    return choice_error(
        f"The answers in {answer.row.path} could be read {' or '.join(notations)}.",
        answer.row,
        [{role_by_notation[notation]: answer_column} for notation in notations],
    )


def find_option(answer: WrittenAnswer, notation: str) -> int | None:
    """Return the index of the option that an answer points to, or None if it is not offered.

    `notation` says how the answer is written, such as "as letters" or "from 0".
    """
    index = _FINDERS[notation](answer)
    texts = answer.options.texts
    return index if index is not None and 0 <= index < len(texts) and texts[index] else None


def resolve_choice(answer: WrittenAnswer, notation: str) -> int:
    """Return the index of the option that an answer points to, and refuse it if there is none."""
    index = find_option(answer, notation)
    if index is not None:
        return index
    if could_be_placeholder(answer.text):
        remedy = f"If it marks a missing label, pass --unlabelled={shlex.quote(answer.text)}."
    else:
        remedy = "Write all answers in one way: as the option's text, its letter or its number."
    raise answer.row.error(f"the answer {answer.text:.80} names none of its options. {remedy}")


def _index_by_text(answer: WrittenAnswer) -> int | None:
    """Return the index of the option that an answer spells out, as "Blue" or as "B. Blue"."""
    option_texts = [canonical_answer(option) for option in answer.options.texts]
    answer_text = canonical_answer(answer.text)
    if answer_text in option_texts:
        return option_texts.index(answer_text)
    match = LETTERED_TEXT.fullmatch(answer.text)
    if match is None:
        return None
    index = _INDEX_BY_LETTER[match["letter"].strip("().:").lower()]
    # The letter and the text must agree. The slice is empty if the letter is past the last option.
    return index if option_texts[index : index + 1] == [canonical_answer(match["text"])] else None


def _index_by_letter(answer: WrittenAnswer) -> int | None:
    """Return the index for an answer such as "B" or "(b)"."""
    return _INDEX_BY_LETTER.get(answer.text.lower().strip("()."))


def _index_by_label(answer: WrittenAnswer) -> int | None:
    labels = answer.options.labels
    return labels.index(answer.text) if answer.text in labels else None


def _index_by_number(answer: WrittenAnswer, first: int) -> int | None:
    """Return the index for an answer that counts the options from `first`."""
    number = whole_number(answer.text)
    return None if number is None else number - first


_FINDERS: dict[str, Callable[[WrittenAnswer], int | None]] = {
    "as text": _index_by_text,
    "as letters": _index_by_letter,
    "as labels": _index_by_label,
    "from 0": partial(_index_by_number, first=0),
    "from 1": partial(_index_by_number, first=1),
}

"""The options of a multiple-choice sheet, and which of them its answers point to."""

import re
from collections.abc import Iterable
from string import ascii_lowercase
from typing import NamedTuple

from vqa.datasets.cells import parse_collection
from vqa.datasets.files.rows import Row, whole_number
from vqa.datasets.records import canonical_answer

_OPTION_COLUMN = re.compile(
    r"(?:a|option|choice|opt|answer|ans)_?(?P<number>\d+)"
    r"|(?:(?:option|choice|opt|answer)_?)?(?P<letter>[a-h])"
)
_INDEX_BY_LETTER = {letter: index for index, letter in enumerate(ascii_lowercase)}


class WrittenAnswer(NamedTuple):
    """An answer as the sheet has it, which is an option's text, letter or number."""

    row: Row
    options: tuple[str, ...]
    text: str


def find_option_columns(column_names: Iterable[str]) -> list[str]:
    """Return the columns that are named like options (a0, option_1, b, ...), in the options' order.

    A single such column is not taken for an option.
    """
    sort_keys = {}
    for name in column_names:
        if match := _OPTION_COLUMN.fullmatch(name):
            sort_keys[name] = int(match["number"]) if match["number"] else ord(match["letter"])
    if len(sort_keys) < 2:
        return []
    return sorted(sort_keys, key=lambda name: sort_keys[name])


def read_options(row: Row, list_column: str | None, option_columns: list[str]) -> tuple[str, ...]:
    """Return a row's options, from the column that lists them all, or else from a column each.

    Empty options at the end are dropped. An open-ended question gives an empty tuple.
    """
    if list_column:
        values = _split_options_cell(row, list_column)
    else:
        values = [row.cells.get(name) for name in option_columns]
    options = [row.clean(value, "options") or "" for value in values]
    while options and not options[-1]:
        options.pop()
    if "" in options or len(options) == 1:
        raise row.error("it needs two or more options (a|b|c), with no empty one between them.")
    return tuple(options)


def _split_options_cell(row: Row, column_name: str) -> list[object]:
    """Return the options in one cell, which holds a list, {"A": "cat", "B": "dog"}, or cat|dog."""
    cell = row.cells.get(column_name) or []
    if isinstance(cell, str):
        cell = parse_collection(cell) if cell.startswith(("[", "{")) else cell.split("|")
    if isinstance(cell, dict):
        labels = sorted(cell, key=lambda label: (len(label), label))  # "10" comes after "9".
        return [cell[label] for label in labels]
    if not isinstance(cell, list):
        raise row.error("write the options as a JSON list, or with | between them.")
    return cell


def resolve_choices(
    answers: list[WrittenAnswer], *, may_be_text: bool, may_count_from_one: bool
) -> list[int]:
    """Return the index of the option that each answer points to.

    A file must write all its answers in one notation: as the option's text, as its letter, or as
    its number from 0 or from 1. The file is refused if no notation fits every answer, or if two
    notations fit and disagree.
    """
    indices_by_notation = {}
    if may_be_text:
        indices_by_notation["as text"] = [_index_by_text(answer) for answer in answers]
    indices_by_notation["as letters"] = [_index_by_letter(answer) for answer in answers]
    indices_by_notation["from 0"] = [_index_by_number(answer, first=0) for answer in answers]
    if may_count_from_one:
        indices_by_notation["from 1"] = [_index_by_number(answer, first=1) for answer in answers]

    best_notation = min(indices_by_notation, key=lambda name: indices_by_notation[name].count(None))
    best_indices = indices_by_notation[best_notation]
    if None in best_indices:
        unmatched = answers[best_indices.index(None)]
        raise unmatched.row.error(
            f"the answer {unmatched.text} names none of its options. Give each answer in one way: "
            "the option's text, its letter or its number. If it marks a missing label, pass "
            f"--unlabelled={unmatched.text}."
        )
    for notation, indices in indices_by_notation.items():
        if None not in indices and indices != best_indices:
            clear_notation = "letter" if best_notation == "as text" else "text or letter"
            raise answers[0].row.error(
                f"the answers could be read {best_notation} or {notation}. Give the option's "
                f"{clear_notation}."
            )
    return [index for index in best_indices if index is not None]


def _index_by_text(answer: WrittenAnswer) -> int | None:
    """Return the index of the option whose text equals the answer, or None if there is none."""
    option_texts = [canonical_answer(option) for option in answer.options]
    answer_text = canonical_answer(answer.text)
    return option_texts.index(answer_text) if answer_text in option_texts else None


def _index_by_letter(answer: WrittenAnswer) -> int | None:
    """Return the index for an answer such as "B" or "(b)", or None if it is no option's letter."""
    index = _INDEX_BY_LETTER.get(answer.text.lower().strip("()."))
    if index is None or index >= len(answer.options):
        return None
    return index


def _index_by_number(answer: WrittenAnswer, first: int) -> int | None:
    """Return the index for an answer that counts the options from `first`, or else None."""
    number = whole_number(answer.text)
    if number is None or not 0 <= number - first < len(answer.options):
        return None
    return number - first

"""A sheet's options, and which of them are right."""

import ast
import json
import re
from collections.abc import Iterable
from contextlib import suppress
from string import ascii_lowercase
from typing import Any

from vqa.datasets.files.rows import Row, whole_number
from vqa.datasets.records import canonical_answer

_OPTION_COLUMN = re.compile(
    r"(?:a|option|choice|opt|answer|ans)_?(\d+)|(?:(?:option|choice|opt|answer)_?)?([a-h])"
)


def as_list(text: str) -> Any:
    """A list in one cell, as JSON or as pandas prints it. None if the text is no such thing."""
    if text[:1] in ("[", "{"):
        for parse in (json.loads, ast.literal_eval):
            with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                # NumPy prints no commas, and Python would join such strings into one.
                found = parse(re.sub(r"""(?<=['"])\s+(?=['"])""", ",", text))
                return found if isinstance(found, list | dict) else None
    return None


def option_columns(names: Iterable[str]) -> list[str]:
    found = {name: _OPTION_COLUMN.fullmatch(name) for name in names}
    order = {n: int(m[1]) if m[1] else ord(m[2]) for n, m in found.items() if m}
    return sorted(order, key=order.__getitem__) if len(order) > 1 else []


def options_of(row: Row, listed: str | None, columns: list[str]) -> tuple[str, ...]:
    values = (row.cells.get(listed) or []) if listed else [row.cells.get(n) for n in columns]
    if isinstance(values, str):
        values = as_list(values) if values[0] in "[{" else values.split("|")
    if isinstance(values, dict):  # {"A": "cat", "B": "dog"}
        values = [values[key] for key in sorted(values, key=lambda key: (len(key), key))]
    if not isinstance(values, list):
        raise row.error("write the options as a JSON list, or with | between them.")
    options = [row.clean(value, "options") for value in values]
    while options and options[-1] is None:
        options.pop()
    if None in options or len(options) == 1:
        raise row.error("it needs two or more options (a|b|c), with no empty one between them.")
    return tuple(filter(None, options))


def choices(
    labelled: list[tuple[Row, tuple[str, ...], str]], *, from_zero: bool, index: bool
) -> list[int]:
    """The right options, given throughout the file as text, as letters or as numbers."""

    def by_text(options: tuple[str, ...], answer: str) -> int | None:
        texts = [canonical_answer(option) for option in options]
        return texts.index(answer) if answer in texts else None

    def by_number(first: int) -> list[int | None]:
        numbers = [whole_number(answer) for _, _, answer in labelled]
        return [None if number is None else number - first for number in numbers]

    letters = {letter: index for index, letter in enumerate(ascii_lowercase)}
    readings = {
        "as text": [by_text(options, canonical_answer(answer)) for _, options, answer in labelled],
        "as letters": [letters.get(answer.lower().strip("().")) for _, _, answer in labelled],
        "from 0": by_number(0),
        **({} if from_zero else {"from 1": by_number(1)}),
    }
    if index:
        del readings["as text"]
    misfits = {
        name: [
            entry
            for entry, choice in zip(labelled, choices, strict=True)
            if choice is None or not 0 <= choice < len(entry[1])
        ]
        for name, choices in readings.items()
    }
    best = min(misfits, key=lambda name: len(misfits[name]))
    if misfits[best]:
        row, _, answer = misfits[best][0]
        raise row.error(
            f"the answer {answer} names none of its options. Give each answer in one way: the "
            "option's text, its letter or its number. If it hides a label, pass "
            f"--unlabelled={answer}."
        )
    for other in readings:
        if not misfits[other] and readings[other] != readings[best]:
            remedy = "letter" if best == "as text" else "text or letter"
            raise labelled[0][0].error(
                f"the answers could be read {best} or {other}. Give the option's {remedy}."
            )
    return [choice for choice in readings[best] if choice is not None]

"""Cells of a user's sheet that may hold several values."""

import ast
import json
import re
from contextlib import suppress
from typing import Any

from vqa.datasets.files.rows import Row

_MAX_PARSED_CHARACTERS = 500_000  # Python's parser takes hundreds of bytes for each.
_SPACE_BETWEEN_QUOTES = re.compile(r"""(?<=['"])\s+(?=['"])""")


def parse_collection(text: str) -> list[Any] | dict[Any, Any] | None:
    """Parse a list or dict that is written as JSON, or as Python or NumPy prints one.

    Return None for any other text.
    """
    if not text.startswith(("[", "{")) or len(text) > _MAX_PARSED_CHARACTERS:
        return None
    # NumPy prints ['a' 'b'] without a comma, which Python would read as the one string 'ab'.
    with_commas = _SPACE_BETWEEN_QUOTES.sub(",", text)
    for parse in (json.loads, ast.literal_eval):
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            value = parse(with_commas)
            return value if isinstance(value, list | dict) else None
    return None


def list_in_cell(cell: object) -> list[Any] | None:
    """Return the list that a cell holds, perhaps written as text, or None if it holds none."""
    value = parse_collection(cell.strip()) if isinstance(cell, str) else cell
    return value if isinstance(value, list) else None


def answers_in_cell(row: Row, column_name: str) -> list[str]:
    """Return the answers in a cell, which may be empty, hold one answer, or hold a list of them."""
    cell = row.cells.get(column_name)
    values = list_in_cell(cell)
    if values is None:
        values = [cell]
    answers = []
    for value in values:
        if isinstance(value, dict):  # The VQA data set gives each answer as {"answer": ...}.
            value = value.get("answer", value)
        # `clean` gives the value as text, or None if it is empty.
        if answer := row.clean(value, column_name):
            answers.append(answer)
    return answers

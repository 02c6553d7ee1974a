"""Reading the options of a multiple-choice question, wherever its row keeps them."""

import hashlib
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from string import ascii_lowercase, ascii_uppercase
from typing import Any, NamedTuple

from vqa.datasets.cells import list_in_cell, parse_collection
from vqa.datasets.files.rows import Row, first_present, normalise_cells
from vqa.datasets.records import MAX_OPTIONS, MAX_TEXT_CHARACTERS

_OPTION_COLUMN = re.compile(
    r"(?:a|option|choice|opt|answer|ans)_?(?P<number>\d{1,9})"
    r"|(?:(?:option|choice|opt|answer)_?)?(?P<letter>[a-z])"
)
_USUAL_LETTERS = "abcdefgh"
# As in "A. Red", "(A) Red" and "A: Red".
LETTERED_TEXT = re.compile(r"(?P<letter>\([A-Za-z]\)|[A-Za-z]\)|[A-Z][.:](?=\s))\s*(?P<text>\S.*)")
_TEXT_FIELDS = ("text", "choice", "option", "content", "value", "answer")
_LABEL_FIELDS = ("label", "letter", "key", "choice_id", "option_id", "id", "index", "idx", "number")


@dataclass(frozen=True)
class OptionColumns:
    """Where a file keeps its options. The default is a file of open questions."""

    names: tuple[str, ...] = ()  # one column that lists them all, or a column for each
    are_wrong_answers: bool = False  # whether the right answer is missing from them
    are_in_question: bool = False  # whether they are lettered lines of the question


class Options(NamedTuple):
    """The options of one question."""

    texts: tuple[str, ...] = ()
    labels: tuple[str, ...] = ()  # the letter or number of each, if they are objects that have one


_NO_OPTIONS = Options()


def find_option_columns(column_names: Iterable[str]) -> list[str]:
    """Return the columns that are named like options (a0, option_1, b, ...), in the options' order.

    A single such column is not taken for an option. A letter after H counts only if all the
    letters before it are there too, as x and y usually mean something else.
    """
    matches = [match for name in column_names if (match := _OPTION_COLUMN.fullmatch(name))]
    letters = {match["letter"] for match in matches}
    # The first letter that has no column. "~" sorts after every letter.
    first_gap = next((letter for letter in ascii_lowercase if letter not in letters), "~")
    sort_keys = {}
    for match in matches:
        name = match[0]
        if match["number"]:
            sort_keys[name] = int(match["number"])
        elif match["letter"] in _USUAL_LETTERS or match["letter"] < first_gap:
            sort_keys[name] = ord(match["letter"])
    if len(sort_keys) < 2:
        return []
    return sorted(sort_keys, key=lambda name: sort_keys[name])


def _text_after_letter(text: str, index: int) -> str | None:
    """Return what follows the letter in a text such as "B. Blue", if it is this option's letter."""
    match = LETTERED_TEXT.fullmatch(text.strip())
    if match and match["letter"].strip("().:").upper() == ascii_uppercase[index : index + 1]:
        return match["text"]
    return None


def split_lettered_lines(question: object) -> tuple[str, list[str]]:
    """Split a question into its own words, and the options that it lists as lines A, B, ..."""
    other_lines = []
    options: list[str] = []
    for line in str(question).splitlines():
        if option := _text_after_letter(line, index=len(options)):
            options.append(option)
        elif line.strip().lower() not in ("options:", "choices:"):
            other_lines.append(line)
    if len(options) < 2:
        return str(question), []
    return "\n".join(other_lines), options


def most_list_options(rows: Sequence[Row], question_column: str) -> bool:
    """Return whether at least half of the questions list their options as lettered lines."""
    questions = (str(row.cells.get(question_column)) for row in rows)
    count = sum(1 for text in questions if "\n" in text and split_lettered_lines(text)[1])
    return count >= len(rows) / 2


def read_options(row: Row, columns: OptionColumns, question_column: str) -> Options:
    """Return a row's options. An open-ended question has none.

    Empty options at the end are dropped. Other empty ones stay, so that the rest keep their
    numbers.
    """
    if not (columns.names or columns.are_in_question):
        return _NO_OPTIONS
    values: list[Any]
    if columns.are_in_question:
        _, values = split_lettered_lines(row.cells.get(question_column))
    elif len(columns.names) == 1:
        values = _split_options_cell(row, columns.names[0])
    else:
        values = [row.cells.get(name) for name in columns.names]
    _check_count(row, len(values))
    labels: tuple[str, ...] = ()
    if values and all(isinstance(value, dict) for value in values):
        values, labels = _unpack_objects(row, values)

    texts = [row.clean(value, "options") or "" for value in values]
    while texts and not texts[-1]:
        texts.pop()
    if sum(map(len, texts)) > MAX_TEXT_CHARACTERS:
        raise row.error(f"its options are past the limit of {MAX_TEXT_CHARACTERS:,} characters.")
    filled_count = sum(map(bool, texts))
    # One wrong answer is enough, as the right one is added to it later.
    if filled_count == 1 and not columns.are_wrong_answers:
        raise row.error("it needs two or more options (a|b|c).")
    return Options(texts=_without_letters(texts), labels=labels[: len(texts)])


def _check_count(row: Row, count: int) -> None:
    """Raise an error if a row has more options than the limit."""
    if count > MAX_OPTIONS:
        raise row.error(
            f"its {count:,} options are past the limit of {MAX_OPTIONS}. Keep fewer, or read it "
            "as an open question with --column options=none."
        )


def _without_letters(texts: list[str]) -> tuple[str, ...]:
    """Remove "A. ", "B. " and so on from the options, if every option has its own letter."""
    bare_texts = []
    for index, text in enumerate(texts):
        bare_text = _text_after_letter(text, index) if text else ""
        if bare_text is None:
            return tuple(texts)
        bare_texts.append(bare_text)
    return tuple(bare_texts)


def _split_options_cell(row: Row, column_name: str) -> list[Any]:
    """Return the options in one cell: a list, {"A": "cat", "B": "dog"}, cat|dog, or lines."""
    cell = row.cells.get(column_name) or []
    if isinstance(cell, str) and cell.lstrip().startswith(("[", "{")):
        cell = parse_collection(cell.strip())
    elif isinstance(cell, str):
        _, lettered_options = split_lettered_lines(cell)
        cell = lettered_options or cell.split("|")
    if isinstance(cell, dict) and list_in_cell(cell.get("text")):
        return list(cell["text"])  # Hugging Face stores a list of objects as an object of lists.
    if isinstance(cell, dict):
        return [cell[label] for label in sorted(cell, key=lambda label: _label_order(str(label)))]
    if not isinstance(cell, list):
        raise row.error("write the options as a JSON list, or with | between them.")
    return cell


def _label_order(label: str) -> tuple[int, str]:
    return len(label), label  # "10" comes after "9".


def _unpack_objects(row: Row, objects: list[Any]) -> tuple[list[Any], tuple[str, ...]]:
    """Return the texts and labels of options such as {"label": "A", "text": "cat"}.

    They are sorted by label. If any lacks a label, the order is kept and no labels are returned.
    """
    labelled_texts = []
    for option in objects:
        cells = normalise_cells({str(name): value for name, value in option.items()})
        label_field = first_present(cells, _LABEL_FIELDS)
        other_fields = [name for name in cells if name != label_field]
        text_field = first_present(other_fields, _TEXT_FIELDS)
        if text_field is None and len(other_fields) != 1:
            raise row.error("each option that is an object should have its words under `text`.")
        label = row.clean(cells.get(label_field or ""), "options") or ""
        labelled_texts.append((label, cells[text_field or other_fields[0]]))
    if not all(label for label, _ in labelled_texts):
        return [text for _, text in labelled_texts], ()
    labelled_texts.sort(key=lambda pair: _label_order(pair[0]))
    return [text for _, text in labelled_texts], tuple(label for label, _ in labelled_texts)


def shuffle_in(question: str, right_answer: str, wrong_answers: Iterable[str]) -> Options:
    """Mix the right answer among the wrong ones, in an order that depends only on the texts."""

    def position(option: str) -> bytes:
        return hashlib.sha256(f"{question}\n{option}".encode(errors="replace")).digest()

    return Options(tuple(sorted(filter(None, [right_answer, *wrong_answers]), key=position)))

"""Proposing --column flags for a file whose columns have unknown names.

The proposals are guesses from a few rows. They are only ever shown, for the user to confirm.
"""

import re
import zipfile
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

from vqa.common.errors import VqaError
from vqa.datasets.cells import list_in_cell
from vqa.datasets.column_names import COLUMN_NAMES
from vqa.datasets.column_paths import describe_row, format_flags, normalise_path, values_by_path
from vqa.datasets.files.reader import read_rows
from vqa.datasets.files.rows import Row, normalise_column_name
from vqa.datasets.files.table_rows import NoHeaderError
from vqa.datasets.options import find_option_columns
from vqa.datasets.records import VIDEO_SUFFIXES

SAMPLED_ROWS = 100
ANSWER_LIKE_NAME = re.compile(r"an[sw]{1,2}(er|re|wer)?s?|answer_text|gt|gold|solution|target")
_VIDEO_LIKE_NAME = re.compile(r"video|(?<![a-z])vid|clip|film|movie|youtube|url")
_RANGE = re.compile(r"[\[(]?[\d.:]+\s*[-,:]\s*[\d.:]+[\])]|[\d.:]+-[\d.:]+")
_MAX_WORDS_IN_NAME = 4
_QUESTION_MARKS = ("?", "\uff1f", "\u061f")

Samples = dict[str, list[Any]]  # the first values of each column, by its path


def sample_columns(rows: Sequence[Row], *, with_keys: bool = True) -> Samples:
    """Return the values in each column of the first rows, without empty ones.

    `with_keys` also treats the JSON keys above each row as columns, named @1, @2 and so on.
    """
    samples = defaultdict(list)
    for row in rows[:SAMPLED_ROWS]:
        for path, value in values_by_path(row).items():
            if value not in (None, "", []) and (with_keys or not path.startswith("@")):
                samples[path].append(value)
    return dict(samples)


def _first_fitting(samples: Samples, fits: Callable[[Any], object]) -> str | None:
    """Return the first column in which most values fit."""
    for path, values in samples.items():
        if sum(1 for value in values if fits(value)) > len(values) / 2:
            return path
    return None


def _is_question(value: object) -> bool:
    """Return whether a value is a text with a question mark, and not a URL."""
    return (
        isinstance(value, str)
        and any(mark in value for mark in _QUESTION_MARKS)
        and "://" not in value
    )


def _is_video_file(value: object) -> bool:
    return isinstance(value, str) and value.lower().endswith(tuple(VIDEO_SUFFIXES))


def _is_list_of_options(value: object) -> bool:
    return len(list_in_cell(value) or ()) >= 2


def guess_video_column(samples: Samples) -> str | None:
    """Return a column whose name or values suggest videos, if there is one."""
    named_as_video = next(filter(_VIDEO_LIKE_NAME.search, samples), None)
    return _first_fitting(samples, _is_video_file) or named_as_video


def _guess_question(samples: Samples) -> str | None:
    """Return the column with question marks, or else the one with the most words."""
    space_counts = {
        path: sum(value.strip().count(" ") for value in values if isinstance(value, str))
        for path, values in samples.items()
    }
    with_phrases = [path for path, count in space_counts.items() if count]
    wordiest = max(with_phrases, key=lambda path: space_counts[path], default=None)
    return _first_fitting(samples, _is_question) or wordiest


def _guess_video(samples: Samples) -> str | None:
    """Return the column that suggests videos, or else the first that holds single words."""
    # Paths such as @1 are JSON keys above the rows, and not real columns.
    columns = {path: values for path, values in samples.items() if not path.startswith("@")}
    return (
        guess_video_column(samples)
        or _first_fitting(columns, lambda value: isinstance(value, str) and " " not in value)
        or next(iter(samples), None)
    )


def _guess_answer(samples: Samples, paths_after_question: list[str]) -> str | None:
    """Return the column that is named like answers, or else the last one after the question."""
    for path in samples:
        if ANSWER_LIKE_NAME.fullmatch(path) or "answer" in path:
            return path
    plain_paths = [
        path
        for path in paths_after_question
        if path in samples and not _is_list_of_options(samples[path][0])
    ]
    return plain_paths[-1] if plain_paths else None


def _guess_unnamed_options(samples: Samples, answers: list[Any]) -> dict[str, str]:
    """Guess whether the leftover columns of a headerless table are options or wrong answers.

    They are options if the answers are single digits or letters, or if the first row's answer is
    among them. The result maps that role to the columns, joined by commas.
    """
    if len(samples) < 2:
        return {}
    paths = ",".join(samples)
    first_cells = [str(values[0]) for values in samples.values()]
    point_to_options = all(re.fullmatch(r"\d|[A-Za-z]", str(answer)) for answer in answers)
    if point_to_options or str(answers[0]) in first_cells:
        return {"options": paths}
    return {"wrong": paths}


def guess_columns(rows: Sequence[Row], known_columns: Mapping[str, str]) -> dict[str, str]:
    """Guess which columns hold the question, video, time span, answer and options.

    Return a column for each role that could be guessed, except the roles in `known_columns`.
    """
    samples = sample_columns(rows)
    all_paths = list(samples)
    known_paths = ",".join(known_columns.values()).split(",")  # A role may have several: "a,b".
    taken_paths = {*known_paths, *find_option_columns(samples)}
    unused = {path: samples[path] for path in samples if normalise_path(path) not in taken_paths}
    guesses: dict[str, str] = {}

    def assign(role: str, path: str | None) -> None:
        """Record the guess for a role that lacks a column, and take that column out of `unused`."""
        if path and role not in known_columns:
            guesses[role] = path
            del unused[path]

    assign("question", _guess_question(unused))
    assign("video", _guess_video(unused))
    assign("span", _first_fitting(unused, lambda value: _RANGE.fullmatch(str(value)[:100])))
    # An answer is guessed by its position only if the question's column had to be guessed too.
    question = guesses.get("question")
    paths_after_question = all_paths[all_paths.index(question) + 1 :] if question else []
    assign("answer", _guess_answer(unused, paths_after_question))
    answer_column = guesses.get("answer") or known_columns.get("answer", "")
    assign("options", find_options_list(unused, samples.get(answer_column, [])))
    has_no_header = all(map(str.isdigit, all_paths))  # The columns are then named 1, 2, ...
    if "answer" in guesses and "options" not in guesses and has_no_header:
        guesses |= _guess_unnamed_options(unused, samples[guesses["answer"]])
    return guesses


def find_options_list(samples: Samples, answers: Sequence[Any]) -> str | None:
    """Return the first column that could list each question's options, or None.

    Its cells must be lists of two or more items, and each answer an item or a position in a list.
    """
    for path, values in samples.items():
        lists = [list_in_cell(value) or [] for value in values]
        items = {str(item) for listed in lists for item in listed if isinstance(item, str | dict)}
        if not (items and answers and all(len(listed) >= 2 for listed in lists)):
            continue
        longest = max(map(len, lists))
        if all(str(answer) in items or is_position(str(answer), longest) for answer in answers):
            return path
    return None


def is_position(text: str, option_count: int) -> bool:
    """Return whether a text could be the number or the letter of one of so many options."""
    if re.fullmatch(r"[0-9]{1,3}", text):
        return int(text) <= option_count
    return len(text) == 1 and 0 <= ord(text.upper()[0]) - ord("A") < option_count


def advise(path: Path, rows: Sequence[Row], mapped_columns: Mapping[str, str]) -> str:
    """Return the error message for a file without a question or video column, with flags to try."""
    if "question" not in _find_known_columns(rows[0], mapped_columns):
        # The questions may be in objects nested inside these rows.
        rows = _inner_rows(path, rows[0]) or rows
    known_columns = _find_known_columns(rows[0], mapped_columns)
    missing_roles = [role for role in ("question", "video") if role not in known_columns]
    # If both seem present, the question is at fault: it may be nested inside an object.
    missing_roles = missing_roles or ["question"]
    guesses = guess_columns(rows, known_columns)
    advice = f"Name it with --column {missing_roles[0]}=NAME."
    if guesses and all(role in guesses for role in missing_roles):
        advice += f" If this guess is right, add:\n  {format_flags(guesses)}"
    return (
        f"{path} has no {' or '.join(missing_roles)} column of a name that vqa "
        f"knows. {describe_row(rows[0])}\n{advice}"
    )


def _find_known_columns(row: Row, mapped_columns: Mapping[str, str]) -> dict[str, str]:
    """Map each role to its column in a row: the one given by --column, or one with a usual name."""
    paths = {normalise_path(path) for path in values_by_path(row)} | set(row.cells)
    columns = {}
    for role, names in COLUMN_NAMES.items():
        accepted_names = [mapped_columns[role]] if role in mapped_columns else names
        if name := next((name for name in accepted_names if name in paths), None):
            columns[role] = name
    # A dialogue's turns contain its questions.
    if "turns" in columns:
        columns.setdefault("question", columns["turns"])
    # Roles such as `start` have no list of usual names, and are taken as the user gave them.
    other_roles = mapped_columns.keys() - COLUMN_NAMES.keys()
    return columns | {role: mapped_columns[role] for role in other_roles}


def _question_fields(value: object) -> Iterator[str]:
    """Yield the name of each field that holds a question, at any depth."""
    if isinstance(value, list):
        for item in value:
            yield from _question_fields(item)
    elif isinstance(value, dict):
        for name, cell in value.items():
            if _is_question(cell):
                yield normalise_column_name(name)
            yield from _question_fields(cell)


def _first_rows(path: Path, column_name: str) -> list[Row]:
    """Read the first rows of a file whose records have this column."""
    rows = read_rows(path, [{column_name}], on_bad_row=lambda error: None)
    return list(islice(rows, SAMPLED_ROWS))


def _inner_rows(path: Path, outer_row: Row) -> list[Row]:
    """Read a file again down to the objects that seem to hold its questions, if there are any."""
    field_name = next(_question_fields(outer_row.cells), None)
    return _first_rows(path, field_name) if field_name else []


def rows_without_known_header(path: Path, error: NoHeaderError) -> list[Row]:
    """Read the first rows of a table: by its own header, or by position if it has none."""
    if column_name := name_in_first_row(path, error):
        with suppress(VqaError):
            return _first_rows(path, column_name)
    return []


def name_in_first_row(path: Path, error: NoHeaderError) -> str | None:
    """Return a column name to look for when reading again a table whose header was not found.

    That is the longest name in the first row, or "1" (the first position) if that row looks like
    data. Return None if it has under two names, or for a workbook (a zip file) without a header.
    """
    names = [name for name in map(normalise_column_name, error.first_row) if name]
    if len(names) < 2:
        return None
    if not any(map(_looks_like_data, error.first_row)):
        return max(names, key=len)
    return None if zipfile.is_zipfile(path) else "1"


def _looks_like_data(cell: str) -> bool:
    """Return whether a cell is unlike any column's name."""
    if _is_question(cell) or _is_video_file(cell):
        return True
    return bool(_RANGE.fullmatch(cell[:100])) or len(cell.split()) > _MAX_WORDS_IN_NAME

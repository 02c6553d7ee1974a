"""Finding the columns that hold right answers, and telling them from those that hold options."""

import re
from collections.abc import Mapping

from vqa.common.console import warn
from vqa.common.errors import list_first_few
from vqa.datasets.cells import answers_in_cell
from vqa.datasets.files.rows import Row, RowError, whole_number
from vqa.datasets.options import find_option_columns
from vqa.datasets.records import canonical_answer

_EXTRA_ANSWER_COLUMN = re.compile(
    r"(?:(?:correct|right|gold|accepted)_)?(?:answer|ans)_?\d+"
    r"|(?:alt|alternative|alternate|other|accepted|acceptable)_answers?(?:_?\d+)?|answers"
)
_USUAL_OPTION_COUNT = 4


def _readable_answers(row: Row, column_name: str) -> list[str]:
    """Return the answers in a cell, or none if it is bad. Bad rows are reported later."""
    try:
        return answers_in_cell(row, column_name)
    except RowError:
        return []


def answers_column_lists_options(rows: list[Row], answer_column: str | None) -> bool:
    """Return whether a column called `answers` lists options, and not further right answers.

    That is so if `answer_column` always holds a position in the list, and at least once a number
    that is not itself in the list.
    """
    if answer_column in (None, "answers") or not any("answers" in row.cells for row in rows):
        return False
    has_answer_outside_list = False
    for row in rows:
        answers = _readable_answers(row, str(answer_column))
        listed_texts = _readable_answers(row, "answers")
        if not (answers and listed_texts):
            continue
        position = whole_number(answers[0])
        if position is None or position > len(listed_texts):
            return False
        if len(listed_texts) > 1 and answers[0] not in listed_texts:
            has_answer_outside_list = True
    return has_answer_outside_list


def find_answer_columns(
    rows: list[Row],
    mapped_columns: Mapping[str, str],
    main_column: str | None,
    unassigned: list[str],
) -> list[str]:
    """Return all the columns that hold right answers, starting with the main one if there is one.

    The others are named by --column answers=..., or have names such as answer2 and alt_answer.
    `mapped_columns` holds the --column flags by role, and `unassigned` the columns without a role.
    """
    columns = [main_column] if main_column else []
    if "answers" in mapped_columns:
        columns += filter(None, mapped_columns["answers"].split(","))
        return list(dict.fromkeys(columns))
    candidates = [name for name in unassigned if _EXTRA_ANSWER_COLUMN.fullmatch(name)]
    options = _find_options_named_as_answers(rows, candidates, has_answer_column=bool(main_column))
    columns += [name for name in candidates if name not in options]
    if len(columns) > 1:
        warn(f"{rows[0].path}: every answer in {list_first_few(columns, 12)} counts as right.")
    return columns


def _find_options_named_as_answers(
    rows: list[Row], candidates: list[str], *, has_answer_column: bool
) -> list[str]:
    """Return the columns answer1, answer2, ... if they hold options, or else an empty list.

    Such columns may also hold several right answers. Options are numbered from 0 or 1, and each
    row has two or more of them, all different. A doubtful guess comes with a warning.
    """
    columns = [name for name in find_option_columns(candidates) if name.startswith("ans")]
    if not columns:
        return []
    # The number in the first column's name. Lettered columns, such as answer_a, count as 1.
    first_number = int(re.sub(r"\D", "", columns[0]) or 1)
    if first_number > 1:
        return []
    irregular_rows = sum(1 for row in rows if not _has_distinct_options(row, columns))
    if has_answer_column:
        # Beside a column for the right answer, a few irregular rows are probably typing errors.
        are_options = irregular_rows <= len(rows) / 2
    else:
        are_options = irregular_rows == 0 and len(columns) >= _USUAL_OPTION_COUNT
    if not are_options:
        return []
    if irregular_rows or not has_answer_column:
        warn(
            f"{rows[0].path}: {', '.join(columns)} are taken for options. If they are all right "
            f"answers, pass --column answers={','.join(columns)}."
        )
    return columns


def _has_distinct_options(row: Row, columns: list[str]) -> bool:
    """Return whether these columns of a row hold at least two texts, none of them repeated."""
    texts = []
    for name in columns:
        texts += [canonical_answer(text) for text in _readable_answers(row, name)]
    return len(texts) >= 2 and len(set(texts)) == len(texts)

"""Working out which column of a user's own sheet plays which role."""

import re
from collections.abc import Collection
from dataclasses import dataclass

from vqa.common.console import warn
from vqa.common.errors import VqaError, list_first_few
from vqa.datasets.cells import answers_in_cell
from vqa.datasets.files.rows import Row, first_present, whole_number
from vqa.datasets.multiple_choice import find_option_columns
from vqa.datasets.read_options import ReadOptions
from vqa.datasets.records import canonical_answer
from vqa.datasets.source import AnnotationFile
from vqa.datasets.spans import SpanColumns, find_span_columns

# The column names that each role has without --column. The first that a sheet has is used.
COLUMN_NAMES = {
    "question": ("question", "q", "questions", "query", "question_text"),
    "video": (
        "video",
        "video_id",
        "videoid",
        "vid_name",
        "video_name",
        "gif_name",
        "vid",
        "vid_id",
        "video_file",
        "video_path",
        "clip",
        "clip_id",
        "clip_name",
        "file",
        "filename",
        "file_name",
        "path",
    ),
    "answer": (
        "answer",
        "answers",
        "correct_answer",
        "answer_idx",
        "label",
        "correct",
        "gt_answer",
        "ground_truth",
    ),
    "split": ("split", "set", "subset", "partition"),
    "options": ("options", "choices", "candidates"),
    "type": ("type", "question_type", "category", "qtype"),
    "id": ("question_id", "qid", "id"),
    "folder": (),  # The video's folder in a column of its own, which only --column can name.
}
ROLES = (*COLUMN_NAMES, "answers", "start", "end", "span")

_EXTRA_ANSWER_COLUMN = re.compile(
    r"(?:(?:correct|right|gold|accepted)_)?(?:answer|ans)_?\d+"
    r"|(?:alt|alternative|alternate|other|accepted|acceptable)_answers?(?:_?\d+)?|answers"
)
_USUAL_OPTION_COUNT = 4
_MAX_COLUMNS_SHOWN = 12


@dataclass(frozen=True)
class SheetColumns:
    """The names of the columns that play each role. None or an empty list means there is none."""

    by_role: dict[str, str | None]  # for each role in NAMES
    answers: list[str]  # every column that holds right answers
    options: list[str]  # in order, if each option has a column of its own
    spans: SpanColumns


def accepted_names(role: str, reading: ReadOptions) -> set[str]:
    """Return the names that a role's column may have: the usual ones, and any from --column."""
    names = set(COLUMN_NAMES[role])
    if mapped_name := reading.columns.get(role):
        names.add(mapped_name)
    return names


def find_sheet_columns(file: AnnotationFile, rows: list[Row]) -> SheetColumns:
    """Assign a sheet's columns to roles, by --column or by their names, and warn about the rest."""
    mapped_columns = file.reading.columns
    column_names = dict.fromkeys(name for row in rows for name in row.cells)
    _check_mapped_columns_exist(file, column_names)

    by_role = {
        role: mapped_columns.get(role) or first_present(column_names, usual_names)
        for role, usual_names in COLUMN_NAMES.items()
    }
    options_unknown = not by_role["options"] and "answers" not in mapped_columns
    if options_unknown and _answers_column_lists_options(rows, by_role["answer"]):
        by_role["options"] = "answers"
    unassigned = [name for name in column_names if name and name not in by_role.values()]

    answers = _find_answer_columns(file, rows, by_role["answer"], unassigned)
    unassigned = [name for name in unassigned if name not in answers]

    options = [] if by_role["options"] else find_option_columns(unassigned)
    unassigned = [name for name in unassigned if name not in options]

    spans = SpanColumns()
    if file.reading.spans is not False:
        spans = find_span_columns(rows, unassigned, mapped_columns)
    unassigned = [name for name in unassigned if name not in (spans.start, spans.end, spans.both)]

    _warn_of_unused_columns(file, rows, unassigned)
    return SheetColumns(by_role, answers, options, spans)


def _check_mapped_columns_exist(file: AnnotationFile, column_names: Collection[str]) -> None:
    """Refuse a --column option that names a column which the sheet does not have."""
    for mapped_names in file.reading.columns.values():
        for name in mapped_names.split(","):
            if name not in column_names:
                raise VqaError(
                    f"{file.path} has no column {name}; it has {', '.join(column_names)}."
                )


def _answers_column_lists_options(rows: list[Row], answer_column: str | None) -> bool:
    """Return whether a column called `answers` lists options, and not further right answers.

    That is so if `answer_column` always holds a position in the list, and at least once a number
    that is not itself in the list.
    """
    if answer_column in (None, "answers") or not any("answers" in row.cells for row in rows):
        return False
    has_answer_outside_list = False
    for row in rows:
        answers = answers_in_cell(row, str(answer_column))
        if not answers:
            continue
        listed_texts = answers_in_cell(row, "answers")
        position = whole_number(answers[0])
        if position is None or position > len(listed_texts):
            return False
        if len(listed_texts) > 1 and answers[0] not in listed_texts:
            has_answer_outside_list = True
    return has_answer_outside_list


def _find_answer_columns(
    file: AnnotationFile, rows: list[Row], main_column: str | None, unassigned: list[str]
) -> list[str]:
    """Return all the columns that hold right answers, starting with the main one if there is one.

    The others are named by --column answers=..., or have names such as answer2 and alt_answer.
    """
    columns = [main_column] if main_column else []
    if "answers" in file.reading.columns:
        columns += file.reading.columns["answers"].split(",")
        return list(dict.fromkeys(columns))
    candidates = [name for name in unassigned if _EXTRA_ANSWER_COLUMN.fullmatch(name)]
    options = _find_options_named_as_answers(rows, candidates, has_answer_column=bool(main_column))
    columns += [name for name in candidates if name not in options]
    if len(columns) > 1:
        warn(
            f"{file.path}: every answer in {list_first_few(columns, _MAX_COLUMNS_SHOWN)} counts as "
            "right."
        )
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
        texts += [canonical_answer(text) for text in answers_in_cell(row, name)]
    return len(texts) >= 2 and len(set(texts)) == len(texts)


def _warn_of_unused_columns(file: AnnotationFile, rows: list[Row], unused: list[str]) -> None:
    """Name the columns that have no role, except those that are empty in every row."""
    with_content = [
        name for name in unused if any(row.cells.get(name) not in (None, "") for row in rows)
    ]
    if with_content:
        warn(
            f"{file.path}: columns not used: {list_first_few(with_content, _MAX_COLUMNS_SHOWN)}. "
            "To use one, pass --column ROLE=NAME."
        )

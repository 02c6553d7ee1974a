"""Working out which column of a user's own file plays which role."""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from vqa.common.console import warn
from vqa.common.errors import list_first_few
from vqa.datasets import column_advice
from vqa.datasets.answer_columns import answers_column_lists_options, find_answer_columns
from vqa.datasets.column_names import ANSWER_NOTATIONS, COLUMN_NAMES
from vqa.datasets.column_paths import NO_COLUMN, add_column, add_mapped_columns, choice_error
from vqa.datasets.evidence_columns import EvidenceColumns, find_evidence_columns
from vqa.datasets.files.rows import Row, first_present
from vqa.datasets.options import OptionColumns, find_option_columns, most_list_options
from vqa.datasets.question_text import find_slot_column
from vqa.datasets.records import normalise_video_path, split_named_by
from vqa.datasets.source import AnnotationFile
from vqa.datasets.span_columns import SpanColumns, find_span_columns

_FOLDER_COLUMN = re.compile(r"(?:video_)?(?:prefix|folder|dir|directory|subfolder|subdir)")
_MAX_COLUMNS_SHOWN = 12

ColumnsByRole = dict[str, str | None]  # for each role in COLUMN_NAMES; None if there is no column


@dataclass(frozen=True)
class SheetColumns:
    """The names of the columns that play each role in a file of questions."""

    by_role: ColumnsByRole
    answers: list[str]  # every column that holds right answers
    answer_notation: str | None  # how an answer points to an option, if --column says so
    options: OptionColumns
    spans: SpanColumns
    evidence: EvidenceColumns
    slot_values: str | None  # the column with the words for slots such as <Object>


def find_video_key(rows: Sequence[Row]) -> str | None:
    """Return which level of JSON keys names the videos, as "@1" for the outermost, or None.

    Such keys differ or have digits, unlike a wrapper such as "data". They are not used if a column
    of an unknown name may hold the videos instead.
    """
    if column_advice.guess_video_column(column_advice.sample_columns(rows, with_keys=False)):
        return None
    for level in range(min(len(row.keys) for row in rows)):
        keys = {row.keys[level] for row in rows}
        if any(split_named_by(key) for key in keys):
            continue
        if len(keys) > 1 or any(map(str.isdigit, keys.pop())):
            return f"@{level + 1}"
    return None


def find_role_columns(rows: Sequence[Row], mapped_columns: Mapping[str, str]) -> ColumnsByRole:
    """Map each role, such as `video` or `question`, to its column, or to None if it has none.

    `mapped_columns`, from --column, comes first. Other roles are found by their usual names.
    """
    column_names = _column_names(rows)
    by_role = {
        role: mapped_columns.get(role, first_present(column_names, usual_names)) or None
        for role, usual_names in COLUMN_NAMES.items()
    }
    if by_role["video"] is None:  # The JSON keys above the records may name the videos.
        by_role["video"] = find_video_key(rows[: column_advice.SAMPLED_ROWS])
        add_column(rows, str(by_role["video"]))
    if "folder" not in mapped_columns:
        by_role["folder"] = _find_folder_column(rows, str(by_role["video"]), column_names)
    if by_role["id"] is None and "id" not in mapped_columns and _parents_have_one_row(rows):
        by_role["id"] = "parent_id"  # the id of the object around each record
    return by_role


def _column_names(rows: Sequence[Row]) -> Collection[str]:
    return dict.fromkeys(name for row in rows for name in row.cells if name)


def _parents_have_one_row(rows: Sequence[Row]) -> bool:
    """Return whether each row is the only record inside an object that has an id."""
    if not all("parent_id" in row.cells and row.key for row in rows):
        return False
    return len({str(row.cells["parent_id"]) for row in rows}) == len(rows)


def _find_folder_column(
    rows: Sequence[Row], video_column: str, column_names: Collection[str]
) -> str | None:
    """Return a column that is named like a folder, if it tells apart videos of the same name."""
    for name in filter(_FOLDER_COLUMN.fullmatch, column_names):
        folders_by_video = defaultdict(set)
        for row in rows:
            folder = normalise_video_path(str(row.cells.get(name) or ""))
            folders_by_video[str(row.cells.get(video_column))].add(folder)
        if any(len(folders) > 1 for folders in folders_by_video.values()):
            return name
    return None


def find_sheet_columns(file: AnnotationFile, rows: list[Row]) -> SheetColumns:
    """Work out which columns hold the question, video, answers, options and time span.

    Each step takes its columns out of `unassigned`. Those left at the end get a warning, or an
    error if they look like answers or options.
    """
    mapped_columns = add_mapped_columns(rows, file.reading.columns)
    # A role such as answer_letter names the answer column, and says how it points to an option.
    notation_role = first_present(mapped_columns, ANSWER_NOTATIONS)
    if notation_role:
        mapped_columns["answer"] = mapped_columns[notation_role]
    by_role = find_role_columns(rows, mapped_columns)
    options_unknown = not by_role["options"] and mapped_columns.keys().isdisjoint(
        {"answers", "options", "wrong"}
    )
    if options_unknown and answers_column_lists_options(rows, by_role["answer"]):
        by_role["options"] = "answers"
    mapped_names = ",".join(mapped_columns.values()).split(",")  # A role may have several: "a,b".
    assigned = {*by_role.values(), *mapped_names}
    unassigned = [name for name in _column_names(rows) if name not in assigned]

    answers = find_answer_columns(rows, mapped_columns, by_role["answer"], unassigned)
    unassigned = [name for name in unassigned if name not in answers]
    options = _find_options(rows, mapped_columns, by_role, unassigned)
    unassigned = [name for name in unassigned if name not in options.names]
    spans = SpanColumns()
    if file.reading.spans is not False:  # False is --no-spans, and None is the default.
        spans = find_span_columns(rows, unassigned, mapped_columns)
    slot_values = find_slot_column(rows, str(by_role["question"]), unassigned)
    unassigned = [name for name in unassigned if name not in (*spans.names, slot_values)]
    evidence = find_evidence_columns(rows, unassigned, mapped_columns)
    unassigned = [name for name in unassigned if name not in evidence.names]

    if not answers and "answer" not in mapped_columns:
        _refuse_unnamed_answers(rows, unassigned)
    if answers and options == OptionColumns() and "options" not in mapped_columns:
        _refuse_unnamed_options(rows, answers[0], unassigned)
    _warn_of_unused_columns(file, rows, unassigned)
    notation = ANSWER_NOTATIONS[notation_role] if notation_role else None
    return SheetColumns(
        by_role=by_role,
        answers=answers,
        answer_notation=notation,
        options=options,
        spans=spans,
        evidence=evidence,
        slot_values=slot_values,
    )


def _find_options(
    rows: list[Row],
    mapped_columns: Mapping[str, str],
    by_role: ColumnsByRole,
    unassigned: list[str],
) -> OptionColumns:
    """Find where the options are: in one column, in several, or in the question's own lines.

    `mapped_columns` holds the --column flags by role, `by_role` the columns found so far, and
    `unassigned` the rest. An empty `OptionColumns()` means that the questions are open-ended.
    """
    if mapped_columns.get("wrong"):
        return OptionColumns(tuple(mapped_columns["wrong"].split(",")), are_wrong_answers=True)
    if by_role["options"]:
        return OptionColumns(tuple(by_role["options"].split(",")))
    if "options" in mapped_columns:  # The user passed --column options=none.
        return OptionColumns()
    if names := find_option_columns(unassigned):
        return OptionColumns(tuple(names))
    return OptionColumns(are_in_question=most_list_options(rows, str(by_role["question"])))


def _refuse_unnamed_answers(rows: list[Row], unassigned: list[str]) -> None:
    """Refuse a file that would be read as unlabelled, although a column is named like answers."""
    for name in filter(column_advice.ANSWER_LIKE_NAME.fullmatch, unassigned):
        if any(row.cells.get(name) not in (None, "") for row in rows):
            raise choice_error(
                f"{rows[0].path} has no answer column of a name that vqa knows, but `{name}` may "
                "be one.",
                rows[0],
                [{"answer": name}, {"answer": NO_COLUMN}],
            )


def _refuse_unnamed_options(rows: list[Row], answer_column: str, unassigned: list[str]) -> None:
    """Raise if all answers are numbers or letters that could index a list in an unused column."""
    samples = column_advice.sample_columns(rows, with_keys=False)
    answers = [str(answer) for answer in samples.get(answer_column, [])]
    if not all(column_advice.is_position(answer, option_count=26) for answer in answers):
        return
    unused_samples = {name: samples[name] for name in unassigned if name in samples}
    if name := column_advice.find_options_list(unused_samples, answers):
        raise choice_error(
            f"The answers in {rows[0].path} may point to options in `{name}`.",
            rows[0],
            [{"options": name}, {"options": NO_COLUMN}],
        )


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

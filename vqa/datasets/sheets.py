"""Reading the user's own questions from a sheet or a JSON file, with a row for each question."""

import re
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from vqa.common.console import warn
from vqa.datasets.cells import answers_in_cell
from vqa.datasets.files.parquet_rows import find_shards
from vqa.datasets.files.rows import NotAnnotationsError, Row, first_present, normalise_column_name
from vqa.datasets.multiple_choice import WrittenAnswer, read_options, resolve_choices
from vqa.datasets.records import (
    Question,
    canonical_answer,
    normalise_video_path,
    shortest_names,
    split_named_by,
)
from vqa.datasets.sheet_columns import SheetColumns, accepted_names, find_sheet_columns
from vqa.datasets.source import AnnotationFile, AnnotationSource, SplitRecords

_SHARD_SUFFIX = re.compile(r"_\d{5}_of_\d{5}(_[0-9a-f]{8,})?$")


@dataclass(slots=True)
class _ParsedRow:
    """What a row says by itself. Its id, video and right option also depend on the other rows."""

    row: Row
    id: str | None
    split: str | None
    video_path: str
    options: tuple[str, ...]
    answers: tuple[Any, ...]  # texts, until `_replace_answers_by_indices` is applied to options
    has_empty_answer: bool  # False if the cell holds a placeholder for a hidden label


def recognise(file: AnnotationFile) -> list[AnnotationSource]:
    """Return the source for a user's own sheet, which must have a question and a video column."""
    cells = file.first_row.cells
    for role in ("question", "video"):
        if not first_present(cells, accepted_names(role, file.reading)):
            raise NotAnnotationsError(
                f"{file.path} has no {role} column (it has {', '.join(cells)[:200]}). "
                f"Rename one, or map it with --column {role}=NAME."
            )
    source = AnnotationSource(
        dataset=_dataset_name(file.path),
        path=file.path,
        read=partial(_read_questions, file),
        companions=find_shards(file.path)[1:],
        official=False,
    )
    return [source]


def _dataset_name(path: Path) -> str:
    """Name a data set after its file, without split or shard: "My Lab_train.csv" gives "my-lab"."""
    words = _SHARD_SUFFIX.sub("", normalise_column_name(path.stem)).split("_")
    return "-".join(word for word in words if word and not split_named_by(word)) or "questions"


def _read_questions(file: AnnotationFile) -> SplitRecords:
    """Yield the question in each row of a sheet, with the split that the row names.

    If the sheet has no usable ids, a video's questions are named VIDEO-0, VIDEO-1 and so on.
    """
    rows = list(file.read_rows())
    columns = find_sheet_columns(file, rows)
    parsed_rows = [_parse_row(row, columns, file.reading.unlabelled) for row in rows]
    if any(parsed.options for parsed in parsed_rows):
        _replace_answers_by_indices(parsed_rows, columns)
    if "" not in file.reading.unlabelled:
        _refuse_empty_answers(parsed_rows)

    keeps_ids = _has_usable_ids(parsed_rows)
    if not keeps_ids and any(parsed.id for parsed in parsed_rows):
        warn(f"{file.path}: some ids are empty or repeated, so all questions are named VIDEO-N.")
    video_by_path = shortest_names([parsed.video_path for parsed in parsed_rows])
    questions_per_video = Counter[str]()
    for parsed in parsed_rows:
        video = video_by_path[parsed.video_path]
        question_id = str(parsed.id) if keeps_ids else f"{video}-{questions_per_video[video]}"
        questions_per_video[video] += 1
        yield parsed.split, _make_question(parsed, columns, question_id, video)


def _parse_row(row: Row, columns: SheetColumns, placeholders: Collection[str]) -> _ParsedRow:
    """Read a row's id, split, video, options and answers. Placeholders are not kept as answers."""
    written_answers = []
    for name in columns.answers:
        written_answers += answers_in_cell(row, name)
    id_column = columns.by_role["id"]
    return _ParsedRow(
        row=row,
        id=row.optional_text(id_column) if id_column else row.key,
        split=_read_split(row, columns.by_role["split"]),
        video_path=_read_video_path(row, columns),
        options=read_options(row, columns.by_role["options"], columns.options),
        answers=tuple(text for text in written_answers if text.lower() not in placeholders),
        has_empty_answer=not written_answers,
    )


def _read_split(row: Row, split_column: str | None) -> str | None:
    """Return "train", "val" or "test" from a row's split column, or None if there is no column."""
    if split_column is None:
        return None
    text = row.text(split_column)
    split = split_named_by(text)
    if split is None:
        raise row.error(f"the split is {text}. Write train, val or test.")
    return split


def _read_video_path(row: Row, columns: SheetColumns) -> str:
    """Return the normalised path of a row's video, inside its folder if a column gives that."""
    path = normalise_video_path(row.name(str(columns.by_role["video"])))
    if folder_column := columns.by_role["folder"]:
        folder = row.optional_text(folder_column) or ""
        return normalise_video_path(f"{folder}/{path}")
    return path


def _replace_answers_by_indices(parsed_rows: list[_ParsedRow], columns: SheetColumns) -> None:
    """In a multiple-choice sheet, replace each row's answers by the indices of their options."""
    written_answers = []
    for parsed in parsed_rows:
        if not parsed.options:
            raise parsed.row.error(
                "it has no options, and other rows do. Keep open questions in a file of their own."
            )
        for text in parsed.answers:
            written_answers.append(WrittenAnswer(parsed.row, parsed.options, text))
    columns_count_from_zero = bool(columns.options) and columns.options[0].endswith("0")
    indices = resolve_choices(
        written_answers,
        may_be_text=columns.by_role["answer"] != "answer_idx",
        may_count_from_one=not columns_count_from_zero,
    )
    remaining_indices = iter(indices)
    for parsed in parsed_rows:
        parsed.answers = tuple(next(remaining_indices) for _ in parsed.answers)


def _refuse_empty_answers(parsed_rows: list[_ParsedRow]) -> None:
    """Refuse an empty answer in a split in which other rows have answers."""
    labelled_splits = {parsed.split for parsed in parsed_rows if parsed.answers}
    for parsed in parsed_rows:
        if parsed.has_empty_answer and parsed.split in labelled_splits:
            raise parsed.row.error(
                "the answer is empty. Fill it in, delete the row, or pass --unlabelled ''."
            )


def _has_usable_ids(parsed_rows: list[_ParsedRow]) -> bool:
    """Return whether every row has an id, and no id is repeated within a split."""
    if any(parsed.id is None for parsed in parsed_rows):
        return False
    return len({(parsed.split, parsed.id) for parsed in parsed_rows}) == len(parsed_rows)


def _distinct_answers(answers: tuple[Any, ...]) -> list[Any]:
    """Drop repeated answers. Of texts that differ only in case or spacing, the first is kept."""
    first_spellings: dict[str | int, Any] = {}
    for answer in answers:
        key = canonical_answer(answer) if isinstance(answer, str) else answer
        first_spellings.setdefault(key, answer)
    return list(first_spellings.values())


def _make_question(
    parsed: _ParsedRow, columns: SheetColumns, question_id: str, video: str
) -> Question:
    """Build the record for a parsed row, adding the row's question text, type and span."""
    row = parsed.row
    answers = _distinct_answers(parsed.answers)
    first_answer = answers[0] if answers else None
    type_column = columns.by_role["type"]
    question_type = row.optional_text(type_column) if type_column else None
    question = Question(
        id=question_id,
        video=video,
        question=row.text(str(columns.by_role["question"])),
        answer=None if parsed.options else first_answer,
        options=parsed.options,
        choice=first_answer if parsed.options else None,
        tags={"type": [question_type.lower()]} if question_type else {},
        other_answers=tuple(answers[1:]),
        path=parsed.video_path if "/" in parsed.video_path else None,
    )
    span = columns.spans.read(row)
    if span is None:
        return question
    start, end = span
    return replace(question, start=start, end=end, where=row.where)

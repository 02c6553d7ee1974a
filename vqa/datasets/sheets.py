"""Reading the user's own questions, from any file that has a row for each."""

from collections import Counter, deque
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

from vqa.datasets.cells import answers_in_cell, list_in_cell
from vqa.datasets.column_advice import is_position
from vqa.datasets.files.rows import Row, RowError
from vqa.datasets.multiple_choice import WrittenAnswer, choose_notation, resolve_choice
from vqa.datasets.options import Options, read_options, shuffle_in, split_lettered_lines
from vqa.datasets.question_text import fill_slots
from vqa.datasets.records import Question, canonical_answer
from vqa.datasets.row_identity import IdentifiedRow, identify_rows
from vqa.datasets.sheet_columns import SheetColumns, find_sheet_columns
from vqa.datasets.source import AnnotationFile, SplitRecords

_MIN_VOTES = 3  # Fewer answers are alternatives, and a repeat among them means nothing.


@dataclass(slots=True)
class _ParsedRow:
    """What a row says by itself. Its right option also depends on the other rows."""

    identity: IdentifiedRow
    question: str
    options: Options
    answers: tuple[str, ...]  # as written, without placeholders
    has_empty_answer: bool  # False if the cell holds a placeholder for a hidden label

    def written_answers(self) -> list[WrittenAnswer]:
        return [WrittenAnswer(self.identity.row, self.options, text) for text in self.answers]


@dataclass(frozen=True)
class _Conventions:
    """What the rows of a file have in common, and each row is held to."""

    notation: str  # how an answer points to an option
    has_options: bool  # whether most rows have options
    labelled_splits: set[str | None]  # the splits in which no answer may be empty


def read_questions(file: AnnotationFile) -> SplitRecords:
    """Yield the split and the question of each row. Bad rows go to the file's log.

    There are two passes, as the whole file decides how an answer points to an option.
    """
    rows = list(file.read_rows())
    columns = find_sheet_columns(file, rows)
    identities = identify_rows(file, rows, columns.by_role)
    _name_rows_without_ids(file, identities)

    parsed_rows = deque[_ParsedRow]()
    for identity in identities:
        try:
            parsed_rows.append(_parse_row(file, identity, columns))
        except RowError as error:
            file.log.add(error, identity.split)
    conventions = _find_conventions(file, parsed_rows, columns)
    file.log.options_count_from_one = conventions.notation == "from 1"

    del rows, identities  # Each row can then be freed once its question is made.
    while parsed_rows:
        parsed = parsed_rows.popleft()
        try:
            _check_conventions(file, parsed, conventions)
            question = _make_question(parsed, columns, conventions.notation)
        except RowError as error:
            file.log.add(error, parsed.identity.split)
        else:
            yield parsed.identity.split, question


def _name_rows_without_ids(file: AnnotationFile, identities: list[IdentifiedRow]) -> None:
    """Name a video's questions VIDEO-0, VIDEO-1 and so on, where the file gives no id."""
    questions_per_video = Counter[str]()
    has_lost_rows = file.log.bad_row_count() > 0
    for identity in identities:
        if identity.id is None:
            identity.id = f"{identity.video}-{questions_per_video[identity.video]}"
            # A row that was left out may have changed the numbers of those after it.
            file.log.ids_have_shifted = has_lost_rows
        questions_per_video[identity.video] += 1


def _parse_row(file: AnnotationFile, identity: IdentifiedRow, columns: SheetColumns) -> _ParsedRow:
    """Read a row's question, options and answers, without the answers named by --unlabelled."""
    row = identity.row
    question_column = str(columns.by_role["question"])
    question = row.text(question_column)
    if columns.options.are_in_question:
        own_words, _ = split_lettered_lines(row.cells[question_column])
        question = row.clean(own_words, question_column) or question
    if columns.slot_values:  # The question is a template, with slots such as <Object>.
        question = fill_slots(row, question, columns.slot_values)

    written_answers = _read_answers(row, columns.answers)
    answers = tuple(text for text in written_answers if text.lower() not in file.reading.unlabelled)
    options = read_options(row, columns.options, question_column)
    if columns.options.are_wrong_answers:  # The right answer must be added to the options.
        if not (answers and options.texts):
            raise row.error("it needs a right answer, and at least one wrong answer.")
        options = shuffle_in(question, answers[0], options.texts)
    return _ParsedRow(
        identity=identity,
        question=question,
        options=options,
        answers=answers,
        has_empty_answer=not written_answers,
    )


def _read_answers(row: Row, answer_columns: list[str]) -> list[str]:
    """Return the answers in all of a row's answer columns, starting with the main one.

    If a list of people's answers includes the main answer, that is not counted once more.
    """
    answers: list[str] = []
    for name in answer_columns:
        texts = answers_in_cell(row, name)
        if len(answers) == 1 and answers[0] in texts and list_in_cell(row.cells.get(name)):
            texts.remove(answers[0])
        answers += texts
    return answers


def _find_conventions(
    file: AnnotationFile, parsed_rows: Collection[_ParsedRow], columns: SheetColumns
) -> _Conventions:
    """Find what a file's rows have in common, so that each row can be checked against it.

    That is how answers point to options, whether most rows have options, and which splits have
    answers.
    """
    with_options = [parsed for parsed in parsed_rows if parsed.options.texts]
    written_answers = [answer for parsed in with_options for answer in parsed.written_answers()]
    answer_column = columns.answers[0] if columns.answers else ""
    labelled_splits = {parsed.identity.split for parsed in parsed_rows if parsed.answers}
    allows_empty_answers = "" in file.reading.unlabelled  # The user passed --unlabelled ''.
    return _Conventions(
        notation=choose_notation(written_answers, _possible_notations(columns), answer_column),
        has_options=len(with_options) >= len(parsed_rows) / 2,
        labelled_splits=set() if allows_empty_answers else labelled_splits,
    )


def _possible_notations(columns: SheetColumns) -> list[str]:
    """List the ways in which answers may point to options, given the columns' names."""
    if columns.options.are_wrong_answers:
        return ["as text"]
    if columns.answer_notation:  # The user chose one with --column.
        return [columns.answer_notation]
    notations = ["as text", "as letters", "from 0", "from 1"]
    if columns.by_role["answer"] == "answer_idx":
        notations.remove("as text")
    # Columns named a0, a1, ... show that the options are counted from 0.
    first_name, *other_names = columns.options.names or [""]
    if other_names and first_name.endswith("0") and not first_name.isdigit():
        notations.remove("from 1")
    return notations


def _check_conventions(file: AnnotationFile, parsed: _ParsedRow, conventions: _Conventions) -> None:
    """Refuse a row that lacks the answer or the options that the other rows have."""
    row = parsed.identity.row
    if parsed.has_empty_answer and parsed.identity.split in conventions.labelled_splits:
        raise row.error("the answer is empty. Fill it in, delete the row, or pass --unlabelled ''.")
    if bool(parsed.options.texts) == conventions.has_options:
        return
    # An answer such as B or 2 shows that the row was meant to have options.
    has_lost_options = conventions.has_options and any(
        is_position(answer, option_count=26) for answer in parsed.answers
    )
    if has_lost_options or not file.reading.mixes_open_and_choice:
        difference = "no options, and other rows do"
        if parsed.options.texts:
            difference = "options, and most rows do not"
        raise row.error(f"it has {difference}. Keep open questions in a file of their own.")


def _distinct_unless_votes(answers: list[Any]) -> list[Any]:
    """Drop the second of two equal answers. Three or more are people's votes, and all are kept."""
    if len(answers) <= 1 or len(answers) >= _MIN_VOTES:
        return answers
    distinct = {canonical_answer(str(answer)) for answer in answers}
    return answers[: len(distinct)]


def _make_question(parsed: _ParsedRow, columns: SheetColumns, notation: str) -> Question:
    """Build the `Question` for a parsed row, with its right answers, type and time span.

    `notation` says how an answer points to an option, such as "as letters" or "from 0".
    """
    identity = parsed.identity
    row = identity.row
    options = parsed.options.texts
    answers: list[Any] = list(parsed.answers)
    if options:
        answers = [resolve_choice(answer, notation) for answer in parsed.written_answers()]
    first_answer, *other_answers = _distinct_unless_votes(answers) or [None]
    type_column = columns.by_role["type"]
    question_type = row.optional_text(type_column) if type_column else None
    question = Question(
        id=str(identity.id),
        video=identity.video,
        question=parsed.question,
        answer=None if options else first_answer,
        options=options,
        choice=first_answer if options else None,
        tags={"type": [question_type]} if question_type else {},
        other_answers=tuple(other_answers),
        path=identity.video_path if "/" in identity.video_path else None,
    )
    question = columns.evidence.add_to(question, row)
    span = columns.spans.read(row)
    if span is None:
        return question
    start, end = span
    return replace(question, start=start, end=end, where=row.where)

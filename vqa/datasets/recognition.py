"""Recognising what a file holds: a benchmark, or the user's own questions or dialogues."""

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path

from vqa.common.errors import VqaError
from vqa.datasets import answers_beside, column_advice, dialogues, sheets
from vqa.datasets.answers_beside import JoinedFiles
from vqa.datasets.benchmarks import READERS
from vqa.datasets.column_names import accepted_names
from vqa.datasets.column_paths import UnknownColumnError, follow_path
from vqa.datasets.evidence_columns import EVIDENCE_ROLES
from vqa.datasets.files.parquet_rows import find_shards
from vqa.datasets.files.reader import read_rows
from vqa.datasets.files.rows import (
    MISSING,
    NotAnnotationsError,
    Row,
    RowError,
    normalise_column_name,
)
from vqa.datasets.files.table_rows import NoHeaderError
from vqa.datasets.read_log import ReadLog
from vqa.datasets.read_options import ReadOptions
from vqa.datasets.record_options import read_with_options
from vqa.datasets.records import split_named_by, video_id_from_path
from vqa.datasets.sheet_columns import find_video_key
from vqa.datasets.source import AnnotationFile, AnnotationSource

_SHARD_SUFFIX = re.compile(r"_\d{5}_of_\d{5}(_[0-9a-f]{8,})?$")


class MissingColumnsError(NotAnnotationsError):
    """A file has no question column or no video column, but may be one of a pair of files."""


def recognise_files(paths: Sequence[Path], reading: ReadOptions) -> list[AnnotationSource]:
    """Work out the layout of a file, or of several read as one, and return its data sets."""
    read_all_files = partial(_read_files, paths, reading)
    # Together, the files go by the name of the first one.
    file = _open_by_first_rows(paths[0], reading, read=read_all_files)
    sources = _recognise_benchmark(file) or [_recognise_own_file(file)]
    if len(paths) > 1:
        sources = [_with_other_files(source, paths) for source in sources]
    return [_applying_read_options(source, file) for source in sources]


def recognise_joined(joined: JoinedFiles) -> AnnotationSource:
    """Return one source for a file of questions and a file of answers, which may lack some."""
    # Listing "" as unlabelled allows a question to have no answer.
    reading = replace(joined.reading, unlabelled=tuple(sorted({"", *joined.reading.unlabelled})))

    def read_joined(on_bad_row: Callable[[RowError], None]) -> Iterator[Row]:
        question_names = accepted_names("question", reading)
        return map(joined.join, read_rows(joined.questions_path, [question_names], on_bad_row))

    file = _open_by_first_rows(joined.answers_path, reading, read_joined)
    source = replace(
        _recognise_own_file(file),
        dataset=dataset_name(joined.questions_path),
        companions=(joined.questions_path,),
    )
    return _applying_read_options(source, file)


def recognise_file_or_pair(path: Path, reading: ReadOptions) -> list[AnnotationSource]:
    """Return a file's data sets. If it lacks questions or videos, try it with a file beside it."""
    try:
        return recognise_files([find_shards(path)[0]], reading)
    except MissingColumnsError:
        joined = answers_beside.join_with_answers(path, reading)
        joined = joined or answers_beside.join_with_questions(path, reading)
        if joined is None:
            raise
        return [recognise_joined(joined)]


def dataset_name(path: Path) -> str:
    """Name a data set after its file, without split or shard: "My Lab_train.csv" gives "my-lab"."""
    words = _SHARD_SUFFIX.sub("", normalise_column_name(path.stem)).split("_")
    return "-".join(word for word in words if word and not split_named_by(word)) or "questions"


def _read_files(
    paths: Sequence[Path], reading: ReadOptions, on_bad_row: Callable[[RowError], None]
) -> Iterator[Row]:
    """Return the rows of all the files, and pass those that cannot be read to `on_bad_row`.

    If there are several files, a row without a question type gets its file's name as the type.
    """
    record_names = accepted_names("question", reading) | accepted_names("turns", reading)
    required_columns = [record_names, accepted_names("video", reading)]
    if len(paths) == 1:
        return read_rows(paths[0], required_columns, on_bad_row)
    rows = (row for path in paths for row in read_rows(path, required_columns, on_bad_row))
    return map(partial(_with_default_type, type_names=accepted_names("type", reading)), rows)


def _with_default_type(row: Row, type_names: Collection[str]) -> Row:
    """Give a row its file's name as its type, unless it has a type."""
    own_types = [row.cells[name] for name in sorted(type_names) if row.cells.get(name)]
    row.cells.setdefault("type", own_types[0] if own_types else row.path.stem)
    return row


def _open_by_first_rows(
    path: Path,
    reading: ReadOptions,
    read: Callable[[Callable[[RowError], None]], Iterator[Row]],
) -> AnnotationFile:
    """Find a file's first row with a question and a video, from which its layout is recognised.

    `read(on_bad_row)` yields the file's rows from the start. Raise if there are none.
    """
    log = ReadLog()
    read_file = partial(read, log.add)
    try:
        rows = islice(read_file(), column_advice.SAMPLED_ROWS)
        first_row = next(rows, None)
    except NoHeaderError as error:
        sample = column_advice.rows_without_known_header(path, error)
        # If the sample has the needed columns, the error is about another sheet of the workbook.
        if not sample or _is_whole(sample[0], reading):
            raise
        raise _missing_columns_error(path, sample, reading) from None
    if first_row is None and log.bad_row_count():
        raise MissingColumnsError(f"No row of {path} can be read.\n{log.describe()}")
    if first_row is None:
        raise MissingColumnsError(f"{path} holds no questions. Add a row under its header.")
    if not _is_whole(first_row, reading):
        first_row = next((row for row in rows if _is_whole(row, reading)), first_row)
    return AnnotationFile(
        path=path, first_row=first_row, read_rows=read_file, reading=reading, log=log
    )


def _has_role(row: Row, role: str, reading: ReadOptions) -> bool:
    return any(follow_path(row, name) is not MISSING for name in accepted_names(role, reading))


def _is_whole(row: Row, reading: ReadOptions) -> bool:
    """Return whether a row has a column for its video, and one for its question or its turns."""
    has_text = _has_role(row, "question", reading) or _has_role(row, "turns", reading)
    return has_text and (_has_role(row, "video", reading) or "image_id" in row.cells)


def _missing_columns_error(path: Path, rows: list[Row], reading: ReadOptions) -> VqaError:
    return MissingColumnsError(column_advice.advise(path, rows, reading.columns))


def _recognise_benchmark(file: AnnotationFile) -> list[AnnotationSource]:
    """Return the sources of the first benchmark that recognises the file, or an empty list."""
    # A table is any file that is neither keyed by id nor a file of dialogues.
    is_table = file.first_row.key is None and not file.has_columns("dialog")
    # No benchmark needs --column, and no benchmark's table has a split column.
    if file.reading.columns or (is_table and file.has_columns("split")):
        return []
    for reader in READERS:
        if sources := reader.recognise(file):
            return sources
    return []


def _recognise_own_file(file: AnnotationFile) -> AnnotationSource:
    """Return the source for a file of the user's own questions or dialogues.

    Raise an error, with --column flags to try, if the questions or their videos cannot be found.
    """
    reading = file.reading
    has_questions = (
        _has_role(file.first_row, "question", reading) and "turns" not in reading.columns
    )
    has_text = has_questions or _has_role(file.first_row, "turns", reading)
    video_paths = sorted(accepted_names("video", reading))
    if not (has_text and _has_role(file.first_row, "video", reading)):
        rows = list(islice(file.read_rows(), column_advice.SAMPLED_ROWS))
        if has_text and "video" in reading.columns:
            raise UnknownColumnError(
                role="video", name=reading.columns["video"], first_row=file.first_row
            )
        # Without a video column, the JSON keys above the records may name the videos.
        video_key = find_video_key(rows) if has_text else None
        if video_key is None:
            raise _missing_columns_error(file.path, rows, reading)
        video_paths = [video_key]
    return AnnotationSource(
        dataset=dataset_name(file.path),
        path=file.path,
        read=partial(sheets.read_questions if has_questions else dialogues.read_dialogues, file),
        companions=find_shards(file.path)[1:],
        official=False,
        video_names=partial(_video_names, file, video_paths),
    )


def _video_names(file: AnnotationFile, video_paths: list[str]) -> Iterator[str]:
    """Yield each row's video name, without folders or suffix. `video_paths` name the columns."""
    for row in file.read_rows():
        for path in video_paths:
            if isinstance(name := follow_path(row, path), str):
                yield video_id_from_path(name)


def _with_other_files(source: AnnotationSource, paths: Sequence[Path]) -> AnnotationSource:
    """Record that a source is read from several files, so that a change to any is noticed.

    Their names are recorded too, as they serve as the questions' types.
    """
    return replace(
        source,
        parts=tuple(paths),
        companions=(*source.companions, *paths[1:]),
        attributes={**source.attributes, "files": [path.name for path in paths]},
    )


def _applying_read_options(source: AnnotationSource, file: AnnotationFile) -> AnnotationSource:
    """Return a source whose `read` also applies the user's reading flags and reports bad rows."""
    return replace(
        source,
        read=partial(read_with_options, source.read, file),
        reading=file.reading,
        log=file.log,
        benchmark=source.dataset if source.official else None,
        evidence_files=tuple(file.evidence_files()),
        may_have_evidence_columns=any(map(file.has_columns, EVIDENCE_ROLES)),
    )

"""Applying the user's reading options to the records of any file."""

from collections.abc import Callable, Collection
from dataclasses import replace

from vqa.datasets.evidence_files import read_evidence_files, with_evidence
from vqa.datasets.files.rows import RowError
from vqa.datasets.read_options import rename_video
from vqa.datasets.records import MAX_ID_BYTES, Question, Record
from vqa.datasets.source import AnnotationFile, SplitRecords
from vqa.datasets.spans_in_ids import move_span_out_of_id


def read_with_options(read: Callable[[], SplitRecords], file: AnnotationFile) -> SplitRecords:
    """Yield each (split, record) of `read()`, after applying the user's flags for reading.

    At the end, raise if the file had bad rows, or only warn of them under --skip-bad-rows.
    """
    reading = file.reading
    file.log.clear()
    has_good_rows = False
    evidence = read_evidence_files(file.evidence_files())
    for split, record in read():
        if evidence:
            record = with_evidence(record, evidence)
        if reading.spans_in_ids:  # A name such as cat_1.5_4 means a span of the video `cat`.
            record = move_span_out_of_id(record, keeps_span=reading.spans is not False)
        if reading.video_names:
            record = _rename_video(record, reading.video_names)
        if reading.unlabelled:  # answers, such as NA, that stand for a missing label
            record = _remove_placeholder_label(record, reading.unlabelled)
        if len(record.video.encode(errors="replace")) > MAX_ID_BYTES:
            problem = f"its video's id is past the limit of {MAX_ID_BYTES} bytes. Shorten it."
            where = record.where or f"id {record.id:.60}"
            file.log.add(RowError(file.path, where, problem), split)
            continue
        has_good_rows = True
        yield split, record
    file.log.settle(file.path, skip_bad_rows=reading.skip_bad_rows, has_good_rows=has_good_rows)


def _rename_video(record: Record, pattern: str) -> Record:
    """Apply a --video-names pattern to a record's video, and to its path if it has one."""
    record = replace(record, video=rename_video(record.video, pattern))
    if isinstance(record, Question) and record.path:
        return replace(record, path=rename_video(record.path, pattern))
    return record


def _remove_placeholder_label(record: Record, placeholders: Collection[str]) -> Record:
    """Return the record without its label, if that label is only a placeholder such as "na"."""
    if isinstance(record, Question):
        if record.answer and record.answer.lower() in placeholders:
            return replace(record, answer=None)
        return record
    if record.references and all(text.lower() in placeholders for text in record.references):
        *history, (last_question, _) = record.turns
        return replace(record, turns=(*history, (last_question, None)), references=())
    return record

"""Warning about answers, such as NA, that may only stand in for a hidden label."""

import shlex
from collections import Counter

from vqa.common.console import warn, working
from vqa.datasets.records import Question, Record
from vqa.datasets.source import AnnotationSource, SplitRecords

_LIKELY_PLACEHOLDERS = frozenset(
    {"na", "n/a", "#n/a", "<na>", "n.a.", "nan", "null", "-1", "-", "--", "?", "??", "???", "tbd"}
    | {"hidden", "[hidden]", "<hidden>", "withheld", "unlabelled", "unlabeled", "__undisclosed__"}
)


def read_and_warn_of_placeholders(source: AnnotationSource) -> SplitRecords:
    """Yield a source's records, and then warn about the answers that look like placeholders."""
    placeholder_counts = Counter[str]()
    with working(f"Reading {source.path}"):
        for split, record in source.read():
            answer = _first_answer_text(record)
            if answer and answer.lower() in _LIKELY_PLACEHOLDERS:
                placeholder_counts[answer] += 1
            yield split, record
    for answer, count in placeholder_counts.items():
        subject = "1 answer is" if count == 1 else f"{count:,} answers are"
        warn(
            f"Note: {source.path}: {subject} {answer}, which is treated as a real answer. If it "
            f"marks a missing label, pass --unlabelled {shlex.quote(answer)}."
        )


def _first_answer_text(record: Record) -> str | None:
    """Return an open question's answer or a dialogue's first reference, if it has one."""
    if isinstance(record, Question):
        return record.answer
    return record.references[0] if record.references else None

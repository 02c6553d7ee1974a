"""Answers that may only stand in for a label that is hidden."""

import shlex
from collections import Counter
from collections.abc import Iterator

from vqa.common.console import warn
from vqa.datasets.records import Question, Record
from vqa.datasets.source import AnnotationSource

PLACEHOLDERS = frozenset(
    {"na", "n/a", "#n/a", "<na>", "n.a.", "nan", "null", "-1", "-", "--", "?", "??", "???", "tbd"}
    | {"hidden", "[hidden]", "<hidden>", "withheld", "unlabelled", "unlabeled", "__undisclosed__"}
)


def watching(source: AnnotationSource) -> Iterator[tuple[str | None, Record]]:
    """The source's records. At their end, a note counts the answers that look like placeholders."""
    counts = Counter[str]()
    for split, record in source.read():
        said = (
            record.answer if isinstance(record, Question) else next(iter(record.references), None)
        )
        if said and said.lower() in PLACEHOLDERS:
            counts[said] += 1
        yield split, record
    for text, count in counts.items():
        warn(
            f"Note: {source.path}: {count:,} answer{'s are' if count > 1 else ' is'} {text}, and "
            f"taken as meant. If that hides a label, pass --unlabelled {shlex.quote(text)}."
        )

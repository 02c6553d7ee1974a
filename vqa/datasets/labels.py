"""Finding answers, such as #N/A, that only stand in for a hidden label."""

import shlex
from collections import Counter, defaultdict

from vqa.common.console import warn, working
from vqa.common.errors import VqaError
from vqa.datasets.records import Question, Record
from vqa.datasets.source import AnnotationSource, SplitRecords

_CERTAIN_PLACEHOLDERS = frozenset(
    {"#n/a", "<na>", "[hidden]", "<hidden>", "__undisclosed__", "withheld", "tbd", "???"}
    | {"unlabelled", "unlabeled", "#ref!", "#value!", "#name?", "#div/0!", "#null!", "#num!"}
)
# Each of these is also the right answer to some question.
_POSSIBLE_PLACEHOLDERS = frozenset(
    {"na", "n/a", "n.a.", "nan", "null", "-1", "-", "--", "?", "??", "hidden"}
)
_PLACEHOLDERS = _CERTAIN_PLACEHOLDERS | _POSSIBLE_PLACEHOLDERS


def could_be_placeholder(answer: str) -> bool:
    return answer.lower() in _PLACEHOLDERS


def read_and_check_labels(source: AnnotationSource) -> SplitRecords:
    """Yield a file's records with their splits, then check for answers that hide a missing label.

    A certain placeholder, such as #N/A, is an error. One that could be a real answer, such as NA,
    gets a warning, unless its split has no real answer at all: then it is an error too.
    """
    counts_by_split = defaultdict[str | None, Counter[str]](Counter)
    splits_with_real_answers = set()
    with working(f"Reading {source.path}"):
        for split, record in source.read():
            for answer in _answer_texts(record):
                if answer.lower() in _PLACEHOLDERS:
                    counts_by_split[split][answer] += 1
                else:
                    splits_with_real_answers.add(split)
            yield split, record

    certain = Counter[str]()
    doubtful = Counter[str]()
    for split, counts in counts_by_split.items():
        for answer, count in counts.items():
            is_certain = (
                answer.lower() in _CERTAIN_PLACEHOLDERS or split not in splits_with_real_answers
            )
            if is_certain:
                certain[answer] += count
            else:
                doubtful[answer] += count
    if certain:
        raise VqaError(
            f"{source.path}: {_describe_counts(certain)}, which marks a missing label. Fill them "
            f"in, or leave them out of training and scoring by adding:\n  {_format_flags(certain)}"
        )
    if doubtful:
        warn(
            f"Note: {source.path}: {_describe_counts(doubtful)}, which is treated as a real "
            f"answer. If it marks a missing label, pass {_format_flags(doubtful)}."
        )


def _describe_counts(counts: Counter[str]) -> str:
    """Say how often each answer occurs, as in "1 answer is NA and 2 answers are ?"."""
    return " and ".join(
        f"1 answer is {answer}" if count == 1 else f"{count:,} answers are {answer}"
        for answer, count in counts.items()
    )


def _format_flags(counts: Counter[str]) -> str:
    return " ".join(f"--unlabelled {shlex.quote(answer)}" for answer in counts)


def _answer_texts(record: Record) -> tuple[str, ...]:
    """Return an open question's answers, or a dialogue's first reference."""
    if not isinstance(record, Question):
        return record.references[:1]
    return () if record.answer is None else (record.answer, *record.other_answers)

"""The user's own questions: a CSV, TSV, JSON or JSON Lines file with a row a question."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from string import ascii_lowercase

from vqa.console import warn
from vqa.datasets.files.rows import NotAnnotations, Row, first_of, whole_number
from vqa.datasets.records import Question, canonical_answer, split_word, video_of
from vqa.datasets.source import File, Source, name_words
from vqa.errors import VqaError

NAMES = {
    "question": ("question", "q", "questions", "query", "question_text"),
    "video": (
        *("video", "video_id", "videoid", "vid_name", "video_name", "gif_name", "vid", "vid_id"),
        *("video_file", "video_path", "clip", "clip_id", "clip_name", "file", "filename"),
        *("file_name", "path"),
    ),
    "answer": ("answer", "answers", "correct_answer", "answer_idx", "label", "correct"),
    "split": ("split", "set", "subset", "partition"),
    "options": ("options", "choices", "candidates"),
    "type": ("type", "question_type", "category", "qtype"),
    "id": ("question_id", "qid", "id"),
}
_OPTION_COLUMN = re.compile(
    r"(?:a|option|choice|opt|answer|ans)_?(\d+)|(?:(?:option|choice|opt|answer)_?)?([a-h])"
)


def _option_columns(cells: Mapping[str, object], taken: set[str | None]) -> list[str]:
    found = {name: _OPTION_COLUMN.fullmatch(name) for name in cells if name not in taken}
    order = {n: int(m[1]) if m[1] else ord(m[2]) for n, m in found.items() if m}
    return sorted(order, key=order.__getitem__) if len(order) > 1 else []


def _options(row: Row, listed: str | None, columns: list[str]) -> tuple[str, ...]:
    values = (row.cells.get(listed) or []) if listed else [row.cells.get(n) for n in columns]
    if isinstance(values, str):
        try:
            values = json.loads(values) if values[0] in "[{" else values.split("|")
        except json.JSONDecodeError:
            raise row.error("write the options as a JSON list, or with | between them.") from None
    if isinstance(values, dict):  # {"A": "cat", "B": "dog"}
        values = [values[key] for key in sorted(values, key=lambda key: (len(key), key))]
    if not isinstance(values, list):
        raise row.error("write the options as a JSON list, or with | between them.")
    options = [row.clean(value, "options") for value in values]
    while options and options[-1] is None:
        options.pop()
    if None in options or len(options) == 1:
        raise row.error("it needs two or more options (a|b|c), with no empty one between them.")
    return tuple(filter(None, options))


def _choices(
    labelled: list[tuple[Row, tuple[str, ...], str]], *, from_zero: bool, index: bool
) -> list[int]:
    """The right options, given throughout the file as text, as letters or as numbers."""

    def by_text(options: tuple[str, ...], answer: str) -> int | None:
        texts = [canonical_answer(option) for option in options]
        return texts.index(answer) if answer in texts else None

    def by_number(first: int) -> list[int | None]:
        numbers = [whole_number(answer) for _, _, answer in labelled]
        return [None if number is None else number - first for number in numbers]

    letters = {letter: index for index, letter in enumerate(ascii_lowercase)}
    readings = {
        "as text": [by_text(options, canonical_answer(answer)) for _, options, answer in labelled],
        "as letters": [letters.get(answer.lower()) for _, _, answer in labelled],
        "from 0": by_number(0),
        **({} if from_zero else {"from 1": by_number(1)}),
    }
    if index:
        del readings["as text"]
    misfits = {
        name: [
            entry
            for entry, choice in zip(labelled, choices, strict=True)
            if choice is None or not 0 <= choice < len(entry[1])
        ]
        for name, choices in readings.items()
    }
    best = min(misfits, key=lambda name: len(misfits[name]))
    if misfits[best]:
        row, _, answer = misfits[best][0]
        raise row.error(
            f"the answer {answer} names none of its options. Give each answer in one way: the "
            "option's text, its letter or its number."
        )
    for other in readings:
        if not misfits[other] and readings[other] != readings[best]:
            remedy = "letter" if best == "as text" else "text or letter"
            raise labelled[0][0].error(
                f"the answers could be read {best} or {other}. Give the option's {remedy}."
            )
    return [choice for choice in readings[best] if choice is not None]


def _split(row: Row, name: str | None) -> str | None:
    if name is None:
        return None
    if (split := split_word(row.text(name))) is None:
        raise row.error(f"the split is {row.text(name)}. Write train, val or test.")
    return split


def _read(file: File) -> Iterator[tuple[str | None, Question]]:
    rows = list(file.rows())
    cells = {name: None for row in rows for name in row.cells}
    at = {role: file.columns.get(role) or first_of(cells, names) for role, names in NAMES.items()}
    if absent := [name for name in file.columns.values() if name not in cells]:
        raise VqaError(f"{file.path} has no column {absent[0]}; it has {', '.join(cells)}.")
    columns = _option_columns(cells, set(at.values()))
    options = [_options(row, at["options"], columns) for row in rows]
    if any(options) and not all(options):
        raise rows[options.index(())].error(
            "it has no options, and other rows do. Keep open questions in a file of their own."
        )
    answers = [row.optional(at["answer"]) if at["answer"] else None for row in rows]
    labelled = [(r, o, a) for r, o, a in zip(rows, options, answers, strict=True) if o and a]
    from_zero = bool(columns) and columns[0].endswith("0")
    choices = iter(_choices(labelled, from_zero=from_zero, index=at["answer"] == "answer_idx"))

    splits = [_split(row, at["split"]) for row in rows]
    answered = {split for split, answer in zip(splits, answers, strict=True) if answer}
    ids = [row.optional(at["id"]) if at["id"] else row.key for row in rows]
    usable_ids = None not in ids and len(set(zip(splits, ids, strict=True))) == len(rows)
    if any(ids) and not usable_ids:
        warn(f"{file.path}: some ids are empty or repeated, so all questions are named VIDEO-N.")
    asked: Counter[str] = Counter()
    for row, offered, answer, split, given in zip(rows, options, answers, splits, ids, strict=True):
        if answer is None and split in answered:
            raise row.error("the answer is empty. Fill it in, or delete the row.")
        video = video_of(row.name(str(at["video"])))
        kind = row.optional(at["type"]) if at["type"] else None
        yield (
            split,
            Question(
                str(given) if usable_ids else f"{video}-{asked[video]}",
                video,
                row.text(str(at["question"])),
                None if offered else answer,
                offered,
                next(choices) if offered and answer else None,
                tags={"type": [kind.lower()]} if kind else {},
            ),
        )
        asked[video] += 1


def recognise(file: File) -> list[Source]:
    for role in ("question", "video"):
        if not first_of(file.first.cells, filter(None, [file.columns.get(role), *NAMES[role]])):
            raise NotAnnotations(
                f"{file.path} has no {role} column (it has {', '.join(file.first.cells)[:200]}). "
                f"Rename one, or map it with --column {role}=NAME."
            )
    name = "-".join(word for word in name_words(file.path) if word and not split_word(word))
    return [Source(name or "questions", file.path, lambda: _read(file), official=False)]

"""The user's own questions: a sheet or a JSON file with a row a question."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from vqa.common.console import warn
from vqa.common.errors import VqaError, some
from vqa.datasets.files.parquet_rows import shards
from vqa.datasets.files.rows import NotAnnotations, Row, column, first_of, whole_number
from vqa.datasets.options import as_list, choices, option_columns, options_of
from vqa.datasets.reading import Reading
from vqa.datasets.records import Question, canonical_answer, path_of, shortest_names, split_word
from vqa.datasets.source import AnnotationSource, File
from vqa.datasets.spans import SpanColumns

NAMES = {
    "question": ("question", "q", "questions", "query", "question_text"),
    "video": (
        *("video", "video_id", "videoid", "vid_name", "video_name", "gif_name", "vid", "vid_id"),
        *("video_file", "video_path", "clip", "clip_id", "clip_name", "file", "filename"),
        *("file_name", "path"),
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
    "folder": (),  # Only by --column: the video's folder, in a column of its own.
}
ROLES = (*NAMES, "answers", "start", "end", "span")
_FURTHER = re.compile(
    r"(?:(?:correct|right|gold|accepted)_)?(?:answer|ans)_?\d+"
    r"|(?:alt|alternative|alternate|other|accepted|acceptable)_answers?(?:_?\d+)?|answers"
)
_SHARD = re.compile(r"_\d{5}_of_\d{5}(_[0-9a-f]{8,})?$")


def _split(row: Row, name: str | None) -> str | None:
    if name is None:
        return None
    if (split := split_word(row.text(name))) is None:
        raise row.error(f"the split is {row.text(name)}. Write train, val or test.")
    return split


def _answers_in(row: Row, name: str) -> list[str]:
    value = row.cells.get(name)
    if isinstance(value, str) and isinstance(listed := as_list(value.strip()), list):
        value = listed
    # VQA's own files give each answer as an object.
    each = (
        one.get("answer", one) if isinstance(one, dict) else one
        for one in (value if isinstance(value, list) else [value])
    )
    return list(filter(None, (row.clean(one, name) for one in each)))


def _further_answers(
    rows: list[Row], free: list[str], first: str | None, reading: Reading
) -> list[str]:
    """Numbered columns of right answers. `answer1` to `answer4` may as well be options."""
    if "answers" in reading.columns:
        return reading.columns["answers"].split(",")
    numbered = [name for name in free if _FURTHER.fullmatch(name)]
    plain = [name for name in option_columns(numbered) if name.startswith("ans")]
    if not plain or int(re.sub(r"\D", "", plain[0]) or 1) > 1:
        return numbered
    filled = [
        [canonical_answer(text) for name in plain for text in _answers_in(row, name)]
        for row in rows
    ]
    # Options are two or more, and differ; but beside the right one's column, a slip is likelier.
    unlike = sum(len(set(texts)) < max(2, len(texts)) for texts in filled)
    if unlike > (len(rows) / 2 if first else 0) or (first is None and len(plain) < 4):
        return numbered
    if first is None or unlike:
        warn(
            f"{rows[0].path}: {', '.join(plain)} are taken for options. If they are all right "
            f"answers, pass --column answers={','.join(plain)}."
        )
    return [name for name in numbered if name not in plain]


def _indexes_into(rows: list[Row], answer: str, listed: str) -> bool:
    """Whether one column counts into the other's list, which then holds options."""
    pairs = [(_answers_in(row, answer), _answers_in(row, listed)) for row in rows]
    given = [(own[0], texts) for own, texts in pairs if own]
    numbers = all(whole_number(one) in range(len(texts) + 1) for one, texts in given)
    return numbers and any(one not in texts and len(texts) > 1 for one, texts in given)


@dataclass(frozen=True)
class _Columns:
    at: dict[str, str | None]
    answers: list[str]
    options: list[str]
    spans: SpanColumns


def _find_columns(file: File, rows: list[Row]) -> _Columns:
    chosen, cells = file.reading.columns, {name: None for row in rows for name in row.cells}
    if absent := [n for names in chosen.values() for n in names.split(",") if n not in cells]:
        raise VqaError(f"{file.path} has no column {absent[0]}; it has {', '.join(cells)}.")
    at = {role: chosen.get(role) or first_of(cells, names) for role, names in NAMES.items()}
    beside = "answers" in cells and not (at["options"] or "answers" in chosen)
    if beside and at["answer"] != "answers" and _indexes_into(rows, str(at["answer"]), "answers"):
        at["options"] = "answers"
    free = [name for name in cells if name and name not in at.values()]
    answers = [
        *filter(None, [at["answer"]]),
        *_further_answers(rows, free, at["answer"], file.reading),
    ]
    if len(set(answers)) > 1 and "answers" not in chosen:
        warn(f"{file.path}: every answer in {some(answers, 12)} counts as right.")
    options = [] if at["options"] else option_columns(name for name in free if name not in answers)
    free = [name for name in free if name not in (*answers, *options)]
    spans = SpanColumns() if file.reading.spans is False else SpanColumns.find(rows, free, chosen)
    unused = [name for name in free if name not in vars(spans).values()]
    if unused := [
        name for name in unused if any(row.cells.get(name) not in (None, "") for row in rows)
    ]:
        warn(f"{file.path}: columns not used: {some(unused, 12)}. --column ROLE=NAME maps one.")
    return _Columns(at, list(dict.fromkeys(answers)), options, spans)


def _right_answers(
    file: File, rows: list[Row], columns: _Columns, options: list[tuple[str, ...]]
) -> list[tuple[Any, ...] | None]:
    """Texts, or options' numbers. None where the row holds only a placeholder."""
    given = [[text for name in columns.answers for text in _answers_in(row, name)] for row in rows]
    answers = [
        [text for text in own if text.lower() not in file.reading.unlabelled] for own in given
    ]
    labelled = [
        (r, o, a) for r, o, own in zip(rows, options, answers, strict=True) if o for a in own
    ]
    from_zero = bool(columns.options) and columns.options[0].endswith("0")
    picks = iter(choices(labelled, from_zero=from_zero, index=columns.at["answer"] == "answer_idx"))
    right: list[tuple[Any, ...] | None] = []
    for offered, own, written in zip(options, answers, given, strict=True):
        distinct = {canonical_answer(text): text for text in reversed(own)}
        found: Any = (
            [next(picks) for _ in own] if offered else [distinct[canonical_answer(t)] for t in own]
        )
        right.append(None if written and not own else tuple(dict.fromkeys(found)))
    return right


def _read(file: File) -> Iterator[tuple[str | None, Question]]:
    rows = list(file.rows())
    columns = _find_columns(file, rows)
    at, options = (
        columns.at,
        [options_of(row, columns.at["options"], columns.options) for row in rows],
    )
    if any(options) and not all(options):
        raise rows[options.index(())].error(
            "it has no options, and other rows do. Keep open questions in a file of their own."
        )
    answers, splits = (
        _right_answers(file, rows, columns, options),
        [_split(row, at["split"]) for row in rows],
    )
    answered = {split for split, own in zip(splits, answers, strict=True) if own}
    ids = [row.optional(at["id"]) if at["id"] else row.key for row in rows]
    usable_ids = None not in ids and len(set(zip(splits, ids, strict=True))) == len(rows)
    if any(ids) and not usable_ids:
        warn(f"{file.path}: some ids are empty or repeated, so all questions are named VIDEO-N.")
    paths = [path_of(row.name(str(at["video"]))) for row in rows]
    if at["folder"]:
        paths = [
            path_of(f"{row.optional(at['folder']) or ''}/{path}")
            for row, path in zip(rows, paths, strict=True)
        ]
    names, asked = shortest_names(paths), Counter[str]()
    for row, offered, right, split, given, path in zip(
        rows, options, answers, splits, ids, paths, strict=True
    ):
        if right == () and split in answered and "" not in file.reading.unlabelled:
            raise row.error(
                "the answer is empty. Fill it in, delete the row, or pass --unlabelled ''."
            )
        video, (first, *others) = names[path], right or [None]
        kind, span = row.optional(at["type"]) if at["type"] else None, columns.spans.read(row)
        record = Question(
            str(given) if usable_ids else f"{video}-{asked[video]}",
            video,
            row.text(str(at["question"])),
            None if offered else first,
            offered,
            first if offered else None,
            tags={"type": [kind.lower()]} if kind else {},
            other_answers=tuple(others),
            path=path if "/" in path else None,
        )
        yield (
            split,
            replace(record, start=span[0], end=span[1], where=row.where) if span else record,
        )
        asked[video] += 1


def recognise(file: File) -> list[AnnotationSource]:
    for role in ("question", "video"):
        if not first_of(
            file.first.cells, filter(None, [file.reading.columns.get(role), *NAMES[role]])
        ):
            raise NotAnnotations(
                f"{file.path} has no {role} column (it has {', '.join(file.first.cells)[:200]}). "
                f"Rename one, or map it with --column {role}=NAME."
            )
    name = "-".join(
        word
        for word in _SHARD.sub("", column(file.path.stem)).split("_")
        if word and not split_word(word)
    )
    return [
        AnnotationSource(
            name or "questions",
            file.path,
            lambda: _read(file),
            companions=shards(file.path)[1:],
            official=False,
        )
    ]

"""Any model's file of predictions, matched by name with the records that they answer."""

import json
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from vqa.common.console import warn
from vqa.common.errors import VqaError, some
from vqa.datasets import own
from vqa.datasets.benchmarks import avsd
from vqa.datasets.files.reader import read_rows
from vqa.datasets.files.rows import Row, column, first_of, reading, whole_number
from vqa.datasets.records import (
    Dialogue,
    Question,
    Record,
    canonical_answer,
    is_labelled,
    path_of,
    shortest_names,
)

_IDS = ("question_id", "qid", "key", "id", "name", "image_id")
_SURE = ("prediction", "pred", "predicted", "predicted_answer")
_PERHAPS_GOLD = ("answer", "caption")
_LIKELY = re.compile(r"pred|respon|output|generat|hypoth|guess|completion|reply|model_ans|^text$")
_BESIDE = {*_IDS, "", "gt", "gold", *(name for names in own.NAMES.values() for name in names)}
REMEDY = "Say which with --column prediction=NAME."


class _Object(dict[str, Any]):
    """A JSON object that remembers its repeated keys."""

    def __init__(self, pairs: list[tuple[str, Any]]) -> None:
        super().__init__(pairs)
        self.pairs = pairs


@dataclass(frozen=True)
class Predictions:
    path: Path
    pairs: list[tuple[str, Any]]
    column: str | None = None  # that they were read from
    rivals: tuple[str, ...] = ()  # columns that might have been meant instead
    questions: tuple[str | None, ...] = ()  # where each dialogue has its last turn alone


def _column(path: Path, rows: Sequence[Row], chosen: str | None) -> tuple[str, tuple[str, ...]]:
    names = list(dict.fromkeys(name for row in rows for name in row.cells))
    if chosen:
        if chosen not in names:
            raise VqaError(f"{path} has no column {chosen}; it has {some(names, 12)}.")
        return chosen, ()
    sure = [name for name in names if name in _SURE]
    fitting = sure or [n for n in names if n in _PERHAPS_GOLD or _LIKELY.search(n)]
    if len(fitting) != 1:
        problem = (
            f"{' and '.join(fitting)} could each be"
            if fitting
            else f"none of {some(names, 12)} is named as"
        )
        raise VqaError(f"In {path}, {problem} the predictions. {REMEDY}")
    others = [name for name in names if name not in (*_IDS, *fitting)]
    if others:
        warn(f"{path}: the predictions are read from `{fitting[0]}`, not from {some(others)}.")
    return fitting[0], () if sure else tuple(name for name in others if name not in _BESIDE)


def _last_turns(path: Path, rows: Sequence[Row]) -> Predictions:
    for row in rows:
        turns = row.cells.get("dialog")
        if not (
            isinstance(turns, list)
            and turns
            and isinstance(turns[-1], dict)
            and "answer" in turns[-1]
        ):
            raise row.error("`dialog` should be a list of turns whose last has an answer.")
    paths, dialogs = (
        [path_of(row.name("image_id")) for row in rows],
        [row.cells["dialog"] for row in rows],
    )
    videos = shortest_names(paths)
    pairs = [
        (f"{videos[p]}_{len(turns) - 1}", turns[-1]["answer"])
        for p, turns in zip(paths, dialogs, strict=True)
    ]
    alone = all(len(turns) == 1 for turns in dialogs)
    return Predictions(path, pairs, questions=tuple(t[-1].get("question") for t in dialogs) * alone)


def _from_rows(path: Path, rows: Sequence[Row], chosen: str | None) -> Predictions:
    if not rows:
        raise VqaError(f"{path} holds no predictions. See docs/report.md for the layouts.")
    if "dialog" in rows[0].cells:
        return _last_turns(path, rows)
    (name, rivals), pairs = _column(path, rows, chosen), []
    for row in rows:
        if row.key is None and (key := first_of(row.cells, _IDS)) is None:
            raise row.error("it has no `id` or `question_id`.")
        if name not in row.cells:
            raise row.error(f"it has no `{name}`. Give one, or null for no answer.")
        pairs.append((row.text(str(key)) if row.key is None else row.key, row.cells[name]))
    return Predictions(path, pairs, name, rivals)


def read(path: Path, chosen: str | None) -> Predictions:
    """`chosen` is the column that the user named."""
    if path.suffix.lower() != ".json":
        marks = {*_SURE, *_PERHAPS_GOLD, "response", "output", "dialog", chosen or "", *_IDS} - {""}
        return _from_rows(path, list(read_rows(path, [marks, _IDS])), chosen)
    with reading(path):
        document = json.loads(path.read_text(encoding="utf-8-sig"), object_pairs_hook=_Object)

    def row(where: object, value: Any, key: str | None = None) -> Row:
        if not isinstance(value, dict):
            raise VqaError(f"{path}, record {where}: expected an object. See docs/report.md.")
        return Row(
            path, f"record {where}", {column(name): cell for name, cell in value.items()}, key
        )

    if isinstance(document, _Object) and "dialogs" not in document:
        if not any(isinstance(value, dict) for value in document.values()):
            return Predictions(path, document.pairs)
        named = (v if isinstance(v, dict) else {chosen or _SURE[0]: v} for _, v in document.pairs)
        return _from_rows(
            path, [row(k, v, k) for (k, _), v in zip(document.pairs, named, strict=True)], chosen
        )
    listed = document["dialogs"] if isinstance(document, dict) else document
    rows = [row(n, value) for n, value in enumerate(listed, 1)] if isinstance(listed, list) else []
    return _from_rows(path, rows, chosen)


def _with_turns_restored(given: Predictions, records: Sequence[Record]) -> list[tuple[str, Any]]:
    """Without the earlier turns, a dialogue is known by its video, or by that and its question."""
    by_video: dict[str, list[Dialogue]] = {}
    for record in records:
        if isinstance(record, Dialogue):
            by_video.setdefault(record.video, []).append(record)
    pairs = []
    for (name, answer), question in zip(given.pairs, given.questions, strict=True):
        fitting = by_video.get(video := name.removesuffix("_0"), [])
        if question and all(one.turns[-1][0] for one in fitting):
            asked = canonical_answer(str(question)).replace(" ", "")
            fitting = [
                o for o in fitting if canonical_answer(o.turns[-1][0]).replace(" ", "") == asked
            ]
        if len(fitting) > 1:
            raise VqaError(
                f"{given.path} has only each dialogue's last turn, and {video} has {len(fitting)} "
                "dialogues that it could be. Give the earlier turns too."
            )
        pairs.append((fitting[0].id if fitting else name, answer))
    return pairs


def matched(given: Predictions, records: Sequence[Record]) -> dict[str, Any]:
    """By id. An unlabelled record needs no prediction."""
    pairs = given.pairs
    if given.questions and any(
        not record.id.partition("#")[0].endswith("_0") for record in records
    ):
        pairs = _with_turns_restored(given, records)
    named = {name for name, _ in pairs}
    return _match(given.path, pairs, [r.id for r in records if is_labelled(r) or r.id in named])


def _match(path: Path, pairs: list[tuple[str, Any]], names: list[str]) -> dict[str, Any]:
    """Dialogues that share a name are matched in their order."""
    wanted = set(names)
    numbered = avsd.numbered(name for name, _ in pairs)
    repeated = {name for name, count in Counter(name for name, _ in pairs).items() if count > 1}
    unknown = [
        (new, old) for new, (old, _) in zip(numbered, pairs, strict=True) if new not in wanted
    ]
    faults = {
        "missing": sorted(wanted - set(numbered)),
        "extra": [old for new, old in unknown if new == old],
        "duplicate": [old for new, old in unknown if new != old and old in repeated],
    }
    if any(faults.values()):
        counts = (
            f"{len(found):,} {kind} ({some(found, 3)})" if found else f"0 {kind}"
            for kind, found in faults.items()
        )
        raise VqaError(
            f"{path} does not match the {len(names):,} references: {', '.join(counts)}. Give "
            "exactly one prediction for each."
        )
    return {name: answer for name, (_, answer) in zip(numbered, pairs, strict=True)}


def named_option(record: Record, given: Any) -> tuple[int | None, int | None]:
    """The option that a prediction names as text, and the one that it names as a number."""
    options = [canonical_answer(option) for option in getattr(record, "options", ())]
    text = canonical_answer(str(given))
    number = whole_number(text)
    return (
        options.index(text) if isinstance(given, str) and text in options else None,
        number if number is not None and number < len(options) else None,
    )


def read_both_ways(path: Path) -> VqaError:
    return VqaError(
        f"The predictions in {path} could be options' texts or their numbers. Give a JSON file "
        "with each option's number, from 0, without quotes."
    )


def as_answers(path: Path, records: Sequence[Record], given: Mapping[str, Any]) -> list[Any]:
    texts, options = [], []
    for record in records:
        row, value = Row(path, f"record {record.id}", {}), given.get(record.id)
        value = value[0] if isinstance(value, list) and len(value) == 1 else value
        texts.append(text := row.clean(value, "prediction"))
        if text == avsd.UNDISCLOSED:
            raise row.error(
                "the answer is undisclosed. Give the model's output, not the test file."
            )
        if text is not None and isinstance(record, Question) and record.options:
            options.append(named_option(record, value))
            if options[-1] == (None, None):
                raise row.error(
                    f"{text} is neither an option's text nor its number, from 0 to "
                    f"{len(record.options) - 1}. For sentences or letters, pass --match relaxed."
                )
    if not options:
        return texts
    # Options may be digits themselves, so the whole file decides how it is read.
    by_text, by_number = zip(*options, strict=True)
    if None not in by_text + by_number and by_text != by_number:
        raise read_both_ways(path)
    mixed = (number if text is None else text for text, number in options)
    chosen = mixed if None in by_number else iter(by_number)
    return [text and next(chosen) for text in texts]

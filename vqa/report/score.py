"""`vqa score`: any model's predictions against a benchmark's file, matched by name."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from vqa.datasets import avsd
from vqa.datasets.layouts import recognise
from vqa.datasets.records import Dialogue, Question, Record, canonical_answer, video_of
from vqa.datasets.rows import Row, column, first_of, read_rows, reading, whole_number
from vqa.errors import VqaError, some
from vqa.report.accuracy import question_example, score_questions

_IDS = ("question_id", "qid", "key", "id", "name", "image_id")
_ANSWERS = ("prediction", "pred", "predicted", "predicted_answer", "answer", "caption")


class _Object(dict[str, Any]):
    """A JSON object that remembers its repeated keys."""

    def __init__(self, pairs: list[tuple[str, Any]]) -> None:
        super().__init__(pairs)
        self.pairs = pairs


def _answer_in(row: Row) -> Any:
    if (name := first_of(row.cells, _ANSWERS)) is None:
        raise row.error("it has no `prediction` or `answer`.")
    return row.cells[name]


def _pair(row: Row) -> tuple[str, Any]:
    if "dialog" in row.cells:
        turns = row.cells["dialog"]
        if not (
            isinstance(turns, list)
            and turns
            and isinstance(turns[-1], dict)
            and "answer" in turns[-1]
        ):
            raise row.error("`dialog` should be a list of turns whose last has an answer.")
        return f"{video_of(row.name('image_id'))}_{len(turns) - 1}", turns[-1]["answer"]
    if (name := first_of(row.cells, _IDS)) is None:
        raise row.error("it has no `id` or `question_id`.")
    return row.text(name), _answer_in(row)


def _predictions(path: Path) -> Iterator[tuple[str, Any]]:
    if path.suffix.lower() != ".json":
        yield from map(_pair, read_rows(path, [{*_ANSWERS, "dialog"}, _IDS]))
        return
    with reading(path):
        document = json.loads(path.read_text(encoding="utf-8-sig"), object_pairs_hook=_Object)

    def row(where: object, value: Any) -> Row:
        if not isinstance(value, dict):
            raise VqaError(f"{path}, record {where}: expected an object. See docs/report.md.")
        return Row(path, f"record {where}", {column(name): cell for name, cell in value.items()})

    if isinstance(document, _Object) and "dialogs" not in document:
        for key, value in document.pairs:
            yield key, _answer_in(row(key, value)) if isinstance(value, dict) else value
        return
    listed = document["dialogs"] if isinstance(document, dict) else document
    if not isinstance(listed, list):
        raise VqaError(f"{path} holds no predictions. See docs/report.md for the layouts.")
    yield from (_pair(row(number, value)) for number, value in enumerate(listed, 1))


def _references(
    path: Path, columns: Mapping[str, str], split: str | None, *, text: bool
) -> tuple[str, str | None, list[Record]]:
    with reading(path):
        is_multiref = "multiref" in path.name.lower() or (
            path.suffix.lower() == ".json" and _is_coco(path)
        )
    if is_multiref:
        return (
            "avsd",
            "test",
            [
                Dialogue(name, name.rpartition("_")[0] or name, None, (("", None),), references)
                for name, references in avsd.read_multiref(path).items()
            ],
        )
    sources = recognise(path, columns)
    source = sources[-1 if text else 0]  # TVQA is also dialogue.
    pairs = list(source.read())
    held = list(dict.fromkeys(own for own, _ in pairs))
    if len(held) > 1 or (split and held != [None]):
        if (split := split or "test") not in held:
            raise VqaError(f"{path} has no {split} rows. Choose with --split: {some(held)}.")
        pairs = [pair for pair in pairs if pair[0] == split]
    return source.dataset, pairs[0][0] or split, [record for _, record in pairs]


def _is_coco(path: Path) -> bool:
    return (
        path.stat().st_size < 50e6
        and b'"annotations"' in (data := path.read_bytes())
        and b'"images"' in data
    )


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
            f"{len(found):,} {kind}{f' ({some(found, 3)})' * bool(found)}"
            for kind, found in faults.items()
        )
        raise VqaError(
            f"{path} does not match the {len(names):,} references: {', '.join(counts)}. Give "
            "exactly one prediction for each."
        )
    return {name: answer for name, (_, answer) in zip(numbered, pairs, strict=True)}


def _as_answer(path: Path, record: Record, given: Any) -> Any:
    row = Row(path, f"record {record.id}", {})
    text = row.clean(
        given[0] if isinstance(given, list) and len(given) == 1 else given, "prediction"
    )
    if text == avsd.UNDISCLOSED:
        raise row.error("the answer is undisclosed. Give the model's output, not the test file.")
    if text is None or isinstance(record, Dialogue) or not record.options:
        return text
    options = [canonical_answer(option) for option in record.options]
    if isinstance(given, str) and canonical_answer(text) in options:
        return options.index(canonical_answer(text))
    if (number := whole_number(text)) is None or number >= len(options):
        raise row.error(
            f"{text} is neither an option's text nor its number, from 0 to {len(options) - 1}."
        )
    return number


def score(
    predictions: Path,
    references: Path,
    *,
    edition: str | None = None,
    split: str | None = None,
    columns: Mapping[str, str] | None = None,
) -> dict[str, Any]:
    pairs = list(_predictions(predictions))
    text = any(isinstance(answer, str) and not answer.isdigit() for _, answer in pairs)
    dataset, split, records = _references(references, columns or {}, split, text=text)
    first = records[0]
    if not (
        first.references
        if isinstance(first, Dialogue)
        else first.answer or first.choice is not None
    ):
        raise VqaError(f"{references} has no answers. Give --references a labelled file.")
    given = _match(predictions, pairs, [record.id for record in records])
    answers: list[Any] = [(one, _as_answer(predictions, one, given[one.id])) for one in records]
    if isinstance(first, Question):
        scores = score_questions(question_example(*pair) for pair in answers)
    else:
        from vqa.report.captions import dialogue_example, score_dialogues

        examples = [dialogue_example(*pair) for pair in answers]
        scores = score_dialogues(examples, avsd.stop_words(references, edition))
    del scores["by_video"]
    return {"run": str(predictions), "model": None, "dataset": dataset, "split": split, **scores}

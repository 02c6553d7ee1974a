"""`vqa score`: any model's predictions against a benchmark's file, matched by name."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from vqa.datasets.benchmarks import avsd
from vqa.datasets.files.reader import read_rows
from vqa.datasets.files.rows import Row, column, first_of, reading, whole_number
from vqa.datasets.layouts import recognise
from vqa.datasets.records import Dialogue, Question, Record, canonical_answer, shared_id, video_of
from vqa.errors import VqaError, some
from vqa.evaluate.metrics.accuracy import question_example, score_questions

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
    path: Path, columns: Mapping[str, str], split: str | None, answers: Mapping[str, Any]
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
    source, pairs = sources[0], list(sources[0].read())
    if len(sources) > 1 and any(  # TVQA is also dialogue, whose answers are free text.
        one.id in answers and _option(one, answers[one.id]) == (None, None) for _, one in pairs
    ):
        source, pairs = sources[1], list(sources[1].read())
    held = list(dict.fromkeys(own for own, _ in pairs))
    if len(held) > 1 or (split and held != [None]):
        if (split := split or "test") not in held:
            raise VqaError(f"{path} has no {split} rows. Choose with --split: {some(held)}.")
        pairs = [pair for pair in pairs if pair[0] == split]
    records: dict[str, Record] = {}
    for _, record in pairs:
        if records.setdefault(record.id, record) != record:
            raise shared_id(path, record)
    return source.dataset, pairs[0][0] or split, list(records.values())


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


def _option(record: Record, given: Any) -> tuple[int | None, int | None]:
    """The option that a prediction names as text, and the one that it names as a number."""
    options = [canonical_answer(option) for option in getattr(record, "options", ())]
    text = canonical_answer(str(given))
    number = whole_number(text)
    return (
        options.index(text) if isinstance(given, str) and text in options else None,
        number if number is not None and number < len(options) else None,
    )


def _as_answers(path: Path, records: list[Record], given: Mapping[str, Any]) -> list[Any]:
    texts, options = [], []
    for record in records:
        row, value = Row(path, f"record {record.id}", {}), given[record.id]
        value = value[0] if isinstance(value, list) and len(value) == 1 else value
        texts.append(text := row.clean(value, "prediction"))
        if text == avsd.UNDISCLOSED:
            raise row.error(
                "the answer is undisclosed. Give the model's output, not the test file."
            )
        if text is not None and isinstance(record, Question) and record.options:
            options.append(_option(record, value))
            if options[-1] == (None, None):
                raise row.error(
                    f"{text} is neither an option's text nor its number, from 0 to "
                    f"{len(record.options) - 1}."
                )
    if not options:
        return texts
    # Options may be digits themselves, so the whole file decides how it is read.
    by_text, by_number = zip(*options, strict=True)
    if None not in by_text + by_number and by_text != by_number:
        raise VqaError(
            f"The predictions in {path} could be options' texts or their numbers. Give a JSON "
            "file with each option's number, from 0, without quotes."
        )
    mixed = (number if text is None else text for text, number in options)
    chosen = mixed if None in by_number else iter(by_number)
    return [text and next(chosen) for text in texts]


def score(
    predictions: Path,
    references: Path,
    *,
    edition: str | None = None,
    split: str | None = None,
    columns: Mapping[str, str] | None = None,
) -> dict[str, Any]:
    pairs = list(_predictions(predictions))
    dataset, split, records = _references(
        references, columns or {}, split, {name: answer for name, answer in pairs if answer}
    )
    first = records[0]
    if not (
        first.references
        if isinstance(first, Dialogue)
        else first.answer or first.choice is not None
    ):
        raise VqaError(f"{references} has no answers. Give --references a labelled file.")
    given = _match(predictions, pairs, [record.id for record in records])
    answers: list[Any] = list(zip(records, _as_answers(predictions, records, given), strict=True))
    if isinstance(first, Question):
        scores = score_questions(question_example(*pair) for pair in answers)
    else:
        from vqa.evaluate.metrics.captions import dialogue_example, score_dialogues

        examples = [dialogue_example(*pair) for pair in answers]
        scores = score_dialogues(examples, avsd.stop_words(references, edition))
    del scores["by_video"]
    return {"run": str(predictions), "model": None, "dataset": dataset, "split": split, **scores}

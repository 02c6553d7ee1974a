"""`vqa score`: any model's predictions against a benchmark's file; and keeping them as a run."""

import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from vqa import __version__
from vqa.common.console import warn
from vqa.common.errors import VqaError, some
from vqa.common.files import replacing, sha256, sole_writer, write_json
from vqa.datasets import labels
from vqa.datasets.benchmarks import avsd, benchmark
from vqa.datasets.files.rows import Row, reading
from vqa.datasets.layouts import recognise
from vqa.datasets.reading import Reading
from vqa.datasets.records import Dialogue, Question, Record, is_labelled, shared_id, split_word
from vqa.datasets.source import split_in_name
from vqa.evaluate import predictions
from vqa.metrics import relaxed
from vqa.metrics.accuracy import Example, question_example, score_questions
from vqa.stores.runs.examples import content_digest
from vqa.stores.runs.folders import OutsideFolder, holder_of, write_sealed
from vqa.stores.runs.manifests import (
    RUN_FORMAT,
    OutsideManifest,
    RecordKind,
    Results,
    ScoredSource,
    Scores,
)


@dataclass(frozen=True, kw_only=True)
class ScoringRequest:
    predictions: Path
    references: Path
    edition: str | None = None
    split: str | None = None
    reading: Reading = field(default_factory=Reading)
    column: str | None = None  # of the predictions
    match: str = "exact"
    controls: Mapping[str, Path] = field(default_factory=dict)
    save: Path | None = None


@dataclass(frozen=True)
class References:
    dataset: str
    split: str | None
    records: list[Record]
    layout: str | None
    subset: str | None = None


def _is_coco(path: Path) -> bool:
    if path.suffix.lower() != ".json" or path.stat().st_size > 50e6:
        return False
    data = path.read_bytes()
    return b'"annotations"' in data and b'"images"' in data


def _references(request: ScoringRequest, answers: Mapping[str, Any]) -> References:
    path, split = request.references, request.split
    with reading(path):
        is_multiref = "multiref" in path.name.lower() or _is_coco(path)
    if is_multiref:
        given = avsd.read_multiref(path)
        beside, asked = path.with_name(path.name.replace("_multiref", "")), {}
        if beside != path and beside.is_file():  # It has the questions and the history.
            with suppress(VqaError):
                asked = {one.id: one for _, one in recognise(beside)[0].read()}
        bare = (
            Dialogue(n, n.rpartition("_")[0] or n, None, (("", None),), r) for n, r in given.items()
        )
        return References("avsd", "test", [asked.get(one.id, one) for one in bare], "avsd")
    sources = recognise(path, request.reading)
    source, pairs = sources[0], list(labels.watching(sources[0]))
    if (
        len(sources) > 1
        and request.match == "exact"
        and any(  # TVQA is also dialogue, in free text.
            one.id in answers and predictions.named_option(one, answers[one.id]) == (None, None)
            for _, one in pairs
        )
    ):
        warn(f"Some predictions name no option, so all are scored as {sources[1].dataset}.")
        source, pairs = sources[1], list(sources[1].read())
    held = list(dict.fromkeys(own for own, _ in pairs))
    if len(held) > 1 or (split and held != [None]):
        if (split := split_word(split or "test") or split) not in held:
            raise VqaError(f"{path} has no {split} rows. Choose with --split: {some(held)}.")
        pairs = [pair for pair in pairs if pair[0] == split]
    records: dict[str, Record] = {}
    for _, record in pairs:
        if records.setdefault(record.id, record) != record:
            raise shared_id(path, record)
    subset = source.attributes.get("subset")
    return References(
        source.dataset, pairs[0][0] or split, list(records.values()), source.benchmark, subset
    )


def _relaxed(path: Path, records: Sequence[Any], given: Mapping[str, Any]) -> list[Any]:
    known, answers = relaxed.OpenAnswers(one for one in records if not one.options), list[Any]()
    for record in records:
        value = given.get(record.id)
        value = value[0] if isinstance(value, list) and len(value) == 1 else value
        text = Row(path, f"record {record.id}", {}).clean(value, "prediction")
        if text is None or not record.options:
            answers.append(text and known.named(text, record))
        elif (
            isinstance(value, int) or (named := relaxed.option_named(text, record.options)) is None
        ):
            answers.append(predictions.named_option(record, value)[1])
        else:
            answers.append(named)
    return answers


def _answers(
    request: ScoringRequest, given: predictions.Predictions, records: list[Record]
) -> tuple[list[Any], dict[str, Any]]:
    """As they are scored, and as they were written."""
    written = predictions.matched(given, records)
    if empty := sum(answer in (None, "") for answer in written.values()):
        warn(f"Note: {given.path}: {empty:,} of its predictions are empty, and count as wrong.")
    if request.match == "exact":
        return predictions.as_answers(given.path, records, written), written
    if not isinstance(records[0], Question):
        raise VqaError(
            "--match relaxed is for questions. Dialogue scores already allow for wording."
        )
    answers = _relaxed(given.path, records, written)
    said = [(one, written[one.id]) for one in records if written.get(one.id) not in (None, "")]
    numbers = [predictions.named_option(one, value)[1] for one, value in said]
    if said and None not in numbers and numbers != [one for one in answers if one is not None]:
        # Nothing but options' numbers, of which some also spell an option.
        if all(
            relaxed.option_named(str(v), getattr(one, "options", ())) is not None for one, v in said
        ):
            raise predictions.read_both_ways(given.path)
        chosen = dict(zip((one.id for one, _ in said), numbers, strict=True))
        answers = [chosen.get(one.id) for one in records]
    return answers, written


def _read(path: Path, column: str | None) -> predictions.Predictions:
    if (holder := holder_of(path)) is not None:
        holder.checked(holder.predictions_file(path.stem))
    return predictions.read(path, column)


def _examples(
    request: ScoringRequest, given: predictions.Predictions, records: list[Record]
) -> list[Example]:
    make: Any = question_example
    if isinstance(records[0], Dialogue):
        from vqa.metrics.captions import dialogue_example as make
    answers, written = _answers(request, given, records)
    others = {
        name: _answers(request, _read(path, request.column), records)[0]
        for name, path in request.controls.items()
    }
    examples = []
    for row, (record, answer) in enumerate(zip(records, answers, strict=True)):
        example = make(record, answer) | {
            "controls": {name: own[row] for name, own in others.items()}
        }
        if request.match != "exact" and written.get(record.id) != answer:
            example["said"] = written.get(record.id)
        examples.append(example)
    return examples


def _score(request: ScoringRequest, examples: list[Example]) -> dict[str, Any]:
    if "references" not in examples[0]:
        return score_questions(examples)
    from vqa.metrics.captions import score_dialogues

    stop_words = avsd.stop_words(request.references, request.edition)
    if not (request.edition or avsd.edition_of(request.references)):
        warn(
            f"The references name no edition, so the stop words are {' '.join(stop_words)}; see "
            "--edition."
        )
    return score_dialogues(examples, stop_words)


def _save(
    request: ScoringRequest,
    path: Path,
    gold: References,
    examples: list[Example],
    scored: dict[str, Any],
) -> None:
    folder, split = OutsideFolder(path), gold.split or split_in_name(request.references) or "test"
    kind: RecordKind = "dialogues" if "references" in examples[0] else "questions"
    content = content_digest(examples, scored.get("scorer", {}).get("stop_words"))
    coverage = {"predicted": len(examples), "missing_video": 0}
    if bare := len(examples) - scored["examples"]:
        coverage["unlabelled"] = bare
    source = ScoredSource(
        file=request.references.name,
        edition=request.edition or avsd.edition_of(request.references),
        digest=content,
        content=content,
        benchmark=gold.layout,
        records=len(examples),
        subset=gold.subset,
    )
    manifest = OutsideManifest(
        vqa_run_version=RUN_FORMAT,
        vqa_version=__version__,
        outside=request.predictions.name,
        model=path.resolve().name,
        dataset=gold.dataset,
        records=kind,
        match=relaxed.RULES if request.match == "relaxed" else "exact",
        inputs=[
            content,
            sha256(request.predictions),
            *(f"{k} {sha256(p)}" for k, p in sorted(request.controls.items())),
            request.column or "",
        ],
    )
    ours = folder.is_outside()
    if ours and folder.finished:
        if folder.manifest() == manifest:
            return
    elif ours or not (path.is_file() or any(path.glob("[!.]*"))):
        with sole_writer(path, f"Another job is writing {path}. Choose another --save."):
            write_sealed(folder.manifest_file, manifest)
            answered = zip(gold.records, (one["prediction"] for one in examples), strict=True)
            write_json(
                folder.predictions_file(split), benchmark(gold.layout, kind).submission(answered)
            )
            with replacing(folder.examples_file(split)) as scratch, scratch.open("w") as file:
                file.writelines(json.dumps(one) + "\n" for one in examples)
            files = folder.hashes([folder.predictions_file(split), folder.examples_file(split)])
            scores = Scores(split=split, **scored, coverage=coverage, source=source)
            write_sealed(folder.results_file, Results(training=None, splits=[scores], files=files))
        return
    raise VqaError(f"{path} holds other work, and is left as it is. Choose another --save.")


def score(request: ScoringRequest) -> dict[str, Any]:
    if bad := [name for name in request.controls if not re.fullmatch(r"\w{1,40}", name)]:
        raise VqaError(
            f"A control's name is a word, such as blind or swapped_video; not {bad[0]!r}."
        )
    given = _read(request.predictions, request.column)
    gold = _references(request, {name: answer for name, answer in given.pairs if answer})
    if not any(map(is_labelled, gold.records)):
        raise VqaError(f"{request.references} has no answers. Give --references a labelled file.")
    if bare := sum(not is_labelled(one) for one in gold.records):
        warn(f"Note: {request.references}: {bare:,} records have no answer, and are not scored.")
    examples = _examples(request, given, gold.records)
    scored = _score(request, examples)
    if given.rivals and 1 in (
        scored["metrics"].get("accuracy"),
        scored["metrics"].get("exact_match"),
    ):
        raise VqaError(
            f"Every `{given.column}` in {given.path} is right, so it may be the gold answer, and "
            f"the predictions may be in {some(given.rivals)}. {predictions.REMEDY}"
        )
    if request.save:
        _save(request, request.save, gold, examples, scored)
    del scored["by_video"]
    match = relaxed.RULES if request.match == "relaxed" else "exact"
    known = {"dataset": gold.dataset, "split": gold.split, "protocol": {"match": match}}
    return {"run": str(request.predictions), "model": None, **known, **scored}

"""What the HTML page shows of each sampled example, and of each run's answer to it."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from vqa.metrics.measurements import Judgement
from vqa.report.outcomes import ExampleIndex, RunAnswers, aligned_examples, clip_of, question_types
from vqa.report.result import Result
from vqa.stores.runs.examples import Answer, Example, answer_text

MAX_REPLY_CHARACTERS = 1000
# Rounding keeps the page small.
_CONFIDENCE_DECIMALS = 6
_SCORE_DECIMALS = 2
_SECONDS_DECIMALS = 2

Columns = dict[str, list[Any]]  # Each list has an item for each sampled example.


def _read_rows(result: Result, rows: np.ndarray) -> list[Example]:
    """Read the result's examples at these positions, in the same order."""
    wanted = set(rows.tolist())
    examples = {row: one for row, one in enumerate(aligned_examples(result)) if row in wanted}
    return [examples[row] for row in rows.tolist()]


def _raw_reply(example: Example) -> str | None:
    """Return what the model wrote, unless that is its answer. A long reply loses its middle."""
    reply = example.get("reply", example.get("said"))
    if reply is None or reply == answer_text(example, example["prediction"]):
        return None
    text = str(reply)
    if len(text) <= MAX_REPLY_CHARACTERS:
        return text
    half = MAX_REPLY_CHARACTERS // 2
    return f"{text[:half]} [\N{HORIZONTAL ELLIPSIS}] {text[-half:]}"


def _confidence(example: Example) -> float | None:
    confidence = example.get("confidence")
    return None if confidence is None else round(confidence, _CONFIDENCE_DECIMALS)


def _evidence(example: Example) -> list[float] | None:
    span = example.get("evidence")
    return [round(seconds, _SECONDS_DECIMALS) for seconds in span] if span else None


def _describe_answers(examples: Sequence[Example]) -> Columns:
    """Return a run's answers. A column is left out if the run has nothing in it."""
    columns: Columns = {
        "text": [answer_text(example, example["prediction"]) for example in examples],
        "reply": list(map(_raw_reply, examples)),
        "confidence": list(map(_confidence, examples)),
        "evidence": list(map(_evidence, examples)),
    }
    return {
        name: values
        for name, values in columns.items()
        if any(value is not None for value in values)
    }


def _describe_example(example: Example) -> dict[str, Any]:
    """Return what the page shows of an example, apart from the runs' answers."""
    answers: Sequence[Answer]
    if "references" in example:  # a dialogue
        answers = example["references"]
    else:
        answers = [example["answer"], *example.get("other_answers", ())]
    return {
        "id": example["id"],
        "clip": clip_of(example),
        "history": example.get("history", []),
        "question": example["question"],
        "options": example.get("options", []),
        "answers": [answer_text(example, answer) for answer in answers],
        "types": question_types(example),
    }


def _type_positions(index: ExampleIndex, rows: np.ndarray) -> dict[int, list[int]]:
    """For each of these rows, return the positions of its types in `index.rows_by_type`."""
    positions = defaultdict(list)
    for position, type_rows in enumerate(index.rows_by_type.values()):
        for row in np.intersect1d(rows, type_rows).tolist():
            positions[row].append(position)
    return positions


def describe_sample(
    results: Sequence[Result],
    *,
    source: Result,
    rows: np.ndarray,
    index: ExampleIndex,
    judgement: Judgement,
    answers: RunAnswers,
) -> tuple[list[dict[str, Any]], list[Columns]]:
    """Return `source`'s examples at these rows, and each result's answers to them."""
    type_positions = _type_positions(index, rows)
    descriptions = [
        _describe_example(example) | {"typePositions": type_positions[row]}
        for row, example in zip(rows.tolist(), _read_rows(source, rows), strict=True)
    ]
    answers_by_run = []
    for position, result in enumerate(results):
        examples = _read_rows(result, rows)
        columns = _describe_answers(examples)
        columns["code"] = answers.codes[position, rows].tolist()
        columns["right"] = judgement.right[position, rows].astype(int).tolist()
        if judgement.is_free_form:
            scores = judgement.scores[position, rows].astype(float)
            columns["score"] = scores.round(_SCORE_DECIMALS).tolist()
        answers_by_run.append(columns)
        # Only some of the runs may have been scored with gold evidence.
        for description, example in zip(descriptions, examples, strict=True):
            if spans := example.get("gold_evidence"):
                description.setdefault("goldEvidence", spans)
    return descriptions, answers_by_run

"""Accuracy on questions, in all and by group."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from vqa.datasets.records import Question, Record, canonical_answer, is_right
from vqa.metrics.resampling import interval

Example = dict[str, Any]
BINARY_ANSWERS = frozenset({"yes", "no", "before", "after"})


def question_example(record: Question, prediction: str | int | None) -> Example:
    """A line of a run's examples file. With options, answers are their numbers from 0."""
    return {
        "id": record.id,
        "video": record.video,
        "question": record.question,
        "options": record.options,
        "answer": record.choice if record.options else record.answer,
        "prediction": prediction,
        "tags": record.tags,
        **({"other_answers": record.other_answers} if record.other_answers else {}),
        **span_fields(record),
    }


def span_fields(record: Record) -> Example:
    return {} if record.start is None else {"start": record.start, "end": record.end}


def accepts(example: Example, prediction: str | int | None) -> bool:
    return is_right(example["answer"], prediction) or any(
        is_right(other, prediction) for other in example.get("other_answers", ())
    )


def _groups(example: Example) -> Iterator[tuple[str, str]]:
    tags = example["tags"]
    if "ans_type" in tags:
        yield "ans_type", str(tags["ans_type"])
    if not example["options"]:
        binary = canonical_answer(example["answer"]) in BINARY_ANSWERS
        yield "answer_word", "binary" if binary else "open"
    for kind in tags.get("type", ()):
        yield "type", str(kind)
    for name in ("steps", "semantic", "structural"):
        if name in tags:
            yield name, str(tags[name])


def score_questions(examples: Iterable[Example]) -> dict[str, Any]:
    """An example without a prediction is wrong, and one without a label is left out."""
    by_video: dict[str, list[int]] = defaultdict(lambda: [0, 0])
    groups: dict[tuple[str, str], list[int]] = defaultdict(lambda: [0, 0])
    controls: Counter[str] = Counter()
    for example in examples:
        if example["answer"] is None:
            continue
        right = accepts(example, example["prediction"])
        for tally in (by_video[example["video"]], *(groups[key] for key in _groups(example))):
            tally[0] += right
            tally[1] += 1
        for name, prediction in example.get("controls", {}).items():
            controls[name] += accepts(example, prediction)
    sums = np.array([by_video[video] for video in sorted(by_video)])
    correct, count = sums.sum(0).tolist()
    breakdown: dict[str, dict[str, Any]] = defaultdict(dict)
    for kind, name in sorted(groups, key=lambda key: (key[0], key[1].zfill(9 * key[1].isdigit()))):
        hits, among = groups[kind, name]
        breakdown[kind][name] = {"accuracy": hits / among, "examples": among}
    return {
        "examples": count,
        "metrics": {"accuracy": correct / count},
        "intervals": {"accuracy": interval(sums)},
        "controls": {name: {"accuracy": hits / count} for name, hits in controls.items()},
        "breakdown": dict(breakdown),
        "by_video": dict(by_video),
    }

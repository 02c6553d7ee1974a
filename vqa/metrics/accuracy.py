"""Accuracy on questions, overall and by group."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from vqa.datasets.records import canonical_answer, is_right
from vqa.metrics.means import RunningMean
from vqa.metrics.measurements import Confusion, Judgement, Measurements, ScoringInput
from vqa.metrics.official_groups import with_official_groups
from vqa.metrics.reply_counts import ReplyCounts
from vqa.stores.runs.examples import Answer, Example, answer_text

KEY = "accuracy"
BINARY_ANSWERS = frozenset({"yes", "no", "before", "after"})
MAX_CONFUSIONS = 8

Group = tuple[str, str]  # a way of grouping questions and one of its groups: ("type", "why")


def is_correct(example: Example, prediction: Answer) -> bool:
    """Return whether the prediction is one of the question's right answers. None is wrong."""
    if is_right(example["answer"], prediction):
        return True
    return any(is_right(answer, prediction) for answer in example.get("other_answers", ()))


def _groups_of(example: Example) -> Iterator[Group]:
    """Yield each group that a question belongs to, by its tags and by its right answer.

    A group is a pair of a grouping and a name, such as ("type", "why"). Accuracy is reported for
    each group.
    """
    tags = example["tags"]
    if not example["options"]:
        is_binary = canonical_answer(str(example["answer"])) in BINARY_ANSWERS
        yield "answer_word", "binary" if is_binary else "open"
    for question_type in tags.get("type", ()):
        yield "type", str(question_type)
    # These are the tags of the AGQA benchmark.
    for tag in ("ans_type", "steps", "semantic", "structural"):
        if tag in tags:
            yield tag, str(tags[tag])


def _natural_order(group: Group) -> Group:
    """Return a sort key that pads numbers with zeros, so that group "2" comes before "10"."""
    grouping, name = group
    return grouping, name.zfill(9) if name.isdigit() else name


def _breakdown(correct: dict[Group, float], sizes: dict[Group, int]) -> dict[str, Any]:
    """Return each group's accuracy and size, nested by grouping and then by the group's name."""
    breakdown: dict[str, Any] = defaultdict(dict)
    for group in sorted(sizes, key=_natural_order):
        grouping, name = group
        breakdown[grouping][name] = {KEY: correct[group] / sizes[group], "examples": sizes[group]}
    return dict(breakdown)


def score(split: ScoringInput) -> Measurements:
    """Compute a split's accuracy, overall and by group of questions, in one pass.

    The same pass gives the related figures: exact match, unparsed replies and consensus.
    """
    overall = RunningMean(is_correct)
    replies = ReplyCounts()
    correct_by_group: dict[Group, float] = defaultdict(int)
    group_sizes: dict[Group, int] = defaultdict(int)
    for example in split.labelled_examples():
        correct = overall.add(example)
        replies.add(example, correct)
        for group in _groups_of(example):
            group_sizes[group] += 1
            correct_by_group[group] += correct
    breakdown = with_official_groups(_breakdown(correct_by_group, group_sizes), split.benchmark)
    accuracy = overall.measurements(KEY)
    reply_figures = replies.measurements()
    return replace(
        accuracy,
        values=accuracy.values | reply_figures.values,
        other_fields={"breakdown": breakdown, **reply_figures.other_fields},
    )


def _judge_run(run: ScoringInput) -> tuple[np.ndarray, list[Confusion]]:
    """Return whether the run answered each question correctly, and its most frequent mistakes."""
    right = []
    mistakes: Counter[tuple[str | None, str]] = Counter()
    for example in run.labelled_examples():
        correct = is_correct(example, example["prediction"])
        right.append(correct)
        if not correct:
            predicted = answer_text(example, example["prediction"]) or "(none)"
            mistakes[answer_text(example, example["answer"]), predicted] += 1
    confusions = [
        Confusion(answer=answer, predicted=predicted, times=times)
        for (answer, predicted), times in mistakes.most_common(MAX_CONFUSIONS)
    ]
    return np.array(right, bool), confusions


def judge(runs: Sequence[ScoringInput]) -> Judgement:
    """Mark every answer of every run as right or wrong, for the HTML page."""
    right_by_run, confusions_by_run = zip(*map(_judge_run, runs), strict=True)
    right = np.stack(right_by_run)
    return Judgement(
        scores=right.astype(np.float32), right=right, confusions=list(confusions_by_run)
    )

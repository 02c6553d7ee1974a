"""Recognising that two results have the same questions, though in another order.

A run stores a digest of its questions that depends on their order and ids. The examples are read
only if two such digests differ for test sets of the same size.
"""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable
from itertools import combinations
from typing import NamedTuple

import numpy as np

from vqa.common.files import json_digest
from vqa.report.result import Reordering, Result
from vqa.stores.runs.examples import Example, has_label, read_examples
from vqa.stores.runs.folders import has_examples


def _content(example: Example) -> list[object]:
    """Return what a question asks and accepts. The letter case of its types does not count."""
    types = [str(name).casefold() for name in example["tags"].get("type", ())]
    answers = [example["answer"], example.get("other_answers")]
    return [example["question"], example["options"], answers, types]


def _by_video(example: Example) -> list[object]:
    """Identify a question without its id, which may only number the rows of a sheet."""
    return [example["video"], example.get("start"), example.get("end"), *_content(example)]


def _by_id(example: Example) -> list[object]:
    """Identify a question without its video, which two runs may know by different names."""
    return [example["id"], *_content(example)]


class _SortedQuestions(NamedTuple):
    digest: str
    rows: np.ndarray  # the positions of the labelled questions in their file, once they are sorted


def _sort_questions(result: Result, identify: Callable[[Example], object]) -> _SortedQuestions:
    examples = filter(has_label, read_examples(result.folder, result.scores.split))
    keys = [json.dumps(identify(example)) for example in examples]
    rows = sorted(range(len(keys)), key=keys.__getitem__)
    return _SortedQuestions(json_digest([keys[row] for row in rows]), np.array(rows))


def _matching_rows(first: Result, second: Result) -> np.ndarray | None:
    """Return the row in `second` of each question of `first`, or None if the questions differ."""
    for identify in (_by_video, _by_id):
        first_questions = _sort_questions(first, identify)
        second_questions = _sort_questions(second, identify)
        if first_questions.digest == second_questions.digest:
            return second_questions.rows[np.argsort(first_questions.rows)]
    return None


def _shape(result: Result) -> tuple[int, ...]:
    """Return the sorted numbers of questions about each video, which no reordering changes."""
    return tuple(sorted(int(count) for _, count in result.by_video.values()))


def join_reordered_test_sets(results: Iterable[Result]) -> None:
    """Give results that have the same questions the test set and the order of the first of them.

    Dialogues need no joining, as their stored digest does not depend on their order.
    """
    results_by_digest = defaultdict(list)
    for result in results:
        if result.metrics and result.records == "questions" and has_examples(result.folder):
            results_by_digest[result.test_set].append(result)
    for (earlier, *_), later_results in combinations(results_by_digest.values(), 2):
        later = later_results[0]
        if earlier.reordering or later.reordering or _shape(earlier) != _shape(later):
            continue
        rows = _matching_rows(earlier, later)
        if rows is not None:
            for result in later_results:
                result.reordering = Reordering(test_set=earlier.test_set, rows=rows)

"""Choosing the sample of examples that the HTML page holds."""

from collections.abc import Iterator, Sequence
from itertools import permutations
from typing import Any

import numpy as np

from vqa.report.outcomes import ExampleIndex, aligned_examples, clip_of, question_types
from vqa.report.result import Result
from vqa.stores.runs.examples import Answer, Example, answer_text

EXAMPLES_PER_FILTER = 5  # for every question type and outcome, if there are that many
# Random examples then fill the sample up to these sizes.
TARGET_EXAMPLES = 3000
TARGET_CLIPS = 400


def _outcome_masks(right: np.ndarray) -> Iterator[np.ndarray]:
    """Yield a mask over the examples for each outcome that the page can filter by.

    `right` is (runs, examples). The outcomes are: one run is right and another wrong, one run is
    right, and one run is wrong.
    """
    for first_run, second_run in permutations(right, 2):
        yield first_run & ~second_run
    yield from right
    yield from ~right


class _Sample:
    """A growing sample of examples. It reuses clips, as each clip's frames enlarge the page."""

    def __init__(self, clips: np.ndarray) -> None:
        self._clips = clips  # each example's clip, as an integer code
        self._has_clip = np.zeros(clips.max() + 1, bool)
        self.has_example = np.zeros(len(clips), bool)

    def include_some_of(self, rows: np.ndarray) -> None:
        """Add examples from these rows, until the sample has EXAMPLES_PER_FILTER of them.

        Examples whose clips are already in the sample are preferred, to keep the page small.
        """
        needed = EXAMPLES_PER_FILTER - self.has_example[rows].sum()
        if needed <= 0:
            return
        candidates = rows[~self.has_example[rows]]
        needs_new_clip = ~self._has_clip[self._clips[candidates]]
        chosen = candidates[np.argsort(needs_new_clip, kind="stable")[:needed]]
        self.has_example[chosen] = True
        self._has_clip[self._clips[chosen]] = True

    def fill_at_random(self, generator: np.random.Generator) -> None:
        """Add random clips up to TARGET_CLIPS, then examples of those up to TARGET_EXAMPLES."""
        unused_clips = np.unique(self._clips[~self._has_clip[self._clips]])
        room_for_clips = max(0, TARGET_CLIPS - self._has_clip.sum())
        self._has_clip[generator.permutation(unused_clips)[:room_for_clips]] = True

        unused_rows = np.flatnonzero(self._has_clip[self._clips] & ~self.has_example)
        room_for_examples = max(0, TARGET_EXAMPLES - self.has_example.sum())
        self.has_example[generator.permutation(unused_rows)[:room_for_examples]] = True


def _sample_rows(index: ExampleIndex, right: np.ndarray) -> list[int]:
    """Choose the examples to show, so that every filter on the page finds some.

    The page filters by question type and by which runs were right. `right` is a boolean (runs,
    examples) array. The result has the positions of the chosen examples.
    """
    generator = np.random.default_rng(0)
    sample = _Sample(index.clips)
    for type_rows in sorted(index.rows_by_type.values(), key=len):
        rows = generator.permutation(type_rows)
        for has_outcome in _outcome_masks(right[:, rows]):
            sample.include_some_of(rows[has_outcome])
    sample.fill_at_random(generator)
    return np.flatnonzero(sample.has_example).tolist()


def _read_rows(result: Result, rows: Sequence[int]) -> list[Example]:
    """Read the result's examples at these positions, in the order of its file."""
    wanted = set(rows)
    return [example for row, example in enumerate(aligned_examples(result)) if row in wanted]


def _prediction_text(example: Example) -> str | None:
    """Return the model's whole sentence if it was kept, and otherwise its answer as text."""
    return example.get("said") or answer_text(example, example["prediction"])


def _describe_example(example: Example) -> dict[str, Any]:
    """Return what the page shows of an example, apart from the runs' predictions."""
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


def sample_examples(
    results: Sequence[Result], source: Result, index: ExampleIndex, right: np.ndarray
) -> list[dict[str, Any]]:
    """Return a shuffled sample of `source`'s examples, with every result's prediction for each.

    `right` is (results, examples), and says which predictions are right.
    """
    rows = _sample_rows(index, right)
    predictions_by_run = [list(map(_prediction_text, _read_rows(run, rows))) for run in results]
    examples = [_describe_example(example) for example in _read_rows(source, rows)]
    for position, (row, example) in enumerate(zip(rows, examples, strict=True)):
        example["predictions"] = [predictions[position] for predictions in predictions_by_run]
        example["right"] = right[:, row].astype(int).tolist()
    return [examples[position] for position in np.random.default_rng(0).permutation(len(examples))]

"""Choosing the sample of examples that the HTML page holds."""

from collections.abc import Iterator
from itertools import combinations, permutations

import numpy as np

from vqa.report.outcomes import ALL_TYPES, ExampleIndex, RunAnswers

EXAMPLES_PER_FILTER = 5  # for every question type and outcome, if there are that many
# Random examples then fill the sample up to these sizes.
TARGET_EXAMPLES = 3000
TARGET_CLIPS = 400
# The runs share this many places for their surest errors, within the limits for one run.
_SUREST_ERRORS = 300
_MIN_SUREST_ERRORS_PER_RUN = 20
_MAX_SUREST_ERRORS_PER_RUN = 100
_TYPE_SHARE_OF_SUREST_ERRORS = 0.1


def surest_error_count(run_count: int, type_name: str) -> int:
    """Return how many of each run's surest errors on a question type are certain to be sampled."""
    count = max(_SUREST_ERRORS // run_count, _MIN_SUREST_ERRORS_PER_RUN)
    count = min(count, _MAX_SUREST_ERRORS_PER_RUN)
    return count if type_name == ALL_TYPES else round(count * _TYPE_SHARE_OF_SUREST_ERRORS)


def _surest_errors(
    index: ExampleIndex, right: np.ndarray, answers: RunAnswers
) -> Iterator[np.ndarray]:
    """Yield the rows of each run's most confident errors, overall and on each question type."""
    for run_right, confidences in zip(right, answers.confidences, strict=True):
        is_rated_error = ~run_right & ~np.isnan(confidences)
        for name, rows in index.rows_by_type.items():
            errors = rows[is_rated_error[rows]]
            surest_first = errors[np.argsort(-confidences[errors], kind="stable")]
            yield surest_first[: surest_error_count(len(right), name)]


def _outcome_masks(right: np.ndarray, codes: np.ndarray) -> Iterator[np.ndarray]:
    """Yield a mask over the examples for each outcome that the page can filter by.

    Both arguments are (runs, examples). The outcomes are: one run is right and another wrong, two
    runs give different answers, one run is right, and one run is wrong.
    """
    for first_run, second_run in permutations(right, 2):
        yield first_run & ~second_run
    for first_codes, second_codes in combinations(codes, 2):
        yield first_codes != second_codes
    yield from right
    yield from ~right


class _Sample:
    """A growing sample of examples. It reuses clips, as each clip's frames enlarge the page."""

    def __init__(self, clips: np.ndarray) -> None:
        self._clips = clips  # each example's clip, as an integer code
        self._has_clip = np.zeros(clips.max() + 1, bool)
        self.has_example = np.zeros(len(clips), bool)

    def include(self, rows: np.ndarray) -> None:
        self.has_example[rows] = True
        self._has_clip[self._clips[rows]] = True

    def include_some_of(self, rows: np.ndarray) -> None:
        """Add examples from these rows, until the sample has EXAMPLES_PER_FILTER of them.

        Examples whose clips are already in the sample are preferred, to keep the page small.
        """
        needed = EXAMPLES_PER_FILTER - self.has_example[rows].sum()
        if needed <= 0:
            return
        candidates = rows[~self.has_example[rows]]
        needs_new_clip = ~self._has_clip[self._clips[candidates]]
        self.include(candidates[np.argsort(needs_new_clip, kind="stable")[:needed]])

    def fill_at_random(self, generator: np.random.Generator) -> None:
        """Add random clips up to TARGET_CLIPS, then examples of those up to TARGET_EXAMPLES."""
        unused_clips = np.unique(self._clips[~self._has_clip[self._clips]])
        room_for_clips = max(0, TARGET_CLIPS - self._has_clip.sum())
        self._has_clip[generator.permutation(unused_clips)[:room_for_clips]] = True

        unused_rows = np.flatnonzero(self._has_clip[self._clips] & ~self.has_example)
        room_for_examples = max(0, TARGET_EXAMPLES - self.has_example.sum())
        self.has_example[generator.permutation(unused_rows)[:room_for_examples]] = True


def sample_rows(index: ExampleIndex, right: np.ndarray, answers: RunAnswers) -> np.ndarray:
    """Choose the examples to show: each run's surest errors, and some for every filter.

    The page filters by question type and by how two runs answered. `right` is a boolean (runs,
    examples) array. The result has the positions of the chosen examples, in a random order.
    """
    generator = np.random.default_rng(0)
    sample = _Sample(index.clips)
    for rows in _surest_errors(index, right, answers):
        sample.include(rows)
    for type_rows in sorted(index.rows_by_type.values(), key=len):
        rows = generator.permutation(type_rows)
        for has_outcome in _outcome_masks(right[:, rows], answers.codes[:, rows]):
            sample.include_some_of(rows[has_outcome])
    sample.fill_at_random(generator)
    return generator.permutation(np.flatnonzero(sample.has_example))

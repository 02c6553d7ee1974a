"""The scores, counts and tests with which the HTML page compares any two runs.

Every conclusion is drawn here, by the tests that the tables use. The page's script only shows them.
"""

from collections.abc import Sequence
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from vqa.metrics.measurements import Judgement
from vqa.metrics.metric import NOT_AVAILABLE, Metric
from vqa.metrics.resampling import SIGNIFICANCE_LEVEL, PairedTest, PairedTests
from vqa.report.comparing import compare, saw_same_videos
from vqa.report.findings import format_p, verdict_of
from vqa.report.outcomes import ALL_TYPES, RARE_TYPES, ExampleIndex, RunAnswers
from vqa.report.page_sample import surest_error_count
from vqa.report.result import Result

_DIFFERENT_VIDEOS = "saw different videos"

Pair = tuple[int, int]  # the positions of two runs, with the smaller first


class _ShownTest(NamedTuple):
    """A paired test, with its numbers scaled and rounded as the tables print them."""

    difference: float
    interval: list[float] | None
    p: str
    verdict: str


def describe_metric(metric: Metric) -> dict[str, Any]:
    """Return the name of a headline metric, and how its differences are written."""
    return {
        "heading": metric.heading,
        "unit": "%" if metric.format.percent else "",
        "decimals": metric.format.decimals,
        "intervalDecimals": metric.format.interval_decimals,
        "higherIsBetter": metric.higher_is_better,
        "rule": metric.headline.rule if metric.headline else "",
    }


def describe_types(
    results: Sequence[Result], index: ExampleIndex, judgement: Judgement, answers: RunAnswers
) -> list[dict[str, Any]]:
    """Return each question type's scores, and the counts of examples for each pair of runs."""
    number_format = results[0].headline.format
    types = []
    for name, rows in index.rows_by_type.items():
        if name == ALL_TYPES:
            scores = [result.headline_value for result in results]
        else:
            scores = judgement.scores[:, rows].mean(1, dtype=float).tolist()
        right = judgement.right[:, rows].astype(float)
        codes = answers.codes[:, rows]
        types.append(
            {
                "name": name,
                "count": len(rows),
                "scores": list(map(number_format.value, scores)),
                "bothRight": (right @ right.T).astype(int).tolist(),  # (runs, runs)
                "disagreements": [(codes != run).sum(1).tolist() for run in codes],  # likewise
                "surestErrorsSampled": surest_error_count(len(results), name),
            }
        )
    return types


def _overall_tests(results: Sequence[Result], pairs: Sequence[Pair]) -> list[PairedTest]:
    """Return what `compare` gives for each pair, drawing the resamples only once if possible."""
    videos = results[0].by_video.keys()
    if any(result.by_video.keys() != videos for result in results):
        return [compare(results[first], results[second]) for first, second in pairs]
    sums_and_counts = np.array(
        [[result.by_video[video] for video in sorted(videos)] for result in results], float
    )
    tests = PairedTests(sums=sums_and_counts[..., 0], counts=sums_and_counts[0, :, 1])
    return [tests.between(*pair) for pair in pairs]


def _type_that_differs_most(tests: dict[str, PairedTest]) -> str | None:
    """Name the type with the largest difference, of those on which chance cannot explain it.

    Among many types, some pass a test by chance. So the level of significance is divided by their
    number (Bonferroni's correction).
    """
    tested = [
        name
        for name, test in tests.items()
        if test["interval"] and name not in (ALL_TYPES, RARE_TYPES)
    ]
    if len(tested) < 2:
        return None
    clear = [name for name in tested if tests[name]["p"] < SIGNIFICANCE_LEVEL / len(tested)]
    return max(clear, key=lambda name: abs(tests[name]["difference"]), default=None)


def _shown(test: PairedTest, metric: Metric, *, is_comparable: bool) -> _ShownTest:
    """Prepare a test for the page. Runs that saw different videos get only their difference."""
    scale = 100 if metric.format.percent else 1
    difference = round(scale * test["difference"], metric.format.decimals)
    verdict = verdict_of(test, metric).value if is_comparable else _DIFFERENT_VIDEOS
    if not is_comparable or test["interval"] is None:
        return _ShownTest(difference, interval=None, p=NOT_AVAILABLE, verdict=verdict)
    interval = [round(scale * end, metric.format.interval_decimals) for end in test["interval"]]
    return _ShownTest(difference, interval=interval, p=format_p(test["p"]), verdict=verdict)


def describe_pairs(
    results: Sequence[Result], index: ExampleIndex, judgement: Judgement
) -> dict[str, Any]:
    """Test each pair of runs on each question type. The pair of runs 0 and 2 has the key "0,2"."""
    pairs = list(combinations(range(len(results)), 2))
    if not pairs:
        return {}
    tests_by_type = {ALL_TYPES: _overall_tests(results, pairs)}
    for name in index.rows_by_type:
        if name != ALL_TYPES:
            paired_tests = PairedTests(*index.sums_by_video(judgement.scores, name))
            tests_by_type[name] = [paired_tests.between(*pair) for pair in pairs]

    metric = results[0].headline
    descriptions = {}
    for position, (first, second) in enumerate(pairs):
        tests = {name: type_tests[position] for name, type_tests in tests_by_type.items()}
        is_comparable = saw_same_videos(results[first], results[second])
        descriptions[f"{first},{second}"] = {
            "tests": [_shown(test, metric, is_comparable=is_comparable) for test in tests.values()],
            "differsMostOn": _type_that_differs_most(tests) if is_comparable else None,
        }
    return descriptions

"""Regrouping a breakdown by question type, as a benchmark's official scorer does."""

from collections import Counter, defaultdict
from typing import Any

from vqa.datasets.benchmarks import nextqa

Breakdown = dict[str, dict[str, dict[str, Any]]]  # grouping -> group -> its accuracy and size

# For each benchmark, the groups that each of its question types counts towards.
_GROUPS_BY_BENCHMARK = {"nextqa": nextqa.GROUPS_BY_TYPE}


def with_official_groups(breakdown: Breakdown, benchmark: str | None) -> Breakdown:
    """Return the breakdown with the benchmark's official groups in place of its question types.

    `breakdown["type"]` has each question type's accuracy and size. A breakdown that already has the
    official groups comes back with the same figures.
    """
    groups_by_type = _GROUPS_BY_BENCHMARK.get(benchmark or "")
    if groups_by_type is None or "type" not in breakdown:
        return breakdown
    # A group that is not itself a question type shows that the regrouping was already done.
    combined_groups = {name for names in groups_by_type.values() for name in names}
    combined_groups -= set(groups_by_type)
    if not combined_groups.isdisjoint(breakdown["type"]):
        return breakdown
    right_counts: dict[str, float] = defaultdict(float)
    sizes: Counter[str] = Counter()
    for question_type, scores in breakdown["type"].items():
        for name in groups_by_type.get(question_type, [question_type]):
            right_counts[name] += round(scores["accuracy"] * scores["examples"])
            sizes[name] += scores["examples"]
    groups = {
        name: {"accuracy": right_counts[name] / sizes[name], "examples": sizes[name]}
        for name in sorted(sizes)
    }
    return breakdown | {"type": groups}

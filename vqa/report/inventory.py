"""`vqa store info` as tables."""

from collections.abc import Iterator
from typing import Any

from vqa.common.console import size
from vqa.report.sheet import Sheet


def sheets(facts: dict[str, Any]) -> Iterator[Sheet]:
    states = ["done", "failed", "pending", "inputs"]
    title = f"Videos in {facts['store']} (store format {facts['format_version']})"
    yield Sheet(title, states, [[f"{facts[state]:,}" for state in states]], labels=0)
    if facts["failures"]:
        yield Sheet(
            "Failed", ["video", "reason"], list(map(list, facts["failures"].items())), labels=2
        )
    for name, group in facts["features"].items():
        unit = "texts" if name == "parses" else "videos"
        recipe = {key: value for key, value in group["recipe"].items() if key != "sources"}
        rows = [[key, str(value)] for key, value in recipe.items()]
        for key in ("precision", "decoder"):
            if key in group:
                rows.append([key, ", ".join(f"{kind} ({n:,})" for kind, n in group[key].items())])
        left = "".join(f", {group[k]:,} {k}" for k in ("failed", "pending") if group.get(k))
        yield Sheet(
            f"{name}: {group[unit]:,} {unit}{left}, {size(group['bytes'])}",
            ["recipe", ""],
            rows,
            labels=2,
        )
    rows = [
        [name, split, one["kind"], *(f"{one[key]:,}" for key in ("records", "labelled", "videos"))]
        for name, splits in facts["datasets"].items()
        for split, one in splits.items()
    ]
    if rows:
        yield Sheet(
            "Data sets", ["name", "split", "kind", "records", "labelled", "videos"], rows, labels=3
        )

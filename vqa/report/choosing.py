"""What to choose a run by: its validation score, and the settings in which it differs."""

import statistics
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from vqa.report.rows import Result, label
from vqa.report.sheet import Sheet, number
from vqa.tasks.settings import flatten

SETTINGS_ACROSS = 4
_KEPT = ("run", "model", "dataset", "blind", "seed", "validation", "family", "protocol", "training")


def _described(result: Result) -> dict[str, Any]:
    protocol = result["protocol"]
    sets = ",".join(name for name in protocol["recipes"] if name != "parses")
    own = {
        "model": result["model"],
        "preset": protocol["preset"],
        "preset version": protocol["preset_version"],
        "features": sets or "none (blind)",
    }
    return own | {"init": protocol["parent"] or "none"} | flatten(result["_settings"])


def differing(results: Sequence[Result]) -> dict[str, list[str]]:
    """For each setting that differs, its value in each run. A preset stands for its own values."""
    described = list(map(_described, results))
    keys = dict.fromkeys(key for one in described for key in one)
    if len({(one["model"], one["preset"], one["preset version"]) for one in described}) > 1:
        changed = {key for one in results for key in one["protocol"]["changed"]}
        keys = {key: None for key in keys if "." not in key or key in changed}
    return {
        key: [str(one.get(key, "")) for one in described]
        for key in keys
        if len({str(one[key]) for one in described if key in one}) > 1
    }


def _short(key: str) -> str:
    return key.rpartition(".")[2].replace("_", "_\n", len(key) > 20)


def differing_settings(results: Sequence[Result]) -> Iterator[Sheet]:
    ours = [one for one in results if one["training"]]
    columns = list(differing(ours).items())
    for start in range(0, len(columns), SETTINGS_ACROSS):
        shown = dict(columns[start : start + SETTINGS_ACROSS])
        rows = [[label(one), *cells] for one, *cells in zip(ours, *shown.values(), strict=True)]
        yield Sheet(
            "Settings that differ", ["run", *map(_short, shown)], rows, labels=1 + len(shown)
        )


def merit(validation: dict[str, float]) -> float:
    """Greater is better."""
    ((key, value),) = list(validation.items())[:1]
    return value if key == "accuracy" else -value


def by_validation(results: Iterable[Result]) -> list[Result]:
    """Each trained run once, best first within its kind, with nothing that a test split gave."""
    runs = {one["run"]: one for one in results if one["validation"] and "evaluation" not in one}
    kept = ({k: v for k, v in one.items() if k in _KEPT or k[0] == "_"} for one in runs.values())
    return sorted(kept, key=lambda one: (_kind(one), -merit(one["validation"])))


def _kind(result: Result) -> tuple[str, ...]:
    """Scores compare on one validation split, and perplexities only with one set of tokens."""
    key, data = next(iter(result["validation"])), result["_settings"]["data"]
    split = [
        result["_data"],
        *(str(data[k]) for k in ("protocol", "fraction", "holdout", "split_seed")),
    ]
    tokens = "" if key == "accuracy" else result["_tokens"]
    return result["dataset"], key, tokens, *split


def sheets(runs: Sequence[Result]) -> Iterator[Sheet]:
    groups = defaultdict(list)
    for run in runs:
        groups[_kind(run)].append(run)
    for (dataset, key, *_), group in groups.items():
        rows = []
        for one in group:
            seeds = {o["seed"]: o["validation"][key] for o in group if o["family"] == one["family"]}
            mean = number(key, statistics.fmean(seeds.values()))
            rows.append([label(one), number(key, one["validation"][key]), str(len(seeds)), mean])
        title = f"{dataset}, by validation {key}; test scores are hidden"
        yield Sheet(title, ["run", key, "seeds", "their mean"], rows)
        yield from differing_settings(group)

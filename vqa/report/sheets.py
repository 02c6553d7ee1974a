"""Results as the report's tables."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from vqa.common.errors import some
from vqa.report import choosing, scores
from vqa.report.collect import by_test_set, ranked
from vqa.report.rows import Result, headline, label
from vqa.report.sheet import METRIC_NAMES, Sheet, number, span


def _comparisons(results: Sequence[Result]) -> Iterator[Sheet]:
    key = headline(results[0])
    name = "CIDEr" if key == "cider" else key
    families = {
        str(one["seeds"]["runs"]): one["seeds"] for one in results if len(one["seeds"]["runs"]) > 1
    }
    if families:
        rows = [
            [
                ", ".join(s["runs"]),
                str(len(s["runs"])),
                number(key, s["mean"][key]),
                number(key, s["sd"][key]),
            ]
            for s in families.values()
        ]
        yield Sheet(
            f"{name[0].upper()}{name[1:]} over seeds",
            ["runs", "seeds", "mean", "sd"],
            rows,
        )
    tests: dict[frozenset[str], list[str]] = {}
    for kind in ("against_second", "against_blind", "against_first"):
        for one, test in ((one, one[kind]) for one in results if kind in one):
            p = "<0.001" if test["p"] < 0.001 else f"{test['p']:.3f}"
            row = [
                label(one),
                test["run"],
                number(key, test["difference"], "+"),
                span(key, test["interval"]),
                p,
            ]
            tests.setdefault(frozenset(row[:2]), row)
    notes = [
        f"From {label(one)} to its blind run: {some(changed, 3)}."
        for one in results
        if (changed := one.get("against_blind", {}).get("differences"))
    ]
    if tests:
        header = ["run", "minus", name, "95% interval", "p"]
        yield Sheet("Paired tests, by video", header, list(tests.values()), notes, 2)


def _recipe(name: str, recipe: dict[str, Any]) -> str:
    if name == "parses":
        return f"parses by {recipe['parser']} {recipe['version']}"
    if "imported" in recipe:
        return f"{name} imported, {' x '.join(map(str, recipe['each']))} a frame"
    network = recipe.get("backbone") or recipe["detector"]
    size = f", {recipe['size']} px" if recipe["size"] else ""
    size += f", at most {recipe['cells']} cells a side" if recipe.get("cells") else ""
    return f"{name} by {network} ({recipe['weights_sha256'][:8]}), {recipe['frames']} frames{size}"


def _protocol(result: Result) -> str:
    protocol, coverage = result["protocol"], result["coverage"]
    if "outside" in protocol:
        gold = f"{result['split']} from {result['source']['file']}"
        return "; ".join(
            [
                gold,
                f"outside predictions from {protocol['outside']}",
                f"match: {protocol['match']}",
                *result["notes"],
            ]
        )
    changed = ", ".join(f"{key}={value}" for key, value in protocol["changed"].items())
    parts = [
        f"{result['split']} from {result['source']['file']}",
        f"{coverage['predicted']:,} of {coverage['predicted'] + coverage['missing_video']:,} "
        f"predicted",
        "unlabelled" in coverage and f"{coverage['unlabelled']:,} without a label are not scored",
        "spans" in coverage and f"{coverage['spans']:,} are about a span",
        coverage["missing_video"]
        and f"{coverage['missing_video']:,} without a video count as wrong",
        "unseen_answers" in coverage
        and f"{coverage['unseen_answers']:,} answers unseen in training",
        protocol["subset"] != "balanced" and f"subset {protocol['subset']}",
        protocol["fraction"] < 1 and f"{protocol['fraction']:.0%} of the data",
        f"{protocol['training_records']:,} training records",
        f"preset {protocol['preset']} (version {protocol['preset_version']})"
        + (f", but {changed}" if changed else ""),
        f"initial weights: {protocol['initial_weights']}",
        "captions" in protocol and f"{'with' if protocol['captions'] else 'no'} captions",
        "scorer" in result and f"references: {result['scorer']['references']}",
        protocol.get("dependency_head") is False
        and not any("dependency" in n for n in result["notes"])
        and "dependency head off",
        protocol.get("graph") == "time" and "the features have no boxes, so the graph is over time",
        result["blind"] and "blind: no video",
        *(_recipe(*pair) for pair in protocol["recipes"].items()),
        *result["notes"],
    ]
    return "; ".join(part for part in parts if part)


def _protocols(results: Sequence[Result]) -> Sheet:
    runs = defaultdict(list)
    for one in results:
        runs[_protocol(one)].append(label(one))
    return Sheet(
        "Protocol",
        ["run", ""],
        [[", ".join(names), text] for text, names in runs.items()],
        labels=2,
    )


def _published(results: Sequence[Result]) -> Iterator[Sheet]:
    results = [one for one in results if one["published"]]
    if not (paper := results and results[0]["published"]):
        return
    keys = [
        key
        for key in next(iter(paper["figures"].values()))
        if key not in ("bleu1", "bleu2", "bleu3")
    ]
    rows = [
        [name, *(number(k, figures[k]) for k in keys)] for name, figures in paper["figures"].items()
    ]
    runs = defaultdict(list)
    for one in results:
        runs["; ".join(one["published"]["differences"])].append(label(one))
    notes = [
        f"Not comparable with {', '.join(names)}: {why}." for why, names in runs.items() if why
    ]
    yield Sheet(
        f"Published ({paper['source']})",
        ["model", *map(METRIC_NAMES.__getitem__, keys)],
        rows,
        notes,
    )


def _title(group: Sequence[Result]) -> str:
    first = next((one for one in group if one["training"]), group[0])
    models = dict.fromkeys(one["model"].upper() for one in group)
    count = f"{first['examples']:,} {first['records']}"
    return f"{some(models, 4)} on {first['dataset']}, {first['split']}: {count}"


def of_test_set(group: Sequence[Result]) -> Iterator[Sheet]:
    """The best run comes first."""
    if not group[0]["metrics"]:
        rows = [[label(one), one["predictions"]] for one in group]
        yield Sheet(f"{_title(group)}, unlabelled", ["run", "file to submit"], rows, labels=2)
        return
    group = ranked(group)
    yield from scores.sheets(_title(group), group)
    yield from _comparisons(group)
    if len(group) > 1:
        yield from choosing.differing_settings(group)
    yield _protocols(group)
    yield from _published(group)


def report(results: Sequence[Result]) -> Iterator[Sheet]:
    for group in by_test_set(results):
        yield from of_test_set(group)

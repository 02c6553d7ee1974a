"""Results as titled tables of text, which every output format shows."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from vqa.errors import some
from vqa.report.collect import by_test_set
from vqa.report.rows import Result, headline, label

METRIC_NAMES = {
    **{f"bleu{n}": f"BLEU-{n}" for n in range(1, 5)},
    "meteor": "METEOR",
    "rouge_l": "ROUGE-L",
    "cider": "CIDEr",
    "exact_match": "exact",
    "accuracy": "all",
    "binary": "binary",
    "open": "open",
}
CONTROL_NAMES = {
    "commonest_answer": "commonest\nanswer",
    "commonest_to_question": "... to the\nquestion",
    "swapped_video": "swapped\nvideo",
    "shuffled_frames": "shuffled\nframes",
    "blind": "blind\nrun",
}
GROUP_NAMES = {
    "ans_type": "AGQA's ans_type",
    "answer_word": "by the answer",
    "type": "type",
    "steps": "steps",
    "structural": "structure",
    "semantic": "semantic",
}
RUNS_ACROSS = 3  # columns of runs that fit 80 characters
_PERCENT = ("accuracy", "binary", "open", "exact_match")


@dataclass
class Sheet:
    title: str
    header: list[str]
    rows: list[list[str]]
    notes: list[str] = field(default_factory=list)
    labels: int = 1  # leading columns that hold text


def number(metric: str, value: float | None, sign: str = "") -> str:
    if value is None:
        return "n/a"
    return f"{100 * value:{sign}.2f}%" if metric in _PERCENT else f"{value:{sign}.4f}"


def _span(metric: str, ends: Sequence[float] | None) -> str:
    if not ends:
        return "n/a"
    low, high = (f"{100 * end:.1f}" if metric in _PERCENT else f"{end:.3f}" for end in ends)
    return f"{low} to {high}"


def _binary_and_open(result: Result) -> dict[str, Any]:
    breakdown = result["breakdown"]
    return dict(breakdown.get("ans_type") or breakdown.get("answer_word", {}))


def _accuracy(title: str, results: Sequence[Result]) -> Sheet:
    parts = {k: v for k, v in _binary_and_open(results[0]).items() if k in ("binary", "open")}
    counts = {name: part["examples"] for name, part in parts.items()} | {
        "all": results[0]["examples"]
    }
    rows = [
        [
            label(one),
            *(number("accuracy", _binary_and_open(one)[name]["accuracy"]) for name in parts),
            number("accuracy", one["metrics"]["accuracy"]),
            _span("accuracy", one["intervals"]["accuracy"]),
        ]
        for one in results
    ]
    return Sheet(
        title,
        ["run", *(f"{name}\n({n:,})" for name, n in counts.items()), "95% interval\n(by video)"],
        rows,
    )


def _accuracy_controls(results: Sequence[Result]) -> Iterator[Sheet]:
    if names := [name for name in CONTROL_NAMES if any(name in one["controls"] for one in results)]:
        rows = [
            [label(one), number("accuracy", one["metrics"]["accuracy"])]
            + [number("accuracy", one["controls"].get(name, {}).get("accuracy")) for name in names]
            for one in results
        ]
        yield Sheet(
            "Did the video matter?", ["run", "score", *map(CONTROL_NAMES.__getitem__, names)], rows
        )


def _breakdown(results: Sequence[Result]) -> Iterator[Sheet]:
    groups = results[0]["breakdown"]
    kinds = [
        kind
        for kind in GROUP_NAMES
        if len(groups.get(kind, ())) > 1 or kind in groups.keys() & {"type", "steps"}
    ]
    notes = ["By the answer, binary means yes, no, before or after."] * ("answer_word" in kinds)
    for start in range(0, len(results) * bool(kinds), RUNS_ACROSS):
        shown = results[start : start + RUNS_ACROSS]
        rows = [
            [GROUP_NAMES[kind] * (index == 0), name, f"{part['examples']:,}"]
            + [number("accuracy", one["breakdown"][kind][name]["accuracy"]) for one in shown]
            for kind in kinds
            for index, (name, part) in enumerate(groups[kind].items())
        ]
        yield Sheet(
            "Accuracy by group", ["", "", "count", *(label(one) for one in shown)], rows, notes, 2
        )


def _dialogue(title: str, results: Sequence[Result]) -> Iterator[Sheet]:
    keys = list(results[0]["metrics"])
    for one in results:
        rows = [
            [
                METRIC_NAMES[key],
                number(key, one["metrics"][key]),
                _span(key, one["intervals"].get(key)),
            ]
            for key in keys
        ]
        header = ["", "score", "95% interval\n(by video)"]
        yield Sheet(f"{label(one)}: {title}", header, rows, one["scorer"]["notes"])
        if names := [name for name in CONTROL_NAMES if name in one["controls"]]:
            columns = [one["metrics"], *(one["controls"][name] for name in names)]
            rows = [[METRIC_NAMES[k], *(number(k, c[k]) for c in columns)] for k in keys[3:]]
            yield Sheet(
                "Did the video matter?", ["", "score", *map(CONTROL_NAMES.__getitem__, names)], rows
            )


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
    for kind in ("against_blind", "against_first"):
        for one, test in ((one, one[kind]) for one in results if kind in one):
            p = "<0.001" if test["p"] < 0.001 else f"{test['p']:.3f}"
            row = [
                label(one),
                test["run"],
                number(key, test["difference"], "+"),
                _span(key, test["interval"]),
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
    changed = ", ".join(f"{key}={value}" for key, value in protocol["changed"].items())
    parts = [
        f"{result['split']} from {result['source']['file']}",
        f"{coverage['predicted']:,} of {result['examples']:,} predicted",
        coverage["missing_video"]
        and f"{coverage['missing_video']:,} without a video count as wrong",
        "unseen_answers" in coverage
        and f"{coverage['unseen_answers']:,} answers unseen in training",
        protocol["subset"] != "balanced" and f"subset {protocol['subset']}",
        protocol["fraction"] < 1 and f"{protocol['fraction']:.0%} of the data",
        f"{protocol['training_records']:,} training records",
        f"preset {protocol['preset']}" + f", but {changed}" * bool(changed),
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
    if not (paper := results[0]["published"]):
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


def scores(title: str, results: Sequence[Result]) -> Iterator[Sheet]:
    """The scores and controls of results on one test set."""
    if "accuracy" not in results[0]["metrics"]:
        yield from _dialogue(title, results)
        return
    yield _accuracy(title, results)
    yield from _accuracy_controls(results)
    yield from _breakdown(results)


def report(results: Sequence[Result]) -> Iterator[Sheet]:
    for group in by_test_set(results):
        first, models = group[0], dict.fromkeys(one["model"].upper() for one in group)
        split, count = first["split"], f"{first['examples']:,} {first['records']}"
        title = f"{', '.join(models)} on {first['dataset']}, {split}: {count}"
        if not first["metrics"]:
            rows = [[label(one), one["predictions"]] for one in group]
            yield Sheet(f"{title}, unlabelled", ["run", "file to submit"], rows, labels=2)
            continue
        yield from scores(title, group)
        yield from _comparisons(group)
        yield _protocols(group)
        yield from _published(group)

"""The scores and controls of runs on one test set, a row a run."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from vqa.report.rows import Result, label
from vqa.report.sheet import METRIC_NAMES, Sheet, number, span

CONTROL_NAMES = {
    "commonest_answer": "commonest\nanswer",
    "commonest_to_question": "commonest\nfor question",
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
_EXPLAINED = {
    "commonest_answer": "commonest answer: always training's most frequent one",
    "commonest_to_question": "commonest for question: the same, for this very question",
    "swapped_video": "swapped video: the same model, shown another video",
    "shuffled_frames": "shuffled frames: the same model, shown the frames out of order",
    "blind": "blind run: a model trained without video",
}


def _validation(results: Sequence[Result]) -> tuple[list[str], list[list[str]]]:
    """Headers, and each run's cells."""
    keys = list(dict.fromkeys(key for one in results for key in one.get("validation", ())))
    cells = [[number(key, one["validation"].get(key)) for key in keys] for one in results]
    return [f"validation\n{key}" for key in keys], cells


def _binary_and_open(result: Result) -> dict[str, Any]:
    breakdown = result["breakdown"]
    return dict(breakdown.get("ans_type") or breakdown.get("answer_word", {}))


def _accuracy(title: str, results: Sequence[Result]) -> Sheet:
    parts = {k: v for k, v in _binary_and_open(results[0]).items() if k in ("binary", "open")}
    counts = {name: part["examples"] for name, part in parts.items()} | {
        "all": results[0]["examples"]
    }
    names, validation = _validation(results)
    rows = [
        [
            label(one),
            *(number("accuracy", _binary_and_open(one)[name]["accuracy"]) for name in parts),
            number("accuracy", one["metrics"]["accuracy"]),
            span("accuracy", one["intervals"]["accuracy"]),
            *cells,
        ]
        for one, cells in zip(results, validation, strict=True)
    ]
    return Sheet(
        title,
        [
            "run",
            *(f"{name}\n({n:,})" for name, n in counts.items()),
            "95% interval\n(by video)",
            *names,
        ],
        rows,
    )


def _controls(results: Sequence[Result], key: str, title: str) -> Iterator[Sheet]:
    given = {name for one in results for name in one["controls"]}
    if names := [name for name in CONTROL_NAMES if name in given] + sorted(
        given - set(CONTROL_NAMES)
    ):
        rows = [
            [label(one), number(key, one["metrics"][key])]
            + [number(key, one["controls"].get(name, {}).get(key)) for name in names]
            for one in results
        ]
        header = ["run", "score", *(CONTROL_NAMES.get(name, name) for name in names)]
        explained = "; ".join(_EXPLAINED[name] for name in names if name in _EXPLAINED)
        yield Sheet(
            title,
            header,
            rows,
            [f"{explained[:1].upper()}{explained[1:]}."] if explained else [],
            beside_scores=True,
        )


def _breakdown(results: Sequence[Result]) -> Iterator[Sheet]:
    groups = results[0]["breakdown"]
    kinds = [
        kind
        for kind in GROUP_NAMES
        if len(groups.get(kind, ())) > 1 or kind in groups.keys() & {"type", "steps"}
    ]
    if not kinds:
        return
    notes = []
    if "answer_word" in kinds:
        notes.append("By the answer, binary means yes, no, before or after.")
    for start in range(0, len(results), RUNS_ACROSS):
        shown = results[start : start + RUNS_ACROSS]
        rows = [
            [GROUP_NAMES[kind] if index == 0 else "", name, f"{part['examples']:,}"]
            + [number("accuracy", one["breakdown"][kind][name]["accuracy"]) for one in shown]
            for kind in kinds
            for index, (name, part) in enumerate(groups[kind].items())
        ]
        yield Sheet(
            "Accuracy by group", ["", "", "count", *(label(one) for one in shown)], rows, notes, 2
        )


def _reply_loss(results: Sequence[Result]) -> Iterator[Sheet]:
    rows = []
    for result in results:
        if (loss := result["metrics"].get("reply_loss")) is None:
            continue
        first = [label(result), number("reply_loss", loss)]
        if not result["reply_loss_against"]:
            rows.append([*first, "", "", ""])
        for control, test in result["reply_loss_against"].items():
            name = CONTROL_NAMES[control].replace("\n", " ")
            difference = number("reply_loss", test["difference"], "+")
            rows.append([*first, name, difference, span("reply_loss", test["interval"])])
            first = ["", ""]
    if rows:
        header = ["run", "reply\nloss", "minus", "difference", "95% interval\n(paired, by video)"]
        note = (
            "Reply loss is the cross-entropy of the true replies, in nats a token. Lower is "
            "better. It compares only runs with the same tokenizer."
        )
        yield Sheet("Did the video matter? Reply loss", header, rows, [note])


def _dialogue(title: str, results: Sequence[Result]) -> Iterator[Sheet]:
    def rows(keys: Sequence[str]) -> list[list[str]]:
        return [
            [label(one), *(number(key, one["metrics"][key]) for key in keys)] for one in results
        ]

    keys, (names, validation) = ("bleu4", "meteor", "rouge_l", "cider"), _validation(results)
    main = [
        [*row, span("cider", one["intervals"]["cider"]), *cells]
        for row, one, cells in zip(rows(keys), results, validation, strict=True)
    ]
    notes = list(dict.fromkeys(note for one in results for note in one["scorer"]["notes"]))
    yield Sheet(
        title,
        ["run", *map(METRIC_NAMES.__getitem__, keys), "95% interval\n(by video)", *names],
        main,
        notes,
    )
    more = "bleu1", "bleu2", "bleu3", "exact_match"
    others = [
        [*row, span("exact_match", one["intervals"]["exact_match"])]
        for row, one in zip(rows(more), results, strict=True)
    ]
    yield Sheet(
        "Other measures",
        ["run", *map(METRIC_NAMES.__getitem__, more), "95% interval\n(by video)"],
        others,
    )
    yield from _controls(results, "cider", "Did the video matter? CIDEr")
    for sheet in _controls(results, "exact_match", "Did the video matter? Exact match"):
        yield replace(sheet, notes=[])
    yield from _reply_loss(results)


def sheets(title: str, results: Sequence[Result]) -> Iterator[Sheet]:
    if "accuracy" not in results[0]["metrics"]:
        yield from _dialogue(title, results)
        return
    yield _accuracy(title, results)
    yield from _controls(results, "accuracy", "Did the video matter?")
    yield from _breakdown(results)

"""`vqa report --html`: one page that needs no network."""

import base64
import math
import random
from collections import Counter
from collections.abc import Callable, Sequence
from importlib import resources
from pathlib import Path
from typing import Any

import jinja2

from vqa.console import plain
from vqa.datasets.records import canonical_answer, is_right
from vqa.evaluate.metrics.accuracy import Example
from vqa.evaluate.metrics.captions import matches_exactly
from vqa.files import write_text
from vqa.report import sheets
from vqa.report.rows import Result, label
from vqa.stores.runs import RunFolder

MOST_EXAMPLES = 300  # of the right ones, and as many of the wrong, for each run and split
MOST_STRIPS, MOST_CONFUSIONS, MOST_POINTS = 120, 12, 300
Frames = Callable[[str, str], bytes | None]  # a JPEG, from a store's path and a video's id


def _curve(title: str, log: Sequence[dict[str, Any]], key: str) -> dict[str, Any] | None:
    points = [(line["step"], line[key]) for line in log if key in line]
    if not points:
        return None
    points = points[:: math.ceil(len(points) / MOST_POINTS)]
    last, low, high = max(log[-1]["step"], 1), min(y for _, y in points), max(y for _, y in points)
    placed = [(50 + 260 * x / last, 120 - 110 * (y - low) / ((high - low) or 1)) for x, y in points]
    return {
        "title": title,
        "low": f"{low:.3g}",
        "high": f"{high:.3g}",
        "steps": last,
        "points": placed,
    }


def _shown(example: Example) -> dict[str, Any]:
    prediction = example["prediction"]
    if "references" in example:
        right, answer = matches_exactly(prediction, example["references"]), example["references"][0]
    else:
        right, answer = is_right(example["answer"], prediction), example["answer"]
        if options := example["options"]:
            answer, prediction = (
                options[answer],
                None if prediction is None else options[prediction],
            )
    return {
        "video": example["video"],
        "history": example.get("history", ()),
        "question": example["question"],
        "answer": answer,
        "prediction": "(no video)" if prediction is None else prediction,
        "right": right,
        "types": example.get("tags", {}).get("type", ()),
    }


def _details(result: Result) -> dict[str, Any]:
    run, generator = result["_folder"], random.Random(0)
    kept: dict[bool, list[dict[str, Any]]] = {True: [], False: []}
    seen: Counter[bool] = Counter()
    confusions: Counter[tuple[str, str]] = Counter()
    for example in map(
        _shown, run.lines(run.examples_file(result["split"])) if result["metrics"] else ()
    ):
        right = example["right"]
        if not right:
            confusions[canonical_answer(example["answer"]), example["prediction"]] += 1
        seen[right] += 1
        # A reservoir: an even sample of a split of any size.
        if len(kept[right]) < MOST_EXAMPLES:
            kept[right].append(example)
        elif (place := generator.randrange(seen[right])) < MOST_EXAMPLES:
            kept[right][place] = example
    examples = kept[True] + kept[False]
    generator.shuffle(examples)
    log = list(run.lines(run.log_file)) if isinstance(run, RunFolder) else []
    titles = {
        "loss": "Training loss",
        "val_loss": "Validation loss",
        "val_accuracy": "Validation accuracy",
        "val_perplexity": "Validation perplexity",
    }
    groups = result.get("breakdown", {})
    return {
        "result": result,
        "store": result["_store"],
        "label": label(result),
        "curves": list(filter(None, (_curve(title, log, key) for key, title in titles.items()))),
        "bars": {
            f"Accuracy by {kind}": groups[kind] for kind in ("type", "steps") if kind in groups
        },
        "confusions": confusions.most_common(MOST_CONFUSIONS),
        "examples": examples,
        "types": sorted({kind for example in examples for kind in example["types"]}),
    }


def _attach_strips(details: Sequence[dict[str, Any]], frames: Frames) -> list[str]:
    """Each strip is embedded once, however many examples show it. Runs take turns for them."""
    strips: list[str] = []
    numbers: dict[tuple[str, str], int | None] = {}
    turns = sorted(
        ((i, one["store"], e) for one in details for i, e in enumerate(one["examples"])),
        key=lambda t: t[0],
    )
    for _, store, example in turns:
        key = store, example["video"]
        if key not in numbers and len(strips) < MOST_STRIPS:
            jpeg = frames(*key)
            numbers[key] = None if jpeg is None else len(strips)
            strips += [base64.b64encode(jpeg).decode()] if jpeg else []
        example["strip"] = numbers.get(key)
    return strips


def write_page(path: Path, results: Sequence[Result], frames: Frames) -> None:
    details = [_details(result) for result in results]
    strips = _attach_strips(details, frames)
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    template = environment.from_string(
        resources.files("vqa.report").joinpath("page.html").read_text("utf-8")
    )
    write_text(
        path, plain(template.render(sheets=sheets.report(results), details=details, strips=strips))
    )

"""`vqa report --html`: one page that needs no network."""

import base64
import json
import re
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, Protocol

import jinja2
import numpy as np

from vqa.common.console import plain
from vqa.common.files import clear_partials, write_text
from vqa.datasets.records import shortest_names
from vqa.report import sheets
from vqa.report.collect import by_test_set, ranked
from vqa.report.outcomes import Outcomes
from vqa.report.rows import Result, label
from vqa.stores.features.stamps import file_of
from vqa.stores.runs.folders import RunFolder

MOST_POINTS = 300
CURVES = {
    "loss": "Training loss",
    "val_loss": "Validation loss",
    "val_accuracy": "Validation accuracy",
    "val_perplexity": "Validation perplexity",
}
_ABSOLUTE = re.compile(r"(?<![\w.:<)-])/(?:[^\s/,;]+/)+")


class Frames(Protocol):
    def __call__(self, store: str, clip: str, read: str | None) -> bytes | None: ...
    def summary(self) -> str: ...


def thinned(points: list[tuple[int, float]]) -> list[tuple[int, float]]:
    """The lowest and the highest point of each stretch stay, and so do both ends."""
    if len(points) <= MOST_POINTS:
        return points
    values, kept = np.array([value for _, value in points]), {0, len(points) - 1}
    for rows in np.array_split(np.arange(len(points)), MOST_POINTS // 2):
        kept |= {rows[values[rows].argmin()], rows[values[rows].argmax()]}
    return [points[row] for row in sorted(kept)]


def _curves(result: Result) -> dict[str, Any]:
    folder = result["_folder"]
    log = list(folder.lines(folder.log_file)) if isinstance(folder, RunFolder) else []
    each = {
        key: [(line["step"], float(f"{line[key]:.5g}")) for line in log if key in line]
        for key in CURVES
    }
    return {CURVES[key]: thinned(points) for key, points in each.items() if points}


def _strips(lead: Result, examples: list[dict[str, Any]], frames: Frames) -> dict[str, str]:
    read, folder = dict[str, str](), lead["_folder"]
    if lead["source"]["videos"]:
        for stamps in reversed(folder.read(folder.inputs_file)["stamps"].values()):
            read |= {clip: file_of(stamp) for clip, stamp in stamps.items()}
    clips, strips = sorted({one["clip"] for one in examples}), {}
    for clip in clips:
        if jpeg := frames(lead["_store"] or "", clip, read.get(clip)):
            strips[clip] = base64.b64encode(jpeg).decode()
    return strips


def _comparison(group: list[Result], frames: Frames) -> dict[str, Any]:
    lead = max(
        group,
        key=lambda one: (
            bool(one["source"]["videos"]),
            not one["blind"] and bool(one["_store"]),
            bool(one["_store"]),
        ),
    )
    outcomes, labels = Outcomes.of(group, lead), list(map(label, group))
    examples, twins = (
        outcomes.shown(group, lead),
        (one.get("against_blind", {}).get("run") for one in group),
    )
    return {
        "dialogues": lead["records"] == "dialogues",
        "runs": [
            {
                "label": name,
                "curves": _curves(one),
                "confusions": own,
                "blind": labels.index(twin) if twin in labels else None,
            }
            for name, one, own, twin in zip(labels, group, outcomes.confusions, twins, strict=True)
        ],
        "types": list(outcomes.tallies()),
        "examples": examples,
        "strips": _strips(lead, examples, frames),
    }


class _Paths:
    """A page gets passed on, and the folders of this machine are nobody else's business."""

    def __init__(self, results: Sequence[Result]) -> None:
        absolute = {one["run"] for one in results if Path(one["run"]).is_absolute()}
        self.names = sorted(shortest_names(absolute).items(), key=lambda pair: -len(pair[0]))

    def __call__(self, text: str) -> str:
        for path, name in self.names:
            text = text.replace(path, name.lstrip("/"))
        return _ABSOLUTE.sub("", text)


def write_page(path: Path, results: Sequence[Result], frames: Frames) -> None:
    short, sections = _Paths(results), []
    for group in by_test_set(results):
        twins = {label(one["_twin"]): one["_twin"] for one in group if "_twin" in one}
        compared = list((twins | {label(one): one for one in group}).values())
        data = _comparison(ranked(compared), frames) if group[0]["metrics"] else None
        for run in data["runs"] if data else ():
            run["label"] = short(run["label"])
        text = json.dumps(data, separators=(",", ":")).replace("<", "\\u003c")
        sections.append(
            {"sheets": list(map(asdict, sheets.of_test_set(group))), "data": data and text}
        )
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("vqa.report", "templates"),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["short"] = short
    page = environment.get_template("page.html").render(sections=sections, frames=frames.summary())
    clear_partials(path.parent)
    write_text(path, plain(page))

"""`vqa report --html`: one page that needs no network."""

import base64
import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Protocol

import jinja2
import numpy as np

from vqa.common.console import escape_control_characters, working
from vqa.common.errors import VqaError
from vqa.common.files import remove_abandoned_files, write_text
from vqa.metrics.table import metrics_for
from vqa.report.comparing import by_test_set, ranked
from vqa.report.local_paths import PathShortener
from vqa.report.outcomes import ExampleIndex, judge_runs, summarize_types
from vqa.report.page_examples import sample_examples
from vqa.report.result import Result
from vqa.report.sheets import sheets_of_test_set
from vqa.stores.features.stamps import file_of
from vqa.stores.runs.folders import RunFolder

MAX_CURVE_POINTS = 300
_PAGE_TITLE = b"<title>vqa report</title>"
_TITLE_WITHIN_BYTES = 2000

Curve = list[tuple[int, float]]  # steps with their values


class Thumbnails(Protocol):
    """The source of the video frames that the page shows."""

    def __call__(self, store: str, clip: str, file_hash: str | None, /) -> bytes | None:
        """Return a JPEG of a few of the clip's frames, or None if its video is not found."""

    def summary(self) -> str:
        """Say in a sentence how many of the requested videos were found."""


def thin_curve(points: Curve) -> Curve:
    """Shorten a long curve, keeping both ends and the lowest and highest point of each stretch."""
    if len(points) <= MAX_CURVE_POINTS:
        return points
    values = np.array([value for _, value in points])
    kept = {0, len(points) - 1}
    for stretch in np.array_split(np.arange(len(points)), MAX_CURVE_POINTS // 2):
        kept.add(stretch[values[stretch].argmin()])
        kept.add(stretch[values[stretch].argmax()])
    return [points[index] for index in sorted(kept)]


def _learning_curves(result: Result) -> dict[str, Curve]:
    """Read the curves in a run's training log, by their titles. Untrained runs have none."""
    was_trained = result.training and result.training.steps
    if not isinstance(result.folder, RunFolder) or not was_trained:
        return {}
    titles = {"loss": "Training loss", "val_loss": "Validation loss"}
    for metric in metrics_for(result.records):
        titles[f"val_{metric.key}"] = f"Validation {metric.heading}"
    titles["val_perplexity"] = "Validation perplexity"

    log = list(result.folder.lines(result.folder.log_file))
    curves = {}
    for key, title in titles.items():
        # Five significant digits keep the page small.
        points = [(line["step"], float(f"{line[key]:.5g}")) for line in log if key in line]
        if points:
            curves[title] = thin_curve(points)
    return curves


def _video_file_hashes(result: Result) -> dict[str, str]:
    """For each clip that the run read, return the start of the hash of its video file."""
    hashes: dict[str, str] = {}
    if result.scores.source.videos:  # This digest is None if the run recorded no video files.
        # A stamp is a short text that begins with the hash of a clip's file.
        stamps_by_feature_set = result.folder.read(result.folder.inputs_file)["stamps"]
        for stamps in stamps_by_feature_set.values():
            for clip, stamp in stamps.items():
                hashes.setdefault(clip, file_of(stamp))
    return hashes


def _frames_by_clip(result: Result, clips: Iterable[str], thumbnails: Thumbnails) -> dict[str, str]:
    """Return a base64 JPEG for each clip whose video file is the one that the run read."""
    file_hashes = _video_file_hashes(result)
    frames = {}
    for clip in sorted(clips):
        jpeg = thumbnails(result.store or "", clip, file_hashes.get(clip))
        if jpeg:
            frames[clip] = base64.b64encode(jpeg).decode()
    return frames


def _best_source_of_videos(results: Sequence[Result]) -> Result:
    """Return the result that knows most about where the test set's video files are."""

    def knowledge(result: Result) -> tuple[bool, bool, bool]:
        """Rank recorded file hashes first, then a store that the run read, then any store."""
        has_file_hashes = bool(result.scores.source.videos)
        has_store = bool(result.store)
        return has_file_hashes, has_store and not result.blind, has_store

    return max(results, key=knowledge)


def _with_blind_runs(results: Sequence[Result]) -> list[Result]:
    """Return the results together with their blind runs, each once."""
    blind_runs = [result.blind_run for result in results if result.blind_run]
    return list({result.label: result for result in [*blind_runs, *results]}.values())


def _comparison_data(
    results: Sequence[Result], thumbnails: Thumbnails, paths: PathShortener
) -> dict[str, Any]:
    """Return all that page.js needs to compare any two of these results on their test set."""
    source = _best_source_of_videos(results)
    index = ExampleIndex.read(source)
    judgement = judge_runs(results)
    examples = sample_examples(results, source, index, judgement.right)
    position_by_label = {result.label: position for position, result in enumerate(results)}
    runs = [
        {
            "label": paths.shorten(result.label),
            "curves": _learning_curves(result),
            "confusions": confusions,
            "blindRun": position_by_label.get(result.blind_run.label) if result.blind_run else None,
        }
        for result, confusions in zip(results, judgement.confusions, strict=True)
    ]
    metric = source.headline
    return {
        "isDialogue": source.records == "dialogues",
        "metric": {
            "heading": metric.heading,
            "isPercent": metric.format.percent,
            "higherIsBetter": metric.higher_is_better,
            "rule": metric.headline.rule if metric.headline else "",
        },
        "runs": runs,
        "types": list(summarize_types(index, judgement)),
        "examples": examples,
        "frames": _frames_by_clip(source, {example["clip"] for example in examples}, thumbnails),
    }


def _section(
    results: Sequence[Result], thumbnails: Thumbnails, paths: PathShortener
) -> dict[str, Any]:
    """Return one test set's tables and, if it has labels, the JSON for comparing its runs."""
    comparison_json = None
    if results[0].metrics:
        data = _comparison_data(ranked(_with_blind_runs(results)), thumbnails, paths)
        # A literal "<" in a user's text could close the script element that holds the JSON.
        comparison_json = json.dumps(data, separators=(",", ":")).replace("<", "\\u003c")
    sheets = [paths.shorten_sheet(sheet) for sheet in sheets_of_test_set(results)]
    return {"sheets": sheets, "data": comparison_json}


def _is_empty_or_a_page(path: Path) -> bool:
    """Return whether a path is a file that holds nothing, or a page that vqa wrote."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        start = file.read(_TITLE_WITHIN_BYTES)
    return not start or _PAGE_TITLE in start


def check_page_path(path: Path) -> None:
    """Raise unless the path names an HTML file that is new, or that is an earlier report."""
    if path.suffix.lower() not in (".html", ".htm"):
        raise VqaError(f"--html writes a page, so give a name that ends in .html, not {path}.")
    if path.exists() and not _is_empty_or_a_page(path):
        raise VqaError(
            f"{path} is not a page that `vqa report` wrote, and is left as it is. Give --html "
            "another name."
        )


def write_page(path: Path, results: Sequence[Result], thumbnails: Thumbnails) -> None:
    """Write the report as one HTML file, with a section for each test set."""
    check_page_path(path)
    paths = PathShortener(results)
    with working("Reading examples and frames for the page"):
        sections = [_section(group, thumbnails, paths) for group in by_test_set(results)]
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("vqa.report", "templates"),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    template = environment.get_template("page.html")
    page = template.render(sections=sections, frames_summary=thumbnails.summary())
    remove_abandoned_files(path.parent)
    write_text(path, escape_control_characters(page))

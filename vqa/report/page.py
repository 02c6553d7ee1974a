"""`vqa report --html`: one page that needs no network."""

import base64
import json
from collections import defaultdict
from collections.abc import Sequence
from copy import deepcopy
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
import numpy as np

from vqa.common.console import escape_control_characters, working
from vqa.common.errors import VqaError
from vqa.common.files import remove_abandoned_files, write_text
from vqa.report.comparing import by_test_set, ranked
from vqa.report.local_paths import PathShortener
from vqa.report.outcomes import ExampleIndex, RunAnswers, judge_runs
from vqa.report.page_comparison import describe_metric, describe_pairs, describe_types
from vqa.report.page_curves import learning_curves
from vqa.report.page_examples import describe_sample
from vqa.report.page_sample import sample_rows
from vqa.report.result import Result
from vqa.report.sheet import Sheet
from vqa.report.sheets import sheets_of_test_set
from vqa.report.thumbnails import Strip, Thumbnails
from vqa.stores.features.stamps import file_of

_PAGE_TITLE = b"<title>vqa report</title>"
_TITLE_WITHIN_BYTES = 2000


class _Table(NamedTuple):
    """A table of the report, whole for a screen, and in parts that fit on paper."""

    whole: Sheet
    parts: list[Sheet]


def _video_file_hashes(result: Result) -> defaultdict[str, set[str]]:
    """For each clip that the run read, return the starts of the hashes of its source files."""
    hashes = defaultdict(set)
    if result.scores.source.videos:  # This digest is None if the run recorded no video files.
        # A stamp is a short text that begins with the hash of a clip's file.
        stamps_by_feature_set = result.folder.read(result.folder.inputs_file)["stamps"]
        for stamps in stamps_by_feature_set.values():
            for clip, stamp in stamps.items():
                hashes[clip].add(file_of(stamp))
    return hashes


def _describe_strips(strips: dict[str, Strip]) -> dict[str, Any]:
    """Return each clip's frames as a base64 JPEG, and the times that they show."""
    frames = {clip: base64.b64encode(strip.jpeg).decode() for clip, strip in strips.items()}
    times = {
        clip: {"seconds": np.round(strip.seconds, 2).tolist(), "interval": strip.interval}
        for clip, strip in strips.items()
    }
    return {"frames": frames, "frameTimes": times}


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
    """Return all that the page's script needs to compare any two of these results."""
    source = _best_source_of_videos(results)
    index = ExampleIndex.read(source)
    judgement = judge_runs(results)
    answers = RunAnswers.read(results)
    rows = sample_rows(index, judgement.right, answers)
    examples, answers_by_run = describe_sample(
        results, source=source, rows=rows, index=index, judgement=judgement, answers=answers
    )
    file_hashes = _video_file_hashes(source)
    strips, frames_summary = thumbnails.strips(
        store_path=source.store or "",
        hashes_by_clip={clip: file_hashes[clip] for clip in {one["clip"] for one in examples}},
    )
    position_by_label = {result.label: position for position, result in enumerate(results)}
    runs = [
        {
            "label": paths.shorten(result.label),
            "curves": learning_curves(result),
            "confusions": judgement.confusions[position],
            "blindRun": position_by_label.get(result.blind_run.label) if result.blind_run else None,
            "answers": answers_by_run[position],
        }
        for position, result in enumerate(results)
    ]
    return {
        "isDialogue": source.records == "dialogues",
        "isFreeForm": judgement.is_free_form,
        "hasSeeds": any(len(result.seeds["runs"]) > 1 for result in results if result.seeds),
        "metric": describe_metric(source.headline),
        "runs": runs,
        "types": describe_types(results, index, judgement, answers),
        "pairs": describe_pairs(results, index, judgement),
        "examples": examples,
        "framesSummary": frames_summary,
        **_describe_strips(strips),
    }


def _printable(value: Any) -> Any:
    """Escape the control characters of every text in a value, which JSON would keep."""
    if isinstance(value, str):
        return escape_control_characters(value)
    if isinstance(value, dict):
        return {_printable(key): _printable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_printable, value))
    return value


def _side_by_side(parts: Sequence[Sheet]) -> Sheet:
    """Join the parts of a table that was cut to fit on paper. Each repeats the first columns."""
    first, *others = parts
    whole = deepcopy(first)
    for part in others:
        for column, heading in enumerate(part.header):
            is_repeated = column < len(first.header) and first.header[column] == heading
            if not is_repeated:
                whole.add_column(heading, [row[column] for row in part.rows])
                if column < part.labels:
                    whole.labels += 1
    return whole


def _tables(sheets: Sequence[Sheet]) -> list[_Table]:
    """Gather sheets into tables, with the scores and the first table of controls at the top."""
    scores, *others = sheets
    controls = next((sheet for sheet in others if sheet.beside_scores), None)
    ordered = [scores, *sorted(others, key=lambda sheet: sheet is not controls)]
    tables = []
    for _, group in groupby(ordered, key=lambda sheet: (sheet.title, len(sheet.rows))):
        parts = list(group)
        tables.append(_Table(whole=_side_by_side(parts), parts=parts))
    return tables


def _section(
    results: Sequence[Result], thumbnails: Thumbnails, paths: PathShortener
) -> dict[str, Any]:
    """Return one test set's tables and, if it has labels, the JSON for comparing its runs."""
    tables = _tables([paths.shorten_sheet(sheet) for sheet in sheets_of_test_set(results)])
    section: dict[str, Any] = {"title": tables[0].whole.title, "tables": tables}
    if results[0].metrics:
        runs = ranked(_with_blind_runs(results))
        data = _printable(_comparison_data(runs, thumbnails, paths))
        # A literal "<" in a user's text could close the script element that holds the JSON.
        section["data"] = json.dumps(data, separators=(",", ":")).replace("<", "\\u003c")
        section["run_count"] = len(runs)
    return section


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
    with working("Comparing runs, and reading examples and frames for the page"):
        sections = [_section(group, thumbnails, paths) for group in by_test_set(results)]
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("vqa.report", "templates"),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    template = environment.get_template("page.html")
    page = template.render(sections=sections)
    remove_abandoned_files(path.parent)
    write_text(path, escape_control_characters(page))

"""Finished runs as results, each beside its blind run, its other seeds and the papers."""

import statistics
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from vqa.common.console import warn
from vqa.common.errors import VqaError, differences, some
from vqa.metrics.resampling import paired_test
from vqa.report.published import published
from vqa.report.rows import Result, headline, label, rows_of
from vqa.stores.features.stamps import changes
from vqa.stores.runs.folders import Folder, RunFolder, find_runs, folder_at


def finished_runs(paths: Sequence[Path]) -> list[Folder]:
    runs: dict[Path, Folder] = {}
    for path in paths or [Path("runs")]:
        if not (found := find_runs(path)):
            raise VqaError(
                f"There is no run in {path}. Make one with `vqa train`, or name its folder."
            )
        for run in found:
            if run.finished or (run.path == path and isinstance(run, RunFolder)):
                runs.setdefault(run.path.resolve(), run)  # One that was named explains itself.
            else:
                warn(f"{run.path} is not finished. Run its command again to resume it.")
    if not runs:
        raise VqaError("No run is finished yet, so there is nothing to report.")
    inside = {one.path.resolve() for run in runs.values() for one in _evaluations(run)}
    return [run for path, run in runs.items() if path not in inside]


def _evaluations(run: Folder) -> list[Folder]:
    return [one for one in run.evaluations() if one.finished] if isinstance(run, RunFolder) else []


def _rows(run: Folder) -> Iterator[Result]:
    yield from rows_of(run)
    for evaluation in _evaluations(run):
        yield from rows_of(evaluation, run if isinstance(run, RunFolder) else None)


def test_set(result: Result) -> tuple[str, ...]:
    return (result["source"]["content"],)


def ranked(group: Iterable[Result]) -> list[Result]:
    return sorted(group, key=lambda one: -one["metrics"][headline(one)])


def by_test_set(results: Iterable[Result]) -> list[list[Result]]:
    groups: dict[tuple[str, ...], list[Result]] = defaultdict(list)
    for result in results:
        groups[test_set(result)].append(result)
    return list(groups.values())


def _blind_neighbours(runs: Sequence[Folder]) -> Iterator[Result]:
    named = {run.path.resolve() for run in runs}
    homes = (path.parents[2] if path.parent.name == "evals" else path.parent for path in named)
    for home in dict.fromkeys(homes):
        for manifest in sorted(home.glob("*/run.json")):
            try:
                run = None if manifest.parent in named else folder_at(manifest.parent)
                if isinstance(run, RunFolder) and run.finished and run.manifest().blind:
                    yield from list(_rows(run))
            except VqaError as error:
                warn(f"Passed over, in looking for blind runs: {error}")


def how_trained(result: Result) -> dict[str, Any]:
    protocol = result["protocol"]
    origin = {"training records": protocol["training_records"], "init": protocol["parent"]}
    return origin | result["_origin"] | result["_settings"]


def _same_reply_tokens(one: Result, other: Result) -> bool:
    """Whether both have a reply loss, over the same replies cut into the same tokens."""
    if not one.get("reply_tokens") or one["reply_tokens"] != other.get("reply_tokens"):
        return False
    ours, theirs = (
        sorted(tokens for _, tokens in run["reply_loss_by_video"].values()) for run in (one, other)
    )
    return ours == theirs


def _add_blind(result: Result, candidates: Sequence[Result]) -> None:
    def nearness(other: Result) -> tuple[bool, ...]:
        ours, theirs = result["_settings"], other["_settings"]
        same = (theirs[key] == ours[key] for key in ("data", "model", "train", "eval"))
        preset = other["protocol"]["preset"] == result["protocol"]["preset"]
        parent = other["protocol"]["parent"] == result["protocol"]["parent"]
        return (
            preset,
            other["_origin"] == result["_origin"],
            parent,
            *same,
            other["seed"] == result["seed"],
            _same_reply_tokens(result, other),  # An old run has a reply loss only once evaluated.
        )

    fitting = [
        one
        for one in candidates
        if one["blind"]
        and one["metrics"]
        and one["model"] == result["model"]
        and test_set(one) == test_set(result)
    ]
    fitting = [one for one in fitting if same_videos(one, result)]
    if fitting and not result["blind"] and result["training"]:
        blind = max(fitting, key=nearness)
        result["controls"]["blind"], result["_twin"] = dict(blind["metrics"]), blind
        if _same_reply_tokens(result, blind):
            test = paired_test(result["reply_loss_by_video"], blind["reply_loss_by_video"])
            result["reply_loss_against"]["blind"] = test
        else:
            result["controls"]["blind"].pop("reply_loss", None)
        changed = differences(how_trained(result), how_trained(blind))
        result["against_blind"] = compare(result, blind) | {"differences": changed}


def _what_changed(one: Result, other: Result) -> str:
    if len(lacking := {run["coverage"]["missing_video"] for run in (one, other)}) > 1:
        return f"{min(lacking):,} examples had no video in one, and {max(lacking):,} in the other"
    with suppress(VqaError):
        stamps = (r["_folder"].read(r["_folder"].inputs_file)["stamps"] for r in (other, one))
        if changed := changes(*stamps):
            return some(changed, 2)
    return "the features differ"


def same_videos(one: Result, other: Result) -> bool:
    """As far as both know. A blind run read none."""
    files = {one["source"]["videos"], other["source"]["videos"]} - {None}
    seeing = (run for run in (one, other) if run["training"] and not run["blind"])
    lacking = {run["coverage"]["missing_video"] for run in seeing}
    return len(files) < 2 and len(lacking) < 2 and len(one["by_video"]) == len(other["by_video"])


def compare(result: Result, other: Result) -> dict[str, Any]:
    test = paired_test(result["by_video"], other["by_video"])
    return {"run": label(other), "metric": headline(result), **test}


def are_seeds(one: Result, other: Result) -> bool:
    alike = one["family"] == other["family"]
    return (
        alike
        and one["source"]["features"] == other["source"]["features"]
        and same_videos(one, other)
    )


def _over_seeds(result: Result, group: Sequence[Result]) -> dict[str, Any]:
    kin = [one for one in group if one["_kin"] == result["_kin"]]
    family = [one for one in kin if are_seeds(one, result)]
    for other in [one for one in kin if not any(one is member for member in family)][:1]:
        result["notes"].append(f"no seed of {label(other)}: {_what_changed(result, other)}")
    runs = list({one["seed"]: one for one in family}.values())  # A copied run counts once.
    values = {key: [one["metrics"].get(key) for one in runs] for key in runs[0]["metrics"]}
    known = {key: found for key, found in values.items() if None not in found}
    return {
        "runs": list(map(label, runs)),
        "mean": {key: statistics.fmean(found) for key, found in known.items()},
        "sd": {
            key: statistics.stdev(found) if len(runs) > 1 else None for key, found in known.items()
        },
    }


def collect(runs: Sequence[Folder]) -> list[Result]:
    """An object for each run, evaluation and split."""
    results = [result for run in runs for result in _rows(run)]
    candidates = [*results, *_blind_neighbours(runs)]
    for result in results:
        result["published"] = published(result)
    for group in by_test_set(one for one in results if one["metrics"]):
        first, (best, *rest) = group[0], ranked(group)
        if second := next((one for one in rest if same_videos(best, one)), None):
            best["against_second"] = compare(best, second)
        for result in group:
            _add_blind(result, candidates)
            result["seeds"] = _over_seeds(result, group)
            if not same_videos(result, first):
                why = _what_changed(result, first)
                result["notes"].append(
                    f"not paired with {label(first)}, which saw other videos: {why}"
                )
            elif result is not first:
                result["against_first"] = compare(result, first)
    return results


def public(results: Iterable[Result]) -> list[Result]:
    """As `vqa report --json` prints them."""
    return [
        {k: v for k, v in one.items() if not (k.endswith("by_video") or k.startswith("_"))}
        for one in results
    ]

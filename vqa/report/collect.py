"""Finished runs as results, each beside its blind run, its other seeds and the papers."""

import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from vqa.console import warn
from vqa.errors import VqaError, differences
from vqa.files import digest
from vqa.report import java
from vqa.report.published import published
from vqa.report.resampling import paired_test
from vqa.runs import RunFolder, find_runs

Result = dict[str, Any]


def headline(result: Result) -> str:
    return "accuracy" if result["model"] == "dsr" else "cider"


def finished_runs(paths: Sequence[Path]) -> list[RunFolder]:
    runs: dict[Path, RunFolder] = {}
    for path in paths or [Path("runs")]:
        if not (found := find_runs(path)):
            raise VqaError(
                f"There is no run in {path}. Make one with `vqa train`, or name its folder."
            )
        for run in found:
            if run.finished or run.path == path:  # One that was named explains itself later.
                runs.setdefault(run.path.resolve(), run)
            else:
                warn(f"{run.path} is not finished. Run its `vqa train` again to resume it.")
    if not runs:
        raise VqaError("No run is finished yet, so there is nothing to report.")
    return list(runs.values())


def _protocol(run: RunFolder, manifest: dict[str, Any]) -> dict[str, Any]:
    train, data = manifest["settings"]["train"], manifest["settings"]["data"]
    protocol = {
        "preset": manifest["preset"],
        "subset": data["protocol"],
        "fraction": data["fraction"],
        "training_records": manifest["training_records"],
        "initial_weights": train["bert"] if train["pretrained"] else "from scratch",
        "recipes": manifest["recipes"],
        "feature_precision": manifest["feature_precision"],
    }
    if manifest["model"] == "scga":
        return protocol | {"captions": run.vocabulary()["captions"]}
    return protocol | {"dependency_head": manifest["settings"]["model"]["dependency"]}


def _officially_scored(run: RunFolder, scores: Result) -> Result:
    """A node without Java could not give the official scores; this machine may."""
    if scores["metrics"].get("meteor", 0) is not None or not java.installed():
        return scores
    from vqa.report.captions import score_dialogues

    examples = list(run.lines(run.examples_file(scores["split"])))
    return scores | score_dialogues(examples, scores["scorer"]["stop_words"])


def results_of(run: RunFolder) -> Iterator[Result]:
    manifest, stored = run.manifest(), run.results()
    settings = {
        name: dict(values) for name, values in manifest["settings"].items() if name != "job"
    }
    seed = settings["train"].pop("seed")
    recipes = [
        {k: v for k, v in one.items() if k != "sources"} for one in manifest["recipes"].values()
    ]
    for scores in stored["splits"]:
        yield {
            "run": str(run.path),
            **{key: manifest[key] for key in ("model", "dataset", "blind", "notes")},
            "seed": seed,
            **_officially_scored(run, scores),
            "protocol": _protocol(run, manifest),
            "training": stored["training"],
            "settings": settings,
            # Runs that differ in their seed alone.
            "family": digest([settings, recipes, manifest["blind"], manifest["data"]]),
        }


def test_set(result: Result) -> tuple[str, ...]:
    return result["model"], result["dataset"], result["split"], result["source"]["digest"]


def _blind_neighbours(runs: Sequence[RunFolder]) -> Iterator[Result]:
    named = {run.path.resolve() for run in runs}
    for parent in dict.fromkeys(path.parent for path in named):
        for manifest in sorted(parent.glob("*/run.json")):
            run = RunFolder(manifest.parent)
            with suppress(VqaError):
                if run.path not in named and run.finished and run.manifest()["blind"]:
                    yield from results_of(run)


def _training(result: Result) -> dict[str, Any]:
    settings = {key: result["settings"][key] for key in ("data", "model", "train")}
    return {"training records": result["protocol"]["training_records"], **settings}


def _add_blind(result: Result, candidates: Sequence[Result]) -> None:
    def nearness(other: Result) -> tuple[bool, ...]:
        same = (
            other["settings"][key] == result["settings"][key] for key in ("data", "model", "train")
        )
        return *same, other["seed"] == result["seed"]

    fitting = [one for one in candidates if one["blind"] and test_set(one) == test_set(result)]
    if fitting and not result["blind"]:
        blind = max(fitting, key=nearness)
        result["controls"]["blind"] = blind["metrics"]
        result["against_blind"] = _compare(result, blind) | {
            "differences": differences(_training(result), _training(blind))
        }


def _compare(result: Result, other: Result) -> dict[str, Any]:
    test = paired_test(result["by_video"], other["by_video"])
    return {"run": other["run"], "metric": headline(result), **test}


def _over_seeds(family: Sequence[Result]) -> dict[str, Any]:
    runs = list({one["seed"]: one for one in family}.values())  # A copied run counts once.
    values = {key: [one["metrics"][key] for one in runs] for key in runs[0]["metrics"]}
    known = {key: found for key, found in values.items() if None not in found}
    return {
        "runs": [one["run"] for one in runs],
        "mean": {key: statistics.fmean(found) for key, found in known.items()},
        "sd": {
            key: statistics.stdev(found) if len(runs) > 1 else None for key, found in known.items()
        },
    }


def collect(runs: Sequence[RunFolder]) -> list[Result]:
    """An object for each run and split, as `vqa report --json` prints them."""
    results = [result for run in runs for result in results_of(run)]
    candidates = [*results, *_blind_neighbours(runs)]
    groups: dict[tuple[str, ...], list[Result]] = defaultdict(list)
    for result in results:
        result["published"] = published(result)
        if result["metrics"]:
            groups[test_set(result)].append(result)
    for group in groups.values():
        for result in group:
            _add_blind(result, candidates)
            result["seeds"] = _over_seeds(
                [one for one in group if one["family"] == result["family"]]
            )
            if result is not group[0]:
                result["against_first"] = _compare(result, group[0])
    return [{k: v for k, v in one.items() if k not in ("by_video", "settings")} for one in results]

"""Ablation tables: training their rows, and measuring them."""

import math
import statistics
from dataclasses import replace
from itertools import product
from typing import Any

from vqa.common.console import warn
from vqa.common.errors import Stopped, VqaError, differences, some
from vqa.common.hardware import parse_shard
from vqa.report.choosing import merit
from vqa.report.collect import are_seeds, how_trained, same_videos, test_set
from vqa.report.rows import Result, rows_of
from vqa.report.sheet import METRIC_NAMES, Sheet, number
from vqa.tasks.settings import flatten, full_name
from vqa.tasks.spec import Row, Spec
from vqa.workflows.request import TrainingRequest
from vqa.workflows.training import train


def choose_rows(spec: Spec, preset: str, table: int | None, names: str | None) -> list[Row]:
    model = spec.name
    rows = {r.name: r for r in spec.rows if r.preset in (None, preset) and preset not in r.not_for}
    if table is not None and names:
        raise VqaError("Give --table or --rows, not both.")
    added = [row.name for row in rows.values() if row.preset]
    if table is None and not names and (added or spec.default_table is None):
        names = ",".join(["full", *added, "blind"]) if added else "all"
    if not names:
        table = spec.default_table if table is None else table
        if not (chosen := [row for row in rows.values() if table in row.tables]):
            tables = ", ".join(map(str, rows["full"].tables))
            raise VqaError(
                f"--table is one of {tables} for {model}."
                if tables
                else f"{model} has no numbered tables. Use --rows."
            )
        return chosen
    groups = {"all": list(rows), "main": [name for name, row in rows.items() if row.main]}
    asked = [name.strip().lower() for name in names.split(",") if name.strip()]
    for name in asked or [names]:
        if name not in rows and name not in groups:
            raise VqaError(
                f"{model} has no row {name}. Choose from: {', '.join([*groups, *rows])}."
            )
    return [
        rows[one]
        for one in dict.fromkeys(one for name in asked for one in groups.get(name, [name]))
    ]


def _request(base: TrainingRequest, row: Row, seed: int) -> TrainingRequest:
    assert base.run is not None
    overrides = {**base.overrides, **row.settings, "train.seed": seed}
    return replace(
        base, run=base.run / f"{row.name}-seed{seed}", overrides=overrides, blind=row.blind
    )


def train_rows(base: TrainingRequest, rows: list[Row], seeds: int, shard: str | None) -> list[str]:
    """A whole table of one seed comes before the next seed. Returns the runs that failed."""
    index, count = parse_shard(shard)
    requests = [_request(base, row, seed) for seed, row in product(range(seeds), rows)]
    for request in requests:
        request.settings()  # A bad setting stops the table before its first run.
    failed, causes = [], []
    for request in requests[index::count]:
        try:
            train(request)
        except Stopped:
            raise
        except (VqaError, RuntimeError) as error:
            if str(error) in causes and not isinstance(error.__cause__ or error, RuntimeError):
                raise  # It is not about one row.
            warn(f"Failed: {request.run}: {error}")
            failed.append(str(request.run))
            causes.append(str(error))
    return failed


def _metrics(spec: Spec) -> list[str]:
    return ["accuracy"] if spec.records == "questions" else ["exact_match", "cider"]


def _unlike(spec: Spec, one: tuple[Row, Result], other: tuple[Row, Result]) -> list[str]:
    """How two rows' runs differ, but for what the rows themselves change."""
    own = {full_name(spec.config, key) for row, _ in (one, other) for key in row.settings}
    was, now = (
        {key: value for key, value in flatten(how_trained(result)).items() if key not in own}
        for _, result in (one, other)
    )
    same = test_set(one[1]) == test_set(other[1]) and same_videos(one[1], other[1])
    return differences(was, now) or ([] if same else ["other test examples or videos"])


def measure(
    base: TrainingRequest, rows: list[Row], seeds: int, *, hide_test: bool
) -> list[dict[str, Any]]:
    measured, first = [], None
    for row in rows:
        runs = [_request(base, row, seed).folder() for seed in range(seeds)]
        results = [
            next(one for one in rows_of(run) if one["metrics"]) for run in runs if run.finished
        ]
        entry: dict[str, Any] = {
            "row": row.name,
            "paper": row.paper,
            "seeds": len(results),
            "seeds_wanted": seeds,
            "notes": list(dict.fromkeys(note for one in results for note in one["notes"])),
        }
        if not all(
            are_seeds(one, results[0]) and test_set(one) == test_set(results[0]) for one in results
        ):
            raise VqaError(
                f"The seeds of {row.name} in {base.run} differ in their settings, records or "
                "features, and cannot be averaged. `vqa report` says how. Use another --run."
            )
        for result in results[:1]:
            first = first or (row, result)
            if changed := _unlike(base.spec, first, (row, result)):
                entry["notes"].append(
                    f"{row.name} is not comparable with {first[0].name} ({some(changed, 3)})"
                )
            if lacking := result["coverage"]["missing_video"]:
                entry["notes"].append(f"{lacking:,} examples without a video count as wrong")
        for key in _metrics(base.spec) if results and not hide_test else ():
            scores = [one["metrics"][key] for one in results]
            entry[key] = statistics.fmean(scores)
            entry[f"{key}_sd"] = statistics.stdev(scores) if len(scores) > 1 else None
            entry |= {"dataset": results[0]["dataset"], "split": results[0]["split"]}
        for key in results[0]["validation"] if results else ():
            entry["validation"] = {key: statistics.fmean(one["validation"][key] for one in results)}
        if results and results[0]["protocol"].get("captions") is False and row.name == "full":
            entry["notes"].append("no row has captions")
        measured.append(entry)
    if hide_test:
        measured.sort(key=lambda one: -merit(one["validation"]) if one["seeds"] else math.inf)
    return measured


def sheet(spec: Spec, measured: list[dict[str, Any]], *, hide_test: bool) -> Sheet:
    keys = [] if hide_test else _metrics(spec)
    theirs = "{:.2%}" if spec.records == "questions" else "{:.3f}"
    chosen_by = next((key for one in measured for key in one.get("validation", ())), "score")
    rows = [
        [
            one["row"],
            f"{one['seeds']}/{one['seeds_wanted']}",
            number(chosen_by, one.get("validation", {}).get(chosen_by)),
            *(number(key, one.get(name)) for key in keys for name in (key, f"{key}_sd")),
        ]
        for one in measured
    ]
    where = next(
        (f" on {one['dataset']}, {one['split']}" for one in measured if "split" in one), ""
    )
    names = [
        name for key in keys for name in (key if key == "accuracy" else METRIC_NAMES[key], "sd")
    ]
    header = ["row", "seeds", f"validation\n{chosen_by}", *names]
    notes = []
    if any(one["paper"] is not None for one in measured):
        header.append("paper")
        for row, one in zip(rows, measured, strict=True):
            row.append("" if one["paper"] is None else theirs.format(one["paper"]))
        notes.append(
            f"The paper's figure is its {spec.paper_metric}: compare the order of the rows, not "
            "the values."
        )
    if noted := dict.fromkeys(note for one in measured for note in one["notes"]):
        notes.append(f"Of these runs: {'; '.join(noted)}.")
    return Sheet(f"{spec.name.upper()} ablations{where}", header, rows, notes)

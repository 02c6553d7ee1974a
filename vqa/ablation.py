"""The papers' ablation tables. A row is a few settings and the figure that the paper gives it."""

import statistics
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

from vqa.errors import VqaError
from vqa.hardware import parse_shard
from vqa.report.collect import headline, results_of
from vqa.report.sheets import Sheet, number
from vqa.runs import RunFolder
from vqa.train.run import Request, train


@dataclass(frozen=True)
class Row:
    name: str
    settings: dict[str, Any]
    tables: tuple[int, ...]
    paper: float | None  # accuracy on a tenth of AGQA, or CIDEr on DSTC7
    main: bool = False
    blind: bool = False


def _sampling(kind: str, **settings: int) -> dict[str, Any]:
    return {"sampling": kind, **settings}


ROWS = {
    "dsr": [
        Row("full", {}, (3, 4, 5), 0.5324, main=True),
        Row("dense-2", _sampling("dense", dense_frames=2), (3,), 0.5021),
        Row("dense-4", _sampling("dense", dense_frames=4), (3,), 0.5120),
        Row("dense-8", _sampling("dense", dense_frames=8), (3,), 0.5075),
        Row("sparse-1", _sampling("sparse", sparse_clips=1), (4,), 0.5057),
        Row("sparse-2", _sampling("sparse", sparse_clips=2), (4,), 0.5217),
        Row("sparse-4", _sampling("sparse", sparse_clips=4), (4,), 0.5280, main=True),
        Row("sparse-16", _sampling("sparse", sparse_clips=16), (4,), 0.5293),
        Row("no-dependency", {"dependency": False}, (5,), 0.5226, main=True),
        Row("queries-5", {"queries": 5}, (5,), 0.4755),
        Row("queries-10", {"queries": 10}, (5,), 0.5129),
        Row("queries-50", {"queries": 50}, (5,), 0.5204),
        Row("global-only", {"tokens": "global"}, (5,), 0.5064, main=True),
        Row("local-only", {"tokens": "local"}, (5,), 0.4572, main=True),
        Row("no-regulariser", {"regulariser": "none"}, (5,), 0.5097, main=True),
        Row("contrastive", {"regulariser": "contrastive"}, (5,), 0.4984),
        Row("mcr", {"regulariser": "mcr"}, (5,), 0.5106),
        Row("random-57", _sampling("random", random_cells=57), (5,), 0.5181, main=True),
        Row("blind", {}, (), None, main=True, blind=True),
    ],
    "scga": [
        Row("full", {}, (1, 2), 1.201, main=True),
        Row("no-caption", {"captions": False}, (1,), 1.059),
        Row("no-textual-resolver", {"textual_resolver": False}, (2,), 1.161, main=True),
        Row("no-visual-resolver", {"visual_resolver": False}, (2,), 1.189, main=True),
        Row(
            "no-resolver",
            {"textual_resolver": False, "visual_resolver": False},
            (2,),
            1.152,
            main=True,
        ),
        Row("no-video-reasoner", {"video_reasoner": False}, (2,), 1.167, main=True),
        Row("hops-1", {"hops": [1] * 8}, (2,), 1.182, main=True),
        Row("hops-1-2", {"hops": [1, 1, 1, 1, 2, 2, 2, 2]}, (2,), 1.194),
        Row("hops-1-6", {"hops": [1, 2, 3, 4, 5, 5, 6, 6]}, (2,), 1.197),
        Row("hops-1-8", {"hops": [1, 2, 3, 4, 5, 6, 7, 8]}, (2,), 1.187),
        Row("blind", {}, (), None, main=True, blind=True),
    ],
}
DEFAULT_TABLE = {"dsr": 5, "scga": 2}


def choose_rows(model: str, table: int | None, names: str | None) -> list[Row]:
    rows = {row.name: row for row in ROWS[model]}
    if table is not None and names:
        raise VqaError("Give --table or --rows, not both.")
    if not names:
        table = DEFAULT_TABLE[model] if table is None else table
        if not (chosen := [row for row in rows.values() if table in row.tables]):
            raise VqaError(
                f"--table is one of {', '.join(map(str, rows['full'].tables))} for {model}."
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


def _request(base: Request, row: Row, seed: int) -> Request:
    assert base.run is not None
    overrides = {**base.overrides, **row.settings, "train.seed": seed}
    return replace(
        base, run=base.run / f"{row.name}-seed{seed}", overrides=overrides, blind=row.blind
    )


def train_rows(base: Request, rows: list[Row], seeds: int, shard: str | None) -> None:
    """A whole table of one seed comes before the next seed."""
    index, count = parse_shard(shard)
    requests = [_request(base, row, seed) for seed, row in product(range(seeds), rows)]
    for request in requests:
        request.settings()  # A bad setting stops the table before its first run.
    for request in requests[index::count]:
        train(request)


def measure(base: Request, rows: list[Row], seeds: int) -> list[dict[str, Any]]:
    measured = []
    for row in rows:
        runs = [RunFolder(_request(base, row, seed).run or "") for seed in range(seeds)]
        results = [
            next(one for one in results_of(run) if one["metrics"]) for run in runs if run.finished
        ]
        entry: dict[str, Any] = {
            "row": row.name,
            "paper": row.paper,
            "seeds": len(results),
            "seeds_wanted": seeds,
            "notes": list(dict.fromkeys(note for one in results for note in one["notes"])),
        }
        for key in (
            [headline(results[0]), *["exact_match"] * (base.model == "scga")] if results else []
        ):
            scores = [one["metrics"][key] for one in results]
            entry[key] = statistics.fmean(scores)
            entry[f"{key}_sd"] = statistics.stdev(scores) if len(scores) > 1 else None
            entry |= {"dataset": results[0]["dataset"], "split": results[0]["split"]}
        if results and results[0]["protocol"].get("captions") is False and row.name == "full":
            entry["notes"].append("no row has captions")
        measured.append(entry)
    return measured


def sheet(model: str, measured: list[dict[str, Any]]) -> Sheet:
    keys = (
        {"accuracy": "accuracy"} if model == "dsr" else {"exact_match": "exact", "cider": "CIDEr"}
    )
    theirs = "{:.2%}" if model == "dsr" else "{:.3f}"
    rows = [
        [
            one["row"],
            f"{one['seeds']}/{one['seeds_wanted']}",
            *(number(key, one.get(name)) for key in keys for name in (key, f"{key}_sd")),
            "" if one["paper"] is None else theirs.format(one["paper"]),
        ]
        for one in measured
    ]
    where = next((f" on {one['dataset']}, {one['split']}" for one in measured if one["seeds"]), "")
    header = ["row", "seeds", *(name for label in keys.values() for name in (label, "sd")), "paper"]
    source = "accuracy on a tenth of AGQA" if model == "dsr" else "CIDEr on AVSD at DSTC7"
    notes = [f"The paper's figure is its {source}: compare the order of the rows, not the values."]
    if noted := dict.fromkeys(note for one in measured for note in one["notes"]):
        notes.append(f"Of these runs: {'; '.join(noted)}.")
    return Sheet(f"{model.upper()} ablations{where}", header, rows, notes)

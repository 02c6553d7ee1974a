"""`vqa ablate`"""

import sys
from contextlib import redirect_stdout
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Option

from vqa.commands.flags import (
    DEFAULT_STORE,
    AllowMissing,
    Assignments,
    ByValidation,
    Config,
    Dataset,
    DeviceFlag,
    FeatureSets,
    Format,
    FormatFlag,
    Json,
    Model,
    PresetFlag,
    Requeue,
    StorePath,
)
from vqa.commands.requeue import requeueing
from vqa.commands.train import request_of
from vqa.common.console import print_json
from vqa.common.errors import VqaError, some


def ablate(
    model: Model,
    store: StorePath = DEFAULT_STORE,
    dataset: Dataset = None,
    features: FeatureSets = None,
    table: Annotated[
        int | None, Option(help="The number of the paper's table. Default: 5 for DSR, 2 for SCGA.")
    ] = None,
    rows: Annotated[
        str | None, Option(help="The rows to train: their names with commas, or main, or all.")
    ] = None,
    seeds: Annotated[int, Option(min=1, help="Number of seeds for each row.")] = 3,
    shard: Annotated[
        str | None,
        Option(metavar="I/N", help="Train shard I of N, counted from 0, for job arrays."),
    ] = None,
    run: Annotated[Path | None, Option(help="The runs' folder. Default: ablations/MODEL")] = None,
    preset: PresetFlag = None,
    config: Config = None,
    assignments: Assignments = None,
    device: DeviceFlag = None,
    requeue: Requeue = False,
    allow_missing: AllowMissing = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Print the table; train nothing.")] = False,
    as_json: Json = False,
    layout: FormatFlag = None,
    validation: ByValidation = False,
) -> None:
    """Run a paper's ablation table, and print its figures beside ours.

    Finished runs are kept, so the same command resumes, or prints the table of an array job.

    \b
    Examples:
      vqa ablate dsr --table 4 --seeds 2
      vqa ablate scga --rows full,no-video-reasoner --shard 0/6
    """
    from vqa.report import formats
    from vqa.tasks.settings import flatten
    from vqa.workflows import ablation

    where = {"store": store, "dataset": dataset, "device": device, "allow_missing": allow_missing}
    base = request_of(
        assignments, None, features, model=model, preset=preset, config=config, **where
    )
    base, failed = replace(base, run=run or Path("ablations", base.spec.name)), list[str]()
    chosen = ablation.choose_rows(base.spec, base.chosen_preset(), table, rows)
    if not dry_run:
        with requeueing(requeue), redirect_stdout(sys.stderr if as_json or layout else sys.stdout):
            failed = ablation.train_rows(replace(base, hide_test=validation), chosen, seeds, shard)
    measured = ablation.measure(base, chosen, seeds, hide_test=validation)
    if as_json:
        print_json(measured)
    elif layout is Format.csv:
        print(formats.delimited(list(map(flatten, measured))), end="")
    else:
        formats.output([ablation.sheet(base.spec, measured, hide_test=validation)], layout)
    if failed:
        raise VqaError(f"{len(failed):,} runs failed ({some(failed)}). The lines above say why.")

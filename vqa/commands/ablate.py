"""`vqa ablate`"""

import sys
from contextlib import redirect_stdout
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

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
from vqa.commands.requeue import requeue_on_signal
from vqa.commands.train import build_training_request
from vqa.common.console import format_count, print_json
from vqa.common.errors import VqaError, list_first_few

if TYPE_CHECKING:
    from vqa.workflows.ablation_table import AblationTable


def _print_table(table: "AblationTable", as_json: bool, output_format: Format | None) -> None:
    """Print an ablation's table as JSON, as CSV, or in another format for reading."""
    from vqa.report import formats
    from vqa.report.local_paths import PathShortener
    from vqa.tasks.settings import flatten

    paths = PathShortener(table.results)  # hides this machine's folders in tables to pass on
    if as_json:
        print_json(table.to_json())
    elif output_format is Format.csv:
        print(formats.to_csv([flatten(row) for row in table.to_json()], paths), end="")
    else:
        formats.print_sheets([table.to_sheet()], output_format, paths)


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
    sweep: Annotated[
        list[str] | None,
        Option(
            metavar="KEY=A,B",
            help="Try each value of a setting, and rank on validation. Repeat it for a grid.",
        ),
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
    output_format: FormatFlag = None,
    validation: ByValidation = False,
) -> None:
    """Train the rows of a paper's ablation table or of a sweep, and print their scores.

    On the paper's own benchmark, its figures are printed beside them.
    Finished runs are kept, so the same command resumes, or prints the table of an array job.

    \b
    Examples:
      vqa ablate dsr --table 4 --seeds 2
      vqa ablate scga --rows full,no-video-reasoner --shard 0/6
      vqa ablate dsr --sweep train.learning_rate=1e-4,3e-4 --sweep train.epochs=5,10
    """
    from vqa.workflows import ablation
    from vqa.workflows.ablation_table import AblationTable
    from vqa.workflows.sweep import SweepTable, sweep_rows

    if sweep and (rows or table is not None):
        raise VqaError("--sweep makes its own rows, so leave out --rows and --table.")
    hide_test = validation or bool(sweep)
    request = build_training_request(
        assignments,
        seed=None,  # Each run gets its own seed.
        features=features,
        model=model,
        preset=preset,
        config=config,
        store=store,
        dataset=dataset,
        device=device,
        allow_missing=allow_missing,
        hide_test=hide_test,
    )
    request = replace(request, run=run or Path("ablations", request.spec.name))
    if sweep:
        chosen_rows = sweep_rows(request, sweep)
    else:
        chosen_rows = ablation.choose_rows(request.spec, request.chosen_preset(), table, rows)

    failed_runs = []
    if not dry_run:
        # With --json or --format, stdout must hold nothing but the table.
        training_log = sys.stderr if as_json or output_format else sys.stdout
        with requeue_on_signal(requeue), redirect_stdout(training_log):
            failed_runs = ablation.train_rows(request, chosen_rows, seeds, shard)
    table_class = SweepTable if sweep else AblationTable
    results = table_class.read(request, chosen_rows, seeds, hide_test=hide_test)
    _print_table(results, as_json, output_format)
    if failed_runs:
        raise VqaError(
            f"{format_count(len(failed_runs), 'run')} failed ({list_first_few(failed_runs)}). The "
            "lines above say why."
        )

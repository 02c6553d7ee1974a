"""Choosing the rows of an ablation table, and training a run for each row and seed."""

from collections.abc import Sequence
from dataclasses import replace

from vqa.common.console import warn
from vqa.common.errors import Stopped, VqaError
from vqa.common.process import parse_shard
from vqa.tasks.spec import AblationRow, ModelSpec
from vqa.workflows.request import TrainingRequest
from vqa.workflows.training import train


def _rows_of_table(model: str, rows: dict[str, AblationRow], table: int) -> list[AblationRow]:
    """Return the rows that the paper's table of this number has."""
    chosen = [row for row in rows.values() if table in row.tables]
    if chosen:
        return chosen
    table_numbers = ", ".join(map(str, rows["full"].tables))  # Every table has the full model.
    if not table_numbers:
        raise VqaError(f"{model} has no numbered tables. Use --rows.")
    raise VqaError(f"--table is one of {table_numbers} for {model}.")


def _rows_by_name(model: str, rows: dict[str, AblationRow], names: str) -> list[AblationRow]:
    """Return each row that a comma-separated list names, once. "all" and "main" name several."""
    groups = {"all": list(rows), "main": [name for name, row in rows.items() if row.main]}
    requested = [name.strip().lower() for name in names.split(",") if name.strip()]
    row_names = []
    # A list of nothing but commas is refused as an unknown name.
    for name in requested or [names]:
        if name in groups:
            row_names += groups[name]
        elif name in rows:
            row_names.append(name)
        else:
            choices = ", ".join([*groups, *rows])
            raise VqaError(f"{model} has no row {name}. Choose from: {choices}.")
    return [rows[name] for name in dict.fromkeys(row_names)]


def _default_rows(spec: ModelSpec, rows: dict[str, AblationRow]) -> list[AblationRow]:
    """Return the preset's own ablations if it has any, or else the default table or every row."""
    preset_rows = [row for row in rows.values() if row.preset]
    if preset_rows:
        return [rows["full"], *preset_rows, rows["blind"]]
    if spec.default_table is None:
        return list(rows.values())
    return _rows_of_table(spec.name, rows, spec.default_table)


def choose_rows(
    spec: ModelSpec, preset: str, table: int | None, names: str | None
) -> list[AblationRow]:
    """Return the rows that --table or --rows asks for, among those that the preset can run."""
    if table is not None and names:
        raise VqaError("Give --table or --rows, not both.")
    rows = {
        row.name: row
        for row in spec.rows
        if row.preset in (None, preset) and preset not in row.not_for
    }
    if names:
        return _rows_by_name(spec.name, rows, names)
    if table is not None:
        return _rows_of_table(spec.name, rows, table)
    return _default_rows(spec, rows)


def request_for_row(base: TrainingRequest, row: AblationRow, seed: int) -> TrainingRequest:
    """Return the request that trains one row with one seed, in a folder inside `base.run`."""
    assert base.run is not None
    return replace(
        base,
        run=base.run / f"{row.name}-seed{seed}",
        overrides={**base.overrides, **row.settings, "train.seed": seed},
        blind=row.blind,
    )


def _affects_every_row(error: Exception, earlier_messages: Sequence[str]) -> bool:
    """Return whether an error repeats an earlier one, and so is not about one row.

    A RuntimeError from torch, such as running out of memory, can repeat and still spare other rows.
    """
    comes_from_torch = isinstance(error.__cause__ or error, RuntimeError)
    return str(error) in earlier_messages and not comes_from_torch


def train_rows(
    base: TrainingRequest, rows: list[AblationRow], seeds: int, shard: str | None
) -> list[str]:
    """Train this shard's runs, and return the folders of those that failed.

    Every row is trained with one seed before the next seed begins, so a whole table comes early.
    """
    shard_index, shard_count = parse_shard(shard)
    requests = [request_for_row(base, row, seed) for seed in range(seeds) for row in rows]
    for request in requests:
        request.settings()  # A bad setting then raises before any run has been trained.

    message_by_failed_run: dict[str, str] = {}
    for request in requests[shard_index::shard_count]:
        try:
            train(request)
        except Stopped:
            raise
        except (VqaError, RuntimeError) as error:
            if _affects_every_row(error, list(message_by_failed_run.values())):
                raise
            warn(f"Failed: {request.run}: {error}")
            message_by_failed_run[str(request.run)] = str(error)
    return list(message_by_failed_run)

"""`vqa ablate --sweep`: a grid of settings, as the rows of a table that is ranked on validation."""

import json
import math
import re
import tomllib
from collections.abc import Mapping, Sequence
from itertools import product
from typing import Any

from vqa.common.errors import VqaError
from vqa.common.files import json_digest
from vqa.report.choosing import SPLIT_SETTINGS, validation_set_of
from vqa.report.sheet import Sheet
from vqa.tasks.settings import flatten, full_name, parse_assignments
from vqa.tasks.spec import AblationRow
from vqa.workflows.ablation import request_for_row
from vqa.workflows.ablation_table import AblationTable, MeasuredRow
from vqa.workflows.request import TrainingRequest

MAX_COMBINATIONS = 1000
_LONGEST_PLAIN_NAME = 100  # characters


def _parse_values(key: str, text: str) -> list[Any]:
    """Read values with commas between them. Each is read as `--set` would read it."""
    try:
        return list(tomllib.loads(f"values = [{text}]")["values"])
    except tomllib.TOMLDecodeError:  # Words need no quotes.
        words = [word for word in text.split(",") if word.strip()]
        return [parse_assignments([f"{key}={word}"])[key] for word in words]


def _check_can_be_swept(base: TrainingRequest, name: str) -> None:
    """Raise unless runs that differ in this setting can be ranked against each other."""
    section, _, setting = name.partition(".")
    if name == "train.seed":
        raise VqaError("Give the number of seeds with --seeds, and not in --sweep.")
    if section == "job":
        raise VqaError(f"{name} changes no result, so give it with --set, and not in --sweep.")
    if section == "data" and setting in SPLIT_SETTINGS:
        raise VqaError(
            f"{name} changes the validation questions, so a sweep over it cannot be ranked. "
            "Give each value to `vqa train --set`."
        )
    if any(full_name(base.spec.config, key) == name for key in flatten(base.overrides)):
        raise VqaError(f"{name} is in both --set and --sweep. Give it once.")


def _parse_grid(base: TrainingRequest, sweeps: Sequence[str]) -> dict[str, list[Any]]:
    """Turn each KEY=A,B into a setting's full name and its distinct values."""
    grid: dict[str, list[Any]] = {}
    for sweep in sweeps:
        key, _, text = (part.strip() for part in sweep.partition("="))
        values = _parse_values(key, text)
        if not values:
            raise VqaError(f"--sweep takes KEY=A,B, such as train.epochs=5,10; got {sweep}.")
        # An unknown key is kept, as reading the settings then raises the usual error.
        name = full_name(base.spec.config, key) or key
        if name in grid:
            raise VqaError(f"{name} is in two --sweep flags. Give all its values in one.")
        _check_can_be_swept(base, name)
        grid[name] = list({json.dumps(value, default=str): value for value in values}.values())
    return grid


def _value_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, default=str)


def _row_name(settings: Mapping[str, Any]) -> str:
    """Name a combination's folder, as in "epochs=5,width=64". The order of flags does not count."""
    name = ",".join(
        f"{key.rpartition('.')[2]}={_value_text(settings[key])}" for key in sorted(settings)
    )
    plain_name = re.sub(r"[^\w.,=+-]+", "_", re.sub(r"[^,=]*/", "", name), flags=re.ASCII)
    if plain_name == name and len(name) <= _LONGEST_PLAIN_NAME:
        return name
    return f"{plain_name[:_LONGEST_PLAIN_NAME]}-{json_digest(name)[:8]}"


def sweep_rows(base: TrainingRequest, sweeps: Sequence[str]) -> list[AblationRow]:
    """Return a row for each combination of the values in these KEY=A,B arguments."""
    grid = _parse_grid(base, sweeps)
    count = math.prod(map(len, grid.values()))
    if count > MAX_COMBINATIONS:
        raise VqaError(
            f"This sweep has {count:,} combinations, and the limit is {MAX_COMBINATIONS:,}. Give "
            "fewer values."
        )
    combinations = [dict(zip(grid, values, strict=True)) for values in product(*grid.values())]
    rows = [AblationRow(_row_name(settings), settings) for settings in combinations]
    for row in rows:
        request_for_row(base, row, seed=0).settings()  # A bad value raises here, even in a dry run.
    return rows


class SweepTable(AblationTable):
    """An ablation table with a column for each swept setting. Read it with `hide_test`."""

    def _row_json(self, measured: MeasuredRow) -> dict[str, Any]:
        return super()._row_json(measured) | {
            "settings": measured.row.settings,
            "runs": [result.run for result in measured.results],
        }

    def _conclusion(self) -> str:
        """Say which combination to take, or why none can be chosen yet."""
        if any(len(measured.results) < self.seeds_wanted for measured in self.rows):
            return "Some runs have not finished, so the order may change."
        if not all(result.validation for result in self.results):
            return "These runs have no validation score, so they are not ranked."
        if len(set(map(validation_set_of, self.results))) > 1:
            return "These runs were validated on different records or tokens, so none is best."
        best_run = self.rows[0].results[0].run
        return f"The first row is best on validation. For a test score: vqa report {best_run}"

    def to_sheet(self) -> Sheet:
        """Return the table to print, with the best combination first and no test score."""
        sheet = super().to_sheet()
        keys = list(self.rows[0].row.settings)
        sheet.title = f"{self.spec.name.upper()} sweep, by validation score (test scores hidden)"
        sheet.header[:1] = keys
        sheet.labels = len(keys)
        for cells, measured in zip(sheet.rows, self.rows, strict=True):
            cells[:1] = [_value_text(measured.row.settings[key]) for key in keys]
        sheet.notes.insert(0, self._conclusion())
        return sheet

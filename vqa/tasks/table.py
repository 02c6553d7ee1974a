"""The table of tasks, and the ways in which a model from outside joins it."""

import os
from importlib import metadata
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from vqa.common.errors import VqaError
from vqa.stores.runs.manifests import Manifest
from vqa.tasks.dsr.spec import SPEC as DSR
from vqa.tasks.scga.spec import SPEC as SCGA
from vqa.tasks.spec import Spec

TASKS = {spec.name: spec for spec in (DSR, SCGA)}
ENTRY_POINTS = "vqa.models"


def _names() -> list[str]:
    return [*TASKS, *sorted(metadata.entry_points(group=ENTRY_POINTS).names)]


def is_known(name: str) -> bool:
    return name in TASKS or name.lower().endswith(".py") or name in _names()


def unknown(name: str) -> str:
    return f"The model is {', '.join(_names())} or a file of your own, FILE.py; not {name}."


def _outside(name: str) -> Any:
    return resolve_name(f"vqa.tasks.custom.loading:{name}")  # It imports torch.


def _installed(name: str) -> Spec | None:
    if name in TASKS:
        return TASKS[name]
    point = next(iter(metadata.entry_points(group=ENTRY_POINTS, name=name)), None)
    return None if point is None else _outside("from_entry_point")(point)


def find(model: str | os.PathLike[str]) -> Spec:
    """By a name in the table, an entry point's name, or the path of a Python file."""
    if (name := os.fspath(model)).lower().endswith(".py"):
        if Path(name).stem in TASKS:
            raise VqaError(
                f"A model is named after its file, and that name is ours. Rename {name}."
            )
        return _outside("from_file")(Path(name).expanduser())
    if spec := _installed(name):
        return spec
    raise VqaError(unknown(name))


def of_run(manifest: Manifest, file: str | os.PathLike[str] | None) -> Spec:
    """A run's own text never names a file to import: only the user does."""
    spec = find(file) if file else _installed(manifest.model)
    if spec is None:
        raise VqaError(
            f"This run's model, {manifest.model}, is not installed. Name its file with --model "
            "FILE.py."
        )
    if spec.name != manifest.model:
        raise VqaError(f"This run's model is {manifest.model}, not {spec.name}. Check --model.")
    return spec

"""The table of models. A custom model is found through its file or an entry point instead."""

import os
from importlib import metadata
from pathlib import Path

from vqa.common.errors import VqaError
from vqa.stores.runs.manifests import Manifest
from vqa.tasks.dsr.spec import SPEC as DSR
from vqa.tasks.scga.spec import SPEC as SCGA
from vqa.tasks.spec import ModelSpec
from vqa.tasks.vlm.spec import SPEC as VLM

TASKS = {spec.name: spec for spec in (DSR, SCGA, VLM)}
ENTRY_POINTS = "vqa.models"


def _installed_names() -> list[str]:
    return [*TASKS, *sorted(metadata.entry_points(group=ENTRY_POINTS).names)]


def _is_python_file(name: str) -> bool:
    return name.lower().endswith(".py")


def is_known(name: str) -> bool:
    """Whether `find` could take this name. Entry points are slow to list, so they come last."""
    return name in TASKS or _is_python_file(name) or name in _installed_names()


def unknown_model_message(name: str) -> str:
    """The message for a name that is not a model's."""
    names = ", ".join(_installed_names())
    return f"There is no model {name}. Choose {names} or a file of your own, FILE.py."


def _find_installed(name: str) -> ModelSpec | None:
    """The built-in model with this name, or the one that another package registers under it."""
    if name in TASKS:
        return TASKS[name]
    for entry_point in metadata.entry_points(group=ENTRY_POINTS, name=name):
        from vqa.tasks.custom.loading import from_entry_point  # It imports torch.

        return from_entry_point(entry_point)
    return None


def _load_file(name: str) -> ModelSpec:
    from vqa.tasks.custom.loading import from_file  # It imports torch.

    return from_file(Path(name).expanduser())


def find(model: str | os.PathLike[str]) -> ModelSpec:
    """Find a model by its name in the table, an entry point's name, or its Python file."""
    name = os.fspath(model)
    if _is_python_file(name):
        if Path(name).stem in TASKS:
            raise VqaError(
                f"A model is named after its file, and vqa has one of that name. Rename {name}."
            )
        return _load_file(name)
    spec = _find_installed(name)
    if spec is None:
        raise VqaError(unknown_model_message(name))
    return spec


def has_same_code(spec: ModelSpec, manifest: Manifest) -> bool:
    """Whether the model's code is what the run was trained with.

    A custom model's `code` ends with the hash of its main file, which is all that some runs kept.
    """
    if spec.code is None or manifest.code is None:
        return spec.code == manifest.code
    return spec.code.endswith(manifest.code)


def find_for_run(manifest: Manifest, model_file: str | os.PathLike[str] | None) -> ModelSpec:
    """Find a run's model. Only the user can name a file to import, so opening a run is safe."""
    spec: ModelSpec | None
    if model_file and _is_python_file(os.fspath(model_file)):
        # The run may be older than a built-in model that has its file's name.
        spec = _load_file(os.fspath(model_file))
    elif model_file:
        spec = find(model_file)
    elif manifest.code and manifest.model in TASKS:  # Only a user's own model has a `code`.
        spec = None
    else:
        spec = _find_installed(manifest.model)
    if spec is None:
        raise VqaError(
            f"This run's model, {manifest.model}, is not installed. Name its file with --model "
            "FILE.py."
        )
    if spec.name != manifest.model:
        raise VqaError(f"This run's model is {manifest.model}, not {spec.name}. Check --model.")
    if not has_same_code(spec, manifest):
        raise VqaError(
            f"The code of {spec.name} has changed since this run was trained, so its answers would "
            "not be the run's. Restore that code, or make a new run from this one with `vqa train "
            "MODEL --init RUN`."
        )
    return spec

"""Finding a custom `vqa.Model` in a file or behind an entry point, and making its `ModelSpec`."""

import importlib.util
import inspect
import sys
from collections.abc import Iterable
from importlib.metadata import EntryPoint
from modulefinder import ModuleFinder
from pathlib import Path
from types import ModuleType
from typing import Any, cast

from pydantic import ConfigDict, create_model

from vqa.common.errors import VqaError
from vqa.common.files import json_digest, sha256
from vqa.stores.features.kinds import Kind
from vqa.stores.runs.manifests import RecordKind
from vqa.tasks.custom.model import Model
from vqa.tasks.custom.task import CustomTask
from vqa.tasks.spec import (
    BERT_SETTINGS,
    DIALOGUE_SETTINGS,
    GENERATION_SETTINGS,
    AblationRow,
    ModelSpec,
)

# For each value of `Model.features`, the kinds of feature set that the model can be given.
_READABLE_KINDS: dict[str, tuple[Kind, ...]] = {
    "grids": ("grids", "vectors", "sound"),
    "objects": ("objects", "sound"),
}
_SETTING_TYPES = (bool, int, float, str, list, tuple)


def _find_model_class(module: ModuleType, source: object) -> type[Model]:
    """The one model that the module defines. Its base classes and imported models do not count."""
    defined = [
        value
        for value in vars(module).values()
        if isinstance(value, type)
        and issubclass(value, Model)
        and value.__module__ == module.__name__
    ]
    base_classes = {base for model in defined for base in model.__mro__[1:]}
    candidates = [model for model in defined if model not in base_classes]
    if len(candidates) != 1:
        raise VqaError(
            f"{source} should define one subclass of vqa.Model, and has {len(candidates)}. See "
            "docs/models.md."
        )
    return candidates[0]


def _check_model_class(name: str, model: object) -> type[Model]:
    """Raise unless this is a complete subclass of `vqa.Model`."""
    if not (isinstance(model, type) and issubclass(model, Model)):
        raise VqaError(f"The model {name} is not a subclass of vqa.Model. See docs/models.md.")
    if missing := sorted(model.__abstractmethods__):
        raise VqaError(f"{model.__name__} needs `{'` and `'.join(missing)}`. See docs/models.md.")
    if model.records not in ("questions", "dialogues") or model.features not in _READABLE_KINDS:
        raise VqaError(
            f"In {model.__name__}, `records` is questions or dialogues, and `features` is grids "
            "or objects."
        )
    return model


def _make_config_class(model: type[Model]) -> type:
    """A class for the model's own settings, each of which has the type of its default."""
    fields: dict[str, Any] = {}
    for key, default in model.defaults.items():
        if "." in key:  # It is one of vqa's settings, such as train.epochs.
            continue
        if type(default) not in _SETTING_TYPES:
            raise VqaError(f"The default of {key} should be a number, a string, a bool or a list.")
        fields[key] = (type(default), default)
    rules = ConfigDict(extra="forbid", frozen=True, protected_namespaces=())
    return create_model("Settings", __config__=rules, **fields)


def _hash_code(main_file: Path, other_files: Iterable[Path]) -> str:
    """Hash a model's code. The result ends with the hash of the file that defines the model."""
    others = {path.resolve() for path in other_files} - {main_file.resolve()}
    if not others:
        return sha256(main_file)
    return f"{json_digest(sorted(map(sha256, others)))}+{sha256(main_file)}"


def _files_imported_from_folder(path: Path) -> list[Path]:
    """The Python files in a file's folder that it imports, directly or through one another."""
    finder = ModuleFinder(path=[str(path.absolute().parent)], excludes=["vqa"])
    finder.run_script(str(path))
    files = (getattr(module, "__file__", None) for module in finder.modules.values())
    return [Path(file) for file in files if file]


def _files_of_package(module_name: str) -> list[Path]:
    """All Python files of the top-level package that holds this module."""
    top_package = sys.modules[module_name.partition(".")[0]]
    folders = getattr(top_package, "__path__", ())
    return [file for folder in folders for file in Path(folder).rglob("*.py")]


def _make_spec(name: str, model_class: object, other_files: Iterable[Path]) -> ModelSpec:
    """Describe a custom model in the same way as the built-in ones."""
    model = _check_model_class(name, model_class)
    # Make a subclass of CustomTask that trains this model.
    task = type(f"{model.__name__}Task", (CustomTask,), {"model_class": model})
    ablations = [
        AblationRow(row.lower(), dict(settings), main=True)
        for row, settings in model.ablations.items()
    ]
    # A dotted key, such as train.epochs, is one of vqa's settings rather than the model's own.
    shared_defaults = {key: value for key, value in model.defaults.items() if "." in key}
    return ModelSpec(
        name=name,
        record_kinds=(cast(RecordKind, model.records),),
        features=_READABLE_KINDS[model.features],
        config=_make_config_class(model),
        presets={"own": shared_defaults},
        choose_task_class=lambda _: task,
        rows=[
            AblationRow(name="full", settings={}, main=True),
            *ablations,
            AblationRow(name="blind", settings={}, main=True, blind=True),
        ],
        unused=lambda _: (*GENERATION_SETTINGS, *DIALOGUE_SETTINGS, *BERT_SETTINGS),
        code=_hash_code(Path(inspect.getfile(model)), other_files),
    )


def _import_file(path: Path) -> ModuleType:
    """Import a Python file. As for a script, it can import the files that lie beside it."""
    module_spec = importlib.util.spec_from_file_location(f"vqa_model_{sha256(path)[:12]}", path)
    assert module_spec is not None and module_spec.loader is not None
    module = importlib.util.module_from_spec(module_spec)
    sys.modules[module_spec.name] = module
    folder = str(path.absolute().parent)
    sys.path.insert(0, folder)
    try:
        module_spec.loader.exec_module(module)
    except (ImportError, SyntaxError) as error:
        raise VqaError(f"{path} cannot be imported ({error}). Mend it.") from error
    finally:
        sys.path.remove(folder)
    return module


def from_file(path: Path) -> ModelSpec:
    """Load the model that a Python file defines. It is named after the file."""
    if not path.is_file():
        raise VqaError(f"{path} does not exist. Name the Python file that holds your model.")
    model = _find_model_class(_import_file(path), path)
    return _make_spec(path.stem, model, _files_imported_from_folder(path))


def from_entry_point(entry_point: EntryPoint) -> ModelSpec:
    """Load the model of an entry point, which names either its class or its module."""
    try:
        loaded = entry_point.load()
    except (ImportError, AttributeError, SyntaxError) as error:
        raise VqaError(
            f"{entry_point.value} cannot be imported ({error}). Install it again."
        ) from error
    if isinstance(loaded, ModuleType):
        loaded = _find_model_class(loaded, entry_point.value)
    return _make_spec(entry_point.name, loaded, _files_of_package(entry_point.module))

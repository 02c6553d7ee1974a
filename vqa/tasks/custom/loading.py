"""Finding a `vqa.Model` in a file or behind an entry point, and describing it as ours are."""

import importlib.util
import inspect
import sys
from importlib.metadata import EntryPoint
from pathlib import Path
from types import ModuleType
from typing import Any

from pydantic import ConfigDict, create_model

from vqa.common.errors import VqaError
from vqa.common.files import sha256
from vqa.tasks.custom.model import Model
from vqa.tasks.custom.task import OwnTask
from vqa.tasks.spec import FROM_BERT, GENERATING, READING_DIALOGUES, Row, Spec

_READS: dict[str, Any] = {"grids": ("grids", "vectors"), "objects": ("objects",)}


def _model_in(module: ModuleType, where: object) -> type[Model]:
    own = [
        value
        for value in vars(module).values()
        if isinstance(value, type)
        and issubclass(value, Model)
        and value.__module__ == module.__name__
    ]
    last = [
        one for one in own if not any(other is not one and issubclass(other, one) for other in own)
    ]
    if len(last) != 1:
        raise VqaError(
            f"{where} should define one subclass of vqa.Model, and has {len(last)}. See "
            "docs/models.md."
        )
    return last[0]


def _describe(name: str, model: Any) -> Spec:
    if not (isinstance(model, type) and issubclass(model, Model)):
        raise VqaError(f"The model {name} is not a subclass of vqa.Model. See docs/models.md.")
    if lacking := sorted(model.__abstractmethods__):
        raise VqaError(f"{model.__name__} needs `{'` and `'.join(lacking)}`. See docs/models.md.")
    if model.records not in ("questions", "dialogues") or model.features not in _READS:
        raise VqaError(
            f"In {model.__name__}, `records` is questions or dialogues, and `features` is grids "
            "or objects."
        )
    own: dict[str, Any] = {k: (type(v), v) for k, v in model.defaults.items() if "." not in k}
    if bad := [
        k for k, (kind, _) in own.items() if kind not in (bool, int, float, str, list, tuple)
    ]:
        raise VqaError(f"The default of {bad[0]} should be a number, a string, a bool or a list.")
    rules = ConfigDict(extra="forbid", frozen=True, protected_namespaces=())
    task = type(f"{model.__name__}Task", (OwnTask,), {"model_class": model})
    rows = [Row(row.lower(), dict(values), main=True) for row, values in model.ablations.items()]
    records: Any = model.records
    return Spec(
        name=name,
        records=records,
        features=_READS[model.features],
        config=create_model("Settings", __config__=rules, **own),
        presets={"own": {key: value for key, value in model.defaults.items() if "." in key}},
        task=lambda _: task,
        rows=[Row("full", {}, main=True), *rows, Row("blind", {}, main=True, blind=True)],
        unused=lambda _: (*GENERATING, *READING_DIALOGUES, *FROM_BERT),
        code=sha256(Path(inspect.getfile(model))),
    )


def from_file(path: Path) -> Spec:
    if not path.is_file():
        raise VqaError(f"{path} does not exist. Name the Python file that holds your model.")
    found = importlib.util.spec_from_file_location(f"vqa_model_{sha256(path)[:12]}", path)
    assert found is not None and found.loader is not None
    module = sys.modules[found.name] = importlib.util.module_from_spec(found)
    sys.path.insert(0, beside := str(path.absolute().parent))  # As for a script.
    try:
        found.loader.exec_module(module)
    except (ImportError, SyntaxError) as error:
        raise VqaError(f"{path} cannot be imported ({error}). Mend it.") from error
    finally:
        sys.path.remove(beside)
    return _describe(path.stem, _model_in(module, path))


def from_entry_point(point: EntryPoint) -> Spec:
    try:
        loaded = point.load()
    except (ImportError, AttributeError, SyntaxError) as error:
        raise VqaError(f"{point.value} cannot be imported ({error}). Install it again.") from error
    is_module = isinstance(loaded, ModuleType)
    return _describe(point.name, _model_in(loaded, point.value) if is_module else loaded)

"""A program written against a release keeps working: what it offered may grow, and never shrink.

`interface.json` lists it. After adding to it, rewrite the file: python -m tests.test_interface
"""

import inspect
import json
from dataclasses import fields
from pathlib import Path

import typer

import vqa
from vqa.cli import app
from vqa.datasets.records import Dialogue, Question
from vqa.extract.job import Extraction, Options
from vqa.media.frames import Frames
from vqa.pipeline import FeatureStore
from vqa.stores.exchange.importing import Imported
from vqa.stores.features.kinds import Grids, Objects, Vectors
from vqa.tasks.table import TASKS
from vqa.workflows.asking import Answer, Run

INTERNAL = ("alias", "path", "where")
OFFERED = Path(__file__).parents[1] / "interface.json"


def commands(command, name):
    arguments = [one for one in command.params if one.param_type_name == "argument"]
    options = [one for one in command.params if one not in arguments]
    yield (
        name,
        [
            *(f"{place}:{one.name}" for place, one in enumerate(arguments)),
            *(flag for one in options for flag in one.opts + one.secondary_opts),
        ],
    )
    for word, inner in getattr(command, "commands", {}).items():
        yield from commands(inner, f"{name} {word}")


def parameters(function):
    """A parameter's place is promised too, unless it can only be named."""
    return [
        f"{place}:{one.name}" if one.kind is one.POSITIONAL_OR_KEYWORD else one.name
        for place, one in enumerate(inspect.signature(function).parameters.values())
    ]


def interface():
    functions = [getattr(vqa, name) for name in vqa.__all__ if name != "VqaError"]
    functions += [Run.ask, *(f for name, f in vars(FeatureStore).items() if name[0] != "_")]
    offered = dict(commands(typer.main.get_command(app), "vqa"))
    offered |= {function.__qualname__: parameters(function) for function in functions}
    for kind in (
        Options,
        Extraction,
        Imported,
        Frames,
        Grids,
        Objects,
        Vectors,
        Question,
        Dialogue,
        Answer,
    ):
        offered[kind.__name__] = [one.name for one in fields(kind) if one.name not in INTERNAL]
    offered["Model"] += [name for name in vars(vqa.Model) if name[0] != "_"]
    offered["Question"] += ["clip"]
    offered["Dialogue"] += ["clip"]
    for model, spec in TASKS.items():
        for section, keys in spec.settings(None).model_dump().items():
            offered[f"--set {model} {section}"] = list(keys)
    return offered


def test_nothing_that_was_offered_is_gone_and_nothing_new_is_unlisted():
    listed, now = (
        {(owner, name) for owner, names in one.items() for name in ["", *names]}
        for one in ({k: v.split() for k, v in json.loads(OFFERED.read_text()).items()}, interface())
    )
    assert not listed - now, "this breaks programs written against a release"
    assert not now - listed, "if this is meant to be promised for good, list it"


if __name__ == "__main__":
    lines = {owner: " ".join(names) for owner, names in interface().items()}
    OFFERED.write_text(json.dumps(lines, indent=2) + "\n")

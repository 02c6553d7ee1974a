"""`vqa fetch`: put every pretrained file in its cache, for nodes without a network."""

import importlib.util
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from vqa.common.console import say, warn
from vqa.common.errors import VqaError
from vqa.extract import parsing
from vqa.extract.networks import zoo
from vqa.extract.recipes import RESNET50, RecipeOptions, grid_recipe, object_recipe
from vqa.pretrained.hub import pretrained_folder
from vqa.tasks.table import TASKS

Parts = dict[str, Callable[[], object]]


def _for_tasks(overrides: Mapping[str, Any]) -> Parts:
    """What any preset needs. Each setting goes to the models that have it."""
    parts: Parts = {}
    for spec in TASKS.values():
        own = {key: value for key, value in overrides.items() if spec.has_setting(key)}
        for preset in spec.presets:
            parts |= spec.downloads(spec.settings(preset, own))
    if unknown := [k for k in overrides if not any(one.has_setting(k) for one in TASKS.values())]:
        raise VqaError(f"No model has the setting {unknown[0]}. `vqa settings` lists them.")
    return parts


def _backbone(name: str | None) -> object:
    resolved = grid_recipe(RecipeOptions(backbone=name), {})
    if resolved.recipe.get("text_tower"):  # Training reads its tokenizer, and extraction does not.
        return pretrained_folder(resolved.recipe["sources"]["weights"], "--backbone")
    return resolved.weights


def wanted(
    detector: str, backbones: Sequence[str], parser: str | None, overrides: Mapping[str, Any]
) -> Parts:
    """Each part's name, and how to get it."""
    parts: Parts = {name: partial(_backbone, name) for name in backbones or [RESNET50]}
    parts |= _for_tasks(overrides)
    if detector != "faster-rcnn":
        parts["DETR"] = lambda: object_recipe(RecipeOptions(detector="detr"), {}).weights
    if detector == "faster-rcnn" or (detector == "auto" and importlib.util.find_spec("detectron2")):
        parts["Faster R-CNN"] = zoo.default_weights
    if parser != "none":
        parts["The parser"] = lambda: parsing.parser_recipe(parser, {})[1]
    return parts


def fetch(
    detector: str, backbones: Sequence[str], parser: str | None, overrides: Mapping[str, Any]
) -> None:
    """With `auto`, both detectors are tried, and DETR alone is enough."""
    failed = []
    for name, get in wanted(detector, backbones, parser, overrides).items():
        try:
            say(f"{name}: {get()}")
        except VqaError as error:
            warn(error)
            if name != "Faster R-CNN" or detector != "auto":
                failed.append(name)
    if failed:
        raise VqaError(f"Not fetched: {', '.join(failed)}. The lines above give the remedies.")
    say("Jobs with the same HF_HOME and VQA_CACHE now need no network.")

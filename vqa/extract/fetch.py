"""`vqa fetch`: put every pretrained file in its cache, for nodes without a network."""

import importlib.util
from collections.abc import Callable
from functools import partial

from vqa.console import say, warn
from vqa.errors import VqaError
from vqa.extract import parsing, zoo
from vqa.extract.recipes import RecipeOptions, grid_recipe, object_recipe
from vqa.hub import BERT, pretrained_file


def fetch(detector: str, backbone: str | None, parser: str | None) -> None:
    """With `auto`, both detectors are tried, and DETR alone is enough."""
    options = RecipeOptions(detector=detector, backbone=backbone)
    bert = partial(pretrained_file, BERT, option="--set train.bert=FOLDER")
    parts: dict[str, Callable[[], object]] = {
        "The backbone": lambda: grid_recipe(options, {}).weights,
        "BERT's tokenizer": partial(bert, "tokenizer.json"),
        "BERT's weights": partial(bert, "model.safetensors"),
    }
    if detector != "faster-rcnn":
        parts["DETR"] = lambda: object_recipe(RecipeOptions(detector="detr"), {}).weights
    if detector == "faster-rcnn" or (detector == "auto" and importlib.util.find_spec("detectron2")):
        parts["Faster R-CNN"] = zoo.default_weights
    if parser != "none":
        parts["The parser"] = lambda: parsing.parser_recipe(parser, {})[1]
    failed = []
    for name, get in parts.items():
        try:
            say(f"{name}: {get()}")
        except VqaError as error:
            warn(error)
            if name != "Faster R-CNN" or detector != "auto":
                failed.append(name)
    if failed:
        raise VqaError(f"Not fetched: {', '.join(failed)}. The lines above give the remedies.")
    say("Jobs with the same HF_HOME and VQA_CACHE now need no network.")

"""From the user's options to recipes: everything that decides the stored features.

An option left out takes the store's value if it has one, and the default otherwise.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from vqa.common.console import warn
from vqa.common.errors import VqaError
from vqa.common.files import digest, sha256
from vqa.extract.networks import zoo
from vqa.media.frames import MAX_FRAMES
from vqa.media.sampling import FOLDER_FPS
from vqa.pretrained import hub
from vqa.pretrained.hub import checked, pretrained_file
from vqa.stores.features.kinds import Kind
from vqa.stores.features.store import Recipe

RESNET50 = "resnet50.a1_in1k"
DETR = "facebook/detr-resnet-50"
DETECTORS = ("auto", "faster-rcnn", "detr")
HUB_CELLS = 4  # a side of a hub model's grid, whose dense features hardly compress
MAX_SIDE = 1344  # frames are shrunk to this as they are decoded, so 4K costs no more memory


@dataclass(frozen=True, kw_only=True)
class RecipeOptions:
    backbone: str | Sequence[str] | None = None
    backbone_weights: Path | str | None = None
    grid_frames: int | None = None
    grid_size: int | None = None
    grid_cells: int | None = None
    detector: str = "auto"
    detector_config: Path | str | None = None
    detector_weights: Path | str | None = None
    object_frames: int | None = None
    objects: int | None = None
    object_size: int | None = None
    proposals: int | None = None
    min_score: float | None = None
    folder_fps: float | None = None

    def __post_init__(self) -> None:
        limits = {
            "grid_frames": (1, MAX_FRAMES),
            "object_frames": (1, MAX_FRAMES),
            "grid_size": (32, MAX_SIDE),
            "grid_cells": (1, 96),
            "object_size": (32, MAX_SIDE),
            "objects": (1, 100),
            "proposals": (1, 10_000),
            "min_score": (0, 1),
            "folder_fps": (0.001, 1000),
        }
        for name, (low, high) in limits.items():
            if (value := getattr(self, name)) is not None and not low <= value <= high:
                flag = name.replace("_", "-")
                raise VqaError(f"--{flag} must be from {low} to {high}, not {value}.")
        if self.detector not in DETECTORS:
            raise VqaError(f"--detector is one of {', '.join(DETECTORS)}, not {self.detector}.")


@dataclass(frozen=True)
class Resolved:
    kind: Kind
    recipe: Recipe
    weights: Path


def _first(*values: Any) -> Any:
    return next(value for value in values if value is not None)


def _portable(source: Path | str | None) -> str | None:
    return None if source is None else hub.portable(source)


def _frame_rule(options: RecipeOptions, pinned: Recipe) -> Recipe:
    return {
        "frame_rule": "segment midpoints",
        "max_side": MAX_SIDE,
        "folder_fps": _first(options.folder_fps, pinned.get("folder_fps"), FOLDER_FPS),
        # A set that began without it goes on without it, so that none holds both.
        **({"hdr": "tone-mapped"} if "hdr" in pinned or not pinned else {}),
    }


def _hub_recipe(options: RecipeOptions, pinned: Recipe, name: str) -> Resolved:
    source = _portable(options.backbone_weights) or hub.portable(name)
    folder = hub.pretrained_folder(source, "--backbone", needs="preprocessor_config.json")
    config = hub.read_config(folder / "config.json", "--backbone")
    processor = hub.read_config(folder / "preprocessor_config.json", "--backbone")
    recipe = {
        "library": "transformers",
        "backbone": config.get("model_type"),
        "weights_sha256": hub.weights_hash(folder),
        "text_tower": "text_config" in config,
        "frames": _first(options.grid_frames, pinned.get("frames"), 32),
        "size": options.grid_size or pinned.get("size"),  # None: the model's own
        "cells": _first(options.grid_cells, pinned.get("cells"), HUB_CELLS),
        "preprocessing": {key: value for key, value in processor.items() if key[0] != "_"},
        **_frame_rule(options, pinned),
        "sources": {"weights": source},
    }
    return Resolved("grids", recipe, folder)


def grid_recipe(options: RecipeOptions, pinned: Recipe) -> Resolved:
    if options.backbone is None and pinned.get("library"):
        return _hub_recipe(options, pinned, pinned["sources"]["weights"])
    name = str(options.backbone or "")
    if (
        not name.startswith("timm/")
        and ("/" in name or Path(name, "config.json").is_file())
        and name
    ):
        return _hub_recipe(options, pinned, name)
    return _timm_recipe(options, pinned)


def _timm_recipe(options: RecipeOptions, pinned: Recipe) -> Resolved:
    backbone = _first(options.backbone, pinned.get("backbone"), RESNET50).removeprefix("timm/")
    if backbone == "resnet50":
        backbone = RESNET50
    if backbone != RESNET50:
        import timm

        if not timm.is_model(backbone):
            raise VqaError(
                f"timm has no model {backbone}. Give --backbone a name from timm.list_models(), "
                "a hub name such as google/siglip-base-patch16-224, or a folder."
            )
        if "." not in backbone and (tag := timm.get_pretrained_cfg_value(backbone, "tag")):
            backbone = f"{backbone}.{tag}"
    earlier = pinned["sources"]["weights"] if pinned.get("backbone") == backbone else None
    source = _first(_portable(options.backbone_weights), earlier, f"timm/{backbone}")
    weights = pretrained_file(source, "model.safetensors", "--backbone-weights")
    recipe = {
        "backbone": backbone,
        "weights_sha256": sha256(weights),
        "frames": _first(options.grid_frames, pinned.get("frames"), 32),
        "size": _first(options.grid_size, pinned.get("size"), 224),
        "preprocessing": "whole frame, antialiased bilinear, the backbone's mean and std",
        **_frame_rule(options, pinned),
        "sources": {"weights": source},
    }
    if cells := options.grid_cells or pinned.get("cells"):
        recipe["cells"] = cells
    return Resolved("grids", recipe, weights)


def _choose_detector(options: RecipeOptions, pinned: Recipe) -> str:
    if options.detector != "auto":
        return options.detector
    if pinned:
        choice, why = pinned["detector"], "the store was made with it"
    elif options.detector_config or options.detector_weights:
        choice, why = "faster-rcnn", "its config or weights were given"
    else:
        try:
            zoo.default_weights()
            choice, why = "faster-rcnn", "detectron2 and its weights are at hand"
        except VqaError as error:
            choice, why = "detr", str(error).removesuffix(", or use --detector detr.")
    warn(f"Detector: {choice}, because {why}.")
    return str(choice)


def _detr(options: RecipeOptions, pinned: Recipe) -> tuple[Recipe, Path]:
    if options.detector_config or options.proposals:
        raise VqaError("--detector-config and --proposals are for --detector faster-rcnn only.")
    earlier = pinned.get("sources", {}).get("weights")
    source = _first(_portable(options.detector_weights), earlier, DETR)
    weights = pretrained_file(source, "model.safetensors", "--detector-weights")
    recipe = {
        "size": _first(options.object_size, pinned.get("size"), 480),
        "min_score": _first(options.min_score, pinned.get("min_score"), 0.05),
        "preprocessing": "RGB, shorter side at most `size`, ImageNet mean and std",
        "sources": {"weights": source},
    }
    return recipe, weights


def _faster_rcnn(options: RecipeOptions, pinned: Recipe) -> tuple[Recipe, Path]:
    earlier = pinned.get("sources", {})
    name = _first(_portable(options.detector_config), earlier.get("config"), zoo.DEFAULT_CONFIG)
    config = zoo.read_config(name)
    source = _portable(options.detector_weights) or earlier.get("weights")
    if source is None and Path(config.MODEL.WEIGHTS).is_file():
        source = _portable(config.MODEL.WEIGHTS)
    if source is None and name.removesuffix(".yaml") != zoo.DEFAULT_CONFIG:
        raise VqaError(f"Give the weights that were trained for {name} with --detector-weights.")
    weights = checked(Path(source), "--detector-weights") if source else zoo.default_weights()
    model = config.MODEL
    model.WEIGHTS = model.DEVICE = ""
    threshold = model.ROI_HEADS.SCORE_THRESH_TEST
    recipe = {
        "config_sha256": digest([model, config.INPUT.FORMAT, config.INPUT.MAX_SIZE_TEST]),
        "size": _first(options.object_size, pinned.get("size"), config.INPUT.MIN_SIZE_TEST),
        "proposals": _first(
            options.proposals, pinned.get("proposals"), model.RPN.POST_NMS_TOPK_TEST
        ),
        "min_score": _first(options.min_score, pinned.get("min_score"), threshold),
        "preprocessing": "as detectron2's DefaultPredictor",
        "sources": {"config": name, "weights": source},
    }
    if "regions" in pinned or not pinned:
        recipe["regions"] = "distinct"
    return recipe, weights


def object_recipe(options: RecipeOptions, pinned: Recipe) -> Resolved:
    detector = _choose_detector(options, pinned)
    if pinned and pinned["detector"] != detector:
        raise VqaError(
            f"The store has another recipe for objects: detector was {pinned['detector']}, now "
            f"{detector}. Use the store's settings, or another --name."
        )
    own, weights = (_detr if detector == "detr" else _faster_rcnn)(options, pinned)
    recipe = {
        "detector": detector,
        "weights_sha256": sha256(weights),
        "frames": _first(options.object_frames, pinned.get("frames"), 15),
        "objects": _first(options.objects, pinned.get("objects"), 6),
        **_frame_rule(options, pinned),
    }
    return Resolved("objects", recipe | own, weights)


RESOLVERS: dict[Kind, Callable[[RecipeOptions, Recipe], Resolved]] = {
    "grids": grid_recipe,
    "objects": object_recipe,
}

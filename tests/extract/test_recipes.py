"""Typed recipes must turn back into exactly the dicts that stores and runs hold."""

import json
import zipfile
from pathlib import Path

from vqa.extract.extractors.base import FeatureSpec
from vqa.extract.extractors.table import extractor_for_recipe
from vqa.media.reading_rules import TONE_MAPPING

FASTER_RCNN = {
    "detector": "faster-rcnn",
    "weights_sha256": "0" * 64,
    "config_sha256": "0" * 20,
    "frames": 15,
    "objects": 6,
    "frame_rule": "segment midpoints",
    "max_side": 1344,
    "folder_fps": 3,  # Whole numbers, as the Python API may get, must not become floats.
    "min_score": 0,
    "size": 800,
    "proposals": 1000,
    "preprocessing": "as detectron2's DefaultPredictor",
    "sources": {"config": "COCO-Detection/faster_rcnn_R_50_C4_3x", "weights": None},
}


def recipes_of_frozen_stores():
    """Yield the recipe of each extracted feature set in the stores of every released format."""
    for path in sorted(Path(__file__).parents[1].glob("formats/*.zip")):
        with zipfile.ZipFile(path) as archive:
            for name in archive.namelist():
                if not name.endswith("/zarr.json"):
                    continue
                recipe = json.loads(archive.read(name)).get("attributes", {}).get("recipe")
                if isinstance(recipe, dict) and "frames" in recipe:
                    yield recipe


def test_stored_recipes_survive_the_typed_form():
    frozen = list(recipes_of_frozen_stores())
    assert len(frozen) >= 9
    newer_faster_rcnn = FASTER_RCNN | {"hdr": "tone-mapped", "regions": "distinct"}
    timm_recipe = next(recipe for recipe in frozen if "resnet" in recipe.get("backbone", ""))
    for stored in [*frozen, FASTER_RCNN, newer_faster_rcnn, timm_recipe | {"cells": 2}]:
        extractor = extractor_for_recipe("set", stored)
        recipe = extractor.parse_recipe(stored)
        restored = FeatureSpec(extractor, recipe).stored_recipe()
        assert json.dumps(restored, sort_keys=True) == json.dumps(stored, sort_keys=True)
        assert (TONE_MAPPING in recipe.lacking_rules) == ("hdr" not in stored)

"""Backbones from `transformers`: what they see of a frame, and which are refused."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers

from tests import tiny_models
from tests.helpers import write_json
from vqa import VqaError
from vqa.extract.extractors.grids import GridExtractor, HubRecipe
from vqa.extract.networks.hub_backbone import HubBackbone
from vqa.extract.recipes import RecipeOptions

NOISE = np.random.default_rng(0).integers(0, 255, (1, 36, 64, 3), np.uint8)


def convnext(folder):
    """Save a model whose processor crops by `crop_pct`, and has no `do_center_crop`."""
    config = transformers.ConvNextConfig(num_stages=2, hidden_sizes=[8, 8], depths=[1, 1])
    transformers.ConvNextModel(config).save_pretrained(folder)
    transformers.ConvNextImageProcessor(size={"shortest_edge": 32}).save_pretrained(folder)
    return folder


MODELS = {
    "siglip": tiny_models.siglip,
    "clip": tiny_models.clip,
    "dinov2": tiny_models.dinov2,
    "convnext": convnext,
}


def resolve(backbone, pinned=None, **options):
    return GridExtractor().resolve(RecipeOptions(backbone=str(backbone), **options), pinned)


def grids(spec, pixels=NOISE):
    backbone = HubBackbone(spec.recipe, spec.weights, torch.device("cpu"), "fp32")
    return backbone([pixels])[0]["features"]


def sees_left_edge(spec):
    marked = NOISE.copy()
    marked[:, :, :4] = 255
    return not np.array_equal(grids(spec), grids(spec, marked))


@pytest.mark.slow
@pytest.mark.parametrize("kind", MODELS)
def test_a_new_set_sees_the_whole_frame_and_its_own_size_changes_nothing(kind, tmp_path):
    torch.manual_seed(0)
    folder = MODELS[kind](tmp_path / kind)
    spec = resolve(folder)
    assert sees_left_edge(spec)
    assert sees_left_edge(resolve(folder, grid_size=48))
    assert np.array_equal(grids(spec), grids(resolve(folder, grid_size=32)))
    assert ("framing" in spec.stored_recipe()) == (kind != "siglip")


def test_a_set_that_was_begun_with_a_crop_keeps_it(tmp_path):
    folder = tiny_models.dinov2(tmp_path / "dino")
    stored = resolve(folder).stored_recipe()
    del stored["framing"]
    spec = resolve(folder, HubRecipe.from_stored(stored))
    assert spec.stored_recipe() == stored
    assert not sees_left_edge(spec)


@pytest.mark.parametrize("model_type", ["bert", "whisper", "detr"])
def test_an_unsupported_backbone_is_refused_by_its_config_alone(model_type, tmp_path):
    Path("model").mkdir()
    write_json(Path("model/config.json"), transformers.AutoConfig.for_model(model_type).to_dict())
    with pytest.raises(VqaError, match="is not supported"):
        resolve("model")


def test_a_backbone_that_reads_a_list_of_patches_is_refused_before_it_loads(tmp_path):
    folder = tiny_models.siglip(tmp_path / "naflex")
    transformers.Siglip2ImageProcessor().save_pretrained(folder)
    with pytest.raises(VqaError, match="is not supported: it reads clips, tiles or patches"):
        resolve(folder)


def test_a_set_loads_the_commit_that_it_was_begun_with(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    repository = tmp_path / "models--someone--dino"
    first, second = (repository / "snapshots" / (letter * 40) for letter in "ab")
    shutil.copytree(tiny_models.dinov2(first), second)
    transformers.BitImageProcessor(image_mean=[0, 0, 0]).save_pretrained(second)
    (repository / "refs").mkdir()

    (repository / "refs/main").write_text(first.name)
    recipe = resolve("someone/dino").recipe
    assert recipe.sources == {"weights": f"someone/dino@{first.name}"}
    (repository / "refs/main").write_text(second.name)
    assert resolve("someone/dino", recipe).recipe == recipe
    assert GridExtractor().resolve_for_run(RecipeOptions(), recipe).weights == first

"""A text tower prepares its text as the backbone was trained, except in old runs."""

import json

import pytest
import torch
import transformers
from torch.nn import functional

from tests import tiny_models
from vqa.pretrained.hub import weights_hash
from vqa.tasks.text_tower import PROMPT, TextTower


def embed(folder, text, as_pretrained):
    recipe = {
        "backbone": "tiny",
        "sources": {"weights": str(folder)},
        "weights_sha256": weights_hash(folder),
    }
    tower = TextTower(recipe, torch.device("cpu"), as_pretrained)
    tower.precompute([text])
    return tower.embed(text)


def make_case_sensitive(folder):
    """Stop the tokenizer from lower-casing, as SigLIP 2's does not."""
    path = folder / "tokenizer.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"normalizer": None}))
    return folder


def test_siglip_2_reads_lower_case_except_in_an_old_run(tmp_path):
    folder = make_case_sensitive(tiny_models.siglip(tmp_path / "siglip"))
    lower_case = embed(folder, "red", as_pretrained=False)
    assert torch.equal(embed(folder, "Red", as_pretrained=True), lower_case)
    assert not torch.equal(embed(folder, "Red", as_pretrained=False), lower_case)


@pytest.mark.parametrize("save_model", [tiny_models.siglip, tiny_models.clip])
def test_the_vectors_of_siglip_1_and_clip_are_the_same_in_old_and_new_runs(tmp_path, save_model):
    folder = save_model(tmp_path / "model")
    assert torch.equal(embed(folder, "Red", True), embed(folder, "Red", False))


def test_a_bert_tower_does_not_attend_to_padding_except_in_an_old_run(tmp_path):
    folder = tiny_models.bert(tmp_path / "chinese_clip")
    config = transformers.ChineseCLIPConfig(
        text_config=tiny_models.TEXT,
        vision_config=tiny_models.VISION,
        projection_dim=12,
    )
    model = transformers.ChineseCLIPModel(config)
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter, std=0.3)
    model.save_pretrained(folder)
    model = transformers.ChineseCLIPModel.from_pretrained(folder)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    padded = tokenizer([PROMPT.format("red")], padding="max_length", max_length=32)

    def expected(*input_names):
        inputs = {name: torch.tensor(padded[name]) for name in input_names}
        return functional.normalize(model.get_text_features(**inputs).pooler_output)[0].half()

    masked = expected("input_ids", "attention_mask")
    unmasked = expected("input_ids")
    assert not torch.allclose(masked, unmasked, atol=0.01)
    torch.testing.assert_close(embed(folder, "red", as_pretrained=True), masked)
    torch.testing.assert_close(embed(folder, "red", as_pretrained=False), unmasked)

"""Revisions, hashes and failures of pretrained models, against a hub on loopback."""

import json
import shutil
import threading
from dataclasses import replace
from pathlib import Path

import pytest
import torch
import transformers
from huggingface_hub import constants, hf_hub_download
from safetensors.torch import load_file

import vqa
from tests import helpers, tiny_models
from tests.pretrained.mock_hub import NAME, MockHub
from vqa.common.errors import VqaError
from vqa.pretrained import downloads, hub, models
from vqa.tasks.frozen import PinnedModel


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Start the mock hub, and point the hub's client at it with an empty cache."""
    with MockHub() as mock:
        endpoint = f"http://127.0.0.1:{mock.server_port}"
        template = endpoint + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "ENDPOINT", endpoint)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setenv("HF_HUB_OFFLINE", "0")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=mock.serve_forever, args=(0.01,), daemon=True).start()
        yield mock
        mock.shutdown()


@pytest.fixture
def bert(tmp_path):
    return tiny_models.bert(tmp_path / "bert")


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def keep_only_bin_weights(folder):
    weights = {key: value.clone() for key, value in load_file(folder / "model.safetensors").items()}
    (folder / "model.safetensors").unlink()
    torch.save(weights, folder / "pytorch_model.bin")
    return weights


def test_a_revision_is_found_by_its_commit_or_tag_and_then_offline(server, bert):
    first = server.commit(bert, "v1")
    second = server.commit(bert)
    assert hub.pretrained_folder(f"{NAME}@v1", "--x").name == first
    assert hub.pretrained_file(f"{NAME}@{second}", "tokenizer.json", "--x").parent.name == second
    assert hub.pinned_source(NAME, "--x") == f"{NAME}@{second}"
    with pytest.raises(VqaError, match="Check the name and the revision"):
        hub.pretrained_folder(f"{NAME}@v2", "--x")

    server.requests.clear()
    for revision in ("v1", first, first[:7]):
        assert hub.pinned_source(f"{NAME}@{revision}", "--x", "tokenizer") == f"{NAME}@{first}"
    assert server.requests == []


def test_a_pinned_model_keeps_its_commit_when_the_hub_gets_another(server, bert, monkeypatch):
    first = server.commit(bert)
    model = PinnedModel.pin(NAME, "--x")
    assert model.description().startswith(f"{NAME}@{first} (weights {model.sha256[:8]}, tokenizer")
    edit_json(bert / "tokenizer_config.json", model_max_length=7)
    server.commit(bert)
    hf_hub_download(NAME, "config.json")  # as another program would

    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    assert model.load_tokenizer().model_max_length != 7
    assert hub.pretrained_folder(NAME, "--x").name == first

    monkeypatch.setenv("HF_HUB_OFFLINE", "0")
    shutil.rmtree(constants.HF_HUB_CACHE)
    assert model.folder().name == first


@pytest.mark.parametrize("changed_file", ["model.safetensors", "tokenizer_config.json"])
def test_an_old_run_finds_the_first_cached_commit_with_its_weights(server, bert, changed_file):
    first = server.commit(bert)
    old_model = replace(PinnedModel.pin(NAME, "--x"), source=NAME, tokenizer_sha256=None)
    if changed_file == "model.safetensors":
        helpers.flip_a_bit(bert / changed_file)
    else:
        edit_json(bert / changed_file, model_max_length=7)
    second = server.commit(bert)
    for path in bert.iterdir():
        hf_hub_download(NAME, path.name)
    assert hub.pretrained_folder(NAME, "--x").name == second
    assert old_model.folder().name == first
    old_model.load_model("AutoModel")


@pytest.mark.slow
def test_fetch_gets_the_revision_that_a_run_recorded(server, cli, toy, tmp_path, no_java):
    t5 = tiny_models.t5(tmp_path / "t5")
    first = server.commit(t5)
    settings = {"language_model": NAME, "max_steps": 1}
    vqa.train_model(
        "scga", toy.store, dataset="avsd", run="run", preset="best", blind=True, settings=settings
    )
    helpers.flip_a_bit(t5 / "model.safetensors")
    server.commit(t5)
    shutil.rmtree(constants.HF_HUB_CACHE)
    assert f"snapshots/{first}" in cli("fetch", "--run", "run").out
    server.requests.clear()
    vqa.load_run("run")
    assert server.requests == []


@pytest.mark.parametrize("changed_file", ["config.json", "tokenizer.json", "added_tokens.json"])
def test_a_changed_tokenizer_or_config_is_refused(bert, changed_file):
    model = PinnedModel.pin(str(bert), "--x")
    assert str(bert.parent) not in model.description()
    with (bert / changed_file).open("a") as file:
        file.write("\n")
    for load in (model.load_tokenizer, model.load_config, lambda: model.load_model("AutoModel")):
        with pytest.raises(VqaError, match="not the one that this run was made with"):
            load()


def test_more_files_of_the_same_commit_are_no_change(server, bert):
    server.commit(bert)
    model = PinnedModel.pin(NAME, "--x")
    snapshot = model.folder()
    (snapshot / "vocab.txt").write_text("[PAD]")
    assert model.folder() == snapshot
    edit_json(snapshot / "tokenizer_config.json", model_max_length=7)
    with pytest.raises(VqaError, match="not the one that this run was made with"):
        model.folder()


def test_a_tokenizer_without_its_vocabulary_is_refused(tmp_path):
    folder = tiny_models.t5(tmp_path / "t5")
    (folder / "tokenizer.json").unlink()
    (folder / "tokenizer_config.json").write_text('{"tokenizer_class": "T5Tokenizer"}')
    (folder / "vocab.txt").unlink(missing_ok=True)
    with pytest.raises(VqaError, match="has no tokenizer with a vocabulary"):
        hub.pretrained_folder(str(folder), "--x")
    (folder / "vocab.txt").write_text("another\nkind\n")
    with pytest.raises(VqaError, match="has no vocabulary"):
        PinnedModel.pin(str(folder), "--x").load_tokenizer()


def test_a_folder_saved_by_transformers_5_loads(cli, tmp_path, in_process):
    folder = tiny_models.siglip(tmp_path / "siglip")
    images = transformers.AutoImageProcessor.from_pretrained(folder)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    (folder / "preprocessor_config.json").unlink()
    transformers.SiglipProcessor(images, tokenizer).save_pretrained(folder)
    assert not (folder / "preprocessor_config.json").exists()
    helpers.painted("videos/a.mp4", "red")
    cli("extract", "--videos", "videos", "--name", "one", "--backbone", folder, "--grid-frames", 1)
    assert vqa.open_store().read("a", "one").pooled.shape == (1, 16)


def test_bin_weights_load_without_asking_for_a_conversion(server, bert):
    weights = keep_only_bin_weights(bert)
    server.commit(bert)
    model = PinnedModel.pin(NAME, "--x").load_model("AutoModel")
    torch.testing.assert_close(model.state_dict(), weights)
    assert hub.pretrained_file(NAME, "model.safetensors", "--x").name == "pytorch_model.bin"
    assert all(path.startswith(f"/{NAME}/resolve/") for path in server.requests)


def test_cached_bin_weights_do_not_replace_the_safetensors_of_the_same_commit(server, bert):
    (bert / "pytorch_model.bin").write_bytes(b"the same weights, with another hash")
    server.commit(bert)
    for name in ("config.json", "tokenizer.json", "tokenizer_config.json", "pytorch_model.bin"):
        hf_hub_download(NAME, name)
    assert PinnedModel.pin(NAME, "--x").sha256 == hub.weights_hash(bert)


def test_bin_weights_that_hold_more_than_tensors_are_refused(bert):
    weights = keep_only_bin_weights(bert)
    torch.save(weights | {"origin": Path("elsewhere")}, bert / "pytorch_model.bin")
    with pytest.raises(VqaError, match="cannot load"):
        models.load_model("AutoModel", bert, "--x")


def test_sharded_weights_are_downloaded(server, bert):
    model = models.load_model("AutoModel", bert, "--x")
    (bert / "model.safetensors").unlink()
    model.save_pretrained(bert, max_shard_size="20KB")
    server.commit(bert)
    loaded = PinnedModel.pin(NAME, "--x").load_model("AutoModel")
    torch.testing.assert_close(loaded.state_dict(), model.state_dict())


@pytest.mark.parametrize("status", [429, 503, 520])
def test_a_passing_failure_of_the_hub_is_retried(server, bert, status, monkeypatch):
    monkeypatch.setattr(downloads.time, "sleep", lambda seconds: None)
    server.commit(bert)
    server.failures = {("HEAD", "tokenizer.json"): status, ("GET", "model.safetensors"): status}
    folder = hub.pretrained_folder(NAME, "--x")
    assert not server.failures
    assert {path.name for path in folder.iterdir()} == {path.name for path in bert.iterdir()}


def test_a_gated_models_error_names_the_token(server):
    server.is_gated = True
    with pytest.raises(VqaError, match="HF_TOKEN"):
        hub.pretrained_folder(NAME, "--x")
    with pytest.raises(VqaError, match="HF_TOKEN"):
        hub.pretrained_file(NAME, "model.safetensors", "--x")

"""Backbones from the hub, and the `best` presets, with tiny models in place of the real ones."""

import json
import shutil
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import transformers
from PIL import Image
from safetensors.torch import load_file
from transformers.models.clip.modeling_clip import CLIPMLP

import vqa
from tests import helpers, tiny_models
from tests.helpers import predictions
from tests.reference import scga_best as literal
from vqa.extract.extractors.grids import GridExtractor
from vqa.extract.networks.hub_backbone import HubBackbone
from vqa.extract.networks.packed import pack
from vqa.extract.recipes import RecipeOptions
from vqa.media import frames
from vqa.model.scga.lookup import Mentions, WordFrameSimilarity, WordLookup
from vqa.pretrained import models as pretrained
from vqa.stores.runs.folders import RunFolder
from vqa.tasks.frozen import FrozenTexts
from vqa.tasks.scga.mentions import WordEmbedder
from vqa.tasks.table import TASKS
from vqa.train.loop import TrainingLoop
from vqa.workflows.request import TrainingRequest
from vqa.workflows.training import TrainingJob

pytestmark = pytest.mark.usefixtures("no_java")
SMALL = {"width": 32, "hidden": 32, "feature_dropout": 0, "precision": "fp32", "batch_size": 16}


@pytest.fixture(scope="module")
def hub(tmp_path_factory):
    """Painted videos in a store of a tiny SigLIP's features."""
    folder, videos = tmp_path_factory.mktemp("hub"), helpers.toy_videos()
    for name, (_, colours) in videos.items():
        helpers.painted(folder / f"videos/{name}.mp4", *colours)
    files = helpers.write_toy_annotations(folder / "files", videos)
    models = {
        name: str(getattr(tiny_models, name)(folder / name)) for name in ("siglip", "bert", "t5")
    }
    how = {"backbone": models["siglip"], "grid_frames": 2, "grid_cells": 2, "workers": 1}
    vqa.extract_features(folder / "videos", files, folder / "store", name="siglip", **how)
    tiny = {
        "dsr": SMALL | {"question_encoder": models["bert"], "learning_rate": 4e-3, "epochs": 20},
        "scga": SMALL | {"language_model": models["t5"], "language_rate": 1, "epochs": 25},
    }
    tiny["dsr"] |= {"dropout": 0.0}
    tiny["scga"] |= {"learning_rate": 1e-2, "max_length": 6}

    def train(model, run, dataset=None, store=folder / "store", blind=False, init=None, **more):
        dataset = dataset or {"dsr": "open", "scga": "avsd"}[model]
        how = {"dataset": dataset, "blind": blind, "init": init, "settings": tiny[model] | more}
        return vqa.train_model(model, store, run=run, preset="best", **how)

    return SimpleNamespace(folder=folder, store=folder / "store", tiny=tiny, train=train, **models)


@torch.no_grad()
@pytest.mark.parametrize("kind", ["siglip", "clip", "dinov2"])
def test_features_equal_the_librarys_own(kind, tmp_path):
    folder = getattr(tiny_models, kind)(tmp_path / kind)
    pixels = (
        np.random.default_rng(0)
        .integers(0, 255, (3, 12, 16, 3), np.uint8)
        .repeat(4, 1)
        .repeat(4, 2)
    )
    model = transformers.AutoModel.from_pretrained(folder)
    processor = transformers.AutoImageProcessor.from_pretrained(folder)
    uncropped = {"size": {"height": 32, "width": 32}, "do_center_crop": False}
    images = processor(images=list(map(Image.fromarray, pixels)), return_tensors="pt", **uncropped)
    theirs = getattr(model, "get_image_features", model)(**images)
    patches = theirs.last_hidden_state[:, -16:].unflatten(1, (4, 4))

    def ours(cells, precision="fp32"):
        spec = GridExtractor().resolve(RecipeOptions(backbone=str(folder), grid_cells=cells), None)
        assert spec.recipe.text_tower == (kind != "dinov2")
        found = HubBackbone(spec.recipe, spec.weights, torch.device("cpu"), precision)([pixels])[0]
        return [torch.tensor(found[part]).float() for part in ("features", "pooled")]

    close = {"atol": 2e-3, "rtol": 2e-3}  # float16's rounding
    torch.testing.assert_close(ours(4), [patches, theirs.pooler_output], **close)
    torch.testing.assert_close(ours(2)[0][:, 0, 1], patches[:, :2, 2:].mean((1, 2)), **close)
    assert torch.cosine_similarity(ours(4, "bf16")[0].flatten(), patches.flatten(), 0) > 0.999


@torch.inference_mode()
def test_pooling_by_attention_does_not_copy_its_weights_for_each_patch():
    pooling = torch.nn.MultiheadAttention(64, 2, batch_first=True).eval()
    probe, patches = torch.randn(2, 1, 64), torch.randn(2, 50, 64)
    expected = pooling(probe, patches, patches)[0]
    pack(pooling, torch.bfloat16)
    with torch.profiler.profile(record_shapes=True) as profile, torch.autocast("cpu"):
        found = pooling(probe, patches, patches)[0]
    torch.testing.assert_close(found.float(), expected, atol=0.02, rtol=0)
    shapes = [shape for event in profile.events() for shape in event.input_shapes]
    assert [50, 2, 64] in shapes and not any(shape[:2] == [50, 64] for shape in shapes)


@torch.inference_mode()
def test_packing_leaves_the_output_of_clips_feed_forward_block_the_same():
    block = CLIPMLP(transformers.CLIPVisionConfig(hidden_size=48, intermediate_size=96))
    inputs = 3 * torch.randn(5, 48)
    expected = block(inputs)
    pack(block, torch.float32)
    assert isinstance(block.activation_fn, torch.nn.SiLU)
    torch.testing.assert_close(block(inputs), expected)


@pytest.mark.slow
def test_a_folder_that_lacks_weights_is_refused_and_none_is_made_up(cli, hub, in_process):
    folder = shutil.copytree(hub.siglip, Path("part"))
    config = json.loads((folder / "config.json").read_text())
    config["vision_config"]["num_hidden_layers"] = 2
    helpers.write_json(folder / "config.json", config)
    command = (
        "extract",
        "--videos",
        hub.folder / "videos/000.mp4",
        "--name",
        "x",
        "--backbone",
        "./part",
    )
    assert "of its model's weights" in cli(*command, code=1).text
    (folder / "model.safetensors").rename(folder / "pytorch_model.bin")
    assert "cannot load" in cli(*command, code=1).text


def test_no_kernel_is_downloaded_from_the_hub(hub):
    assert not pretrained.load_model("AutoModelForSeq2SeqLM", Path(hub.t5), "").use_kernels


def test_one_decode_serves_several_named_sets(cli, hub, in_process, monkeypatch):
    decodes, real = [], frames.decode_each
    monkeypatch.setattr(frames, "decode_each", lambda *how: decodes.append(how[0]) or real(*how))
    helpers.painted("videos/a.mp4", "red", "blue")
    other = tiny_models.dinov2(Path("dino").absolute())
    names = "--name", "one", "--backbone", hub.siglip, "--name", "Two", "--backbone", other
    cli("extract", "--videos", "videos", "--grid-frames", 2, *names)
    store = vqa.open_store()
    assert len(decodes) == 1 and store.features() == {"one": "grids", "two": "grids"}
    assert store.read("a", "one").pooled.shape == (2, 16)
    assert "1 already done" in cli("extract", "--videos", "videos", "--features", "one,two").text
    assert (
        "backbone was siglip"
        in cli("extract", "--videos", "videos", "--name", "one", "--backbone", other, code=1).text
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "dataset"), [("dsr", "open"), ("dsr", "choice"), ("scga", "avsd")]
)
def test_it_learns_from_the_video_and_asks_as_it_predicts(hub, model, dataset):
    run = RunFolder(hub.train(model, "run", dataset))
    (scores,), key = run.results().splits, "accuracy" if model == "dsr" else "exact_match"
    assert scores.metrics[key] > 0.9 > 0.75 > scores.controls["swapped_video"][key]
    assert vqa.predict("run")[0]["metrics"] == scores.metrics
    loaded = vqa.load_run("run")
    for one in list(run.lines(run.examples_file("test")))[:4]:
        given = {key: one[key] for key in ("options", "history") if key in one}
        asking = hub.folder / f"videos/{one['video']}.mp4", one["question"]
        said = one["options"][one["prediction"]] if dataset == "choice" else one["prediction"]
        assert loaded.ask(*asking, **given).text == said
    assert loaded.ask(*asking, **given, explain="why.png").text == said
    assert np.asarray(Image.open("why.png").convert("RGB")).std() > 20
    child = hub.train(model, "child", dataset, init="run", max_steps=1, learning_rate=1e-9)
    assert predictions(child) == predictions("run")


@pytest.mark.slow
def test_new_videos_are_extracted_by_the_runs_recipe(cli, hub, in_process):
    run = hub.train("dsr", "run", epochs=4)
    Path("new").mkdir()
    for name in ("030", "031"):
        shutil.copy(hub.folder / f"videos/{name}.mp4", f"new/x{name}.mp4")
    helpers.write_sheet("ask.csv", "video,question\nx030,What came first?\nx031,What came first?")
    cli("predict", run, "--videos", "new", "--annotations", "ask.csv", "--out", "out")
    assert predictions("out") == {f"x{n}-0": predictions(run)[f"{n}-0"] for n in ("030", "031")}
    assert vqa.open_store().features() == {"siglip": "grids"}


def test_an_answer_that_training_never_had_is_a_candidate(hub):
    hub.train("dsr", "run", epochs=1, answers=["amber", "Red"])
    chances = (
        vqa.load_run("run").ask(hub.folder / "videos/000.mp4", "What came first?").probabilities
    )
    assert sorted(chances) == ["amber", "blue", "green", "red"] and chances["amber"] > 0


def built(hub, model, dataset="", blind=False, **more):
    how = {"overrides": hub.tiny[model] | more, "preset": "best", "dataset": dataset}
    job = TrainingJob(TrainingRequest(model=model, store=hub.store, blind=blind, **how))
    return list(job.train), *job.build()


@torch.no_grad()
def test_other_questions_options_change_no_score(hub):
    records, task, network, videos = built(hub, "dsr", "choice")
    stranger = replace(records[-1], options=("amber", "cat", "what", "came", "first"))
    batches = (task.batch([records[0], *more], videos) for more in ([], [stranger]))
    alone, among = (task.logits(task.forward(network.eval(), one), one)[0] for one in batches)
    torch.testing.assert_close(among[: len(alone)], alone)


def test_a_word_learns_to_be_found_in_the_graph_within_a_few_steps():
    torch.manual_seed(0)
    lookup, things = WordLookup(6, 16, ["No", "maybe", "Yes"]), torch.randn(4, 16)
    cases = [(asked, absent) for asked in range(4) for absent in range(4)]
    ids = torch.tensor([[4, asked, 5] for asked, _ in cases])  # between two words that say nothing
    valid = torch.tensor([[thing != absent for thing in range(4)] for _, absent in cases])
    answers = torch.tensor([0 if asked == absent else 2 for asked, absent in cases])
    inputs = ids, ids >= 0, things.expand(16, -1, -1), valid
    assert not lookup(*inputs).any()
    optimiser = torch.optim.Adam(lookup.parameters(), 1e-2)
    for _ in range(60):
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(lookup(*inputs), answers).backward()
        optimiser.step()
    assert lookup(*inputs).argmax(1).equal(answers)


def test_a_token_is_as_like_its_own_video_as_its_word_is():
    likeness, things = WordFrameSimilarity(3), torch.eye(3)
    nodes = torch.cat([torch.randn(2, 2, 5), things[torch.tensor([[0, 1], [1, 2]])]], -1)
    likeness.fit(nodes.flatten(0, 1))
    mentions = Mentions(things, torch.tensor([[0, 2, 1], [0, 2, 1]]))
    found = likeness(mentions, nodes, torch.tensor([1, 0])) > 0
    assert found.tolist() == [[False, True, True], [True, False, True]]


def test_a_split_word_is_looked_for_whole():
    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "a", "the", "bats", "##man", "?"]
    tokenizer = transformers.BertTokenizer(
        vocab={piece: i for i, piece in enumerate(pieces)}, do_lower_case=True
    )
    ids = tuple(tokenizer("The batsman?", add_special_tokens=False)["input_ids"])
    assert WordEmbedder(tokenizer, None).word_of_each_token(ids) == [
        "the",
        "batsman",
        "batsman",
        "",
    ]


def test_a_frames_node_is_its_pooled_vector(hub):
    records, task, _, videos = built(hub, "scga")
    nodes = task.batch(records[:1], videos).videos.features[0]
    assert np.array_equal(nodes, vqa.open_store(hub.store).read(records[0].clip, "siglip").pooled)


@torch.no_grad()
def test_beams_that_share_a_prompts_cache_find_the_librarys_answers(hub):
    records, task, network, videos = built(hub, "scga")
    batch = task.batch(records[:12], videos, predicting=True)
    ours = task.predict(network.eval(), batch)
    del network.language._reorder_cache
    assert task.predict(network, batch) == ours
    assert all(prediction.answer for prediction in ours)


@torch.no_grad()
def test_an_encoder_that_learns_starts_as_the_cached_one(hub):
    losses = []
    for turns in (0, 1):
        records, task, network, videos = built(hub, "scga", tune_encoder_from=turns)
        batch = task.batch(records[:20], videos)
        assert (batch.states is None) == bool(turns)
        losses.append(task.validation_sums(network.eval(), batch))
    torch.testing.assert_close(*losses, rtol=1e-3, atol=0)  # The cache is float16.


@pytest.mark.slow
def test_an_encoder_that_learned_is_kept_by_the_run_and_its_child(hub):
    parent = hub.train("scga", "parent", epochs=2, tune_encoder_from=1)
    child = hub.train("scga", "child", init=parent, max_steps=1, learning_rate=1e-9)
    name = "encoder.block.0.layer.0.SelfAttention.q.weight"
    tuned, kept = (load_file(RunFolder(run).weights_file) for run in (parent, child))
    start = load_file(Path(hub.t5, "model.safetensors"))[name]
    assert not torch.allclose(tuned[f"language.{name}"], start)
    torch.testing.assert_close(kept[f"language.{name}"], tuned[f"language.{name}"])
    assert predictions(child) == predictions(parent)


@pytest.mark.slow
def test_the_language_model_is_its_blind_twins_and_the_report_pairs_their_reply_losses(cli, hub):
    runs = [hub.train("scga", name, blind=name == "blind", epochs=1) for name in ("run", "blind")]
    seeing, blind = (load_file(RunFolder(run).weights_file) for run in runs)
    torch.testing.assert_close({name: seeing[name] for name in blind}, blind, rtol=0, atol=0)
    (row,) = json.loads(cli("report", "run", "--json").out)
    for control in ("swapped_video", "blind"):
        test = row["reply_loss_against"][control]
        difference = row["metrics"]["reply_loss"] - row["controls"][control]["reply_loss"]
        assert test["difference"] == pytest.approx(difference, abs=1e-9)
        assert test["interval"][0] <= test["difference"] <= test["interval"][1]
    assert "Reply loss" in cli("report", "run").text


@torch.no_grad()
def test_reply_loss_and_generation_use_the_logits_of_the_literal_model(hub):
    records, task, network, videos = built(hub, "scga", beam=1)
    helpers.jostled(network.bridge).prior_weight.fill_(0.5)
    batch = task.batch(records[:14], videos, predicting=True)
    written = [prediction.answer for prediction in task.predict(network.eval(), batch)]
    losses = task.reply_losses(network, batch)
    for record, text, loss in list(zip(records, written, losses, strict=False))[::6]:
        alone = task.batch([record], videos, predicting=True)
        target = alone.targets[0]
        logits = literal.next_token_logits(network, alone, target[:-1].tolist())
        nats = torch.nn.functional.cross_entropy(logits, target, reduction="sum")
        assert loss == (pytest.approx(float(nats), rel=1e-4), len(target))
        greedy, end = [], task.tokenizer.eos_token_id
        while len(greedy) < 6 and end not in greedy:
            ranked = literal.next_token_logits(network, alone, greedy)[-1].argsort(descending=True)
            greedy.append(next(token for token in ranked.tolist() if greedy or token != end))
        assert " ".join(task.tokenizer.decode(greedy, skip_special_tokens=True).split()) == text


def test_repeated_turns_do_not_count_as_much_text(hub):
    distinct = 3 + 2  # Each topic's first turn, and a yes and a no.
    for least, tuned in ((distinct, True), (distinct + 1, False)):
        assert built(hub, "scga", tune_encoder_from=least)[1].vocabulary.own_encoder == tuned


def test_features_without_a_text_tower_are_taken_and_noted(hub, toy):
    run = RunFolder(hub.train("dsr", "run", store=toy.store, epochs=1))
    assert any("no text tower" in note for note in run.manifest().notes)


@pytest.mark.slow
def test_a_video_that_does_not_help_is_not_listened_to(hub, monkeypatch):
    kind = TASKS["scga"].choose_task_class(TASKS["scga"].settings("best"))
    real = kind.validation_result

    def worse_with_the_video(task, sums):
        return real(task, [*sums[:2], *(2 * sums[1] for _ in sums[2:])])

    monkeypatch.setattr(kind, "validation_result", worse_with_the_video)
    results = RunFolder(hub.train("scga", "run", epochs=8)).results()
    assert "did not help" in results.notes[0]
    swapped, metrics = results.splits[0].controls["swapped_video"], results.splits[0].metrics
    assert "reply_loss" in swapped and swapped == {name: metrics[name] for name in swapped}


@pytest.mark.slow
@pytest.mark.parametrize("model", ["dsr", "scga"])
def test_it_resumes_exactly_and_encodes_no_text_twice(hub, model, monkeypatch):
    hub.train(model, "whole", epochs=2)
    real = TrainingLoop._step

    def step(loop, *arguments):
        if loop.position.step == 3:
            raise KeyboardInterrupt
        real(loop, *arguments)

    monkeypatch.setattr(FrozenTexts, "_encode", lambda *_: pytest.fail("it was cached"))
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(TrainingLoop, "_step", step)
        hub.train(model, "broken", epochs=2, checkpoint_minutes=0)
    hub.train(model, "broken", epochs=2)
    weights = (load_file(f"{run}/weights.safetensors") for run in ("whole", "broken"))
    torch.testing.assert_close(*weights, rtol=0, atol=0)


ROWS = [
    pytest.param(name, row, id=f"{name}-{row.name}")
    for name, spec in TASKS.items()
    if name != "vlm"  # test_vlm_shortcuts.py checks each of its gradients.
    for row in spec.rows
    if row.preset or row.name in ("full", "blind", "local-only", "mcr")
]


@pytest.mark.slow
@pytest.mark.parametrize(("model", "row"), ROWS)
def test_every_row_trains_every_parameter_that_it_builds(hub, model, row):
    dataset = "open" * (model == "dsr")
    records, task, network, videos = built(hub, model, dataset, row.blind, **row.settings)
    task.loss(network, task.batch(records[:12], videos))["loss"].backward()
    assert [n for n, p in network.named_parameters() if p.requires_grad and p.grad is None] == []


def test_changed_pretrained_weights_are_refused(hub):
    folder = shutil.copytree(hub.t5, Path("t5").absolute())
    hub.train("scga", "run", language_model=str(folder), max_steps=1, blind=True)
    helpers.flip_a_bit(folder / "model.safetensors")
    with pytest.raises(vqa.VqaError, match="not those that this run was made with"):
        vqa.load_run("run")

"""`vqa train dsr --features frames`, with a tiny backbone."""

import copy
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import vqa
from tests import frame_stores, helpers
from vqa.extract.extractors.grids import TimmRecipe
from vqa.extract.networks.timm_backbone import TimmBackbone
from vqa.model.backbones.pixels import resize
from vqa.model.backbones.trainable import TrainableBackbone
from vqa.model.dsr.config import DsrConfig
from vqa.runtime.weights import read_weights
from vqa.stores import migrations
from vqa.stores.features.speech import Line, Speech
from vqa.stores.features.store import Store
from vqa.stores.runs.earlier_settings import DSR_BEFORE_FORMAT_5
from vqa.stores.runs.folders import RunFolder
from vqa.tasks.dsr.backbone import build_backbone, find_initial_weights
from vqa.tasks.dsr.spec import SPEC
from vqa.train.loop import TrainingLoop

pytestmark = pytest.mark.slow
BEST = {"question_encoder": "", "answer_embeddings": False, "similarity": False}


@pytest.fixture(scope="module")
def frames(tmp_path_factory):
    """A store with the frames and the grids of two-colour videos, and ways to train on it."""
    folder = tmp_path_factory.mktemp("frames")
    videos = helpers.toy_videos(14, 4)
    weights = frame_stores.write_backbone(folder / "backbone.safetensors")
    pixels = {name: frame_stores.colour_frames(name, pair) for name, (_, pair) in videos.items()}
    store = frame_stores.write_store(folder / "store", pixels, weights).path
    questions = helpers.write_toy_annotations(folder / "files", videos) / "open.csv"
    vqa.extract_features(annotations=questions, store=store, parser="none")
    tiny = helpers.TINY["dsr"] | {
        "precision": "fp32",
        "epochs": 2,
        "feature_dropout": 0.1,
        "bert": str(helpers.write_tokenizer(folder / "bert")),
        "backbone": frame_stores.BACKBONE,
        "backbone_weights": str(weights),
        "backbone_size": frame_stores.SIZE,
    }

    def train(run, *, features="frames", preset="small", init=None, store=store, **more):
        settings = tiny | (BEST if preset == "best" else {}) | more
        path = vqa.train_model(
            "dsr",
            store,
            run=run,
            preset=preset,
            features=features.split(","),
            init=init,
            settings=settings,
        )
        return RunFolder(path)

    def command(name, run, features="frames", **more):
        arguments = [name, "dsr", "--store", store, "--run", run, "--features", features]
        return [*arguments, "--preset", "small", *helpers.flags(tiny | more)]

    return SimpleNamespace(folder=folder, weights=weights, train=train, command=command)


@pytest.fixture(scope="module")
def trained(frames):
    return frames.train(frames.folder / "trained")


def logged(run, key):
    return [line[key] for line in run.lines(run.log_file) if key in line]


def assert_same_weights(first, second):
    weights = read_weights(first.weights_file), read_weights(second.weights_file)
    torch.testing.assert_close(*weights, rtol=0, atol=0)


@pytest.mark.parametrize("preset", ["small", "best"])
def test_a_frozen_backbone_agrees_with_stored_grids(frames, preset):
    settings = {"preset": preset, "frozen_stages": "all", "epochs": 4, "log_every": 1}
    on_frames = frames.train("frames", **settings)
    on_grids = frames.train("grids", features="grids", **settings)
    for key in ("loss", "val_loss"):
        assert logged(on_frames, key) == pytest.approx(logged(on_grids, key), abs=0.03)


def test_resnet50_computes_the_extractors_grids_from_the_same_pixels():
    config = DsrConfig(backbone_size=64)
    weights = find_initial_weights(config, parent=None)
    backbone = build_backbone(weights.info.name, config, weights).train()
    pixels = frame_stores.colour_frames("0", ["red", "blue"])
    extractor = TimmBackbone(TimmRecipe(size=64), weights.path, torch.device("cpu"), "fp32")
    (stored,) = extractor([pixels])
    grids = backbone(resize(torch.from_numpy(pixels).permute(0, 3, 1, 2), (64, 64)).byte())
    torch.testing.assert_close(grids.half(), torch.tensor(stored["features"]), rtol=2e-3, atol=1e-3)
    assert weights.info.source.startswith("timm/resnet50.a1_in1k@")


def test_a_trained_backbone_learns_what_its_frozen_features_lack(frames):
    """The answer is in the blue channel alone, for which the backbone starts with no weights."""
    weights = frame_stores.write_backbone("blind.safetensors", ignores_blue=True).absolute()
    generator = np.random.default_rng(0)
    pixels, rows = {}, [("video", "split", "question", "answer")]
    for pair, split in enumerate(["train"] * 12 + ["val"] * 4 + ["test"] * 8):
        red_and_green = generator.integers(80, 170, 2)
        for answer, blue in (("red", 40), ("blue", 210)):
            pixels[f"{pair}{answer}"] = np.full((2, 48, 64, 3), [*red_and_green, blue], np.uint8)
            rows.append((f"{pair}{answer}", split, "What came first?", answer))
    store = frame_stores.write_store("store", pixels, weights).path
    sheet = helpers.write_csv(Path("planted.csv"), rows)
    vqa.extract_features(annotations=sheet, store=store, parser="none")

    def accuracy(frozen_stages):
        run = frames.train(
            f"frozen-{frozen_stages}",
            store=store,
            backbone_weights=str(weights),
            frozen_stages=frozen_stages,
            backbone_learning_rate=1e-3,
            batch_size=8,
            epochs=12,
            controls=False,
        )
        return run.results().splits[0].metrics["accuracy"]

    assert accuracy("all") < 0.7
    assert accuracy(0) > 0.9


def test_only_the_later_stages_change_and_at_their_own_rate(frames, trained):
    before, after = load_file(frames.weights), read_weights(trained.weights_file)
    changes = {
        name: (after[f"backbone.network.model.{name}"] - tensor).abs().max()
        for name, tensor in before.items()
        if not name.startswith("fc.")
    }
    changed = {name for name, change in changes.items() if change}
    assert {name.split(".")[0] for name in changed} == {"layer2", "layer3", "layer4"}
    assert all(before[name].ndim == 4 for name in changed)  # Convolutions, and no batch norm.
    assert max(changes.values()) < 2 * trained.training().steps * 5e-5


def test_the_backbone_sees_each_video_of_a_step_once(frames, monkeypatch):
    real_forward, frame_counts = TrainableBackbone.forward, []

    def forward(backbone, pixels):
        if torch.is_grad_enabled():
            frame_counts.append(len(pixels))
        return real_forward(backbone, pixels)

    monkeypatch.setattr(TrainableBackbone, "forward", forward)
    run = frames.train("run", epochs=1, controls=False)
    assert len(frame_counts) == run.training().steps
    # Each video has two questions and two frames.
    assert sum(frame_counts) == run.manifest().training_records


@pytest.mark.parametrize("shortage", ["foreseen", "an error"])
def test_short_memory_recomputes_activations_for_the_same_weights(
    frames, trained, monkeypatch, capsys, shortage
):
    real_forward, limits = TrainableBackbone.forward, []

    def forward(backbone, pixels):
        if torch.is_grad_enabled():
            if backbone.max_kept_frames:
                raise torch.OutOfMemoryError
            limits.append(backbone.max_kept_frames)
        return real_forward(backbone, pixels)

    monkeypatch.setattr(TrainableBackbone, "forward", forward)
    if shortage == "foreseen":
        monkeypatch.setenv("SLURM_MEM_PER_NODE", "100")
    assert_same_weights(frames.train("run", controls=False), trained)
    assert set(limits) == {0}
    assert ("did not fit in memory" in capsys.readouterr().err) == (shortage == "an error")


def test_a_killed_run_resumes_to_the_same_weights_without_the_pretrained_file(
    frames, trained, monkeypatch
):
    weights = shutil.copy(frames.weights, Path("copy.safetensors").absolute())
    settings = {"backbone_weights": str(weights), "checkpoint_minutes": 0, "controls": False}
    real_step = TrainingLoop._step

    def step(loop, *arguments):
        if loop.position.step == 1:
            raise KeyboardInterrupt
        real_step(loop, *arguments)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(TrainingLoop, "_step", step)
        frames.train("run", **settings)
    Path(weights).unlink()
    assert_same_weights(frames.train("run", **settings), trained)
    assert frames.train("child", init="run", epochs=1, **settings).finished


def test_two_processes_take_the_steps_of_one(frames):
    exact = {"dropout": 0, "feature_dropout": 0, "exploration": "false", "controls": "false"}
    job = helpers.start(*frames.command("train", "two", **exact), "--devices", 2)
    output, _ = job.communicate(timeout=180)
    assert job.returncode == 0, output
    one, two = frames.train("one", **exact), RunFolder("two")
    assert two.training().processes == 2
    assert logged(two, "val_loss") == pytest.approx(logged(one, "val_loss"), abs=1e-3)


def test_init_keeps_what_was_learned_from_the_same_backbone_only(cli, frames, trained):
    frames.train("grids", features="grids", epochs=1, controls=False)
    short = {"max_steps": 1, "controls": "false"}
    said = cli(*frames.command("train", "a", **short), "--init", "grids").text
    assert "starts from its pretrained weights" in said and "Not carried over" not in said
    said = cli(*frames.command("train", "b", **short), "--init", trained.path).text
    assert "pretrained weights" not in said and "Not carried over" not in said

    other = frame_stores.write_backbone("other.safetensors", ignores_blue=True)
    command = frames.command("train", "c", backbone_weights=other, **short)
    said = cli(*command, "--init", trained.path).text
    assert "trained on other features" in said and "starts from its pretrained weights" in said
    stem = read_weights(RunFolder("c").weights_file)["backbone.network.model.conv1.0.weight"]
    assert not stem[:, 2].any()


def test_a_run_predicts_answers_explains_and_reports(cli, frames, trained):
    assert {"swapped_video", "shuffled_frames"} <= set(trained.results().splits[0].controls)
    cli("predict", trained.path, "--out", "again")
    assert helpers.predictions("again") == helpers.predictions(trained.path)

    video = helpers.painted("new.mp4", "red", "blue")
    answer = vqa.load_run(trained.path).ask(video, "What came first?", explain="why.png")
    assert answer.text in helpers.COLOURS and Path("why.png").stat().st_size

    report = cli("report", trained.path).text
    assert "2 of 5 stages frozen" in report and "backbone.safetensors (weights" in report
    assert str(frames.folder) not in (trained.path / "backbone.json").read_text()


def test_a_dry_run_and_a_blind_run(cli, frames):
    assert "s a step" in cli(*frames.command("train", "dry"), "--dry-run").text
    assert not Path("dry").exists()
    cli(*frames.command("train", "blind", epochs=1), "--blind")
    assert not any("backbone" in name for name in read_weights(RunFolder("blind").weights_file))


def test_a_transformer_trains_at_another_size_with_pooled_grids(frames):
    weights = frame_stores.write_backbone("vit.safetensors", "test_vit")
    settings = {"backbone": "test_vit", "backbone_weights": str(weights), "backbone_cells": 2}
    run = frames.train("run", epochs=1, controls=False, **settings)
    assert len(read_weights(run.weights_file)["visual.encoder.row"]) == 2


@pytest.mark.parametrize(
    ("features", "settings", "message"),
    [
        ("frames,grids", {}, "cannot be joined"),
        ("frames", {"backbone": "resnet5000"}, "timm has no model resnet5000"),
        ("frames", {"backbone": "test_convnext"}, "does not fit test_convnext"),
        ("frames", {"backbone_weights": "./none.safetensors"}, "does not exist"),
        ("frames", {"frozen_stages": -1}, "frozen_stages must be at least 0"),
    ],
)
def test_what_cannot_work_is_refused_before_a_run_is_written(
    cli, frames, features, settings, message
):
    assert message in cli(*frames.command("train", "run", features, **settings), code=1).text
    assert not Path("run").exists()


def test_best_reads_speech_beside_the_frames(frames):
    store = Store(shutil.copytree(frames.folder / "store", "store"))
    store.ensure_set("speech", {"planted": "speech"}, "speech")
    for video in store.videos("frames"):
        speech = Speech.from_lines([Line(0.1, 0.9, "red came first")])
        store.write("speech", video, speech, frame_stores.provenance(video))
    run = frames.train("run", preset="best", features="frames,speech", store=store.path)
    assert {"swapped_frames", "swapped_speech"} <= set(run.results().splits[0].controls)
    assert any(name.startswith("speech.") for name in read_weights(run.weights_file))


def test_fetch_gets_the_backbone_that_the_settings_name(frames):
    settings = SPEC.settings("small", {"backbone_weights": str(frames.weights)})
    assert SPEC.downloads(settings)[str(frames.weights)]() == frames.weights
    assert "timm/resnet18.a1_in1k" in SPEC.downloads(
        SPEC.settings("small", {"backbone": "resnet18"})
    )


def test_an_older_run_has_the_settings_of_a_new_seed():
    settings = SPEC.settings("small").model_dump(mode="json")
    older = copy.deepcopy(settings)
    for key in DSR_BEFORE_FORMAT_5:
        del older["model"][key]
    manifest = {"vqa_run_version": 4, "model": "dsr", "settings": older}
    assert migrations.upgrade_manifest(manifest)["settings"] == settings


@pytest.mark.cuda
@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_a_gpu_trains_the_backbone_in_mixed_precision(frames, precision):
    run = frames.train("run", precision=precision, epochs=30)
    assert run.training().device == "cuda"
    assert logged(run, "val_loss")[-1] < logged(run, "val_loss")[0] / 2

"""Vision-language models through the commands, with tiny random models."""

import io
import json
import os
import shutil
from pathlib import Path
from types import SimpleNamespace

import peft
import pytest
import torch
import transformers
from safetensors.torch import load_file

import vqa
from tests import helpers, tiny_models, tiny_vlms
from vqa.evaluate.journal import Journal
from vqa.evaluate.loading import TrainedRun
from vqa.stores.runs.folders import RunFolder
from vqa.train.loop import TrainingLoop

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("no_java")]
QUICK = {"eval_precision": "fp32", "precision": "fp32", "max_length": 3, "prompt": "{question}"}


class Killed(BaseException):
    pass


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    """A small store of frames with three data sets, and two models of different families."""
    folder = tmp_path_factory.mktemp("vlm")
    videos = helpers.toy_videos(train=12, test=4)
    store = tiny_vlms.write_toy_frames(folder / "store", videos).path
    files = helpers.write_toy_annotations(folder / "files", videos)
    vqa.extract_features(annotations=files, store=store, parser="none")
    smolvlm, qwen = tiny_vlms.smolvlm(folder / "smol"), tiny_vlms.qwen3_vl(folder / "qwen")

    def score(out, dataset="open", model=smolvlm, settings=None, **more):
        settings = QUICK | (settings or {})
        vqa.predict(vlm=model, store=store, dataset=dataset, out=out, settings=settings, **more)
        return RunFolder(out)

    def tune(run, dataset="open", model=qwen, init=None, **more):
        settings = QUICK | {"name": str(model), "rank": 4, "batch_size": 4} | more
        options = {"dataset": dataset, "run": run, "settings": settings, "init": init}
        return RunFolder(vqa.train_model("vlm", store, **options))

    return SimpleNamespace(store=store, smolvlm=smolvlm, qwen=qwen, score=score, tune=tune)


def examples(run, split="test"):
    return list(run.lines(run.examples_file(split)))


def test_a_zero_shot_run_is_an_ordinary_run_with_its_raw_replies(world, cli):
    run = world.score("runs/zero")
    world.score("runs/blind", blind=True)
    (scores,) = run.results().splits
    assert {"swapped_video", "shuffled_frames"} <= set(scores.controls)
    assert "unparsed" in scores.metrics
    assert all("reply" in line and 0 < line["confidence"] <= 1 for line in examples(run))
    manifest = run.manifest()
    assert manifest.settings["model"]["prompt"] == "{question}"
    assert manifest.facts["vlm"].startswith("smol (weights ")
    assert not load_file(run.weights_file)
    assert "smol (weights" in cli("report", "--html", "page.html").text
    world.score("runs/qwen", model=world.qwen)
    models = cli("report", "runs/zero", "runs/qwen").text.partition("pretrained files")[2]
    assert "qwen (weights" in models and "not recorded" not in models
    assert examples(world.score("runs/val", split="validation"), "val")
    refusal = cli("train", "vlm", "--store", world.store, "--init", run.path, code=1)
    assert "nothing would be trained" in refusal.text


def test_options_and_dialogues_are_answered(world):
    assert all(line["options"] and "reply" in line for line in examples(world.score("a", "choice")))
    (scores,) = world.score("b", "avsd", model=world.qwen).results().splits
    assert scores.metrics["reply_loss"] != scores.controls["swapped_video"]["reply_loss"]


def test_a_killed_prediction_resumes(world, monkeypatch, capsys):
    whole = examples(world.score("whole"))
    real_write = Journal.write

    def write(journal, batch, predictions):
        if batch == 2:
            raise Killed
        real_write(journal, batch, predictions)

    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr(Journal, "write", write)
        world.score("broken")
    assert examples(world.score("broken")) == whole
    assert "resuming after 2 of 4" in capsys.readouterr().out


def test_tuning_learns_from_the_frames_and_peft_reads_its_adapters(world):
    run = world.tune("run", epochs=25, learning_rate=0.02, holdout=0.25, rank=8, alpha=8)
    (scores,) = run.results().splits
    assert scores.metrics["accuracy"] >= 0.75 > scores.controls["swapped_video"]["accuracy"]
    assert all("lora_" in name for name in load_file(run.weights_file))

    task, ours = TrainedRun.open(run.path).load(parser=None, device=torch.device("cpu"))
    base = transformers.AutoModelForImageTextToText.from_pretrained(world.qwen)
    inputs = task.chat.model_inputs(["What?"], tiny_vlms.painted_frames(["red", "blue"]))
    untuned = base(**inputs).logits
    theirs = peft.PeftModel.from_pretrained(base, run.path / "adapter")(**inputs).logits
    torch.testing.assert_close(ours(**inputs).logits, theirs)
    assert not torch.allclose(theirs, untuned)


def test_a_killed_tuning_resumes_to_the_same_adapters(world, monkeypatch):
    whole = world.tune("whole", "avsd", controls=False, batch_size=24)
    real_step = TrainingLoop._step

    def step(loop, *arguments):
        if loop.position.step == 2:
            raise Killed
        real_step(loop, *arguments)

    settings = {"controls": False, "batch_size": 24, "checkpoint_minutes": 0}
    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr(TrainingLoop, "_step", step)
        world.tune("broken", "avsd", **settings)
    resumed = world.tune("broken", "avsd", **settings)
    files = (run.path / "adapter/adapter_model.safetensors" for run in (whole, resumed))
    torch.testing.assert_close(*map(load_file, files), rtol=0, atol=0)
    with pytest.raises(vqa.VqaError, match="No weight of whole fits"):
        world.tune("child", "avsd", model=world.smolvlm, init="whole")


def test_two_processes_with_checkpointing_tune_as_one_does(world):
    settings = {"name": json.dumps(str(world.qwen)), "rank": 4, "batch_size": 6, "epsilon": 1e-3}
    flags = helpers.flags(QUICK | settings | {"gradient_checkpointing": "true"})
    command = ["train", "vlm", "--store", world.store, "--dataset", "open", "--run", "two", *flags]
    job = helpers.start(*command, "--devices", 2, env=os.environ | {"PATH": "/nonexistent"})
    one = world.tune("one", batch_size=6, epsilon=1e-3)
    output = job.communicate(timeout=240)[0]
    assert job.returncode == 0, output
    two = RunFolder("two")
    torch.testing.assert_close(*(load_file(run.weights_file) for run in (one, two)))
    assert [line["reply"] for line in examples(two)] == [line["reply"] for line in examples(one)]


def test_bfloat16_weights_are_tuned_through_float32_adapters(world):
    run = world.tune("run", precision="bf16", eval_precision="bf16", controls=False)
    assert {tensor.dtype for tensor in load_file(run.weights_file).values()} == {torch.float32}


def test_an_exported_run_answers_alike_and_keeps_its_adapters(world, cli):
    run = world.tune("run", controls=False, learning_rate=0.02)
    expected = vqa.load_run("run").ask("012", "What came first?")
    cli("export", "run", "--out", "public")
    shutil.rmtree(run.path)
    exported = vqa.load_run("public", store=world.store, text_model=world.qwen)
    assert exported.ask("012", "What came first?") == expected
    assert Path("public/adapter/adapter_model.safetensors").exists()
    texts = [path for path in Path("public").rglob("*.*") if path.suffix != ".safetensors"]
    assert not any(str(world.qwen.parent) in path.read_text() for path in texts)


def test_a_run_refuses_a_model_that_has_changed(world):
    model = shutil.copytree(world.smolvlm, Path("model"))
    world.score("run", model=model, blind=True)
    with (model / "chat_template.jinja").open("a") as template:
        template.write(" ")
    with pytest.raises(vqa.VqaError, match="not those that this run was made with"):
        vqa.predict("run", split="train")


def test_a_model_that_cannot_work_is_refused_before_any_video_is_read(world, cli):
    without_template = shutil.copytree(world.qwen, Path("base"))
    (without_template / "chat_template.jinja").unlink()
    remote = helpers.write_json(Path("config.json"), {"model_type": "own", "auto_map": {}}).parent
    Path("clips").mkdir()
    Path("clips/a.mp4").touch()
    for model, cause in [
        (tiny_models.bert(Path("bert")), "not an image-text-to-text model"),
        (remote.absolute(), "code of its own"),
        (without_template, "no chat template"),
    ]:
        assert cause in cli("predict", "--vlm", model, "--videos", "clips", code=1).text
        assert cause in cli("ask", "clips/a.mp4", "What?", "--vlm", model, code=1).text
    assert not Path("features.zarr").exists() and not Path("runs").exists()


@pytest.mark.usefixtures("in_process")
def test_new_videos_are_scored_and_talked_about(world, cli, monkeypatch):
    Path("clips").mkdir()
    for name in "ab":
        helpers.clock_video(Path(f"clips/{name}.mp4"), start=ord(name))
    helpers.write_sheet(Path("test.csv"), "video,question,answer\na,What?,red\nb,Who?,blue")
    new_data = ["--videos", "clips", "--annotations", "test.csv", "--set", "max_length=3"]
    cli("predict", "--vlm", world.qwen, *new_data)
    run = RunFolder("runs/qwen")
    asked = vqa.load_run(run.path).ask("clips/a.mp4", "What?")
    assert asked.text == examples(run)[0]["reply"]

    monkeypatch.setattr("sys.stdin", io.StringIO("What is it?\nWhat is it?\n"))
    output = cli("ask", "clips/a.mp4", "--vlm", world.qwen, "--frame-count", 2, "--json").out
    first, second = map(json.loads, output.splitlines())
    assert first["confidence"] != second["confidence"]  # The second has the first as history.


@pytest.mark.cuda
def test_a_gpu_tunes_as_the_cpu_does(world, monkeypatch):
    settings = {"epsilon": 1e-3, "learning_rate": 3e-4}  # The devices' presets have other rates.
    on_gpu = world.tune("gpu", **settings)
    monkeypatch.setenv("VQA_DEVICE", "cpu")
    weights = [load_file(run.weights_file) for run in (on_gpu, world.tune("cpu", **settings))]
    torch.testing.assert_close(*weights, rtol=1e-2, atol=1e-4)

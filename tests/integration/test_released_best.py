"""Runs of version 1 of the presets `best` still answer, resume and serve as parents."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

import vqa
from tests.formats.best import RUNS, train
from tests.helpers import predictions
from vqa.stores.runs.folders import RunFolder

pytestmark = pytest.mark.usefixtures("no_java")


@pytest.fixture(autouse=True)
def _unpacked(_fresh_start):
    shutil.unpack_archive(Path(__file__).parents[1] / "formats" / "best_v1.zip")


@pytest.mark.slow
@pytest.mark.parametrize("dataset", RUNS)
def test_they_predict_answer_and_serve_as_parents_with_unchanged_answers(dataset):
    run = RunFolder(f"runs/{dataset}")
    (again,) = vqa.predict(run.path, "store")
    # Some of these test videos are copies of training videos, which a new run must be told to keep.
    tiny = {"max_steps": 1, "learning_rate": 1e-9, "shared_videos": "keep"}
    child = vqa.train_model(RUNS[dataset], "store", init=run.path, settings=tiny)
    for folder in (Path(again["predictions"]).parents[1], child):
        assert predictions(folder) == predictions(run.path)
    assert RunFolder(child).manifest().preset_version == 1
    example = next(run.lines(run.examples_file("test")))
    given = {key: example[key] for key in ("options", "history") if key in example}
    asked = f"videos/{example['video']}.mp4", example["question"]
    answer = vqa.load_run(run.path).ask(*asked, **given, explain="why.png").text
    expected = example["prediction"]
    assert answer == (example["options"][expected] if dataset == "choice" else expected)


@pytest.mark.slow
@pytest.mark.parametrize("dataset", ["open", "avsd"])
def test_the_same_command_resumes_them_with_their_own_preset(dataset):
    resumed = RunFolder(train(dataset, f"stopped/{dataset}"))
    assert (resumed.manifest().preset_version, resumed.manifest().vqa_run_version) == (1, 5)
    assert resumed.manifest().changed == RunFolder(f"runs/{dataset}").manifest().changed
    # They were trained on another machine, whose rounding may differ.
    ours, theirs = load_file(resumed.weights_file), load_file(f"runs/{dataset}/weights.safetensors")
    distance = torch.cat([(ours[name].float() - theirs[name].float()).flatten() for name in theirs])
    assert distance.abs().mean() < 1e-3


@pytest.mark.slow
def test_another_version_of_a_preset_is_no_seed(cli):
    settings = RunFolder("runs/open").manifest().settings
    second_seed = settings["train"] | {"seed": 1}
    train("open", "runs/again", model=settings["model"], train=second_seed, shared_videos="keep")
    old, new = json.loads(cli("report", "runs/open", "runs/again", "--json").out)
    assert [row["protocol"]["preset_version"] for row in (old, new)] == [1, 2]
    assert old["seeds"]["runs"] == ["runs/open"]

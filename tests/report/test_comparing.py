"""Runs are averaged, paired and tabled only where they are alike, and say where they are not."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import vqa
from tests import helpers
from vqa.report import collect
from vqa.report.comparing import training_differences
from vqa.report.outcomes import judge_runs
from vqa.stores.features.kinds import Grids
from vqa.stores.runs.folders import RunFolder
from vqa.tasks.feature_view import FeatureView
from vqa.tasks.video_reader import VideoReader

pytestmark = pytest.mark.usefixtures("no_java")


def reported(cli, *runs):
    return json.loads(cli("report", *runs, "--json").out)


def store_sheet(name, videos, split="train", dataset="mine"):
    rows = [(video, "What came first?", helpers.COLOURS[int(video) % 3]) for video in videos]
    path = helpers.write_csv(Path(name), [("video", "question", "answer"), *rows])
    vqa.extract_features(annotations=f"{split}={path}", dataset=dataset, replace=True)


@pytest.mark.slow
def test_runs_that_lacked_other_test_videos_are_no_seeds(cli, toy, own_store):
    shutil.move(own_store / "grids/041", "aside")
    toy.train("dsr", "runs/a", store=own_store, allow_missing=True)
    shutil.move("aside", own_store / "grids/041")
    toy.train("dsr", "runs/b", store=own_store, seed=1)
    first, second = reported(cli)
    assert first["seeds"]["runs"] == ["runs/a"] and "against_first" not in second
    with pytest.raises(vqa.VqaError, match="other test videos are missing"):
        toy.train("dsr", "runs/a", store=own_store, allow_missing=True)


@pytest.mark.slow
def test_a_runs_carved_validation_split_stays_its_own(toy, own_store):
    store_sheet("a.csv", list(toy.videos)[:30])
    toy.train("dsr", "run", store=own_store, dataset="mine")
    vqa.predict("run", split="val", out="before")
    store_sheet("b.csv", list(toy.videos)[30:], "test")
    vqa.predict("run", split="val", out="after")
    assert helpers.predictions("after", "val") == helpers.predictions("before", "val")


@pytest.mark.slow
def test_a_fraction_stays_with_the_data_that_it_was_of(cli, toy, own_store):
    toy.train("dsr", "runs/parent", store=own_store, fraction=0.5)
    store_sheet("a.csv", toy.videos)
    (whole,) = vqa.predict("runs/parent", dataset="mine", out="whole")
    assert (whole["examples"], whole["protocol"]["fraction"]) == (42, 1)
    same = toy.train("dsr", "runs/same", store=own_store, init="runs/parent")
    store_sheet("c.csv", list(toy.videos)[:30], dataset="open")
    store_sheet("d.csv", list(toy.videos)[30:], "test", dataset="open")
    other = toy.train("dsr", "other", store=own_store, init="runs/parent")
    fractions = [RunFolder(run).manifest().settings["data"]["fraction"] for run in (same, other)]
    assert fractions == [0.5, 1]


@pytest.mark.slow
def test_a_blind_twin_without_the_parent_is_noted(cli, toy):
    toy.train("dsr", "runs/tuned", init=toy.train("dsr", "parent"))
    toy.train("dsr", "runs/blind", blind=True)
    (changed,) = reported(cli, "runs/tuned")[0]["against_blind"]["differences"]
    assert "init" in changed


@pytest.mark.slow
def test_an_ablation_names_rows_that_differ_in_more_than_their_own_setting(cli, toy):
    command = ["ablate", "dsr", "--store", toy.store, "--dataset", "open", "--preset", "small"]
    command += ["--seeds", 1, *helpers.flags(toy.tiny("dsr", epochs=1))]
    assert "not comparable" not in cli(*command, "--rows", "full,global-only,blind").text
    cli(*command, "--rows", "local-only", "--set", "fraction=0.5")
    said = cli(*command, "--rows", "full,local-only", "--dry-run").text
    assert "local-only is not comparable with full" in said


@pytest.mark.slow
def test_copies_of_training_videos_are_shown_if_kept(cli, toy):
    Path("arrays").mkdir()
    for name in range(12):
        np.save(f"arrays/{name}.npy", np.random.default_rng(name % 10).random((2, 4)))
    vqa.import_features("arrays", "x")
    for split, videos in (("train", range(8)), ("val", (8, 9)), ("test", (10, 11))):
        store_sheet(f"{split}.csv", videos, split)
    toy.train("dsr", "run", store="features.zarr", dataset="mine", shared_videos="keep")
    assert "2 kept" in cli("report", "run").out


def test_shuffled_frames_do_not_keep_their_times():
    stored = Grids(np.arange(8.0).reshape(8, 1, 1, 1), np.arange(8.0))
    view = FeatureView({"grids": "grids"}, {}, stored.features.shape)
    seen = VideoReader(view, lambda name, clip: stored).shuffled()("a")
    assert seen.seconds.tolist() == list(range(8)) != seen.features.ravel().tolist()


def test_shuffling_reverses_every_clip_of_two_frames():
    stored = Grids(np.arange(2.0).reshape(2, 1, 1, 1), np.arange(2.0))
    view = FeatureView({"grids": "grids"}, {}, stored.features.shape)
    videos = VideoReader(view, lambda name, clip: stored).shuffled()
    assert {tuple(videos(f"v{n}").features.ravel()) for n in range(20)} == {(1, 0)}


def test_one_rule_says_what_is_right_for_all_dialogue_runs(cli):
    def dialogs(answers):
        turns = ([{"question": "what ?", "answer": answer}] for answer in answers)
        return {"dialogs": [{"image_id": f"v{n}", "dialog": own} for n, own in enumerate(turns)]}

    gold = [
        f"{colour} {thing} by {thing}s" for colour in ("red", "blue") for thing in ("cup", "box")
    ]
    helpers.write_json(Path("test.json"), dialogs(gold))
    for name, said in (("exact", gold[:2] + ["no"] * 2), ("near", [f"{one} too" for one in gold])):
        given = helpers.write_json(Path("p.json"), dialogs(said))
        cli("score", given, "--references", "test.json", "--save", f"runs/{name}")
    group = collect.collect(collect.finished_runs([]))
    assert judge_runs(group).right.sum(1).tolist() == [2, 0]


def test_a_setting_that_an_old_blind_run_never_had_is_not_a_difference(toy_runs):
    run, blind = collect.collect(collect.finished_runs([toy_runs / "dsr", toy_runs / "dsr-blind"]))
    del blind.settings["model"]["width"]
    assert training_differences(run, blind) == ["train.epochs was 30, now 2"]

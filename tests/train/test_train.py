import json
import os
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file

import vqa
from tests.helpers import COLOURS, predictions, start, wait_until, write_csv, write_json
from vqa.datasets.records import Dialogue, Question
from vqa.evaluate.loading import TrainedRun
from vqa.evaluate.priors import Priors
from vqa.runtime import feed
from vqa.runtime.inputs import RunInputs
from vqa.stores import tensor_files
from vqa.stores.features.store import Store
from vqa.stores.runs.folders import RunFolder
from vqa.tasks import settings
from vqa.tasks.table import TASKS
from vqa.train import splits
from vqa.train.loop import TrainingLoop
from vqa.train.optimisation import learning_rate

MODELS = ["dsr", "scga"]
pytestmark = pytest.mark.usefixtures("no_java")


def scores(run, index=0):
    return RunFolder(run).results().splits[index].model_dump()


def assert_same_run(one, other):
    torch.testing.assert_close(
        *(load_file(Path(run, "weights.safetensors")) for run in (one, other)), rtol=0, atol=0
    )
    assert scores(one)["by_video"] == scores(other)["by_video"]


@given(st.lists(st.integers(0, 6), min_size=1, max_size=60), st.integers(1, 5), st.integers(1, 9))
def test_an_epoch_has_every_row_once_in_groups_of_one_video(videos, group, batch):
    videos = np.array(videos)
    groups = [
        rows
        for step in feed.epoch_steps(videos, len(videos), group, batch, 2, [0])
        for rows in step
    ]
    assert sorted(np.concatenate(groups)) == list(range(len(videos)))
    assert all(len(rows) <= group and len(set(videos[rows])) == 1 for rows in groups)


def test_settings_come_from_preset_then_file_then_flags(tmp_path):
    (tmp_path / "c.toml").write_text("[train]\nepochs = 3\nseed = 4\n")
    chosen = TASKS["dsr"].settings(
        "paper",
        settings.read_toml(tmp_path / "c.toml"),
        settings.parse_assignments(["epochs=5", "model.regulariser=mcr"]),
    )
    assert (
        chosen.train.epochs,
        chosen.train.seed,
        chosen.model.regulariser,
        chosen.model.width,
    ) == (5, 4, "mcr", 768)
    for bad, message in (
        ({"epoch": 1}, "Did you mean train.epochs"),
        ({"heads": 7}, "must divide"),
        ({"epochs": 0}, "train.epochs"),
    ):
        with pytest.raises(vqa.VqaError, match=message):
            TASKS["dsr"].settings("paper", bad)


@pytest.mark.slow
def test_dsr_learns_and_the_controls_take_it_away(toy_runs):
    found = scores(toy_runs / "dsr")
    assert found["metrics"]["accuracy"] > 0.9
    assert all(control["accuracy"] < 0.7 for control in found["controls"].values())
    assert (
        len(json.loads((toy_runs / "dsr/predictions/test.json").read_text()))
        == found["examples"]
        == 24
    )


@pytest.mark.slow
def test_multiple_choice_learns(toy):
    assert (
        scores(toy.train("dsr", "run", dataset="choice", epochs=60, dropout=0))["metrics"][
            "accuracy"
        ]
        > 0.8
    )


@pytest.mark.slow
def test_scga_learns_from_history_and_video(toy):
    found = scores(toy.train("scga", "run", epochs=40, dropout=0, length_penalty=0))
    assert (
        found["metrics"]["exact_match"]
        > 0.9
        > 0.75
        > found["controls"]["swapped_video"]["exact_match"]
    )
    first = json.loads(Path("run/predictions/test.json").read_text())["dialogs"][0]
    assert (first["image_id"], len(first["dialog"])) == ("030", 2)


@pytest.mark.slow
def test_scga_copies_an_unknown_word_and_takes_no_caption_it_was_not_trained_with(toy, tmp_path):
    def dialogs(names, **more):
        turns = ({"question": f"is {name} here ?", "answer": f"yes {name} is"} for name in names)
        return {
            "dialogs": [{"image_id": turn["answer"], "dialog": [turn], **more} for turn in turns]
        }

    files = (
        write_json(tmp_path / "train.json", dialogs(f"n{i}" for i in range(60))),
        write_json(tmp_path / "test.json", dialogs(["zebra"], caption="here")),
    )
    vqa.extract_features(annotations=files, store="text")
    run = RunFolder(toy.train("scga", "run", store="text", blind=True, epochs=15, min_word_count=3))
    assert "yes zebra is" in run.predictions_file("test").read_text()
    task = TrainedRun.open(run.path).load(None, torch.device("cpu"))[0]
    assert "zebra" not in task.words
    assert task.history(Dialogue("", "", "a caption", (("q", None),))) == [""]


class Killed(BaseException):
    pass


@pytest.mark.slow
@pytest.mark.parametrize("model", MODELS)
def test_a_run_killed_mid_epoch_or_during_a_save_resumes_to_the_same_weights(
    toy, model, monkeypatch
):
    toy.train(model, "whole")
    real_step, real_save, saves = TrainingLoop._step, tensor_files.save_file, []

    def step(loop, *arguments):
        if loop.position.step == 2:
            raise Killed
        real_step(loop, *arguments)

    def save(tensors, path, facts):
        saves.append(path)
        real_save(tensors, path, facts)
        if len(saves) == 4:
            os.truncate(path, 100)
            raise Killed

    for target, name, fault in ((TrainingLoop, "_step", step), (tensor_files, "save_file", save)):
        with monkeypatch.context() as patch, pytest.raises(Killed):
            patch.setattr(target, name, fault)
            toy.train(model, "broken", checkpoint_minutes=0)
    with pytest.raises(vqa.VqaError, match=r"train\.epochs was 2, now 3"):
        toy.train(model, "broken", epochs=3)
    assert_same_run("whole", toy.train(model, "broken", controls=False))


@pytest.mark.slow
@pytest.mark.parametrize("model", MODELS)
def test_mixed_precision_trains(toy, model):
    run = RunFolder(toy.train(model, "run", precision="bf16", controls=False))
    first, last = (line["val_loss"] for line in run.lines(run.log_file) if "val_loss" in line)
    assert last < first


@pytest.mark.slow
@pytest.mark.parametrize(("model", "number"), [("dsr", signal.SIGTERM), ("scga", signal.SIGUSR1)])
def test_a_signal_saves_and_the_same_command_resumes(cli, toy, model, number):
    job = start(*toy.command(model, "run", epochs=8))
    wait_until(
        lambda: (
            job.poll() is not None
            or (Path("run/metrics.jsonl").exists() and Path("run/metrics.jsonl").stat().st_size)
        )
    )
    job.send_signal(number)
    assert "saved at step" in job.communicate(timeout=60)[0]
    assert "Resuming at step" in cli(*toy.command(model, "run", epochs=8)).out
    assert_same_run("run", toy.train(model, "whole", epochs=8))


@pytest.mark.slow
@pytest.mark.parametrize(("model", "examples"), [("dsr", 24), ("scga", 36)])
def test_two_processes_score_each_example_once(toy, model, examples):
    one_task = {"SLURM_NTASKS": "1", "SLURM_PROCID": "0", "SLURM_JOB_NAME": "x"}
    env = os.environ | {"PATH": "/nonexistent"} | (one_task if model == "dsr" else {})  # No Java.
    command = toy.command(model, "run", eval_batch_size=5, accumulate=2)
    job = start(*command, "--devices", 2, env=env)
    said = job.communicate(timeout=180)[0]
    assert job.returncode == 0, said
    assert said.count("Loading PyTorch") == 1 and said.count("Training") == 1
    run = RunFolder("run")
    lines = list(run.lines(run.examples_file("test")))
    assert len({line["id"] for line in lines if line["prediction"]}) == len(lines) == examples
    assert run.results().training.processes == 2


def test_a_finished_run_and_a_foreign_folder_are_never_overwritten(cli, toy):
    assert "with preset small" in cli(*toy.command("dsr", "run")).out.splitlines()[0]
    before = {path: path.read_bytes() for path in Path("run").rglob("*.*")}
    assert "already finished" in cli(*toy.command("dsr", "run")).out
    assert (
        "finished run that differs: train.seed"
        in cli(*toy.command("dsr", "run"), "--seed", 1, code=1).text
    )
    assert "it is dsr" in cli(*toy.command("scga", "run"), code=1).text
    assert {path: path.read_bytes() for path in Path("run").rglob("*.*")} == before
    assert "is not a run" in cli(*toy.command("dsr", toy.folder / "files"), code=1).text


def test_a_loss_that_is_not_finite_keeps_the_last_good_checkpoint(toy, monkeypatch):
    monkeypatch.setattr(
        "vqa.train.optimisation.learning_rate",
        lambda train, step, total: 1e-3 if step < 4 else 1e30,
    )
    with pytest.raises(vqa.VqaError, match="stopped being finite"):
        toy.train("dsr", "run", epochs=3)
    assert all(value.isfinite().all() for value in load_file("run/checkpoint.safetensors").values())


def test_missing_videos_stop_training_or_count_as_wrong(toy, own_store):
    for video in ("001", "041"):
        shutil.rmtree(own_store / "grids" / video)
    with pytest.raises(
        vqa.VqaError, match=r"2 videos have no grids.*2 of 24 in test.*--allow-missing"
    ):
        toy.train("dsr", "run", store=own_store)
    found = scores(toy.train("dsr", "run", store=own_store, allow_missing=True))
    assert (found["examples"], found["coverage"]["missing_video"], found["by_video"]["041"]) == (
        24,
        2,
        [0, 2],
    )


def test_an_unlabelled_test_gets_predictions_and_no_parser_is_noted(cli, toy, tmp_path):
    rows = [(f"v{i}", "train", "What?", "red") for i in range(4)] + [("v9", "test", "What?", "")]
    write_csv(tmp_path / "q.csv", [("video", "split", "question", "answer"), *rows])
    cli("extract", "--annotations", "q.csv", "--parser", "none")
    toy.train("dsr", "runs/dsr", store="features.zarr", dataset="q", blind=True)
    assert json.loads(Path("runs/dsr/predictions/test.json").read_text()) == {"v9-0": "red"}
    said = cli("report").text
    assert "unlabelled" in said and "no dependency parses" in said


def test_several_data_sets_are_listed(cli, toy):
    assert "--dataset: choice, open" in cli("train", "dsr", "--store", toy.store, code=1).text


def test_agqa_protocols_and_the_seeded_subset(tmp_path):
    for split in ("train", "test"):
        flagged = {
            f"{split}{i}": {
                "question": "Why?",
                "answer": "no",
                "video_id": f"{split}{i % 10}",
                "novel_comp": int(i < 30),
            }
            for i in range(100)
        }
        vqa.extract_features(
            annotations=write_json(tmp_path / f"{split}.txt", flagged), parser="none"
        )

    def load(**data):
        return splits.for_training(
            Store("features.zarr"), "agqa", settings.DataSettings(**data)
        ).by_split

    novel = load(protocol="novel_comp")
    assert (len(novel["train"]) + len(novel["val"]), len(novel["test"])) == (70, 30)
    assert not {one.video for one in novel["train"]} & {one.video for one in novel["val"]}
    tenth = [list(load(fraction=0.1, split_seed=seed)["test"]) for seed in (0, 0, 1)]
    assert len(tenth[0]) == 10 and tenth[0] == tenth[1] != tenth[2]


def test_tensorboard_gets_the_log(toy):
    pytest.importorskip("tensorboard")
    (events,) = toy.train("dsr", "run", tensorboard=True).glob("tensorboard/events*")
    assert b"val_accuracy" in events.read_bytes()


def test_the_learning_rate_warms_up_and_decays(toy):
    def rates(**how):
        return [
            learning_rate(settings.TrainSettings(learning_rate=1, **how), step, 10)
            for step in range(10)
        ]

    assert rates(warmup=0.2) == pytest.approx([0.5, 1, *np.arange(8, 0, -1) / 8])
    assert rates(warmup=4, schedule="inverse_sqrt")[::4] == pytest.approx([0.25, 0.8**0.5, 2 / 3])
    run = RunFolder(toy.train("dsr", "run", log_every=1, warmup=2, learning_rate=0.003))
    logged = [line["learning_rate"] for line in run.lines(run.log_file) if "loss" in line]
    assert logged == pytest.approx([0.0015, 0.003, *(0.0005 * np.arange(6, 0, -1))])


def test_the_priors_are_the_commonest_answers(cli):
    rows = [
        ("a", "Who?", "Man"),
        ("b", "who? ", "man"),
        ("c", "Who?", "dog"),
        *[("d", "Is it?", "yes")] * 3,
    ]
    write_csv(Path("train.csv"), [("video", "question", "answer"), *rows])
    cli("extract", "--annotations", "train.csv", "--parser", "none")
    priors = Priors.from_training_split(vqa.open_store().records("questions", "train"))
    assert [
        list(priors.answers_for(Question("", "", asked)).values()) for asked in ("WHO?", "Why?")
    ] == [
        ["yes", "man"],
        ["yes", "yes"],
    ]


def test_the_cache_keeps_the_latest_videos_that_fit(toy):
    store = Store(toy.store)
    inputs = RunInputs(
        store,
        "open",
        {"grids": "grids"},
        splits.as_stored(store, "open", settings.DataSettings()).by_split,
        allow_missing=False,
    )
    read_video = inputs.reader(inputs.plan_view(0), 1400e-9)  # A video takes 608 bytes.
    for video in ("000", "001", "000", "002"):
        assert np.array_equal(read_video(video).features, store.read("grids", video).features)
    assert sorted(video for (video,) in read_video._cached_join.cache) == ["000", "002"]


@pytest.mark.slow
def test_tvqa_trains_as_dialogue_with_subtitles_as_history(cli, toy):
    Path("tvqa/tvqa_subtitles").mkdir(parents=True)
    for split, names in (("train", range(40)), ("val", range(40, 46))):
        rows = []
        for name in names:
            colour = COLOURS[name % 3]
            Path(f"tvqa/tvqa_subtitles/v{name}.srt").write_text(f"1\n0 --> 1\nit is {colour}\n")
            options = dict(enumerate([colour, "b", "c", "d", "e"]))
            rows.append(
                {"q": "what ?", "qid": name, "vid_name": f"v{name}", "answer_idx": 0}
                | {f"a{i}": o for i, o in options.items()}
            )
        Path(f"tvqa/tvqa_{split}.jsonl").write_text("\n".join(map(json.dumps, rows)))
    cli("extract", "--annotations", "tvqa", "--parser", "none")
    run = toy.train("scga", "run", store="features.zarr", blind=True, epochs=40, length_penalty=0)
    assert predictions(run, "test_official_val") == {str(n): COLOURS[n % 3] for n in range(40, 46)}

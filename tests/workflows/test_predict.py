import json
import shutil
from pathlib import Path

import pytest
from safetensors.torch import load_file

import vqa
from tests import helpers
from tests.helpers import predictions, snapshot
from vqa.evaluate import journal
from vqa.stores.features.store import Store
from vqa.stores.runs.folders import RunFolder

pytestmark = pytest.mark.usefixtures("no_java")


@pytest.fixture
def run(toy_runs):
    return shutil.copytree(toy_runs / "dsr", Path("runs/dsr"))


def sheet(path, videos, answered=True, question="What came first?"):
    rows = [(name, question, colours[0] * answered) for name, (_, colours) in videos.items()]
    return helpers.write_csv(Path(path), [("video", "question", "answer"), *rows])


@pytest.mark.slow
@pytest.mark.parametrize("model", ["dsr", "scga"])
def test_the_test_split_repeats_the_runs_own_scores_and_changes_nothing(cli, toy, model):
    run = toy.train(model, Path("runs", model))
    before = snapshot(run)
    (again,) = json.loads(cli("predict", run, "--json").out)
    own, listed = json.loads(cli("report", "--json").out)
    for key in ("metrics", "intervals", "controls", "validation", "coverage"):
        assert again[key] == listed[key] == own[key]
    assert "evaluation" not in own and listed["evaluation"] == again["evaluation"]
    assert before.items() <= snapshot(run).items()


def test_the_carved_validation_split_gives_the_score_that_chose_the_checkpoint(run):
    (result,) = vqa.predict(run, split="Validation")
    assert result["examples"] == 6 and "val also chose the checkpoint" in result["notes"]
    assert {"accuracy": result["metrics"]["accuracy"]} == result["validation"]


@pytest.mark.slow
def test_other_eval_settings_are_another_evaluation_and_no_others_are_taken(cli, toy):
    run = toy.train("scga", "run", epochs=6)
    cli("predict", run, "--set", "eval.max_length=1", "--name", "short")
    said = [one["dialog"][-1]["answer"] for one in predictions("run/evals/short")["dialogs"]]
    assert {len(text.split()) for text in said} == {1}
    assert "max_length was 1, now 8" in cli("predict", run, "--name", "short", code=1).text
    assert "fixed by training" in cli("predict", run, "--set", "width=8", code=1).text
    assert "--out" in cli("predict", run, "--name", "../x", code=1).text
    assert "not an evaluation" in cli("predict", run, "--out", toy.folder / "files", code=1).text


@pytest.mark.slow
def test_renamed_videos_in_a_store_without_training_data(cli, toy, run):
    renamed = {f"new{name}": one for name, one in toy.videos.items()}
    helpers.write_toy_features(Path("other"), renamed)
    tested = {name: one for name, one in renamed.items() if one[0] == "test"}
    cli("extract", "--annotations", f"test={sheet('new.csv', tested, False)}", "--store", "other")
    (result,) = json.loads(cli("predict", run, "--store", "other", "--out", "out", "--json").out)
    assert result["metrics"] == {} and "file to submit" in cli("report", "out").text
    assert predictions("out") == {
        f"new{k}": v for k, v in predictions(run).items() if k.endswith("-0")
    }


def test_videos_that_the_run_trained_on_are_pointed_out(cli, toy, run, own_store):
    cli("extract", "--annotations", sheet("all.csv", toy.videos))
    (result,) = vqa.predict(run, own_store, dataset="all")
    assert result["examples"] == 42
    assert "the run trained on 27 of these train videos" in result["notes"]


def test_features_of_another_recipe_are_refused_by_name(cli, toy, run):
    other = Store.create(Path("other"))
    other.ensure_set("grids", Store(toy.store).recipe("grids") | {"frames": 9})
    cli(
        "extract",
        "--annotations",
        toy.folder / "files/open.csv",
        "--store",
        "other",
        "--parser",
        "none",
    )
    assert "frames was 4, now 9" in cli("predict", run, "--store", "other", code=1).text
    assert "has options" in cli("predict", run, "--dataset", "choice", code=1).text


def test_a_prediction_that_is_cut_short_resumes(cli, run, monkeypatch):
    real, written = journal.Journal.write, []

    def write(self, batch, answers):
        written.append(batch)
        real(self, batch, answers)
        if len(written) == 3:
            raise KeyboardInterrupt

    monkeypatch.setattr(journal.Journal, "write", write)
    with pytest.raises(KeyboardInterrupt):
        vqa.predict(run, name="x", settings={"eval_batch_size": 4})
    (kept,) = Path(run, "evals/x/progress").iterdir()
    kept.write_bytes(kept.read_bytes()[:-5])
    assert (
        "resuming after 2 of 6"
        in cli("predict", run, "--name", "x", "--set", "eval_batch_size=4").text
    )
    assert written[:7] == [0, 1, 2, 2, 3, 4, 5]
    assert predictions(run / "evals/x") == predictions(run) and not kept.exists()


@pytest.mark.slow
def test_two_processes_predict_as_one(run):
    job = helpers.start(
        "predict", run, "--devices", 2, "--name", "two", "--set", "eval_batch_size=4"
    )
    said = job.communicate(timeout=120)[0]
    assert job.returncode == 0, said
    assert predictions(run / "evals/two") == predictions(run)


def test_one_tiny_step_from_a_parent_keeps_its_settings_and_its_accuracy(cli, toy, run):
    tiny = helpers.flags({"max_steps": 1, "learning_rate": 1e-9})
    assert (
        "tensors carried over"
        in cli("train", "dsr", "--store", toy.store, "--init", run, *tiny).out
    )
    assert predictions("runs/dsr-tuned") == predictions(run)
    assert json.loads(cli("report", "runs/dsr-tuned", "--json").out)[0]["protocol"][
        "parent"
    ] == str(run)
    assert "not of scga" in cli("train", "scga", "--store", toy.store, "--init", run, code=1).text
    assert "another folder" in cli("train", "dsr", "--init", run, "--run", run, code=1).text


@pytest.mark.slow
def test_answers_and_words_keep_their_rows_and_new_ones_follow(cli, toy, run, own_store):
    videos = {
        name: (split, ["amber" if name < "010" else "red"])
        for name, (split, _) in toy.videos.items()
    }
    cli("extract", "--annotations", sheet("new.csv", videos, question="What glowed?"))
    tiny = helpers.flags({"max_steps": 1, "learning_rate": 1e-9})
    said = cli("train", "dsr", "--dataset", "new", "--init", run, "--run", "child", *tiny).text
    assert "answers: 3 kept, 1 new" in said
    assert RunFolder("child").vocabulary()["answers"] == ["blue", "green", "red", "amber"]
    old, new = (load_file(Path(one, "weights.safetensors")) for one in (run, "child"))
    for name in ("head.3.weight", "question.words.weight"):
        assert len(new[name]) > len(old[name])
        assert new[name][: len(old[name])].allclose(old[name], atol=1e-6)
    said = cli("train", "dsr", "--dataset", "choice", "--init", run, "--run", "options", *tiny).text
    assert "Not carried over, and so new: head.3.weight, head.3.bias." in said


def test_a_child_is_not_tested_on_its_parents_training_videos(cli, toy, run, own_store):
    swapped = [
        (v, "train" if s == "test" else "test", "What?", c[0]) for v, (s, c) in toy.videos.items()
    ]
    rows = [("video", "split", "question", "answer"), *swapped]
    cli("extract", "--annotations", helpers.write_csv(Path("new.csv"), rows), "--parser", "none")
    refusal = cli("train", "dsr", "--dataset", "new", "--init", run, code=1).text
    assert "the --init run learned from 30 videos" in refusal

"""What each released format version wrote must open, whole, for good."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import zarr

import vqa
from tests.helpers import snapshot
from vqa.stores import migrations
from vqa.stores.features import store
from vqa.stores.runs.manifests import RUN_FORMAT
from vqa.tasks.table import TASKS

FROZEN = Path(__file__).parents[1] / "formats"
VERSIONS = range(1, max(store.FORMAT_VERSION, RUN_FORMAT))


@pytest.fixture(params=VERSIONS, autouse=True)
def _unpacked(request, _fresh_start):
    shutil.unpack_archive(FROZEN / f"v{request.param}.zip")


def load(path):
    return json.loads(Path(path).read_text())


def test_the_store_opens_whole(cli):
    plain, opened = zarr.open("store", mode="r"), vqa.open_store("store")
    assert opened.videos() == opened.videos("objects") == [f"00{i}" for i in range(7)]
    for video in opened.videos():
        for feature in ("grids", "objects"):
            stored, array = getattr(opened, feature)(video), plain[feature][video]
            np.testing.assert_array_equal(stored.features, array[:])
            assert stored.seconds.tolist() == array.attrs["seconds"]
    assert [one.question for one in opened.records("open", "test")] == [
        "What came first?",
        "What came last?",
    ] * 2
    cli("store", "verify", "--store", "store")


def test_extraction_goes_on_with_the_stores_recipe():
    shutil.move("videos/empty.mp4", "empty.mp4")
    again = vqa.extract_features("videos", store="store")
    assert (again.extracted, again.already_done) == (0, 7)


def test_runs_report_and_answer_as_they_did(cli):
    reported = json.loads(cli("report", "runs", "--json").out)
    assert {one["model"]: one["metrics"] for one in reported} == {
        model: load(f"runs/{model}/results.json")["splits"][0]["metrics"]
        for model in ("dsr", "scga")
    }
    opened, dsr, scga = vqa.open_store("store"), vqa.load_run("runs/dsr"), vqa.load_run("runs/scga")
    assert load("runs/dsr/predictions/test.json") == {
        one.id: dsr.ask(f"videos/{one.video}.mp4", one.question).text
        for one in opened.records("open", "test")
    }
    for dialogue in load("runs/scga/predictions/test.json")["dialogs"]:
        *history, (question, answer) = ((t["question"], t["answer"]) for t in dialogue["dialog"])
        video = f"videos/{dialogue['image_id']}.mp4"
        assert scga.ask(video, question, history=history).text == answer


def test_a_stopped_run_resumes_to_the_same_answers(cli):
    how = "--store", "store", "--dataset", "open", "--preset", "small"
    done = cli("train", "dsr", *how, "--run", "stopped", "--config", "stopped/settings.toml")
    assert "Resuming at step" in done.text
    assert load("stopped/predictions/test.json") == load("runs/dsr/predictions/test.json")


@pytest.mark.parametrize("model", ["dsr", "scga"])
def test_runs_predict_and_serve_as_parents_with_unchanged_numbers(cli, model, no_java):
    (own,) = load(f"runs/{model}/results.json")["splits"]
    (again,) = vqa.predict(f"runs/{model}", "store")
    for key in ("accuracy", "exact_match"):
        assert again["metrics"].get(key) == own["metrics"].get(key)
        assert {k: v.get(key) for k, v in again["controls"].items()} == {
            k: v.get(key) for k, v in own["controls"].items()
        }
    tiny = {"max_steps": 1, "learning_rate": 1e-9}
    child = vqa.train_model(model, "store", init=f"runs/{model}", settings=tiny)
    for folder in (Path(again["predictions"]).parents[1], child):
        assert load(folder / "predictions/test.json") == load(f"runs/{model}/predictions/test.json")


@pytest.mark.parametrize("model", ["dsr", "scga"])
@pytest.mark.parametrize("preset", ["paper", "small", "best"])
def test_every_first_preset_is_what_its_runs_are_read_as(model, preset):
    """So the command that began such a run still resumes it."""
    settings = TASKS[model].settings_at(preset, 1).model_dump(mode="json")
    added = "words_in_context", "reference_points", "head_reads_samples", "architecture"
    stored = {k: v for k, v in settings["model"].items() if k not in (*added, "video_enters")}
    manifest = {"vqa_run_version": 2, "model": model, "blind": False, "notes": []}
    upgraded = migrations.upgrade_manifest(manifest | {"settings": settings | {"model": stored}})
    read = TASKS[model].settings(None, upgraded["settings"])
    assert read.model_dump(mode="json") == settings


def test_a_run_says_whether_it_knows_what_it_read_and_a_store_stays_as_it_is(cli):
    first = load("runs/dsr/run.json")["vqa_run_version"] == 1
    assert ("is unknown" in cli("report", "runs/dsr").text) == first
    before = snapshot("store/records") | {"root": load("store/zarr.json")}
    cli("extract", "--annotations", "files", "--store", "store")
    assert snapshot("store/records") | {"root": load("store/zarr.json")} == before
    Path("runs/dsr/results.json").unlink()
    weights, how = (
        Path("runs/dsr/weights.safetensors").read_bytes(),
        ("--store", "store", "--dataset", "open"),
    )
    assert (
        "only predicts"
        in cli("train", "dsr", *how, "--preset", "small", "--config", "runs/dsr/settings.toml").text
    )
    assert Path("runs/dsr/weights.safetensors").read_bytes() == weights


def test_what_format_2_added_opens_whole(cli):
    if not Path("named").exists():
        assert load("store/zarr.json")["attributes"]["vqa_store_version"] == 1
        return
    named = vqa.open_store("named")
    (question,) = named.records("spans", "test")
    assert (question.start, question.end, question.other_answers) == (0, 0.2, ("green",))
    assert named.read(question.clip, "few").features.shape == (1, 1, 1, 2048)
    assert np.array_equal(named.read("000", "audio").features, np.eye(3))
    own, evaluated, outside = json.loads(
        cli("report", "runs/dsr", "evaluation", "outside", "--json").out
    )
    assert evaluated["metrics"] == own["validation"] and outside["metrics"] == own["metrics"]

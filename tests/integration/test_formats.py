"""Every store and run that a released format version wrote must still open and work."""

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
VERSIONS = range(1, max(store.FORMAT_VERSION, RUN_FORMAT) + 1)


@pytest.fixture(params=VERSIONS, autouse=True)
def _unpacked(request, _fresh_start):
    """Run each test once for each version, with that version's files in the working folder."""
    shutil.unpack_archive(FROZEN / f"v{request.param}.zip")


def read_json(path):
    return json.loads(Path(path).read_text())


@pytest.mark.slow
def test_the_store_opens_whole(cli):
    zarr_group = zarr.open("store", mode="r")
    opened = vqa.open_store("store")
    assert opened.videos() == opened.videos("objects") == [f"00{i}" for i in range(7)]
    for video in opened.videos():
        for feature in ("grids", "objects"):
            stored = getattr(opened, feature)(video)
            array = zarr_group[feature][video]
            np.testing.assert_array_equal(stored.features, array[:])
            assert stored.seconds.tolist() == array.attrs["seconds"]
    questions = [record.question for record in opened.records("open", "test")]
    assert questions == ["What came first?", "What came last?"] * 2
    cli("store", "verify", "--store", "store")


@pytest.mark.slow
def test_extraction_goes_on_with_the_stores_recipe():
    shutil.move("videos/empty.mp4", "empty.mp4")
    again = vqa.extract_features("videos", store="store")
    assert (again.extracted, again.already_done) == (0, 7)


@pytest.mark.slow
def test_runs_report_and_answer_as_they_did(cli):
    reported = json.loads(cli("report", "runs", "--json").out)
    assert {result["model"]: result["metrics"] for result in reported} == {
        model: read_json(f"runs/{model}/results.json")["splits"][0]["metrics"]
        for model in ("dsr", "scga")
    }
    opened = vqa.open_store("store")
    dsr = vqa.load_run("runs/dsr")
    scga = vqa.load_run("runs/scga")
    assert read_json("runs/dsr/predictions/test.json") == {
        record.id: dsr.ask(f"videos/{record.video}.mp4", record.question).text
        for record in opened.records("open", "test")
    }
    for dialogue in read_json("runs/scga/predictions/test.json")["dialogs"]:
        turns = [(turn["question"], turn["answer"]) for turn in dialogue["dialog"]]
        *history, (question, answer) = turns
        video = f"videos/{dialogue['image_id']}.mp4"
        assert scga.ask(video, question, history=history).text == answer


@pytest.mark.slow
def test_a_stopped_run_resumes_to_the_same_answers(cli):
    flags = "--store", "store", "--dataset", "open", "--preset", "small"
    done = cli("train", "dsr", *flags, "--run", "stopped", "--config", "stopped/settings.toml")
    assert "Resuming at step" in done.text
    assert read_json("stopped/predictions/test.json") == read_json("runs/dsr/predictions/test.json")


@pytest.mark.slow
@pytest.mark.parametrize("model", ["dsr", "scga"])
def test_runs_predict_and_serve_as_parents_with_unchanged_numbers(cli, model, no_java):
    (original,) = read_json(f"runs/{model}/results.json")["splits"]
    (again,) = vqa.predict(f"runs/{model}", "store")
    for key in ("accuracy", "exact_match"):
        assert again["metrics"].get(key) == original["metrics"].get(key)
        assert {name: scores.get(key) for name, scores in again["controls"].items()} == {
            name: scores.get(key) for name, scores in original["controls"].items()
        }
    tiny = {"max_steps": 1, "learning_rate": 1e-9}
    child = vqa.train_model(model, "store", init=f"runs/{model}", settings=tiny)
    for folder in (Path(again["predictions"]).parents[1], child):
        assert read_json(folder / "predictions/test.json") == read_json(
            f"runs/{model}/predictions/test.json"
        )


@pytest.mark.slow
@pytest.mark.parametrize("model", ["dsr", "scga"])
@pytest.mark.parametrize("preset", ["paper", "small", "best"])
def test_every_first_preset_is_what_its_runs_are_read_as(model, preset):
    """An upgraded run must have version 1's settings, or its own command could not resume it."""
    settings = TASKS[model].settings_at(preset, 1).model_dump(mode="json")
    added = (
        "words_in_context",
        "reference_points",
        "head_reads_samples",
        "architecture",
        "video_enters",
    )
    stored = {key: value for key, value in settings["model"].items() if key not in added}
    manifest = {"vqa_run_version": 2, "model": model, "blind": False, "notes": []}
    upgraded = migrations.upgrade_manifest(manifest | {"settings": settings | {"model": stored}})
    read = TASKS[model].settings(None, upgraded["settings"])
    assert read.model_dump(mode="json") == settings


@pytest.mark.slow
def test_a_run_says_whether_it_knows_what_it_read_and_a_store_stays_as_it_is(cli):
    is_format_1 = read_json("runs/dsr/run.json")["vqa_run_version"] == 1
    assert ("is unknown" in cli("report", "runs/dsr").text) == is_format_1
    before = snapshot("store/records") | {"root": read_json("store/zarr.json")}
    cli("extract", "--annotations", "files", "--store", "store")
    assert snapshot("store/records") | {"root": read_json("store/zarr.json")} == before
    Path("runs/dsr/results.json").unlink()
    weights = Path("runs/dsr/weights.safetensors").read_bytes()
    flags = "--store", "store", "--dataset", "open", "--preset", "small"
    rerun = cli("train", "dsr", *flags, "--config", "runs/dsr/settings.toml")
    assert "only predicts" in rerun.text
    assert Path("runs/dsr/weights.safetensors").read_bytes() == weights


@pytest.mark.slow
def test_what_format_2_added_opens_whole(cli):
    if not Path("named").exists():
        assert read_json("store/zarr.json")["attributes"]["vqa_store_version"] == 1
        return
    named = vqa.open_store("named")
    (question,) = named.records("spans", "test")
    assert (question.start, question.end, question.other_answers) == (0, 0.2, ("green",))
    assert named.read(question.clip, "few").features.shape == (1, 1, 1, 2048)
    assert np.array_equal(named.read("000", "audio").features, np.eye(3))
    report = cli("report", "runs/dsr", "evaluation", "outside", "--json")
    run, evaluation, outside = json.loads(report.out)
    assert {"accuracy": evaluation["metrics"]["accuracy"]} == run["validation"]
    assert outside["metrics"] == {"accuracy": run["metrics"]["accuracy"]}


def test_what_store_format_3_added_opens_whole():
    if not Path("media").exists():
        assert read_json("store/zarr.json")["attributes"]["vqa_store_version"] < 3
        return
    media = vqa.open_store("media")
    assert len(media.read("a", "frames").pixels) == 2
    assert media.read("a", "sound").features.shape == (10, 16)
    assert not media.read("b", "sound").has_track
    assert media.read("a", "speech").lines == [(0.25, 0.75, "Hello.")]

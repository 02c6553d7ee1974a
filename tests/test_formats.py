"""What each released format version wrote must open, whole, for good."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import zarr

import vqa
from vqa.stores import runs, store

FROZEN = Path(__file__).parent / "formats"
VERSIONS = range(1, max(store.FORMAT_VERSION, runs.FORMAT_VERSION) + 1)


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

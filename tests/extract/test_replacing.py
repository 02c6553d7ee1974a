"""Stored videos and records give way only to a change of the same file, or to --replace."""

import shutil
from pathlib import Path

import pytest

import vqa
from tests.helpers import COLOURS, painted, snapshot, write_csv
from vqa.stores.features import node_files
from vqa.stores.features.store import Store

pytestmark = pytest.mark.usefixtures("by_colour")
RECORDS = "extract", "--parser", "none", "--annotations"
VIDEOS = "extract", "--features", "grids", "--grid-frames", 1, "--parser", "none", "--videos"


def sheet(path, answer="x", video="000.mp4"):
    Path(path).parent.mkdir(exist_ok=True)
    return write_csv(Path(path), [("video", "question", "answer"), (video, "What?", answer)])


def stored_colour(video):
    return COLOURS[vqa.open_store().grids(video).features.argmax()]


def stored_answer(dataset="questions"):
    return vqa.open_store().records(dataset, "train")[0].answer


@pytest.mark.slow
def test_the_next_batch_of_videos_replaces_nothing_unasked(cli):
    painted("monday/videos/000.mp4", "red")
    painted("tuesday/videos/000.mp4", "blue")
    cli(*VIDEOS, "monday/videos", "--annotations", sheet("monday.csv"))
    shutil.move("monday", "archived")
    before = snapshot("features.zarr")
    for annotations in ((), ("--annotations", sheet("tuesday.csv"))):
        assert "--replace" in cli(*VIDEOS, "tuesday/videos", *annotations, code=1).text
    assert "0 extracted, 1 already done" in cli(*VIDEOS, "archived/videos").text
    assert snapshot("features.zarr") == before

    cli(*VIDEOS, "tuesday/videos", "--replace")
    assert vqa.open_store().videos() == ["000"] and stored_colour("000") == "blue"


@pytest.mark.slow
def test_a_changed_file_in_a_copied_folder_or_with_another_extension_is_another_video(cli):
    painted("first/000.mp4", "red")
    painted("first/001.mp4", "green")
    cli(*VIDEOS, "first")
    shutil.copytree("first", "second")
    painted("second/000.mp4", "blue")
    cli(*VIDEOS, "second")
    assert (stored_colour("000"), stored_colour("second/000")) == ("red", "blue")

    Path("first/001.mp4").unlink()
    painted("first/001.mkv", "blue")
    assert "--replace" in cli(*VIDEOS, "first", code=1).text


@pytest.mark.slow
def test_only_an_edit_of_the_same_sheet_replaces_its_records(cli):
    cli(*RECORDS, sheet("spring/questions.csv", "one"))
    assert "(updated)" in cli(*RECORDS, sheet("spring/questions.csv", "two")).text
    shutil.move("spring", "archived")
    cli(*RECORDS, "archived/questions.csv")

    autumn = sheet("autumn/questions.csv", "three")
    painted("autumn/000.mp4", "red")
    for command in ((*RECORDS, autumn), (*VIDEOS, "autumn")):
        refusal = cli(*command, code=1).text
        assert "--dataset" in refusal and "--replace" in refusal
    cli(*RECORDS, autumn, "--dataset", "autumn")
    assert (stored_answer(), stored_answer("autumn")) == ("two", "three")
    cli(*RECORDS, autumn, "--replace")
    assert stored_answer() == "three"


@pytest.mark.slow
def test_records_whose_path_was_not_recorded_give_way_only_to_replace(cli):
    cli(*RECORDS, sheet("questions.csv", "one"))
    store = Store("features.zarr")
    split = store.node("records", "questions", "train")
    attributes = node_files.read_attributes(split)
    attributes.pop("path", None)
    store.replace_attributes(split, attributes)

    cli(*RECORDS, "questions.csv")
    cli(*RECORDS, sheet("questions.csv", "two"), code=1)
    assert stored_answer() == "one"
    cli(*RECORDS, "questions.csv", "--replace")
    cli(*RECORDS, sheet("questions.csv", "three"))
    assert stored_answer() == "three"

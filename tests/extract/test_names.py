"""Matching the video names in annotation files to video files."""

import shutil
from pathlib import Path

import pytest

import vqa
from tests.helpers import COLOURS, painted, write_csv
from vqa.runtime.inputs import RunInputs
from vqa.stores.features.store import Store
from vqa.tasks.settings import DataSettings
from vqa.train import splits

pytestmark = pytest.mark.usefixtures("by_colour")
EXTRACT = "extract", "--features", "grids", "--grid-frames", 1, "--parser", "none", "--videos"


def sheet(*names):
    """Write a CSV with one question about each video, and return the arguments that give it."""
    rows = [(name, "What?", "x") for name in names]
    return "--annotations", write_csv(Path("train.csv"), [("video", "question", "answer"), *rows])


def training_colours():
    """Return the colour of the video that each training record is matched to."""
    store = Store("features.zarr")
    parts = splits.as_stored(store, "questions", DataSettings()).by_split
    inputs = RunInputs(store, "questions", {"grids": "grids"}, parts, allow_missing=False)
    return [
        COLOURS[inputs.read("grids", record.clip).features.argmax()]
        for record in inputs.by_split["train"]
    ]


@pytest.fixture
def namesakes():
    painted("videos/kitchen/001.mp4", "red")
    painted("videos/garden/001.mp4", "blue")


@pytest.mark.slow
@pytest.mark.parametrize(
    "names",
    [
        ("kitchen/001.mp4", "garden/001.mp4"),
        (r"D:\data\Kitchen\001.mp4", r"D:\data\Garden\001.mp4"),
        ("./videos/kitchen/001", "garden/001"),
    ],
)
def test_videos_of_one_name_in_two_folders_are_two_videos(cli, namesakes, names):
    assert "2 of 2 questions have a video" in cli(*EXTRACT, "videos", *sheet(*names)).text
    assert training_colours() == ["red", "blue"]


@pytest.mark.slow
def test_folder_by_folder_the_second_overwrites_nothing(cli, namesakes):
    cli(*EXTRACT, "videos/kitchen")
    assert "kept apart" in cli(*EXTRACT, "videos/garden").text
    cli("extract", "--parser", "none", *sheet("garden/001.mp4", "kitchen/001.mp4"))
    assert training_colours() == ["blue", "red"]
    shutil.move("videos", "moved")
    assert "0 extracted, 2 already done" in cli(*EXTRACT, "moved").text
    assert vqa.open_store().videos() == ["001", "garden/001"]  # A stored video keeps its id.


def test_a_name_that_fits_several_is_refused_with_the_candidates(cli, namesakes):
    output = cli(*EXTRACT, "videos", *sheet("001.mp4"), code=1).text
    assert "garden/001" in output and "kitchen/001" in output
    assert not Path("features.zarr").exists()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("written", "stored", "cause", "flag"),
    [
        ("7310", "video7310", "a prefix", "video{}"),
        ("607", "00607", "lost zeros", "{:05}"),
        ("v_abc", "abc", "a prefix", "v_{}={}"),
        ("abc.npy", "abc", "an extension", "{}.npy={}"),
        ("abc", "ABC", "letter case", "{:upper}"),
    ],
)
def test_names_that_do_not_meet_get_their_cause_and_a_flag_before_any_work(
    cli, written, stored, cause, flag
):
    painted(f"videos/{stored}.mp4", "green")
    output = cli(*EXTRACT, "videos", *sheet(written), code=1).text
    assert (
        "0 of 1 questions have a video" in output
        and cause in output
        and f"--video-names '{flag}'" in output
    )
    assert not Path("features.zarr").exists()
    cli(*EXTRACT, "videos", *sheet(written), "--video-names", flag)
    assert "1 of 1 questions" in cli(*EXTRACT, "videos", *sheet(written)).text  # It is remembered.
    assert training_colours() == ["green"]


@pytest.mark.slow
def test_another_projects_folder_of_the_same_name_overwrites_nothing(cli):
    painted("a/videos/001.mp4", "red")
    painted("b/videos/001.mp4", "blue")
    cli(*EXTRACT, "a/videos")
    assert "kept apart" in cli(*EXTRACT, "b/videos").text
    assert COLOURS[vqa.open_store().grids("001").features.argmax()] == "red"


@pytest.mark.slow
def test_a_missing_video_never_gets_its_namesake_of_another_split(cli):
    painted("train/videos/001.mp4", "red")
    rows = [("video", "question", "answer"), ("test/videos/001.mp4", "What?", "x")]
    annotations = *sheet("train/videos/001.mp4"), "--annotations", write_csv(Path("test.csv"), rows)
    assert "1 of 2 questions have a video" in cli(*EXTRACT, "train", *annotations).text


@pytest.mark.slow
def test_a_sheet_among_the_videos_keeps_its_mapped_columns(cli):
    painted("videos/a.mp4", "red")
    rows = [("video", "question", "answer", "checked"), ("a", "What?", "draft", "final")]
    write_csv(Path("videos/train.csv"), rows)
    cli(*EXTRACT, "videos", "--column", "answer=checked")
    cli(*EXTRACT, "videos")
    assert vqa.open_store().records("questions", "train")[0].answer == "final"

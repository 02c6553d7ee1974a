"""The folders in a record's path decide which of several namesakes it means, if any."""

from pathlib import Path

import numpy as np
import pytest

import vqa
from tests.helpers import painted, write_csv
from vqa.extract import naming
from vqa.stores.features import names

pytestmark = pytest.mark.usefixtures("by_colour")
RECORDS = "extract", "--parser", "none", "--annotations"
VIDEOS = "extract", "--features", "grids", "--grid-frames", 1, "--parser", "none", "--videos"


def sheet(path, *videos):
    rows = [(video, "What?", "x") for video in videos]
    return write_csv(Path(path), [("video", "question", "answer"), *rows])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("extracted", "first_name", "second_name", "found"),
    [
        ("train/001.mp4", "001.mp4", "test/001.mp4", 0),
        ("train_set/rgb/001.mp4", "001.mp4", "val_set/rgb/001.mp4", 0),
        ("kitchen/001.mp4", "kitchen/001.mp4", "garden/001.mp4", 0),
        ("kitchen/001.mp4", "kitchen/001.mp4", r"D:\data\clips\001.mp4", 1),
    ],
)
def test_another_sheet_does_not_get_a_namesake_from_another_folder(
    cli, extracted, first_name, second_name, found
):
    painted(extracted, "red")
    cli(*VIDEOS, Path(extracted).parent, "--annotations", sheet("first.csv", first_name))
    assert f"second: {found} of 1" in cli(*RECORDS, sheet("second.csv", second_name)).text


def test_a_sheet_that_names_another_file_on_disk_does_not_get_the_stored_namesake(cli):
    painted("monday/001.mp4", "red")
    painted("tuesday/001.mp4", "blue")
    cli(*VIDEOS, "monday")
    second = sheet("second.csv", "tuesday/001.mp4")
    assert "has not been extracted" in cli(*RECORDS, second, code=1).text
    assert "1 of 1 questions" in cli(*VIDEOS, "tuesday", "--annotations", second).text


def test_no_pattern_is_advised_for_names_that_differ_only_in_their_folders(cli):
    Path("arrays").mkdir()
    for video in "012":
        np.save(f"arrays/{video}.npy", np.ones((2, 3)))
    vqa.import_features("arrays", "x")
    output = cli(*RECORDS, sheet("q.csv", "x/0", "y/0")).text
    assert "Not found: x/0, y/0" in output and "--video-names" not in output


def test_each_namesake_is_looked_up_once(monkeypatch):
    paths = {f"{number}/clip": Path(f"/videos/{number}/clip.mp4") for number in range(200)}
    stored = names.StoredVideos(None, ())
    stored.members.update({video: [] for video in paths})
    lookups = []

    def source(video):
        lookups.append(video)
        return {"path": str(paths[video]), "sha256": video}

    monkeypatch.setattr(stored, "source", source)
    assert naming.assign_ids(paths, stored) == paths
    resolver = names.VideoResolver(paths, stored.file_path, [])
    assert [resolver.resolve(video, None, video) for video in paths] == list(paths)
    assert len(lookups) == 2 * len(paths)

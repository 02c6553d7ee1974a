"""A question's span selects its rows of imported features, given --fps or timestamps."""

import json
from pathlib import Path

import h5py
import numpy as np
import pytest

import vqa
from tests.helpers import COLOURS, write_csv
from tests.stores.test_import import save
from vqa.stores.features.timing import rows_of_span

ROW_NUMBERS = np.arange(8.0)[:, None] + np.ones(3)  # Row i holds i + 1.


def rows_read(clip, store=None):
    return (vqa.open_store(store).read(clip, "x").features[:, 0] - 1).tolist()


@pytest.mark.parametrize(
    ("span", "rows"),
    [
        ((1, 2), slice(2, 4)),
        ((3, None), slice(6, 8)),
        ((3.5, 60), slice(7, 8)),
        ((1.05, 1.1), slice(2, 3)),
        ((4, 5), None),
    ],
)
def test_a_span_selects_the_rows_whose_middles_it_holds(span, rows):
    assert rows_of_span({"fps": 2}, 8, span) == rows


@pytest.mark.parametrize("layout", ["beside", "npz", "hdf5"])
def test_timestamps_in_the_files_select_rows_and_survive_an_export(cli, layout):
    seconds = np.array([0, 1, 2, 4, 8, 16, 32, 64.0])
    path = save("in", {})
    if layout == "beside":
        save(path, {"a_rgb": ROW_NUMBERS, "a_timestamps_ms": 1000 * seconds})
    elif layout == "npz":
        np.savez("in/a.npz", clip=ROW_NUMBERS, timestamps=seconds)
    else:
        path = "in.h5"
        with h5py.File(path, "w") as file:
            file.update({"a/clip": ROW_NUMBERS, "a/timestamps": seconds})
    vqa.import_features(path, "x")
    assert vqa.import_features(path, "x").already_done == 1
    cli("store", "export", "out")
    vqa.import_features("out", "x", "imported")
    cli("store", "merge", "features.zarr", "--store", "merged")
    for store in (None, "imported", "merged"):
        assert rows_read("a#t=2,16", store) == [2, 3, 4]


def test_fps_can_be_added_later_and_is_changed_only_by_replace():
    save("in", {"a": ROW_NUMBERS})
    vqa.import_features("in", "x")
    assert vqa.import_features("in", "x", fps=2).imported == 1
    assert vqa.import_features("in", "x").already_done == 1
    with pytest.raises(vqa.VqaError, match="--replace"):
        vqa.import_features("in", "x", fps=1)
    assert rows_read("a#t=1,2") == [2, 3]
    vqa.import_features("in", "x", fps=1, replace=True)
    assert rows_read("a#t=1,2") == [1]


@pytest.mark.slow
@pytest.mark.usefixtures("no_java")
def test_training_prediction_and_the_dataset_read_the_spans_rows(cli, toy):
    rows = [("video", "split", "start", "end", "question", "answer")]
    for video, (split, colours) in toy.videos.items():
        indices = [COLOURS.index(colour) for colour in colours]
        signal = np.eye(3).repeat(4, axis=1)[indices].repeat(2, axis=0)
        save("in", {video: signal + int(video) / 500})  # No video may be a copy of another.
        rows += [(video, split, half, half + 1, "What?", colours[half]) for half in (0, 1)]
    cli("extract", "--annotations", write_csv(Path("open.csv"), rows), "--parser", "none")
    cli("store", "import", "in", "--name", "x")

    def train():
        return toy.train("dsr", "run", store="features.zarr", features="x", epochs=30)

    with pytest.raises(vqa.VqaError, match="with --fps RATE"):
        train()
    cli("store", "import", "in", "--name", "x", "--fps", 2)
    for item in vqa.QuestionDataset("features.zarr", "test", features="x"):
        channels = item["features"].flatten(1).argmax(1)
        assert channels.tolist() == [4 * COLOURS.index(item["answer"])] * 2
    (result,) = vqa.predict(train())
    assert result["metrics"]["accuracy"] > 0.9
    summary = json.loads(cli("store", "info", "--json").out)
    assert (summary["failed"], summary["pending"]) == (0, 0)

    cli("store", "import", "in", "--name", "x", "--fps", 3, "--replace")
    with pytest.raises(vqa.VqaError, match="changed"):
        train()
    cli("store", "import", "in", "--name", "x", "--fps", 4, "--replace")
    with pytest.raises(vqa.VqaError, match="lie outside"):
        train()

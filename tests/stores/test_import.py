"""Importing features from .npy, .npz and HDF5 files, and from vqa's own exports."""

import json
import os
import pickle
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest

import vqa
from tests.helpers import COLOURS, flip_a_bit, predictions
from vqa.stores.features.kinds import Grids, Vectors
from vqa.stores.runs.folders import RunFolder
from vqa.tasks import view_planning

pytestmark = pytest.mark.usefixtures("no_java")


def save(folder, arrays):
    """Save each array as FOLDER/NAME.npy, and return the folder."""
    Path(folder).mkdir(exist_ok=True)
    for name, array in arrays.items():
        np.save(Path(folder, f"{name}.npy"), array)
    return folder


def colour_features(videos, strength):
    """Return noisy features for each video, in which each of its colours raises four channels.

    Each colour lasts for half of the video, and the videos differ in length.
    """
    generator = np.random.default_rng(0)
    channels_by_colour = np.eye(3).repeat(4, axis=1)
    arrays = {}
    for name, (_, colours) in videos.items():
        signal = channels_by_colour[[COLOURS.index(colour) for colour in colours]]
        signal = signal.repeat(generator.integers(2, 5), axis=0)
        arrays[name] = strength * signal + 0.2 * generator.normal(size=signal.shape)
    return arrays


@pytest.mark.slow
def test_a_planted_signal_is_learned_and_noise_is_not(cli, toy):
    cli("extract", "--annotations", toy.folder / "files", "--parser", "none")
    for name, strength in (("signal", 1), ("noise", 0)):
        vqa.import_features(save(name, colour_features(toy.videos, strength)), name)
    assert "noise, signal" in cli("train", "dsr", "--dataset", "open", code=1).text

    def train_and_score(model, features, **settings):
        run = toy.train(
            model,
            f"{model}-{features}",
            store="features.zarr",
            features=features,
            controls=False,
            **settings,
        )
        return RunFolder(run).results().splits[0].metrics

    assert train_and_score("dsr", "signal,noise", epochs=30)["accuracy"] > 0.9
    assert train_and_score("dsr", "noise", epochs=30)["accuracy"] < 0.6
    assert (
        train_and_score("scga", "signal", epochs=40, dropout=0, length_penalty=0)["exact_match"]
        > 0.9
    )
    assert "the graph is over time" in " ".join(cli("report", "scga-signal").text.split())
    refused = cli("ask", "x.mp4", "What?", "--run", "dsr-noise", code=1)
    assert "cannot be computed here" in refused.text


def write_in_layout(layout, arrays):
    """Write each video's array in one of the layouts that can be imported. Return the path."""
    if layout == "npy":
        return save("in", arrays)
    if layout == "npz":
        Path("in").mkdir()
        for video, array in arrays.items():
            np.savez_compressed(f"in/{video}.mp4.npz", features=array, fps=np.array(3))
        return "in"
    with h5py.File("in.h5", "w") as file:
        if layout == "beside ids":
            file["ids"] = [int(video) for video in arrays]
            file["resnet_features"] = np.stack(list(arrays.values()))
        else:
            pattern = {"by video": "{}", "groups": "{}/c3d", "in a group": "rgb/{}"}[layout]
            for video, array in arrays.items():
                file[pattern.format(video)] = array
    return "in.h5"


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(5, 6), (2, 3, 6), (2, 3, 3, 6)])
@pytest.mark.parametrize("layout", ["npy", "npz", "by video", "beside ids", "groups", "in a group"])
def test_every_layout_gives_the_same_arrays(layout, shape):
    generator = np.random.default_rng(0)
    arrays = {video: generator.normal(size=shape) for video in ("7", "12", "30")}
    path = write_in_layout(layout, arrays)
    assert vqa.import_features(path, "Mine").imported == 3
    store = vqa.open_store()
    assert store.features() == {"mine": "grids" if len(shape) == 4 else "vectors"}
    for name, array in arrays.items():
        assert np.array_equal(store.read(name, "mine").features, array.astype(np.float16))
    assert vqa.import_features(path, "mine").already_done == 3


def test_channels_before_rows_are_noticed_and_other_orders_can_be_named(cli):
    array = np.random.default_rng(0).normal(size=(2, 16, 3, 3)).astype(np.float16)
    imported = cli("store", "import", save("a", {"v": array}), "--name", "a")
    assert "time, channels, height" in imported.text
    assert np.array_equal(vqa.open_store().read("v", "a").features, array.transpose(0, 2, 3, 1))
    vqa.import_features(save("b", {"v": np.ones((6, 2)), "w": np.ones((6, 3))}), "b", axes="ct")
    assert vqa.open_store().read("w", "b").features.shape == (3, 6)


def test_bad_arrays_are_named_by_video_and_a_rerun_mends_them(cli, tmp_path):
    class RunsCodeWhenUnpickled:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    good = {f"good{i}": np.ones((3 + i, 4)) for i in range(5)}
    bad = {"a_wide": np.ones((3, 5)), "nan": np.full((3, 4), np.nan), "huge": np.full((3, 4), -1e6)}
    bad |= {
        "tiny": np.full((3, 4), 1e-9),
        "empty": np.ones((0, 4)),
        "object": np.array([RunsCodeWhenUnpickled()]),
    }
    save("in", good | bad)
    Path("in/pickle.npy").write_bytes(pickle.dumps(RunsCodeWhenUnpickled()))
    failed = json.loads(cli("store", "import", "in", "--name", "x", "--json", code=3).out)["failed"]
    reasons = {"a_wide": "width changes", "nan": "not finite", "huge": "float16", "tiny": "float16"}
    reasons |= {"empty": "no numbers", "object": "pickles", "pickle": "pickles"}
    assert failed.keys() == reasons.keys()
    assert all(reason in failed[video] for video, reason in reasons.items())
    assert not (tmp_path / "ran").exists()

    flip_a_bit(Path("features.zarr/x/good0/c.0.0"))
    assert "x/good0" in cli("store", "verify", code=1).out
    save("in", {name: np.ones((2, 4)) for name in [*reasons, "good1"]})
    assert "9 videos imported, 3 already done" in cli("store", "import", "in", "--name", "x").out
    summary = json.loads(cli("store", "info", "--json").out)["features"]["x"]
    assert (summary["done"], summary["failed"], summary["pending"]) == (12, 0, 0)


@pytest.mark.slow
@pytest.mark.parametrize("out", ["out", "out.h5"])
def test_an_export_comes_back_as_it_was(cli, toy, toy_runs, out):
    cli("store", "export", out, "--store", toy.store)
    cli("extract", "--annotations", toy.folder / "files/open.csv")
    assert "--key: grids, objects" in cli("store", "import", out, "--name", "again", code=1).text
    cli("store", "import", out, "--name", "again", "--key", "grids")
    cli("store", "import", out, "--name", "objects")
    original = vqa.open_store(toy.store).objects("007")
    imported = vqa.open_store("features.zarr").objects("007")
    np.testing.assert_equal(vars(imported), vars(original))
    vqa.predict(toy_runs / "dsr", "features.zarr", out="again")
    assert predictions("again") == predictions(toy_runs / "dsr")


def test_an_altered_export_does_not_pass_for_its_recipe(cli, toy):
    cli("store", "export", "out", "--store", toy.store, "--features", "grids")
    np.save("out/grids/003.npy", np.ones((4, 2, 3, 12)))
    Path("out/grids/004.npy").unlink()
    failed = vqa.import_features("out/grids", "grids").failed
    assert "not as it was exported" in failed["003"] and "lost its file" in failed["004"]


def test_named_sets_merge_and_export_apart(cli, own_store):
    vqa.import_features(save("in", {"000": np.ones((2, 3))}), "audio")
    shutil.move(own_store, "first")
    merged = cli("store", "merge", "first", "--features", "audio", "--json")
    assert json.loads(merged.out) == {"audio": 1}
    cli("store", "export", "out")
    assert sorted(os.listdir("out")) == ["audio", "recipes.json", "sources.json"]
    for name in ("records", "grids", "x_boxes", "../x"):
        cli("store", "import", "in", "--name", name, code=1)


def test_sets_of_different_lengths_join_moment_by_moment():
    grids = Grids(
        np.arange(2.0).reshape(2, 1, 1, 1).repeat(2, 1).astype(np.float16), np.array([0.5, 1.5])
    )
    clips = Vectors(np.arange(8.0).reshape(2, 4, 1).astype(np.float16))
    shapes = {"a": [grids.features.shape], "b": [clips.features.shape]}
    view = view_planning.plan_view({"a": "grids", "b": "vectors"}, {}, shapes, {}, 4)
    joined = view({"a": grids, "b": clips})
    assert joined.features.shape == (4, 2, 1, 2)
    assert joined.features[:, 1, 0].tolist() == [[0, 0.5], [0, 2.5], [1, 4.5], [1, 6.5]]


def test_an_array_is_replaced_only_by_its_own_new_version():
    vqa.import_features(save("train", {"001": np.ones((3, 4))}), "x")
    with pytest.raises(vqa.VqaError, match="already has other features for 001"):
        vqa.import_features(save("test", {"001": np.full((3, 4), 2)}), "x")
    assert vqa.open_store().read("001", "x").features.max() == 1
    assert vqa.import_features(save("train", {"001": np.full((3, 4), 3)}), "x").imported == 1


def test_rows_that_were_never_written_are_not_taken_for_zeros():
    with h5py.File("f.h5", "w") as file:
        file["ids"] = [1, 2]
        file.create_dataset("features", (2, 3, 4), "f4")[0] = 1
    assert list(vqa.import_features("f.h5", "x").failed) == ["2"]

"""Importing features in the forms in which other projects share them."""

import json
import os
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch

import vqa
from tests.stores.test_import import save

KITE, BOAT = np.arange(1.0, 25).reshape(2, 3, 4)


def assert_kite_and_boat(path, **options):
    result = vqa.import_features(path, "x", **options)
    assert (result.imported, result.failed) == (2, {})
    store = vqa.open_store()
    assert store.videos("x") == ["boat", "kite"]
    assert np.array_equal(store.read("kite", "x").features, KITE)
    assert np.array_equal(store.read("boat", "x").features, BOAT)


def assert_refused(message, path, **options):
    with pytest.raises(vqa.VqaError, match=message):
        vqa.import_features(path, "x", **options)
    assert not Path("features.zarr").exists()


def write_hdf5(path, arrays):
    Path(path).parent.mkdir(exist_ok=True)
    with h5py.File(path, "w") as file:
        file.update(arrays)
    return path


def write_ids(text, name="ids.txt"):
    Path(name).write_text(text)
    return name


@pytest.mark.parametrize("layout", ["by video", "nested", "beside ids", "list", "folder"])
def test_torch_files_are_read(layout):
    kite, boat = torch.tensor(KITE).bfloat16(), torch.tensor(BOAT, requires_grad=True)
    if layout == "folder":
        Path("in").mkdir()
        torch.save(kite, "in/kite.pt", _use_new_zipfile_serialization=False)
        torch.save({"feats": boat, "model": "clip", "fps": torch.tensor(3)}, "in/boat.pth")
        assert_kite_and_boat("in")
        return
    contents = {
        "by video": {"kite.mp4": kite, "boat.mp4": boat},
        "nested": {"kite": {"clip": kite}, "boat": {"clip": boat}},
        "beside ids": {"ids": ["kite", "boat"], "feats": torch.stack([kite.double(), boat])},
        "list": [kite, boat],
    }
    torch.save(contents[layout], "in.pth")
    assert_kite_and_boat("in.pth", ids=write_ids("kite\nboat") if layout == "list" else None)


def test_a_torch_file_that_needs_a_pickle_is_refused(tmp_path):
    class RunsCodeWhenUnpickled:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"kite": torch.ones(3, 4), "boat": RunsCodeWhenUnpickled()}, "in.pt")
    assert_refused("pickles are not loaded", "in.pt")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("names", [("vfeats", "sfeats"), ("resnet101",), ("c3d", "vgg")])
def test_rows_without_ids_are_refused_until_ids_are_given(names):
    tables = [np.stack([KITE, BOAT]), np.ones((2, 3, 5))]
    path = write_hdf5("in.h5", dict(zip(names, tables, strict=False)))
    assert_refused("--ids", path)
    assert_refused("--ids", path, key=names[0])
    assert_refused("3 ids for the 2 videos", path, key=names[0], ids=write_ids("a\nb\nc"))
    assert_kite_and_boat(path, key=names[0], ids=write_ids("kite\nboat\n"))


@pytest.mark.parametrize(
    "text",
    [
        "\ufeffvideo_id\r\nclips/kite.mp4\r\nclips/boat.mp4\r\n\r\n",
        '["kite", "boat"]',
        '{"boat": 1, "kite": 0, "unused": 2}',
        '{"1": "boat", "0": "kite"}',
        ",video,split\n1,boat,test\n0,kite,train",
        "row;video\n1;boat\n0;kite",
    ],
)
def test_ids_may_be_a_list_or_a_mapping(text):
    np.save("in.npy", np.stack([KITE, BOAT]))
    assert_kite_and_boat("in.npy", ids=write_ids(text))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"kite": 1, "boat": 2}', "no video for 0"),
        ('{"kite": 0, "boat": 1, "bird": 1}', "both boat and bird"),
        ('["kite", null]', "entry 2 is no id"),
        ("[" * 100_000, "cannot be read"),
    ],
    ids=["from 1", "repeated", "null", "nested"],
)
def test_ids_that_do_not_fit_are_refused(text, message):
    np.save("in.npy", np.stack([KITE, BOAT]))
    assert_refused(message, "in.npy", ids=write_ids(text))


def test_a_mapping_translates_the_files_own_numbers_and_another_replaces_nothing():
    path = write_hdf5("in.h5", {"ids": [7, 3], "resnet_features": np.stack([KITE, BOAT])})
    assert_refused("ids of its own", path, ids=write_ids("kite\nboat"))
    assert_kite_and_boat(path, ids=write_ids(json.dumps({"boat": 3, "kite": 7})))
    swapped = write_ids(json.dumps({"boat": 7, "kite": 3}))
    with pytest.raises(vqa.VqaError, match="--replace"):
        vqa.import_features(path, "x", ids=swapped)
    assert vqa.import_features(path, "x", ids=swapped, replace=True).imported == 2


def write_linked(kind, target):
    """Write in/all.h5, whose kite is a soft link, and whose boat draws on another file."""
    with h5py.File("in/all.h5", "w") as file:
        file["raw/kite"] = KITE
        file["rgb/kite"] = h5py.SoftLink("/raw/kite")
        file["rgb/loop"] = h5py.SoftLink("/rgb")
        if kind == "link":
            file["rgb/boat"] = h5py.ExternalLink(target, "boat")
        else:
            layout = h5py.VirtualLayout(BOAT.shape, "f8")
            layout[:] = h5py.VirtualSource(target, "boat", BOAT.shape)
            file.create_virtual_dataset("rgb/boat", layout)
    return "in/all.h5"


@pytest.mark.parametrize("kind", ["link", "virtual"])
def test_links_are_followed_only_within_the_files_folder(kind):
    write_hdf5("elsewhere.h5", {"boat": BOAT})
    write_hdf5("in/relay.h5", {"boat": h5py.ExternalLink("../elsewhere.h5", "boat")})
    for target in ("../elsewhere.h5", os.path.abspath("elsewhere.h5"), "relay.h5"):
        assert_refused("outside its folder", write_linked(kind, target), key="rgb")
    assert_refused("missing", write_linked(kind, "part.h5"), key="rgb")
    write_hdf5("in/part.h5", {"other": BOAT})
    assert_refused("Copy", "in/all.h5", key="rgb")

    write_hdf5("in/part.h5", {"boat": BOAT})
    assert_kite_and_boat("in/all.h5", key="rgb")
    write_hdf5("in/part.h5", {"boat": BOAT + 1})
    assert vqa.import_features("in/all.h5", "x", key="rgb").imported == 1


@pytest.mark.parametrize("suffixes", [("_rgb", "_flow"), ("_r21d_18",), ("",)])
def test_other_arrays_beside_the_features_are_not_taken_for_videos(suffixes):
    for video, array in (("kite", KITE), ("boat", BOAT)):
        save("in", {f"{video}_fps": np.array(25.0), f"{video}_timestamps_ms": np.arange(3.0)})
        save("in", {video + suffix: array + index for index, suffix in enumerate(suffixes)})
    if len(suffixes) > 1:
        assert_refused("--key: flow, rgb", "in")
    assert_kite_and_boat("in", key="rgb" if len(suffixes) > 1 else None)


def test_ids_with_underscores_are_left_whole():
    videos = ["traffic_flow", "traffic_jam", "v_a", "v_b", "v_c"]
    vqa.import_features(save("in", dict.fromkeys(videos, KITE)), "x")
    assert vqa.open_store().videos("x") == videos

"""Reading, writing, verifying, merging and exporting a feature store."""

import errno
import json
import os
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
import zarr
from hypothesis import given
from hypothesis import strategies as st

import vqa
from tests.helpers import flip_a_bit, write_toy_features
from vqa.stores.features import claims, node_files, nodes
from vqa.stores.features.kinds import Grids
from vqa.stores.features.store import FORMAT_VERSION, Store

ZEROS = Grids(np.zeros((4, 2, 3, 12), np.float16), np.arange(4.0))
PROVENANCE = {"source": {"sha256": "new"}, "precision": "fp32"}


DAMAGE = {
    "deleted": Path.unlink,
    "truncated": lambda path: os.truncate(path, 20),
    "flipped": flip_a_bit,
}


def test_plain_zarr_reads_the_store(toy):
    root = zarr.open(toy.store, mode="r")
    grids = vqa.open_store(toy.store).grids("007")
    assert root.attrs["vqa_store_version"] == 3
    assert set(root.group_keys()) == set(os.listdir(toy.store)) - {"zarr.json"}
    assert root["grids/007"].dtype == np.float16
    assert np.array_equal(root["grids/007"][:], grids.features)
    assert root["grids/007"].attrs["seconds"] == grids.seconds.tolist()


@given(st.text("_.%/\\az", min_size=1, max_size=5) | st.sampled_from(["zarr.json", "..", "__x"]))
def test_every_id_has_a_safe_key_of_its_own(name):
    key = nodes.escape_name(name)
    assert nodes.unescape_name(key) == name
    assert "/" not in key and key != "zarr.json" and not key.startswith((".", "__"))


@pytest.mark.slow
@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize(
    ("model", "chunk"), [("dsr", "grids/005/c.0.0.0.0"), ("scga", "objects/005/zarr.json")]
)
def test_damage_stops_training_with_the_videos_name(cli, toy, own_store, damage, model, chunk):
    DAMAGE[damage](own_store / chunk)
    with pytest.raises(vqa.VqaError, match="video 005 are damaged"):
        toy.train(model, "run", store=own_store)
    assert chunk.rpartition("/")[0] in cli("store", "verify", code=1).out
    assert json.loads(cli("store", "info", "--json").out)["failed"] == 1


@pytest.mark.parametrize(("code", "survives"), [(errno.EIO, True), (errno.ENOSPC, False)])
def test_a_failed_write_leaves_no_half_video(own_store, monkeypatch, code, survives):
    store = Store(own_store)
    real_sync = nodes.sync
    errors = [OSError(code, "fault")]

    def sync_failing_once(path):
        if errors:
            raise errors.pop()
        real_sync(path)

    monkeypatch.setattr(nodes, "sync", sync_failing_once)
    if not survives:
        with pytest.raises(OSError, match="fault"):
            store.write("grids", "new", ZEROS, PROVENANCE)
        assert "new" not in store.videos("grids")
    store.write("grids", "new", ZEROS, PROVENANCE)
    assert not store.read("grids", "new").features.any()
    assert not list(own_store.glob("work/staged-*"))


@pytest.mark.parametrize(("code", "waits"), [(errno.ESTALE, [0.2, 1, 4]), (errno.EACCES, [])])
def test_only_transient_errors_are_retried_and_only_three_times(tmp_path, monkeypatch, code, waits):
    def fail(_):
        raise OSError(code, "fault")

    slept = []
    with monkeypatch.context() as patch, pytest.raises(OSError, match="fault"):
        patch.setattr(time, "sleep", slept.append)
        patch.setattr(Path, "read_bytes", fail)
        node_files.read_attributes(tmp_path)
    assert slept == waits


def test_racing_creators_and_writers_lose_nothing(tmp_path):
    def create_and_write(video):
        write_toy_features(tmp_path / "s", {video: ("", ["red", "blue"])})

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(create_and_write, ["0", "1", "2", "3"] * 2))
    store = Store(tmp_path / "s")
    assert [store.find_damage("grids", video) for video in store.videos("grids")] == [None] * 4


def test_a_claim_is_respected_while_its_holder_lives(own_store):
    store = Store(own_store)
    with claims.claim(store, "x") as first, claims.claim(store, "x") as second:
        assert (first, second) == (True, False)
        (path,) = own_store.glob("work/claim-*")
    path.write_text("another-node 1")
    os.utime(path, (0, 0))
    with claims.claim(store, "x") as taken:
        assert taken


@pytest.mark.slow
def test_merge_joins_one_recipe_and_refuses_another(cli, toy, own_store, tmp_path):
    other = write_toy_features(tmp_path / "other", {"extra": ("", ["red", "blue"])})
    cli("store", "merge", own_store, other.path, "--store", "all")
    assert vqa.open_store("all").videos() == [*toy.videos, "extra"]
    assert vqa.open_store("all").datasets() == vqa.open_store(own_store).datasets()
    cli("store", "verify", "--store", "all")
    Store.create(tmp_path / "odd").ensure_set("grids", other.recipe("grids") | {"frames": 9})
    assert "frames was 4, now 9" in cli("store", "merge", "odd", code=1).text


def test_export_writes_npy_and_hdf5(cli, own_store):
    cli("store", "export", "out")
    cli("store", "export", "out.h5", "--features", "objects")
    store = vqa.open_store()
    assert np.array_equal(np.load("out/grids/007.npy"), store.grids("007").features)
    with h5py.File("out.h5") as file:
        assert np.array_equal(file["objects_boxes/007"], store.objects("007").boxes)
    assert "exists" in cli("store", "export", "out", code=1).text


def test_training_writes_nothing_to_the_store(toy, own_store):
    def modification_times():
        return {path: path.stat().st_mtime_ns for path in own_store.rglob("*")}

    before = modification_times()
    toy.train("dsr", "run", store=own_store, epochs=1)
    assert modification_times() == before


def test_a_later_format_and_a_foreign_folder_are_refused(cli, own_store, toy):
    node_files.write_group(own_store, {"vqa_store_version": FORMAT_VERSION + 1})
    assert "Upgrade vqa" in cli("store", "info", code=1).text
    shutil.copytree(toy.folder / "files", "mine")
    refused = cli("extract", "--annotations", "mine", "--store", "mine", code=1)
    assert "is not a vqa store" in refused.text


def test_the_dataset_feeds_a_data_loader(toy):
    parts = {
        split: vqa.QuestionDataset(toy.store, split, dataset="open")
        for split in ("train", "val", "test")
    }
    assert [len(part) for part in parts.values()] == [54, 6, 24]
    batch = next(iter(torch.utils.data.DataLoader(parts["test"], 5)))
    assert batch["features"].shape == (5, 4, 2, 3, 12)
    assert batch["answer"][0] == toy.videos[batch["video"][0]][1][0]


def test_parts_that_do_not_fit_their_features_are_refused(toy):
    stored = vqa.open_store(toy.store)
    with pytest.raises(ValueError, match=r"seconds has the shape \(3,\).*need \(4,\)"):
        replace(stored.grids("000"), seconds=np.arange(3.0))
    with pytest.raises(ValueError, match="boxes has the shape"):
        replace(stored.objects("000"), boxes=np.ones((4, 3, 4)))

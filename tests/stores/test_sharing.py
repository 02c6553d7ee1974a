"""Exports hold no folder of this machine, and imports replace nothing unasked."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import vqa
from tests.helpers import snapshot, write_csv
from tests.stores.test_import import save
from vqa.stores.features.kinds import Grids
from vqa.stores.features.store import Store

HOME = "/home/ada/unpublished study"


def write_store(path, files, decoder="pyav", **recipe):
    """Store one grid for each video id, as if extracted from the file that `files` gives it."""
    store = Store.create(Path(path))
    store.ensure_set("grids", {"backbone": "toy", "sources": {"weights": f"{HOME}/w.pth"}} | recipe)
    for number, (video, file) in enumerate(files.items()):
        source = {"path": f"{HOME}/{file}", "sha256": file.replace("/", ""), "stamp": [0, 0, 0]}
        grids = Grids(np.full((1, 1, 1, 2), number, np.float16), np.zeros(1))
        store.write(
            "grids", video, grids, {"source": source, "precision": "fp32", "decoder": decoder}
        )
    return store


@pytest.mark.parametrize("out", ["out", "out.h5"])
def test_an_export_holds_no_folders_and_its_videos_are_still_found(cli, out):
    files = {"kitchen": "kitchen.mp4", "kitchen/001": "kitchen/001.mp4", "001": "garden/001.mp4"}
    original = write_store("features.zarr", files)
    vqa.import_features(save("private", {"a": np.ones((2, 3))}), "audio")
    cli("store", "export", out)
    written = b"".join(snapshot(out).values()) if out == "out" else Path(out).read_bytes()
    for folder in ("ada", "unpublished", "private", str(Path.cwd())):
        assert f"{folder}/".encode() not in written and b"unpublished" not in written

    assert vqa.import_features(out, "grids", "copy").imported == 3
    for video in files:
        hashes = [
            store.attributes("grids", video)["source"]["sha256"]
            for store in (original, Store("copy"))
        ]
        assert hashes[0] == hashes[1]
    rows = [("video", "question", "answer"), *((file, "What?", "x") for file in files.values())]
    sheet = write_csv(Path("q.csv"), rows)
    output = cli("extract", "--annotations", sheet, "--store", "copy", "--parser", "none").text
    assert "3 of 3 questions have a video" in output


def test_the_next_batch_of_arrays_replaces_nothing_unasked(cli):
    vqa.import_features(save("monday", {"b": np.ones((3, 4)), "c": np.ones((3, 4))}), "x")
    shutil.move("monday", "archived")
    before = snapshot("features.zarr")
    assert vqa.import_features("archived", "x").already_done == 2
    for value in (np.nan, 2):
        save("tuesday", {"a": np.ones((3, 4)), "b": np.full((3, 4), value)})
        assert "--replace" in cli("store", "import", "tuesday", "--name", "x", code=1).text
    assert snapshot("features.zarr") == before
    cli("store", "import", "tuesday", "--name", "x", "--replace")
    assert vqa.open_store().read("b", "x").features.max() == 2


def test_an_export_replaces_no_extracted_video_and_joins_no_set_that_reads_it_otherwise(cli):
    write_store("features.zarr", {"a": "monday/a.mp4"})
    write_store("namesake", {"a": "tuesday/a.mp4"})
    write_store("hdr", {"b": "b.mp4"}, "pyav, tone-mapped", hdr="tone-mapped")
    before = snapshot("features.zarr")
    for store, reason in (("namesake", "--replace"), ("hdr", "tone-mapped HDR videos (b)")):
        cli("store", "export", f"{store}.h5", "--store", store)
        assert reason in cli("store", "import", f"{store}.h5", "--name", "grids", code=1).text
    assert snapshot("features.zarr") == before

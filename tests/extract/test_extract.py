import json
import os
import random
import signal
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import vqa
from tests.helpers import SMALL_GRIDS, clock_frame, clock_video, start, wait_until, write_csv
from vqa.media.discover import find_videos
from vqa.stores.features.store import Store

EXTRACT = ["extract", "--videos", "videos", *SMALL_GRIDS, "--workers", "1"]


def ledger_counts(cli, *store):
    """Return the numbers of done, failed and pending videos."""
    info = json.loads(cli("store", "info", "--json", *store).out)
    assert info["done"] + info["failed"] + info["pending"] == info["inputs"]
    return info["done"], info["failed"], info["pending"]


def count_stored_grids(path):
    return len(list(Path(path, "grids").glob("*/zarr.json")))


def test_ids_come_from_names_wherever_the_files_lie(tmp_path):
    names = [
        "00607.MP4",
        "a/b/50E06.avi",
        "my clip.v2.mov",
        "видео.mkv",
        "cafe\u0301.mp4",
        "zarr.json.mp4",
        "._00607.MP4",
        "notes.txt",
    ]
    for name in names:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "link.mp4").symlink_to("00607.MP4")
    (tmp_path / "a" / "loop").symlink_to(tmp_path)
    assert set(find_videos(tmp_path)[0]) == {
        "00607",
        "50E06",
        "my clip.v2",
        "видео",
        "café",
        "zarr.json",
        "link",
    }


def test_two_videos_with_one_id_stop_before_any_work(cli, tmp_path):
    for name in ("videos/x.mp4", "videos/x.avi"):
        clock_video(tmp_path / name)
    assert "share an id: x" in cli(*EXTRACT, code=1).text
    assert not (tmp_path / "features.zarr").exists()


@pytest.mark.slow
def test_a_store_through_failures_changes_and_damage(cli, tmp_path):
    videos = tmp_path / "videos"
    for index, name in enumerate(["00607", "__zarr", "changes"]):
        clock_video(videos / f"{name}.mp4", start=20 * index)
    (videos / "frames").mkdir()
    for index in range(3):
        Image.fromarray(clock_frame(index)).save(videos / "frames" / f"{index:05}.jpg")
    (videos / "bad.mp4").touch()
    write_csv(
        videos / "q.csv",
        [
            ("video", "split", "question", "answer"),
            *(("00607", s, "Who sat?", "he") for s in ("train", "test")),
        ],
    )

    assert "Would extract 5 of 5" in cli(*EXTRACT, "--dry-run").text
    assert not (tmp_path / "features.zarr").exists()
    output = cli(*EXTRACT, code=3).text
    assert "bad.mp4: the file is empty" in output and "in both" in output and "Parsed 1 " in output
    assert ledger_counts(cli) == (4, 1, 0)
    store = vqa.open_store()
    before = {name: store.grids(name) for name in store.videos()}
    assert before["00607"].features.shape == (2, 2, 2, 2048)
    assert before["00607"].seconds.tolist() == [0.5, 1.5]

    clock_video(videos / "bad.mp4")
    clock_video(videos / "changes.mp4", start=100)
    os.utime(videos / "__zarr.mp4")
    os.truncate(tmp_path / "features.zarr/grids/00607/c.0.0.0.0", 10)
    cli("store", "verify", code=1)
    assert "3 extracted, 2 already done" in cli(*EXTRACT).text
    assert ledger_counts(cli) == (5, 0, 0)
    assert np.array_equal(store.grids("00607").features, before["00607"].features)
    assert not np.array_equal(store.grids("changes").features, before["changes"].features)
    assert "0 extracted" in cli("extract", "--videos", "videos", "--features", "grids").text
    assert "frames was 2, now 3" in cli(*EXTRACT, "--grid-frames", 3, code=1).text


def test_an_unknown_feature_is_refused_with_the_choices(cli, tmp_path):
    write_csv(tmp_path / "train.csv", [("video", "question", "answer"), ("a", "Who?", "he")])
    output = cli("extract", "--annotations", "train.csv", "--features", "gird", code=1).text
    assert "--features takes grids, objects, frames, sound, speech; not gird" in output


@pytest.mark.slow
def test_a_bad_row_loses_nothing(cli, toy, own_store, tmp_path):
    text = (toy.folder / "files/open.csv").read_text()
    (tmp_path / "open.csv").write_text(text + "001,train,,red,first\n")
    assert "row 86" in cli("extract", "--annotations", "open.csv", code=1).text
    assert len(vqa.open_store().records("open", "train")) == 60


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    """A folder with many videos, and the store that one undisturbed job made of them."""
    folder = tmp_path_factory.mktemp("reference")
    for index in range(40):
        clock_video(folder / f"videos/{index}.mp4", 4, start=5 * index)
    options = {"features": "grids", "grid_frames": 2, "grid_size": 64, "workers": 1}
    assert (
        vqa.extract_features(folder / "videos", store=folder / "store", **options).extracted == 40
    )
    return folder


def assert_same_store(reference, path):
    actual = Store(path)
    expected = Store(reference / "store")
    assert actual.videos("grids") == expected.videos("grids")
    for video in expected.videos("grids"):
        np.testing.assert_allclose(
            actual.read("grids", video).features, expected.read("grids", video).features, atol=0.05
        )
        assert actual.attributes("grids", video) == expected.attributes("grids", video)


@pytest.mark.slow
def test_racing_jobs_that_are_killed_end_with_the_same_store(cli, reference):
    command = ["extract", "--videos", reference / "videos", *SMALL_GRIDS, "--workers", 1]
    generator = random.Random(0)
    jobs = [start(*command) for _ in range(2)]
    wait_until(lambda: count_stored_grids("features.zarr") > 3)
    for job in jobs:
        time.sleep(generator.uniform(0, 0.2))
        os.killpg(job.pid, signal.SIGKILL)
        job.communicate()
    cli("store", "verify")
    done, _, pending = ledger_counts(cli)
    assert done + pending == 40
    jobs = [start(*command, "--shard", f"{index}/2") for index in range(2)]
    output = [job.communicate(timeout=120)[0] for job in jobs]
    assert [job.returncode for job in jobs] == [0, 0], output
    assert_same_store(reference, "features.zarr")


@pytest.mark.slow
def test_a_users_cluster_survives_a_lost_worker(reference, tmp_path):
    dask = [sys.executable, "-m", "dask"]
    local = ["--host", "127.0.0.1", "--scheduler-file", "s.json"]
    local += ["--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    processes = [start("scheduler", *local, "--port", 0, command=dask, stdout=None)]
    try:
        processes += [
            start("worker", *local, "--nthreads", 1, "--no-nanny", command=dask, stdout=None)
            for _ in range(2)
        ]
        wait_until(
            lambda: (tmp_path / "s.json").exists() and "}" in (tmp_path / "s.json").read_text()
        )
        address = json.loads((tmp_path / "s.json").read_text())["address"]
        job = start(
            "extract", "--videos", reference / "videos", *SMALL_GRIDS, "--scheduler", address
        )
        processes.append(job)
        wait_until(lambda: count_stored_grids("features.zarr") > 3)
        processes[1].kill()
        output = job.communicate(timeout=120)[0]
        assert job.returncode == 0, output
    finally:
        for process in processes:
            process.kill()
            process.wait()
    assert_same_store(reference, "features.zarr")


@pytest.mark.slow
def test_weights_that_a_worker_cannot_load_stop_the_job(cli, tmp_path):
    clock_video(tmp_path / "videos/a.mp4")
    (tmp_path / "w.safetensors").write_text("no weights")
    assert "plain weights" in cli(*EXTRACT, "--backbone-weights", "w.safetensors", code=1).text
    assert Store(tmp_path / "features.zarr").recipe("grids") is None

"""`vqa extract --features frames`, on videos whose frames show their own number."""

import json
import re
from pathlib import Path

import numpy as np
import pytest

import vqa
from tests.helpers import clock_video, flip_a_bit, read_clock, snapshot, write_sheet
from vqa.media import frames

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("by_colour")]
EXTRACT = ["extract", "--videos", "videos", "--parser", "none", "--frame-count", 4]
FRAMES = [*EXTRACT, "--features", "frames"]


def shown_numbers(clip):
    return [read_clock(frame) for frame in vqa.open_store().read(clip, "frames").pixels]


def test_videos_and_spans_get_the_right_frames_from_the_decode_of_their_grids(cli, monkeypatch):
    clock_video(Path("videos/a.mp4"), 40)
    clock_video(Path("videos/b.avi"), 40, 100, "mpeg4")
    write_sheet("q.csv", "video,question,answer,start,end\na,Who?,he,1,3\nb,Who?,she,,\n")
    decoded_files = []
    decode_each = frames.decode_each

    def count_and_decode(path, *arguments):
        decoded_files.append(path.name)
        return decode_each(path, *arguments)

    monkeypatch.setattr(frames, "decode_each", count_and_decode)
    cli(*EXTRACT, "--features", "grids,frames", "--grid-frames", 3, "--annotations", "q.csv")
    assert sorted(decoded_files) == ["a.mp4", "b.avi"]
    assert shown_numbers("a#t=1,3") == [12, 17, 22, 27]
    assert shown_numbers("b") == [105, 115, 125, 135]
    span = vqa.open_store().read("a#t=1,3", "frames")
    np.testing.assert_allclose(span.seconds, [1.2, 1.7, 2.2, 2.7])
    assert span.interval.tolist() == [1, 3] and span.pixels.shape == (4, 48, 64, 3)
    assert len(vqa.open_store().grids("b").seconds) == 3


def test_shards_fill_one_set_and_a_rerun_repairs_only_what_is_damaged(cli):
    for number, video in enumerate("ad"):  # These names fall in different shards.
        clock_video(Path(f"videos/{video}.mp4"), 8, 10 * number)
    assert "1 extracted" in cli(*FRAMES, "--frame-size", 32, "--shard", "0/2").text
    assert "1 extracted" in cli(*FRAMES, "--shard", "1/2").text
    assert shown_numbers("d") == [11, 13, 15, 17]
    assert vqa.open_store().read("d", "frames").pixels.shape == (4, 24, 32, 3)
    before = snapshot("features.zarr/frames")
    flip_a_bit(Path("features.zarr/frames/a/c.0"))
    cli("store", "verify", code=1)
    assert "1 extracted, 1 already done" in cli(*FRAMES).text
    assert snapshot("features.zarr/frames") == before
    assert "size was 32, now 64" in cli(*FRAMES, "--frame-size", 64, code=1).text


def test_a_dry_run_gives_the_size_of_what_each_set_lacks(cli):
    for number in range(4):
        clock_video(Path(f"videos/{number}.mp4"), 20, 20 * number)
    cli(*EXTRACT, "--features", "grids")
    estimate = cli(*EXTRACT, "--features", "grids,frames", "--dry-run", "--frame-count", 64).text
    assert vqa.open_store().features() == {"grids": "grids"}
    kilobytes = re.search(r"grids 0 bytes, frames ([\d.]+) kB", estimate)
    assert kilobytes, estimate
    cli(*FRAMES, "--frame-count", 64)
    stored = json.loads(cli("store", "info", "--json").out)["features"]["frames"]["bytes"]
    assert 1000 * float(kilobytes[1]) == pytest.approx(stored, rel=0.3)

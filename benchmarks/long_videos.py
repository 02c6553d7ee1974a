"""1,000 spans of an hour-long video, against the same frames as 1,000 files."""

import tempfile
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

import av
import torch

from benchmarks import data
from benchmarks.timing import Row, Usage, run_vqa
from tests.helpers import write_csv

FRAMES, RATE = 108, 30  # 3.6 s
# Small frames, as the network's share is the same on both sides and would hide the difference.
RECIPE = "--features", "grids", "--grid-frames", 4, "--grid-size", 64, "--parser", "none"


def _repeated(clip: Path, path: Path, times: int) -> None:
    with av.open(str(path), "w") as file:
        for repeat in range(times):
            with av.open(str(clip)) as source:
                own = source.streams.video[0]
                stream = file.streams.video[0] if repeat else file.add_stream_from_template(own)
                shift = round(repeat * FRAMES / RATE / own.time_base)
                for packet in (one for one in source.demux(own) if one.size):
                    packet.pts, packet.dts = packet.pts + shift, packet.dts + shift
                    packet.stream = stream
                    file.mux(packet)


def _as_spans(clip: Path, count: int) -> Usage:
    (folder := clip.with_name(f"long{count}")).mkdir()
    _repeated(clip, folder / "long.mp4", count)
    ends = [round(index * FRAMES / RATE, 3) for index in range(count + 1)]
    rows = [("long", start, end, "What?", "this") for start, end in pairwise(ends)]
    write_csv(folder / "train.csv", [("video", "start", "end", "question", "answer"), *rows])
    return run_vqa("extract", "--videos", folder, "--store", folder.with_suffix(".zarr"), *RECIPE)


def spans(device: torch.device) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as scratch:
        clip = data.charades_like(Path(scratch, "clip.mp4"), FRAMES)
        files = data.copies(clip, Path(scratch, "files"), 1000)
        apart = run_vqa("extract", "--videos", files, "--store", f"{files}.zarr", *RECIPE)
        whole, tenth = (_as_spans(clip, count) for count in (1000, 100))
    yield Row("1,000 spans of an hour, against 1,000 files", whole.seconds, apart.seconds, "s")
    yield Row("  peak memory, against 100 spans", whole.gigabytes, tenth.gigabytes, "GB")

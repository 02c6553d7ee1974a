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

CLIP_FRAMES = 108
CLIP_SECONDS = CLIP_FRAMES / 30
# Small frames, as the network's share is the same on both sides and would hide the difference.
RECIPE = "--features", "grids", "--grid-frames", 4, "--grid-size", 64, "--parser", "none"


def spans(device: torch.device) -> Iterator[Row]:
    """Compare the time for spans with that for files, and the memory for many spans with few."""
    with tempfile.TemporaryDirectory() as scratch:
        clip = data.write_charades_like_video(Path(scratch, "clip.mp4"), CLIP_FRAMES)
        folder = data.link_copies(clip, Path(scratch, "files"), 1000)
        files = run_vqa("extract", "--videos", folder, "--store", f"{folder}.zarr", *RECIPE)
        many_spans = _extract_as_spans(clip, 1000)
        few_spans = _extract_as_spans(clip, 100)
    yield Row("1,000 spans of an hour, against 1,000 files", many_spans.seconds, files.seconds, "s")
    yield Row("  peak memory, against 100 spans", many_spans.gigabytes, few_spans.gigabytes, "GB")


def _extract_as_spans(clip: Path, count: int) -> Usage:
    """Measure `vqa extract` on a video of `count` copies of the clip, with a span for each copy."""
    folder = clip.with_name(f"long{count}")
    folder.mkdir()
    _write_repeated_video(clip, folder / "long.mp4", count)
    boundaries = [round(index * CLIP_SECONDS, 3) for index in range(count + 1)]
    rows = [("long", start, end, "What?", "this") for start, end in pairwise(boundaries)]
    write_csv(folder / "train.csv", [("video", "start", "end", "question", "answer"), *rows])
    return run_vqa("extract", "--videos", folder, "--store", folder.with_suffix(".zarr"), *RECIPE)


def _write_repeated_video(clip: Path, path: Path, repeats: int) -> None:
    """Write a video that plays the clip `repeats` times, by copying its packets."""
    with av.open(str(path), "w") as output:
        for repeat in range(repeats):
            with av.open(str(clip)) as source:
                source_stream = source.streams.video[0]
                if repeat == 0:
                    output_stream = output.add_stream_from_template(source_stream)
                offset_ticks = round(repeat * CLIP_SECONDS / source_stream.time_base)
                for packet in source.demux(source_stream):
                    if packet.size:
                        packet.pts += offset_ticks
                        packet.dts += offset_ticks
                        packet.stream = output_stream
                        output.mux(packet)

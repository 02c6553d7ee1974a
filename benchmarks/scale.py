"""AGQA's size and 100,000 videos, each against a tenth. Linear growth is a ratio near 0.1."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import torch

from benchmarks import data
from benchmarks.timing import Row, Usage, run_vqa
from tests.helpers import SMALL_GRIDS, clock_video
from vqa.stores.features.store import Store


def _agqa(folder: Path, share: int) -> tuple[Usage, Usage]:
    folder.mkdir()
    videos, trained = 9600 // share, 7800 // share
    store = data.sparse_grids(folder / "store", videos).path
    distinct = 200_000 // share
    data.agqa_like(folder / "train_balanced.txt", range(trained), 1_630_000 // share, distinct)
    data.agqa_like(folder / "test_balanced.txt", range(trained, videos), 670_000 // share, distinct)
    files = [part for path in folder.glob("*.txt") for part in ("--annotations", path)]
    reading, log = run_vqa("extract", *files, "--store", store), folder / "run/metrics.jsonl"
    command = "train", "dsr", "--store", store, "--run", log.parent, "--preset", "small"
    return reading, run_vqa(*command, until=lambda: log.exists() and log.stat().st_size > 0)


def _planning(folder: Path, count: int) -> float:
    video = clock_video(folder / "video.mp4")
    command = "extract", "--store", folder / "store", *SMALL_GRIDS, "--videos"
    run_vqa(*command, data.copies(video, folder / "one", 1))
    data.clone(Store(folder / "store"), range(1, count))
    return run_vqa(*command, data.copies(video, folder / "all", count)).seconds


def scale(device: torch.device) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as scratch:
        times = [_planning(Path(scratch, str(count)), count) for count in (100_000, 10_000)]
        yield Row("A rerun on 100,000 finished videos", *times, "s")
        whole, tenth = (_agqa(Path(scratch, str(share)), share) for share in (1, 10))
    for work, *usages in zip(("Reading and parsing", "First step on"), whole, tenth, strict=True):
        yield Row(f"{work} 2.3 million questions", *(one.seconds for one in usages), "s")
        yield Row("  peak memory", *(one.gigabytes for one in usages), "GB")

"""Benchmarks at the size of AGQA and at 100,000 videos, each compared with a tenth of that size.

A cost that grows linearly has a ratio near 0.1.
"""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import torch

from benchmarks import data
from benchmarks.timing import Row, Usage, run_vqa
from tests.helpers import SMALL_GRIDS, clock_video
from vqa.stores.features.store import Store

AGQA_VIDEOS = 9600
AGQA_TRAIN_VIDEOS = 7800
AGQA_TRAIN_QUESTIONS = 1_630_000
AGQA_TEST_QUESTIONS = 670_000
AGQA_DISTINCT_QUESTIONS = 200_000


class AgqaUsage(NamedTuple):
    reading: Usage  # Of reading and parsing the questions into the store.
    first_step: Usage  # Of training, until it logs its first step.


def _measure_agqa(folder: Path, divisor: int) -> AgqaUsage:
    """Make a data set of 1/divisor of AGQA's size, and measure reading it and starting to train."""
    folder.mkdir()
    train_videos = range(AGQA_TRAIN_VIDEOS // divisor)
    test_videos = range(train_videos.stop, AGQA_VIDEOS // divisor)
    distinct = AGQA_DISTINCT_QUESTIONS // divisor
    store = data.write_sparse_grid_store(folder / "store", AGQA_VIDEOS // divisor).path
    train_file = data.write_agqa_like_questions(
        folder / "train_balanced.txt", train_videos, AGQA_TRAIN_QUESTIONS // divisor, distinct
    )
    test_file = data.write_agqa_like_questions(
        folder / "test_balanced.txt", test_videos, AGQA_TEST_QUESTIONS // divisor, distinct
    )

    reading = run_vqa(
        "extract", "--annotations", train_file, "--annotations", test_file, "--store", store
    )
    log = folder / "run" / "metrics.jsonl"
    train = ["train", "dsr", "--store", store, "--run", log.parent, "--preset", "small"]
    first_step = run_vqa(*train, until=lambda: log.exists() and log.stat().st_size > 0)
    return AgqaUsage(reading, first_step)


def _rerun_seconds(folder: Path, video_count: int) -> float:
    """Time `vqa extract` on this many videos, when the store already has features for them all."""
    video = clock_video(folder / "video.mp4")
    store = folder / "store"
    extract = ["extract", "--store", store, *SMALL_GRIDS]
    run_vqa(*extract, "--videos", data.link_copies(video, folder / "one", 1))
    data.link_to_first_video(Store(store), range(1, video_count))
    return run_vqa(
        *extract, "--videos", data.link_copies(video, folder / "all", video_count)
    ).seconds


def _time_and_memory_rows(work: str, full: Usage, tenth: Usage) -> Iterator[Row]:
    yield Row(work, full.seconds, tenth.seconds, "s")
    yield Row("  peak memory", full.gigabytes, tenth.gigabytes, "GB")


def scale(device: torch.device) -> Iterator[Row]:
    """Measure extraction and the start of training on very large data sets and on a tenth."""
    with tempfile.TemporaryDirectory() as scratch:
        yield Row(
            "A rerun on 100,000 finished videos",
            _rerun_seconds(Path(scratch, "videos_full"), 100_000),
            _rerun_seconds(Path(scratch, "videos_tenth"), 10_000),
            "s",
        )
        full = _measure_agqa(Path(scratch, "agqa_full"), divisor=1)
        tenth = _measure_agqa(Path(scratch, "agqa_tenth"), divisor=10)
    yield from _time_and_memory_rows(
        "Reading and parsing 2.3 million questions", full.reading, tenth.reading
    )
    yield from _time_and_memory_rows(
        "First step on 2.3 million questions", full.first_step, tenth.first_step
    )

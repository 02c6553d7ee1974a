"""Benchmarks of whole commands: how soon they answer, and how memory grows with more videos."""

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import torch

from benchmarks import data
from benchmarks.timing import Row, median_seconds, run_vqa

TRAIN_BRIEFLY = ["train", "dsr", "--preset", "small", "--set", "epochs=1"]


def _make_store(folder: Path, video_count: int, questions_per_video: int) -> Path:
    """Write a store of made-up grids and training questions in the folder, and return its path."""
    store = data.write_sparse_grid_store(folder / f"store{video_count}", video_count).path
    question_count = video_count * questions_per_video
    questions = data.write_agqa_like_questions(
        folder / "train.txt", range(video_count), question_count
    )
    run_vqa("extract", "--annotations", questions, "--store", store, "--parser", "none")
    return store


def _median_command_seconds(*arguments: str | Path) -> float:
    """Run `vqa` with the arguments several times, and return the median time taken."""
    command = [sys.executable, "-m", "vqa", *arguments]
    (seconds,) = median_seconds(lambda: subprocess.check_output(command), rounds=5)
    return seconds


def commands(device: torch.device) -> Iterator[Row]:
    """Time `vqa --help`, and `vqa report` on three small runs."""
    with tempfile.TemporaryDirectory() as scratch:
        store = _make_store(Path(scratch), video_count=20, questions_per_video=8)
        runs = Path(scratch, "runs")
        run_vqa(*TRAIN_BRIEFLY, "--store", store, "--run", runs / "dsr")
        run_vqa(*TRAIN_BRIEFLY, "--store", store, "--run", runs / "seed1", "--seed", 1)
        run_vqa(*TRAIN_BRIEFLY, "--store", store, "--run", runs / "blind", "--blind")
        yield Row("vqa --help", _median_command_seconds("--help"), None, "s")
        yield Row("vqa report, three runs", _median_command_seconds("report", runs), None, "s")


def _extraction_gigabytes(folder: Path, video: Path, video_count: int) -> float:
    """Return the peak memory of extracting grids from this many copies of the video."""
    videos = data.link_copies(video, folder / str(video_count), video_count)
    store = folder / f"{video_count}.zarr"
    return run_vqa("extract", "--videos", videos, "--store", store, "--features", "grids").gigabytes


def _training_gigabytes(folder: Path, video_count: int) -> float:
    """Return the peak memory of training DSR for one epoch on this many made-up videos."""
    store = _make_store(folder, video_count, questions_per_video=1)
    run = folder / f"run{video_count}"
    settings = ["--set", "batch_size=4", "--set", "controls=false"]
    return run_vqa(*TRAIN_BRIEFLY, "--store", store, "--run", run, *settings).gigabytes


def memory(device: torch.device) -> Iterator[Row]:
    """Compare the peak memory of extraction and of training with that on a tenth of the videos."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        video = data.write_charades_like_video(folder / "video.mp4")
        yield Row(
            "Peak memory of a worker, 60 videos against 6",
            _extraction_gigabytes(folder, video, 60),
            _extraction_gigabytes(folder, video, 6),
            "GB",
        )
        # Even 200 videos fill training's cache of features, so the cache adds no difference.
        yield Row(
            "Peak memory of training, 2,000 against 200",
            _training_gigabytes(folder, 2000),
            _training_gigabytes(folder, 200),
            "GB",
        )

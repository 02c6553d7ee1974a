"""The real commands: how soon they answer, and how their memory grows with the videos."""

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import torch

from benchmarks import data
from benchmarks.timing import Row, race, run_vqa

QUICK = ["--preset", "small", "--set", "epochs=1"]


def _store(folder: Path, videos: int, each: int) -> Path:
    store = data.sparse_grids(folder / f"store{videos}", videos).path
    questions = data.agqa_like(folder / "train.txt", range(videos), each * videos)
    run_vqa("extract", "--annotations", questions, "--store", store, "--parser", "none")
    return store


def commands(device: torch.device) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        store = _store(folder, 20, 8)
        for name, more in (("dsr", []), ("seed1", ["--seed", 1]), ("blind", ["--blind"])):
            run_vqa(
                "train", "dsr", "--store", store, "--run", folder / "runs" / name, *QUICK, *more
            )
        for work, arguments in (
            ("vqa --help", ["--help"]),
            ("vqa report, three runs", ["report", folder / "runs"]),
        ):
            command = partial(subprocess.check_output, [sys.executable, "-m", "vqa", *arguments])
            yield Row(work, race(command, rounds=5)[0], None, "s")


def memory(device: torch.device) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        video = data.charades_like(folder / "video.mp4")
        extracting, training = [], []
        for count in (60, 6):
            videos = data.copies(video, folder / str(count), count)
            store = folder / f"{count}.zarr"
            extracting.append(
                run_vqa(
                    "extract", "--videos", videos, "--store", store, "--features", "grids"
                ).gigabytes
            )
        yield Row("Peak memory of a worker, 60 videos against 6", *extracting, "GB")
        for count in (2000, 200):  # Either fills the cache of videos.
            run = ["--store", _store(folder, count, 1), "--run", folder / f"run{count}"]
            how = ["--set", "batch_size=4", "--set", "controls=false"]
            training.append(run_vqa("train", "dsr", *run, *QUICK, *how).gigabytes)
        yield Row("Peak memory of training, 2,000 against 200", *training, "GB")

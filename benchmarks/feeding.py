"""Batches for DSR from the store, against one uncompressed file read for each question."""

import io
import tempfile
from collections.abc import Iterator
from contextlib import redirect_stderr, redirect_stdout
from functools import partial
from pathlib import Path

import numpy as np
import torch

import vqa
from benchmarks import data
from benchmarks.timing import Row, median_seconds
from vqa.runtime import feed as feeder
from vqa.stores.features import tables
from vqa.stores.features.parses import Parses
from vqa.stores.runs.folders import RunFolder
from vqa.tasks.base import TaskContext
from vqa.tasks.table import TASKS

VIDEOS, EACH = 32, 16


def feed(device: torch.device) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        store = data.write_sparse_grid_store(folder / "store", VIDEOS)
        questions = data.write_agqa_like_questions(
            folder / "train.txt", range(VIDEOS), VIDEOS * EACH
        )
        with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
            vqa.extract_features(annotations=questions, store=store.path)
            # Without the cache, as when the videos do not fit in it.
            how = {"epochs": 2, "cache_gb": 0, "log_every": 4, "controls": False}
            run = RunFolder(
                vqa.train_model("dsr", store.path, run=folder / "run", preset="small", settings=how)
            )
        waiting = [line["waiting"] for line in run.lines(run.log_file) if "waiting" in line]

        table = tables.read_table(store, "agqa", "train")
        chosen = TASKS["dsr"].settings("small")
        task = (
            TASKS["dsr"]
            .choose_task_class(chosen)
            .fit(TaskContext(chosen, None, Parses(store).__getitem__), table)
        )
        grids = partial(store.read, "grids")
        steps = feeder.epoch_steps(table.columns["video"].codes, len(table), EACH, 32, 1, [0])
        for video in range(VIDEOS):
            np.save(folder / f"{video}.npy", grids(str(video)).features)

        def ours(groups: list[np.ndarray]) -> object:
            return task.batch([table[row] for row in np.concatenate(groups)], grids)

        def plain(rows: np.ndarray) -> torch.Tensor:
            return torch.from_numpy(
                np.stack([np.load(folder / f"{table[row].video}.npy") for row in rows])
            )

        shuffled = np.random.default_rng(0).permutation(len(table)).reshape(-1, 32)
        times = median_seconds(
            lambda: sum(1 for _ in feeder.load_ahead(ours, steps, device, 1)),
            lambda: sum(1 for _ in feeder.load_ahead(plain, shuffled, device, 1)),
        )
    yield Row("Feeding DSR, one thread, no cache", *(len(table) / t for t in times), "questions/s")
    yield Row(
        "  waiting for batches, preset small",
        100 * float(np.mean(waiting[1:])),
        None,
        "% of training",
    )

"""The report's page for 30 runs on 20,000 questions, compared with a tenth of the questions.

It needs playwright and Chromium. The runs are made-up predictions, so the page has no frames.
"""

import json
import shutil
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from playwright.sync_api import sync_playwright

from benchmarks.timing import Row, run_vqa
from tests.helpers import write_csv

RUNS = 30
QUESTIONS = 20_000
QUESTIONS_PER_VIDEO = 10
TYPES = 12
ANSWERS = 50


class PageCost(NamedTuple):
    writing_seconds: float
    megabytes: float
    opening_seconds: float  # until Chromium shows the first examples


def _write_runs(folder: Path, question_count: int) -> None:
    """Score made-up predictions that have confidence and evidence, and keep them as runs."""
    generator = np.random.default_rng(0)
    answers = generator.integers(ANSWERS, size=question_count)
    rows = [
        (row, f"v{row // QUESTIONS_PER_VIDEO}", f"What is {row}?", f"w{answer}", f"t{row % TYPES}")
        for row, answer in enumerate(answers)
    ]
    header = ("id", "video", "question", "answer", "type")
    references = write_csv(folder / "test.csv", [header, *rows])
    for run in range(RUNS):
        confidences = generator.random(question_count)
        is_right = generator.random(question_count) < confidences
        predictions = np.where(is_right, answers, generator.integers(ANSWERS, size=question_count))
        starts = generator.uniform(0, 20, question_count)
        lines = [
            {
                "id": row,
                "prediction": f"w{predictions[row]}",
                "confidence": confidences[row],
                "evidence": [starts[row], starts[row] + 5],
            }
            for row in range(question_count)
        ]
        file = folder / "predictions.json"
        file.write_text(json.dumps(lines))
        run_vqa("score", file, "--references", references, "--save", folder / "runs" / f"run{run}")


def _opening_seconds(path: Path) -> float:
    with sync_playwright() as driver:
        tab = driver.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        start_time = time.perf_counter()
        tab.goto(f"{path.as_uri()}#tab=examples")
        tab.wait_for_selector(".example")
        return time.perf_counter() - start_time


def _measure(folder: Path, question_count: int) -> PageCost:
    folder.mkdir()
    _write_runs(folder, question_count)
    path = folder / "page.html"
    writing = run_vqa("report", folder / "runs", "--html", path)
    return PageCost(writing.seconds, path.stat().st_size / 1e6, _opening_seconds(path))


def page(device: torch.device) -> Iterator[Row]:
    """Measure writing the page and opening it, for many questions and for a tenth of them."""
    with tempfile.TemporaryDirectory() as scratch:
        full = _measure(Path(scratch, "full"), QUESTIONS)
        tenth = _measure(Path(scratch, "tenth"), QUESTIONS // 10)
    work = f"A page of {RUNS} runs and {QUESTIONS:,} questions"
    yield Row(work, full.writing_seconds, tenth.writing_seconds, "s")
    yield Row("  size", full.megabytes, tenth.megabytes, "MB")
    yield Row("  opening it", full.opening_seconds, tenth.opening_seconds, "s")

"""The time to score 100,000 replies in sentences, on one core."""

import json
import random
import tempfile
from collections.abc import Iterator
from pathlib import Path

import torch

from benchmarks.timing import Row, run_vqa
from tests.helpers import write_csv

REPLY_COUNT = 100_000
ANSWER_COUNT = 1000
# Each is used in turn. They run from a stated answer to one that must be found after reasoning.
FRAMINGS = (
    "The answer is {answer}.",
    "The video shows a {answer}.",
    "<think>It could be a {other}, as a person stands near it.</think>It is a {answer}.",
    "The clip opens on a group of people, and then the camera cuts to a stage. There is no {other} "
    "in any frame. The man is holding a {answer}, which he lifts with both hands.",
)


def replies(device: torch.device) -> Iterator[Row]:
    """Time `vqa score` on open and on multiple-choice questions, beside bare answers."""
    for name, option_count in (("open", 0), ("multiple-choice", 4)):
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            _write_files(folder, option_count)
            references = "--references", folder / "test.csv"
            sentences = run_vqa("score", folder / "sentences.json", *references)
            bare = run_vqa("score", folder / "bare.json", *references, "--match", "exact")
        yield Row(f"100,000 {name} replies, against exact", sentences.seconds, bare.seconds, "s")


def _write_files(folder: Path, option_count: int) -> None:
    """Write the questions, their right answers as they are, and the same within sentences."""
    chance = random.Random(0)
    words = ["".join(chance.choices("bcdfghklmnp", k=7)) for _ in range(ANSWER_COUNT)]
    rows: list[tuple[object, ...]] = [("id", "video", "question", "options", "answer")]
    bare, sentences = {}, {}
    for number in range(REPLY_COUNT):
        answer, *others = chance.sample(words, 4)
        options = sorted([answer, *others])[:option_count]
        question = f"What is the man holding in scene {number}?"
        rows.append((number, f"v{number // 20}", question, "|".join(options), answer))
        bare[number] = answer
        sentences[number] = FRAMINGS[number % len(FRAMINGS)].format(answer=answer, other=others[0])
    write_csv(folder / "test.csv", rows)
    (folder / "bare.json").write_text(json.dumps(bare))
    (folder / "sentences.json").write_text(json.dumps(sentences))

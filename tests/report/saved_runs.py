"""Runs made without training, by scoring made-up predictions."""

import json
from pathlib import Path

from tests.helpers import write_csv, write_json

COLOURS = ("red", "green", "blue", "white")


def write_questions(name="test.csv", videos=30, types=("Colour", "OCR"), reverse=False):
    """Write four questions for each video, and return their right answers by id."""
    rows = [
        (f"q{n}", f"v{n // 4}", f"Which {n}?", COLOURS[n % 4], types[n % len(types)])
        for n in range(4 * videos)
    ]
    ordered_rows = rows[::-1] if reverse else rows
    write_csv(Path(name), [("id", "video", "question", "answer", "type"), *ordered_rows])
    return {row[0]: row[3] for row in rows}


def wrong_on(answers, is_wrong):
    """Return the answers, with another colour wherever `is_wrong` holds for a question's number."""
    return {
        name: COLOURS[(int(name[1:]) + 1) % 4] if is_wrong(int(name[1:])) else answer
        for name, answer in answers.items()
    }


def save_run(cli, run, predictions, references="test.csv", **controls):
    flags = []
    for name, answers in controls.items():
        flags += ["--control", f"{name}={write_json(Path(f'{name}.json'), answers)}"]
    given = write_json(Path("p.json"), predictions)
    cli("score", given, "--references", references, "--save", run, *flags)
    return run


def reported(cli, *arguments):
    return json.loads(cli("report", *arguments, "--json").out)

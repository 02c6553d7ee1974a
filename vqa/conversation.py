"""`vqa ask` at a terminal: one question, or as many as are typed."""

import json
import sys
from collections.abc import Iterator
from dataclasses import asdict
from itertools import islice
from pathlib import Path
from typing import Any

from vqa.ask import Answer, Run
from vqa.console import say, warn
from vqa.errors import VqaError

BEST = 5


def _typed() -> Iterator[str]:
    if at_terminal := sys.stdin.isatty():
        warn("Type a question. Ctrl-D or `quit` ends the conversation.")
    while True:
        print("> " * at_terminal, end="", file=sys.stderr, flush=True)
        line = sys.stdin.readline()
        if not line or line.strip().lower() in ("quit", "exit"):
            return
        if line.strip():
            yield line.strip()


def _print(answer: Answer, as_json: bool) -> None:
    if as_json:
        print(json.dumps(asdict(answer)), flush=True)
    elif answer.probabilities:
        for text, chance in islice(answer.probabilities.items(), BEST):
            say(f"{chance:6.1%}  {text}")
    else:
        say(answer.text)


def converse(run: Run, video: Path, question: str | None, *, as_json: bool, **given: Any) -> None:
    if not video.exists():  # Before anything is typed.
        raise VqaError(f"{video} does not exist. Give a video, or a folder of numbered frames.")
    history: list[tuple[str, str]] = []
    for asked in _typed() if question is None else [question]:
        answer = run.ask(video, asked, history=history, **given)
        _print(answer, as_json)
        if run.model == "scga":
            history.append((asked, answer.text))
        if given["explain"]:
            warn(f"Wrote {given['explain']}.")

"""`vqa ask`: one question, or as many as are typed."""

import json
import sys
from collections.abc import Iterator
from dataclasses import asdict
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from vqa.commands.flags import (
    DeviceFlag,
    Json,
    ModelFile,
    MovedConfig,
    MovedParser,
    MovedWeights,
)
from vqa.common.console import say, warn
from vqa.common.errors import VqaError

if TYPE_CHECKING:
    from vqa.tasks.base import Answer
    from vqa.workflows.asking import Run

BEST = 5


def _typed() -> Iterator[str]:
    if at_terminal := sys.stdin.isatty():
        warn("Type a question. Ctrl-D or `quit` ends the conversation.")
    while True:
        print("> " if at_terminal else "", end="", file=sys.stderr, flush=True)
        line = sys.stdin.readline()
        if not line or line.strip().lower() in ("quit", "exit"):
            return
        if line.strip():
            yield line.strip()


def _print(answer: "Answer", as_json: bool) -> None:
    if as_json:
        print(json.dumps(asdict(answer)), flush=True)
    elif answer.probabilities:
        for text, chance in islice(answer.probabilities.items(), BEST):
            say(f"{chance:6.1%}  {text}")
    else:
        say(answer.text)


def _converse(
    run: "Run", video: Path, question: str | None, *, as_json: bool, **given: Any
) -> None:
    if not video.exists():  # Before anything is typed.
        raise VqaError(f"{video} does not exist. Give a video, or a folder of numbered frames.")
    history: list[tuple[str, str]] = []
    for asked in _typed() if question is None else [question]:
        answer = run.ask(video, asked, history=history, **given)
        _print(answer, as_json)
        if run._converses:
            history.append((asked, answer.text))
        if given["explain"]:
            warn(f"Wrote {given['explain']}.")


def _seconds(text: str | None) -> float | None:
    from vqa.datasets.spans import seconds

    if text is not None and seconds(text) is None:
        raise VqaError(f"{text} is no time. Write seconds, as 75.5, or a clock time, as 1:15.5.")
    return None if text is None else seconds(text)


def ask(
    video: Annotated[Path, Argument(help="A video, or a folder of numbered frames.")],
    run: Annotated[Path, Option("--run", metavar="RUN", help="A finished run.")],
    question: Annotated[str | None, Argument(help="Left out, a conversation starts.")] = None,
    option: Annotated[
        list[str] | None, Option(help="For a multiple-choice run. Repeat it.")
    ] = None,
    caption: Annotated[str | None, Option(help="For dialogue: a description of the video.")] = None,
    start: Annotated[str | None, Option(help="Ask about a span: 75.5 or 1:15.5.")] = None,
    end: Annotated[str | None, Option(help="Where that span ends.")] = None,
    explain: Annotated[
        Path | None, Option(metavar="FILE.png", help="Draw what it attended to.")
    ] = None,
    weights: MovedWeights = None,
    detector_config: MovedConfig = None,
    parser: MovedParser = None,
    model: ModelFile = None,
    device: DeviceFlag = None,
    as_json: Json = False,
) -> None:
    """Answer about one video. The run needs no store.

    \b
    Examples:
      vqa ask clip.mp4 "What did they do first?" --run runs/dsr --explain why.png
      vqa ask clip.mp4 --run runs/scga
    """
    from vqa.workflows.asking import load_run

    span = {"start": _seconds(start), "end": _seconds(end)}
    loaded = load_run(
        run,
        weights=weights,
        detector_config=detector_config,
        parser=parser,
        model=model,
        device=device,
    )
    _converse(
        loaded,
        video,
        question,
        as_json=as_json,
        options=option or (),
        caption=caption,
        explain=explain,
        **span,
    )

"""`vqa ask`: answer one question about a video, or each question that the user types."""

import json
import sys
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, BadParameter, Option

from vqa.commands.flags import (
    DeviceFlag,
    Json,
    ModelFile,
    MovedConfig,
    MovedParser,
    MovedTextModel,
    MovedWeights,
)
from vqa.commands.startup import announce_loading
from vqa.common.console import say, warn, working
from vqa.common.errors import VqaError

if TYPE_CHECKING:
    from vqa.tasks.base import Answer

MAX_ANSWERS_SHOWN = 5


def _read_questions() -> Iterator[str]:
    """Yield each non-blank line of stdin, until the input ends or a line is `quit` or `exit`."""
    interactive = sys.stdin.isatty()
    if interactive:
        warn("Type a question and press Enter. To stop, type `quit` or press Ctrl-D.")
    while True:
        if interactive:
            print("> ", end="", file=sys.stderr, flush=True)
        line = sys.stdin.readline()
        question = line.strip()
        if not line or question.lower() in ("quit", "exit"):
            return
        if question:
            yield question


def _print_answer(answer: "Answer", as_json: bool) -> None:
    """Print the answer as a line of JSON, as the most probable candidates, or as plain text."""
    if as_json:
        fields = {name: value for name, value in vars(answer).items() if name != "attention"}
        print(json.dumps(fields), flush=True)
        return
    if answer.probabilities:
        warn("The most probable answers:")
        for text, probability in islice(answer.probabilities.items(), MAX_ANSWERS_SHOWN):
            say(f"{probability:6.1%}  {text}")
    else:
        say(answer.text)
    details = []
    if answer.confidence is not None:
        details.append(f"Confidence: {answer.confidence:.0%}.")
    if answer.evidence is not None:
        start, end = answer.evidence
        details.append(f"Evidence: {start:.1f} to {end:.1f} s.")
    if details:
        warn(" ".join(details))


def _parse_time(text: str | None) -> float | None:
    """Convert the value of --start or --end to seconds. Return None if the flag was left out."""
    from vqa.datasets import spans

    if text is None:
        return None
    seconds = spans.parse_seconds(text)
    if seconds is None:
        raise VqaError(
            f"{text} is not a time. Write seconds, such as 75.5, or a clock time, such as 1:15.5."
        )
    return seconds


def ask(
    video: Annotated[
        Path, Argument(help="A video file, a folder of numbered frames, or a stored video's id.")
    ],
    question: Annotated[
        str | None, Argument(help="The question. Leave it out to type several, one on each line.")
    ] = None,
    run: Annotated[
        Path | None,
        Option("--run", metavar="RUN", help="A run's folder, such as runs/dsr, or its hub name."),
    ] = None,
    vlm: Annotated[
        str | None,
        Option(
            metavar="HUB_NAME|FOLDER", help="Ask this vision-language model, in place of a run."
        ),
    ] = None,
    frame_count: Annotated[
        int | None, Option(help="With --vlm, the number of frames to show it. Default: 16.")
    ] = None,
    option: Annotated[
        list[str] | None,
        Option(help="A candidate answer, for a multiple-choice model. Repeat it for each one."),
    ] = None,
    caption: Annotated[
        str | None, Option(help="A description of the video, for a dialogue model to read.")
    ] = None,
    start: Annotated[
        str | None,
        Option(metavar="TIME", help="Ignore the video before this time, such as 75.5 or 1:15.5."),
    ] = None,
    end: Annotated[
        str | None, Option(metavar="TIME", help="Ignore the video after this time.")
    ] = None,
    explain: Annotated[
        Path | None,
        Option(metavar="FILE.png", help="Save a picture of what the model attended to."),
    ] = None,
    store: Annotated[
        Path | None, Option(help="The store in which to look up a video's id. Default: the run's.")
    ] = None,
    weights: MovedWeights = None,
    detector_config: MovedConfig = None,
    parser: MovedParser = None,
    text_model: MovedTextModel = None,
    model: ModelFile = None,
    device: DeviceFlag = None,
    as_json: Json = False,
) -> None:
    """Answer questions about one video with a trained model, or a vision-language model.

    The video's features are computed on the spot, so there is no need to run `vqa extract` on it.
    A dialogue model, such as scga, remembers the earlier questions and answers.

    \b
    Examples:
      vqa ask clip.mp4 "What did they do first?" --run runs/dsr --explain why.png
      vqa ask clip.mp4 --run runs/scga
      vqa ask clip.mp4 --vlm Qwen/Qwen3-VL-4B-Instruct
    """
    start_seconds = _parse_time(start)
    end_seconds = _parse_time(end)
    questions = _read_questions() if question is None else [question]
    if vlm is not None:
        if any([run, store, explain, weights, detector_config, parser, text_model, model]):
            raise VqaError("--vlm takes the place of a run. Leave out --run and the run's flags.")
        with announce_loading():
            from vqa.workflows.talking import VlmConversation
        conversation = VlmConversation(
            vlm, video, frame_count=frame_count, start=start_seconds, end=end_seconds, device=device
        )
        for question_text in questions:
            with working("Answering"):
                answer = conversation.ask(question_text, option or (), caption)
            _print_answer(answer, as_json)
        return
    if run is None:
        raise BadParameter("give --run RUN, or --vlm with a vision-language model.")
    if frame_count is not None:
        raise VqaError("A run reads the frames that it was made with. Leave --frame-count out.")
    with announce_loading():
        from vqa.workflows.asking import load_run
    with working(f"Loading {run}"):
        loaded_run = load_run(
            run,
            store=store,
            weights=weights,
            detector_config=detector_config,
            parser=parser,
            text_model=text_model,
            model=model,
            device=device,
        )
    loaded_run.check_video(video)  # Checked here so that the user does not type a question in vain.

    history: list[tuple[str, str]] = []
    for question_text in questions:
        with working("Reading the video and answering"):
            answer = loaded_run.ask(
                video,
                question_text,
                history=history,
                options=option or (),
                caption=caption,
                explain=explain,
                start=start_seconds,
                end=end_seconds,
            )
        _print_answer(answer, as_json)
        if loaded_run.is_dialogue and not option:
            history.append((question_text, answer.text))
        if explain:
            warn(f"Wrote {explain}, a picture of what the model attended to.")

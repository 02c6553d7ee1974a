"""`vqa demo`: run every stage on small made-up videos."""

from pathlib import Path
from typing import Annotated

from typer import Option

from vqa.commands.report import report
from vqa.common.console import say, working


def demo(
    folder: Annotated[
        Path, Option(help="The folder for the demo's videos, features and trained models.")
    ] = Path("vqa-demo"),
) -> None:
    """Try every step on small made-up videos. No data is needed.

    This draws videos of coloured balls, writes questions about them, extracts features, trains the
    models dsr and scga, and reports their scores. It needs no GPU. The first time, it downloads
    pretrained weights. If it is interrupted, run the same command again to resume.
    """
    with working("Loading libraries"):
        from vqa.commands.demo_stages import run_stages

    run_folders = run_stages(folder)
    say("\nStep 4 of 4: reporting the scores on the test videos.")
    report(run_folders)
    video = folder / "videos" / "test000.mp4"
    say("The demo is finished. Next, ask a trained model a question yourself:")
    say(f'  vqa ask {video} "What colour came first?" --run {run_folders[0]} --explain why.png')

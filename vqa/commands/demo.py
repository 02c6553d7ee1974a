"""`vqa demo`"""

from pathlib import Path
from typing import Annotated

from typer import Option

from vqa.commands.report import report
from vqa.common.console import say


def demo(
    folder: Annotated[Path, Option(help="Where its videos, store and runs go.")] = Path("vqa-demo"),
) -> None:
    """Make small videos, extract them, train both models and report."""
    from vqa.commands.demo_steps import run_demo

    report(runs := run_demo(folder))
    video = folder / "videos" / "test000.mp4"
    say(f'Next: vqa ask {video} "What colour came first?" --run {runs[0]} --explain why.png')

"""`vqa report`"""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from vqa.commands.flags import (
    Format,
    FormatFlag,
    Json,
)
from vqa.console import print_json, warn


def report(
    runs: Annotated[
        list[Path] | None, Argument(help="Runs, or folders of runs. Default: runs/")
    ] = None,
    as_json: Json = False,
    html: Annotated[
        Path | None, Option(metavar="FILE", help="Also write one offline page.")
    ] = None,
    videos: Annotated[
        Path | None, Option(help="For the page's frames, if the videos moved.")
    ] = None,
    layout: FormatFlag = None,
) -> None:
    """Show scores beside their controls, intervals and protocol.

    \b
    Examples:
      vqa report
      vqa report runs/dsr runs/dsr-blind --format latex
      vqa report --html report.html
    """
    from vqa.report import collect, formats, sheets

    if as_json and layout:
        raise typer.BadParameter("give --json or --format, not both.")
    results = collect.collect(collect.finished_runs(runs or []))
    if html:  # First, as a reader such as `head` may close the output early.
        from vqa.extract.video.thumbnails import Thumbnails
        from vqa.report.page import write_page

        write_page(html, results, Thumbnails(videos))
    if as_json:
        print_json(collect.public(results))
    elif layout is Format.csv:
        print(formats.results_csv(results), end="")
    else:
        formats.output(sheets.report(results), layout)
    if html:
        warn(f"Wrote {html}.")

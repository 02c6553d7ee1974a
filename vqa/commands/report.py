"""`vqa report`"""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from vqa.commands.flags import (
    ByValidation,
    Format,
    FormatFlag,
    Json,
)
from vqa.common.console import print_json, warn


def report(
    runs: Annotated[
        list[Path] | None, Argument(help="Runs, or folders of runs. Default: runs/")
    ] = None,
    as_json: Json = False,
    html: Annotated[
        Path | None,
        Option(metavar="FILE", help="Also write the report as one HTML page that works offline."),
    ] = None,
    videos: Annotated[
        Path | None,
        Option(help="Where the videos are, if they moved. The page shows their frames."),
    ] = None,
    layout: FormatFlag = None,
    validation: ByValidation = False,
) -> None:
    """Show scores beside their controls, intervals and protocol.

    \b
    Examples:
      vqa report
      vqa report runs/dsr runs/dsr-blind --format latex
      vqa report --validation
      vqa report --html report.html
    """
    from vqa.report import choosing, collect, formats, sheets

    if as_json and layout:
        raise typer.BadParameter("give --json or --format, not both.")
    if validation and html:
        raise typer.BadParameter("the page shows test scores: give --validation or --html.")
    results = collect.collect(collect.finished_runs(runs or []))
    if html:  # First, as a reader such as `head` may close the output early.
        from vqa.report.page import write_page
        from vqa.report.thumbnails import Thumbnails

        write_page(html, results, frames := Thumbnails(videos))
        warn(f"Wrote {html}. {frames.summary()}")
    if validation:
        results = choosing.by_validation(results)
    if as_json:
        print_json(collect.public(results))
    elif layout is Format.csv:
        print(formats.results_csv(results), end="")
    else:
        formats.output((choosing.sheets if validation else sheets.report)(results), layout)

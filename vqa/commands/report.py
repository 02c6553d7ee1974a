"""`vqa report`"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from vqa.commands.flags import ByValidation, Format, FormatFlag, Json
from vqa.common.console import print_json, warn

if TYPE_CHECKING:
    from vqa.report.result import Result


def _write_page(path: Path, results: list["Result"], videos_folder: Path | None) -> None:
    """Write the HTML page, and say for how many videos it could show frames."""
    from vqa.report.page import write_page
    from vqa.report.thumbnails import Thumbnails

    thumbnails = Thumbnails(videos_folder)
    write_page(path, results, thumbnails)
    warn(f"Wrote {path}. {thumbnails.summary()}")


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
    output_format: FormatFlag = None,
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
    from vqa.report.local_paths import PathShortener

    if as_json and output_format:
        raise typer.BadParameter("give --json or --format, not both.")
    if validation and html:
        raise typer.BadParameter("the page shows test scores: give --validation or --html.")
    results = collect.collect(collect.finished_runs(runs or []))
    if html:  # It is written first, as a reader such as `head` may close the output early.
        _write_page(html, results, videos)

    if validation:
        results = choosing.ranked_by_validation(results)
        json_rows = [choosing.json_without_test_scores(result) for result in results]
        tables = choosing.validation_sheets(results)
    else:
        json_rows = collect.to_json(results)
        tables = sheets.report_sheets(results)

    if as_json:
        print_json(json_rows)
    elif output_format is Format.csv:
        print(formats.results_to_csv(json_rows, PathShortener(results)), end="")
    else:
        formats.print_sheets(tables, output_format, PathShortener(results))

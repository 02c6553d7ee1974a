"""`vqa report`"""

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from vqa.commands.flags import ByValidation, Format, FormatFlag, Json
from vqa.common.console import print_json, warn

if TYPE_CHECKING:
    from vqa.report.result import Result


class Panel(StrEnum):
    curves = "curves"
    types = "types"
    calibration = "calibration"


def _write_page(path: Path, results: list["Result"], videos_folder: Path | None) -> None:
    """Write the HTML page, and say for how many videos it could show frames."""
    from vqa.report.page import write_page
    from vqa.report.thumbnails import Thumbnails

    thumbnails = Thumbnails(videos_folder)
    write_page(path, results, thumbnails)
    warn(f"Wrote {path}. {thumbnails.summary()}")


def _write_plots(path: Path, results: list["Result"], panels: list[Panel] | None) -> None:
    from vqa.report.plots import write_plots

    write_plots(path, results, panels or list(Panel))


def _write_examples(path: Path, results: list["Result"]) -> None:
    from vqa.report.example_table import write_example_table

    write_example_table(path, results)
    warn(f"Wrote {path}.")


def _print_summary(results: list["Result"], as_json: bool, output_format: Format | None) -> None:
    from vqa.report import formats
    from vqa.report.local_paths import PathShortener
    from vqa.report.summary import Summary

    paths = PathShortener(results)
    summary = Summary(results, paths)
    if as_json:
        print_json(summary.to_json())
    elif output_format is Format.csv:
        print(formats.to_csv(summary.to_json(), paths), end="")
    else:
        formats.print_sheets([summary.to_sheet()], output_format, paths)


def _print_report(
    results: list["Result"], as_json: bool, output_format: Format | None, *, validation: bool
) -> None:
    """Print all the tables or, with `validation`, only those that hide the test scores."""
    from vqa.report import choosing, collect, formats, sheets
    from vqa.report.local_paths import PathShortener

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
    summary: Annotated[
        bool, Option("--summary", help="Print one table: models by data sets, over their seeds.")
    ] = False,
    label: Annotated[
        list[str] | None, Option(metavar="RUN=NAME", help="Show a run under this name. Repeatable.")
    ] = None,
    plot: Annotated[
        Path | None, Option(metavar="FILE", help="Also draw a figure, as .pdf, .svg or .png.")
    ] = None,
    panel: Annotated[
        list[Panel] | None, Option(help="Draw only this panel of the figure. Repeatable.")
    ] = None,
    examples: Annotated[
        Path | None,
        Option(metavar="FILE", help="Also write each run's every answer, as .csv or .parquet."),
    ] = None,
    output_format: FormatFlag = None,
    validation: ByValidation = False,
) -> None:
    """Show scores beside their controls, intervals and protocol.

    \b
    Examples:
      vqa report
      vqa report runs/dsr runs/dsr-blind --format latex
      vqa report --summary --label runs/dsr=Ours --format latex
      vqa report --plot figure.pdf --examples answers.csv
      vqa report --validation
      vqa report --html report.html
    """
    from vqa.report import collect

    if as_json and output_format:
        raise typer.BadParameter("give --json or --format, not both.")
    if validation and (html or summary or plot or examples):
        raise typer.BadParameter(
            "--validation hides the test scores, which --html, --summary, --plot and --examples "
            "show. Give one or the other."
        )
    if panel and not plot:
        raise typer.BadParameter("--panel chooses part of a figure, so give --plot FILE too.")
    results = collect.collect(collect.finished_runs(runs or []), label or [])

    # Files are written first, as a reader such as `head` may close the output early.
    if html:
        _write_page(html, results, videos)
    if plot:
        _write_plots(plot, results, panel)
    if examples:
        _write_examples(examples, results)
    if summary:
        _print_summary(results, as_json, output_format)
    else:
        _print_report(results, as_json, output_format, validation=validation)

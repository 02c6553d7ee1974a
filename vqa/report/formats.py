"""Tables for terminals, Markdown, LaTeX and spreadsheets. Each format escapes the user's text."""

import csv
import io
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from vqa.common.console import say
from vqa.report.latex import to_latex
from vqa.report.sheet import Sheet, one_line

if TYPE_CHECKING:
    from vqa.report.local_paths import PathShortener

_CSV_LEADING_COLUMNS = ("run", "label", "model", "dataset", "split", "seed", "examples")


def show(sheets: Iterable[Sheet]) -> None:
    """Print the sheets as tables that fit the terminal."""
    from vqa.report.terminal import print_tables  # It loads rich.

    print_tables(sheets)


def _escape_markdown(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~$#!]", r"\\\g<0>", one_line(text))


def _markdown_cell(sheet: Sheet, row: int, column: int) -> str:
    text = _escape_markdown(sheet.rows[row][column])
    return f"**{text}**" if (row, column) in sheet.bold_cells else text


def _markdown_table(sheet: Sheet) -> str:
    columns = range(len(sheet.header))
    rows = [
        list(map(_escape_markdown, sheet.header)),
        # The first `labels` columns hold text. The rest hold numbers, and are aligned right.
        ["---" if column < sheet.labels else "---:" for column in columns],
    ]
    for row in range(len(sheet.rows)):
        rows.append([_markdown_cell(sheet, row, column) for column in columns])
    return "\n".join(f"| {' | '.join(cells)} |" for cells in rows)


def to_markdown(sheets: Iterable[Sheet]) -> str:
    """Write each sheet as a heading, a table and a paragraph for each finding and note."""
    blocks = []
    for sheet in sheets:
        blocks.append(f"### {_escape_markdown(sheet.title)}")
        blocks.append(_markdown_table(sheet))
        blocks.extend(map(_escape_markdown, [*sheet.findings, *sheet.notes]))
    return "\n\n".join(blocks) + "\n"


def spreadsheet_text(text: str) -> str:
    """Put a text on one line, with an apostrophe before it if a spreadsheet would run it."""
    text = one_line(text)
    return f"'{text}" if text.startswith(("=", "+", "-", "@")) else text


def _csv_cell(value: Any, paths: "PathShortener") -> Any:
    """Prepare a value for a CSV cell: join a list of texts, and shorten local paths."""
    if isinstance(value, list):
        value = "; ".join(map(str, value))
    return spreadsheet_text(paths.shorten(value)) if isinstance(value, str) else value


def to_csv(rows: Sequence[Mapping[str, Any]], paths: "PathShortener") -> str:
    """Write a column for every key that any row has. A row that lacks a key has an empty cell."""
    columns = list(dict.fromkeys(column for row in rows for column in row))
    output = io.StringIO()
    writer = csv.writer(output, lineterminator="\n")
    writer.writerow(_csv_cell(column, paths) for column in columns)
    for row in rows:
        writer.writerow(_csv_cell(row.get(column), paths) for column in columns)
    return output.getvalue()


def _csv_row(result: Mapping[str, Any]) -> dict[str, Any]:
    """Flatten a result's JSON into columns: its scores, controls, groups, counts and notes."""
    row = {key: result[key] for key in _CSV_LEADING_COLUMNS if key in result}
    for metric, value in result.get("metrics", {}).items():
        row[metric] = value
        if interval := result["intervals"].get(metric):
            row[f"{metric}_low"], row[f"{metric}_high"] = interval
    for fact in ("shared_videos", "shared_video_count"):
        if fact in result["protocol"]:
            row[fact] = result["protocol"][fact]
    for metric, value in result["validation"].items():
        row[f"validation_{metric}"] = value
    if "evaluation" in result:
        row["evaluation"] = result["evaluation"]
    for control, values in result.get("controls", {}).items():
        row |= {f"{control}_{metric}": value for metric, value in values.items()}
    for grouping, groups in result.get("breakdown", {}).items():
        for name, group in groups.items():
            row |= {f"{grouping}={name} {key}": value for key, value in group.items()}
    row |= result.get("coverage", {})
    if "collapse" in result:
        row["collapsed_to"] = result["collapse"]["answers"]
    row["notes"] = [*result["notes"], *(result.get("scorer") or {}).get("notes", ())]
    return row


def results_to_csv(results: Sequence[Mapping[str, Any]], paths: "PathShortener") -> str:
    """Write results, given as JSON, with a row of unrounded numbers for each run and split."""
    return to_csv([_csv_row(result) for result in results], paths)


def print_sheets(
    sheets: Iterable[Sheet], output_format: str | None, paths: "PathShortener"
) -> None:
    """Print the sheets as "markdown" or "latex", or for the terminal if no format is given.

    Only the terminal says where the runs are, as the other formats get passed on.
    """
    if output_format == "markdown":
        print(to_markdown(map(paths.shorten_sheet, sheets)), end="")
    elif output_format == "latex":
        print(to_latex(map(paths.shorten_sheet, sheets)), end="")
    else:
        abbreviated_sheets, path_by_name = paths.abbreviate_runs(sheets)
        show(abbreviated_sheets)
        for name, path in sorted(path_by_name.items()):
            say(f"{name} is {path}")

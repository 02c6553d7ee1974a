"""Tables for terminals, Markdown, LaTeX and spreadsheets. Each format escapes the user's text."""

import csv
import io
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from vqa.common.console import say
from vqa.report.sheet import Sheet, one_line

if TYPE_CHECKING:
    from vqa.report.local_paths import PathShortener

_LATEX_ESCAPES = str.maketrans(
    {
        **{character: f"\\{character}" for character in "&%$#_{}"},
        # After the `\\` that ends a row, these would be read as its arguments.
        **{character: f"{{{character}}}" for character in "[]*"},
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
    }
)
_LATEX_WRAPS_ABOVE = 60  # characters in a cell
_CSV_LEADING_COLUMNS = ("run", "model", "dataset", "split", "seed", "examples")


def show(sheets: Iterable[Sheet]) -> None:
    """Print the sheets as tables that fit the terminal."""
    from vqa.report.terminal import print_tables  # It loads rich.

    print_tables(sheets)


def _escape_markdown(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~$#!]", r"\\\g<0>", one_line(text))


def _markdown_row(cells: Iterable[str]) -> str:
    return f"| {' | '.join(map(_escape_markdown, cells))} |"


def to_markdown(sheets: Iterable[Sheet]) -> str:
    """Write each sheet as a heading, a table and a paragraph for each finding and note."""
    blocks = []
    for sheet in sheets:
        # The first `labels` columns hold text. The rest hold numbers, and are aligned right.
        alignments = ["---"] * sheet.labels + ["---:"] * (len(sheet.header) - sheet.labels)
        blocks.append(f"### {_escape_markdown(sheet.title)}")
        blocks.append("\n".join(map(_markdown_row, [sheet.header, alignments, *sheet.rows])))
        blocks.extend(map(_escape_markdown, [*sheet.findings, *sheet.notes]))
    return "\n\n".join(blocks) + "\n"


def _escape_latex(text: str) -> str:
    return one_line(text).translate(_LATEX_ESCAPES)


def _latex_row(cells: Iterable[str]) -> str:
    return " & ".join(map(_escape_latex, cells)) + r" \\"


def _latex_column_type(sheet: Sheet, index: int) -> str:
    """Return "r" for a column of numbers, "l" for short text, and a paragraph for long text."""
    if index >= sheet.labels:  # Only the first `labels` columns hold text.
        return "r"
    widest_cell = max(len(row[index]) for row in sheet.rows)
    return r"p{0.55\linewidth}" if widest_cell > _LATEX_WRAPS_ABOVE else "l"


def _latex_table(sheet: Sheet) -> str:
    """Write a sheet as a booktabs table, with its title, findings and notes as the caption."""
    column_types = "".join(_latex_column_type(sheet, index) for index in range(len(sheet.header)))
    title = sheet.title if sheet.title.endswith((".", "?", "!")) else f"{sheet.title}."
    caption = " ".join([title, *sheet.findings, *sheet.notes])
    lines = [
        r"\begin{table}[h]",
        r"\centering",
        rf"\caption{{{_escape_latex(caption)}}}",
        rf"\begin{{tabular}}{{{column_types}}}",
        r"\toprule",
        _latex_row(sheet.header),
        r"\midrule",
        *map(_latex_row, sheet.rows),
        r"\bottomrule",
        r"\end{tabular}",
        r"\end{table}",
    ]
    return "\n".join(lines)


def to_latex(sheets: Iterable[Sheet]) -> str:
    return "\n\n".join([r"% Needs \usepackage{booktabs}", *map(_latex_table, sheets)]) + "\n"


def _csv_cell(value: Any, paths: "PathShortener") -> Any:
    """Prepare a value for a CSV cell: join a list of texts, and shorten local paths.

    A text that a spreadsheet would run as a formula gets an apostrophe before it.
    """
    if isinstance(value, list):
        value = "; ".join(value)
    if not isinstance(value, str):
        return value
    text = one_line(paths.shorten(value))
    return f"'{text}" if text.startswith(("=", "+", "-", "@")) else text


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

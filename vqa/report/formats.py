"""Tables for terminals, Markdown, LaTeX and spreadsheets. In each, users' text stays text."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from vqa.common.console import plain
from vqa.report.sheet import Sheet

_LATEX = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    **{character: f"{{{character}}}" for character in "[]*"},  # They may follow a row's `\\`.
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
}


def _line(text: str) -> str:
    return " ".join(plain(text).split())


def show(sheets: Iterable[Sheet]) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    console = Console(highlight=False)
    for sheet in sheets:
        table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
        # Figures stay whole. A long name above them is folded, to its share of half the screen.
        share = console.width // 2 // max(1, len(sheet.header) - sheet.labels - 1)
        for index, name in enumerate(map(plain, sheet.header)):
            if index < sheet.labels:
                table.add_column(Text(name), overflow="fold")
                continue
            wanted = min(max(map(len, name.split("\n"))), max(12, share))
            width = max(wanted, *(len(row[index]) for row in sheet.rows))
            table.add_column(Text(name), justify="right", overflow="fold", width=width)
        for row in sheet.rows:
            table.add_row(*(Text(_line(cell)) for cell in row))
        console.print(Text(_line(sheet.title), "bold"))
        console.print(table)
        for note in sheet.notes:
            console.print(Text(_line(note), "dim"))
        console.print()


def markdown(sheets: Iterable[Sheet]) -> str:
    def escape(text: str) -> str:
        return re.sub(r"[\\`*_\[\]<>|&~$#!]", r"\\\g<0>", _line(text))

    blocks = []
    for sheet in sheets:
        rule = ["---" if index < sheet.labels else "---:" for index in range(len(sheet.header))]
        rows = [map(escape, sheet.header), rule, *(map(escape, row) for row in sheet.rows)]
        table = "\n".join(f"| {' | '.join(row)} |" for row in rows)
        blocks += [f"### {escape(sheet.title)}", table, *map(escape, sheet.notes)]
    return "\n\n".join(blocks) + "\n"


def latex(sheets: Iterable[Sheet]) -> str:
    def escape(text: str) -> str:
        return _line(text).translate(str.maketrans(_LATEX))

    blocks = ["% Needs \\usepackage{booktabs}"]
    for sheet in sheets:
        widths = (max(len(row[index]) for row in sheet.rows) for index in range(sheet.labels))
        columns = "".join("p{0.55\\linewidth}" if width > 60 else "l" for width in widths)
        header, *rows = (
            " & ".join(map(escape, row)) + r" \\" for row in (sheet.header, *sheet.rows)
        )
        caption = " ".join([f"{sheet.title.removesuffix('.')}.", *sheet.notes])
        lines = [
            r"\begin{table}[h]",
            r"\centering",
            rf"\caption{{{escape(caption)}}}",
            rf"\begin{{tabular}}{{{columns}{'r' * (len(sheet.header) - sheet.labels)}}}",
            *(r"\toprule", header, r"\midrule", *rows, r"\bottomrule"),
            r"\end{tabular}",
            r"\end{table}",
        ]
        blocks.append("\n".join(lines))
    return "\n\n".join(blocks) + "\n"


def _cell(value: Any) -> Any:
    """A spreadsheet would run text that starts as a formula does."""
    if not isinstance(value, str):
        return value
    text = _line(value)
    return f"'{text}" if text.startswith(("=", "+", "-", "@")) else text


def delimited(rows: Sequence[dict[str, Any]]) -> str:
    names, out = list(dict.fromkeys(name for row in rows for name in row)), io.StringIO()
    lines: list[list[Any]] = [names, *([row.get(name) for name in names] for row in rows)]
    csv.writer(out, lineterminator="\n").writerows(map(_cell, line) for line in lines)
    return out.getvalue()


def _columns(result: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    yield from (
        (key, result[key])
        for key in ("run", "model", "dataset", "split", "seed", "examples")
        if key in result
    )
    for metric, value in result.get("metrics", {}).items():
        yield metric, value
        yield from zip(
            (f"{metric}_low", f"{metric}_high"), result["intervals"].get(metric) or (), strict=False
        )
    yield from ((f"validation_{key}", value) for key, value in result["validation"].items())
    if "evaluation" in result:
        yield "evaluation", result["evaluation"]
    for control, metrics in result.get("controls", {}).items():
        yield from ((f"{control}_{metric}", value) for metric, value in metrics.items())
    for kind, groups in result.get("breakdown", {}).items():
        for name, group in groups.items():
            yield from ((f"{kind}={name} {key}", value) for key, value in group.items())


def results_csv(results: Sequence[dict[str, Any]]) -> str:
    """A row for each run and split, with unrounded figures."""
    return delimited([dict(_columns(result)) for result in results])


def output(sheets: Iterable[Sheet], layout: str | None) -> None:
    if layout is None:
        show(sheets)
    else:
        print({"markdown": markdown, "latex": latex}[layout](sheets), end="")

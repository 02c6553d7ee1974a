"""Tables for LaTeX, in which a user's text stays text."""

import re
import unicodedata
from collections.abc import Iterable

from vqa.report.sheet import Sheet, one_line

_ESCAPES = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    # After the `\\` that ends a row, these would be read as its arguments.
    **{character: f"{{{character}}}" for character in "[]*"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    '"': r"\texttt{\char34}",  # The default text font has only curly quotes.
    "\N{PLUS-MINUS SIGN}": r"$\pm$",
    "\N{DAGGER}": r"$^\dagger$",
}
# pdflatex can set these with no package, and likewise ASCII letters with one of these accents.
_SUPPORTED_CHARACTERS = "ßøØæÆœŒłŁ°\u00d7\u2013\u2014\u2018\u2019\u201c\u201d"
_ACCENTED_LETTER = re.compile("[A-Za-z][\u0300-\u0304\u0306-\u0308\u030a-\u030c\u0327]")
_LAST_LATIN_CHARACTER = "\u017e"
_WRAPS_ABOVE = 60  # characters in a cell
_HEADING_WRAPS_ABOVE = 12


def _is_known_to_pdflatex(character: str) -> bool:
    if character.isascii() or character in _SUPPORTED_CHARACTERS:
        return True
    is_accented = _ACCENTED_LETTER.fullmatch(unicodedata.normalize("NFD", character))
    return bool(is_accented) and character <= _LAST_LATIN_CHARACTER


def _escape_character(character: str) -> str:
    if character in _ESCAPES:
        return _ESCAPES[character]
    if _is_known_to_pdflatex(character):
        return character
    # XeLaTeX and LuaLaTeX set the character. pdflatex would stop at it, so it gets the code.
    return rf"{{\ifdefined\Umathchar {character}\else(U+{ord(character):04X})\fi}}"


def escape(text: str) -> str:
    """Return LaTeX that prints a text as it is, on one line."""
    characters = unicodedata.normalize("NFC", one_line(text))
    escaped = "".join(map(_escape_character, characters))
    return re.sub(r"-(?=-)", "-{}", escaped)  # Two hyphens would become a dash.


def _row(cells: Iterable[str]) -> str:
    return " & ".join(cells) + r" \\"


def _cell(sheet: Sheet, row: int, column: int) -> str:
    text = escape(sheet.rows[row][column])
    return rf"\textbf{{{text}}}" if (row, column) in sheet.bold_cells else text


def _header_rows(sheet: Sheet) -> list[str]:
    """Write the header, in as many rows as its headings have lines, to keep the table narrow."""
    headings = [
        heading.split("\n") if len(heading) > _HEADING_WRAPS_ABOVE else [heading]
        for heading in sheet.header
    ]
    height = max(map(len, headings))
    padded = [[""] * (height - len(lines)) + lines for lines in headings]
    return [_row(map(escape, cells)) for cells in zip(*padded, strict=True)]


def _column_type(sheet: Sheet, index: int) -> str:
    """Return "r" for a column of numbers, "l" for short text, and a paragraph for long text."""
    if index >= sheet.labels:  # Only the first `labels` columns hold text.
        return "r"
    widest_cell = max(len(row[index]) for row in sheet.rows)
    return r"p{0.55\linewidth}" if widest_cell > _WRAPS_ABOVE else "l"


def _table(sheet: Sheet) -> str:
    """Write a sheet as a booktabs table, with its title, findings and notes as the caption."""
    columns = range(len(sheet.header))
    title = sheet.title if sheet.title.endswith((".", "?", "!")) else f"{sheet.title}."
    caption = " ".join([title, *sheet.findings, *sheet.notes])
    lines = [
        r"\begin{table}[h]",
        r"\centering",
        rf"\caption{{{escape(caption)}}}",
        *([rf"\label{{{sheet.latex_label}}}"] if sheet.latex_label else []),
        r"\smallskip",  # Without it, the caption touches the top rule.
        rf"\begin{{tabular}}{{{''.join(_column_type(sheet, column) for column in columns)}}}",
        r"\toprule",
        *_header_rows(sheet),
        r"\midrule",
        *(_row(_cell(sheet, row, column) for column in columns) for row in range(len(sheet.rows))),
        r"\bottomrule",
        r"\end{tabular}",
        r"\end{table}",
    ]
    return "\n".join(lines)


def to_latex(sheets: Iterable[Sheet]) -> str:
    return "\n\n".join([r"% Needs \usepackage{booktabs}", *map(_table, sheets)]) + "\n"

"""Reads the code that the manual shows, for the tests that compare it with the program."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[2]
DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(DOCS.glob("*.md"))]

FENCED_BLOCK = re.compile(r"^ *```(\w*)\n(.*?)^ *```", re.MULTILINE | re.DOTALL)
SHELL_LANGUAGES = ("", "sh", "bash", "shell", "console")
FLAG = re.compile(r"(?<![\w-])--[a-z][\w-]*")
# The word vqa and what follows it, up to the end of that shell command.
VQA_COMMAND = re.compile(r"(?:^|[\s(])vqa +([^|;&#)]*)")
CONDA_ENVIRONMENT = re.compile(r"(activate|-n|--name|cd) vqa\b")


class Snippet(NamedTuple):
    page: str
    code: str


def inline_code(markdown: str) -> list[str]:
    """Return the text of each `code span` outside fenced blocks, each on a single line."""
    prose = FENCED_BLOCK.sub("", markdown)
    return [" ".join(span.split()) for span in re.findall(r"`([^`]+)`", prose)]


def python_blocks(markdown: str) -> list[str]:
    return [code for language, code in FENCED_BLOCK.findall(markdown) if language == "python"]


def shell_lines(markdown: str) -> Iterator[str]:
    """Yield the lines of the fenced shell blocks, joining any that end in a backslash."""
    for language, code in FENCED_BLOCK.findall(markdown):
        if language in SHELL_LANGUAGES:
            yield from code.replace("\\\n", " ").splitlines()


def snippets() -> Iterator[Snippet]:
    """Yield every code span and every shell line of the manual."""
    for page in PAGES:
        markdown = page.read_text()
        for code in [*inline_code(markdown), *shell_lines(markdown)]:
            yield Snippet(page.name, code)


def vqa_arguments(code: str) -> list[list[str]]:
    """Return the words after `vqa`, for each vqa command in a line of shell."""
    code = re.sub(r"\"[^\"]*\"|'[^']*'", "TEXT", code)
    code = re.sub(r"\$\(+[^)]*\)+", "VALUE", code)
    code = CONDA_ENVIRONMENT.sub("", code.partition(" #")[0])
    return [arguments.split() for arguments in VQA_COMMAND.findall(code)]


def table_rows(markdown: str) -> Iterator[tuple[str, list[str]]]:
    """Yield the heading of the table's first column, and the cells, for each row of each table."""
    for table in re.findall(r"(?:^\|.*\n)+", markdown, re.MULTILINE):
        heading, _, *rows = (line.strip("| ").split(" | ") for line in table.splitlines())
        for cells in rows:
            yield heading[0], cells

"""Helpers for tests that read small files, and that follow the flags which a refusal prints."""

import json
import shlex
from pathlib import Path

import pytest

from vqa import VqaError
from vqa.datasets.layouts import parse_columns, recognise
from vqa.datasets.read_options import ReadOptions


def write(name, content):
    """Write text as it is, a list to a .jsonl file as lines, and anything else as JSON."""
    path = Path(name)
    path.parent.mkdir(exist_ok=True)
    if not isinstance(content, str):
        values = content if path.suffix == ".jsonl" else [content]
        content = "".join(json.dumps(value) + "\n" for value in values)
    path.write_text(content, encoding="utf-8")
    return path


def read(path, *columns, **options):
    """Return a file's records, given values of --column and other reading options."""
    source = recognise(path, ReadOptions(parse_columns(columns), **options))[0]
    return [record for _, record in source.read()]


def refusal(path, *columns, **options):
    with pytest.raises(VqaError) as raised:
        read(path, *columns, **options)
    return str(raised.value)


def printed_flags(message):
    """Return the arguments on each line of flags in a message, as a shell would split them."""
    return [shlex.split(line) for line in message.splitlines() if line.startswith("  --")]


def read_as_advised(path, choice=0):
    """Read a file that is refused, with one of the lines of --column flags that are printed."""
    message = refusal(path)
    assert "first row" in message
    return read(path, *printed_flags(message)[choice][1::2])


def right_option(question):
    return question.options[question.choice]

"""Checking what a user types for `vqa ask`: a question, its options and a span."""

import math
from collections.abc import Sequence

from vqa.common.errors import VqaError
from vqa.datasets.records import MAX_TEXT_CHARACTERS, Span
from vqa.datasets.spans import span_of


def clean_text(text: str) -> str:
    """Normalise typed text as the annotation readers do, so that both get the same answer."""
    if len(text) > MAX_TEXT_CHARACTERS:
        raise VqaError(f"Text is limited to {MAX_TEXT_CHARACTERS:,} characters. Shorten it.")
    return " ".join(text.encode(errors="replace").decode().split())


def clean_question(text: str) -> str:
    question = clean_text(text)
    if not question:
        raise VqaError("The question is empty. Type one.")
    return question


def checked_options(typed: Sequence[str]) -> tuple[str, ...]:
    """Clean the options, of which there must be none, or two or more that differ."""
    options = tuple(map(clean_text, typed))
    if len(options) == 1 or len(set(options)) < len(options) or "" in options:
        raise VqaError("Give two or more different options with --option.")
    return options


def checked_span(start: float | None, end: float | None) -> Span | None:
    """The span from `start` to `end`, either of which may be left open. None is the whole video."""
    latest = math.inf if end is None else end
    if not 0 <= (start or 0) < latest:
        raise VqaError(f"A span cannot go from {start} to {end} s. Give a start before its end.")
    return span_of(start, end)

"""Keeping the spelling of texts, and warning when English tools are used on another language."""

from collections import Counter
from collections.abc import Sequence
from itertools import chain
from typing import TypeVar

import regex

from vqa.datasets.records import canonical_answer

T = TypeVar("T")

SAMPLE_SIZE = 2000
MAX_UNKNOWN_SHARE = 0.02  # of a text's pieces
MAX_NON_LATIN_SHARE = 0.3  # of a text's letters
MAX_ENGLISH_VOCABULARY = 60_000  # Multilingual vocabularies have at least twice as many pieces.
MAX_OPTION_LENGTH = 12  # A text with no more characters is probably an option, not a sentence.
MIN_ENGLISH_SHARE = 0.1  # of the sentences
_COMMON_ENGLISH_WORD = regex.compile(
    r"\b(the|what|who|whom|whose|which|where|when|why|how|is|are|were|does|did|of|they|this|that"
    r"|there|and|with)\b",
    regex.IGNORECASE,
)


def sample_evenly(items: Sequence[T]) -> list[T]:
    """Return roughly `SAMPLE_SIZE` evenly spaced items, or all of them if there are few."""
    return list(items[:: max(1, len(items) // SAMPLE_SIZE)])


def commonest_spellings(counts: Counter[str]) -> dict[str, str]:
    """Map each text's canonical form to its commonest spelling, where the two differ."""
    rarest_first = sorted(counts, key=lambda text: (counts[text], text))
    # A commoner spelling comes later, and so replaces a rarer one.
    spellings = {canonical_answer(text): text for text in rarest_first}
    return {canonical: text for canonical, text in spellings.items() if canonical != text}


def _non_latin_share(texts: Sequence[str]) -> float:
    """Return the share of the texts' letters that are not in the Latin script."""
    joined = " ".join(texts)
    letters = len(regex.findall(r"\p{L}", joined))
    if letters == 0:
        return 0.0
    return 1 - len(regex.findall(r"\p{Latin}", joined)) / letters


def tokenizer_warnings(
    texts: Sequence[str],
    ids_by_text: Sequence[Sequence[int]],
    *,
    unknown_id: int | None,
    vocabulary_size: int,
    multilingual_option: str,
) -> list[str]:
    """Return a warning if the tokenizer that gave these ids does not suit the texts' language."""
    remedy = f"use a multilingual tokenizer: {multilingual_option}"
    ids = list(chain.from_iterable(ids_by_text))
    unknown_share = sum(piece == unknown_id for piece in ids) / max(1, len(ids))
    if unknown_share > MAX_UNKNOWN_SHARE:
        return [f"{unknown_share:.0%} of the text's pieces are unknown to the tokenizer; {remedy}"]
    non_latin_share = _non_latin_share(texts)
    if vocabulary_size < MAX_ENGLISH_VOCABULARY and non_latin_share > MAX_NON_LATIN_SHARE:
        return [
            f"{non_latin_share:.0%} of the letters are not Latin, and an English tokenizer splits "
            f"such words up and may drop their marks; {remedy}"
        ]
    return []


def _looks_english(texts: Sequence[str]) -> bool:
    """Whether the letters are mostly Latin, and enough sentences have a common English word."""
    sentences = [text for text in texts if len(text) > MAX_OPTION_LENGTH]
    english = [text for text in sentences if _COMMON_ENGLISH_WORD.search(text)]
    has_english_words = len(english) >= MIN_ENGLISH_SHARE * len(sentences)
    return has_english_words and _non_latin_share(texts) < MAX_NON_LATIN_SHARE


def parser_warnings(texts: Sequence[str], parser_name: str) -> list[str]:
    """Return a warning if an English spaCy model parsed texts in another language."""
    if not parser_name.startswith("en_") or _looks_english(texts):
        return []
    return [
        f"the text does not look English, but {parser_name} parsed it; extract with spaCy's model "
        "for its language (such as --parser de_core_news_sm), or use --set dependency=false"
    ]

"""Keeping the spelling of texts, and finding text in a language that the tools do not know."""

from collections import Counter
from collections.abc import Sequence
from itertools import chain
from typing import TypeVar

import regex
from tokenizers import Encoding, Tokenizer

from vqa.common.errors import VqaError
from vqa.datasets.records import canonical_answer

T = TypeVar("T")

SAMPLE_SIZE = 2000
MAX_UNKNOWN_SHARE = 0.02  # of a text's pieces
MAX_LOST_SHARE = 0.25  # of a text's letters and symbols. A text that loses more is unreadable.
MAX_UNREADABLE_SHARE = 0.1  # of the texts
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


def _count_meaningful_characters(text: str) -> int:
    """Count the characters that are neither spaces, punctuation nor invisible."""
    return len(regex.findall(r"[\p{L}\p{M}\p{N}\p{S}]", text))


def _count_dropped_marks(text: str, tokenizer: Tokenizer) -> int:
    """Count the combining marks that the tokenizer strips. In many scripts they are the vowels."""
    if tokenizer.normalizer is None:
        return 0
    normalised = tokenizer.normalizer.normalize_str(text)
    return max(0, len(regex.findall(r"\p{Mn}", text)) - len(regex.findall(r"\p{Mn}", normalised)))


def _is_unreadable(
    text: str, encoding: Encoding, tokenizer: Tokenizer, unknown_id: int | None
) -> bool:
    """Whether too many of a text's characters are in unknown pieces, or are dropped."""
    lost_count = _count_dropped_marks(text, tokenizer)
    for piece, (start, end) in zip(encoding.ids, encoding.offsets, strict=True):
        if piece == unknown_id:
            lost_count += _count_meaningful_characters(text[start:end])
    return lost_count > 0 and lost_count > MAX_LOST_SHARE * _count_meaningful_characters(text)


def require_readable(
    texts: Sequence[str],
    tokenizer: Tokenizer,
    *,
    unknown_id: int | None,
    what: str,
    multilingual_option: str,
) -> None:
    """Raise if the tokenizer loses much of many of these texts. `what` names them in the error."""
    texts = sample_evenly(texts)
    encodings = tokenizer.encode_batch(texts, add_special_tokens=False)
    unreadable = [
        text
        for text, encoding in zip(texts, encodings, strict=True)
        if _is_unreadable(text, encoding, tokenizer, unknown_id)
    ]
    if len(unreadable) > MAX_UNREADABLE_SHARE * len(texts):
        raise VqaError(
            f"The tokenizer cannot read {len(unreadable) / len(texts):.0%} of {what}, such as "
            f'"{unreadable[0][:40]}": much of the text becomes unknown pieces. Train a run with a '
            f"multilingual tokenizer, without --init: {multilingual_option}"
        )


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


def parser_suits(texts: Sequence[str], parser_name: str) -> bool:
    """Whether the parser may be for these texts' language. Only an English one is doubted."""
    return not parser_name.startswith("en_") or _looks_english(texts)


def parser_warnings(texts: Sequence[str], parser_name: str) -> list[str]:
    """Return a warning if an English spaCy model parsed texts in another language."""
    if parser_suits(texts, parser_name):
        return []
    return [
        f"the text does not look English, but {parser_name} parsed it; extract with spaCy's model "
        "for its language (such as --parser de_core_news_sm), and train a new run"
    ]

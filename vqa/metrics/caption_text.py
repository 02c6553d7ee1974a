"""Preparing replies for the caption scores: stop words, tokens and exact matches."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import regex
from pycocoevalcap.tokenizer.ptbtokenizer import PUNCTUATIONS

from vqa.common.errors import VqaError
from vqa.datasets.records import canonical_answer
from vqa.metrics import java

# The places where the PTB tokenizer splits a word: is|n't, he|'s, can|not.
_BEFORE_CLITIC = re.compile(r"(?<=\w)(?=n't\b|'(?:s|m|d|re|ve|ll)\b)|(?<=\bcan)(?=not\b)")
# This uses `regex`, because its \w matches combining marks and that of `re` does not.
_TOKEN = regex.compile(
    r"n't\b|'(?:s|m|d|re|ve|ll)\b|\w+(?:(?:[-/']|(?<=\d)[.,:](?=\d))\w+)*|[^\s\"]"
)


class TokenizedTexts(NamedTuple):
    by_text: dict[str, str]  # each text's tokens, joined by spaces, without punctuation
    java_problem: str | None  # why the built-in tokenizer was used, if it was


def builtin_tokens(text: str) -> list[str]:
    """Split a text almost as the PTB tokenizer does, without needing Java."""
    return _TOKEN.findall(_BEFORE_CLITIC.sub(" ", canonical_answer(text)))


def _join_without_punctuation(tokens: Iterable[str]) -> str:
    return " ".join(token for token in tokens if token not in PUNCTUATIONS)


def normalize(text: str) -> str:
    """Return the text's built-in tokens in lower case, without punctuation, joined by spaces."""
    return _join_without_punctuation(builtin_tokens(text))


def matches_exactly(prediction: str | None, references: Iterable[str]) -> bool:
    """Return whether the prediction equals any reference, ignoring letter case and punctuation."""
    return prediction is not None and normalize(prediction) in map(normalize, references)


def without_stop_words(text: str, stop_words: Sequence[str]) -> str:
    """Remove the words that match a stop word.

    As in the AVSD challenge, each stop word is a regular expression. DSTC7's `.` therefore removes
    every word of one character.
    """

    def is_stop_word(word: str) -> bool:
        return any(re.fullmatch(pattern, word) for pattern in stop_words)

    try:
        return " ".join(word for word in text.split() if not is_stop_word(word))
    except re.error as error:
        raise VqaError(
            f"The stop word {error.pattern!r} is not a valid regular expression. Correct it in "
            "stopwords.txt."
        ) from None


def tokenize(texts: Sequence[str]) -> TokenizedTexts:
    """Tokenize with the official PTB tokenizer, or with the built-in one if Java cannot run."""
    java_problem = None
    try:
        token_lists = java.ptb_tokens(texts)
    except java.JavaUnavailable as error:
        java_problem = str(error)
        token_lists = [builtin_tokens(text) for text in texts]
    joined = map(_join_without_punctuation, token_lists)
    return TokenizedTexts(dict(zip(texts, joined, strict=True)), java_problem)

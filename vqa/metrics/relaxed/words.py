"""Cutting a text into words, undoing their inflections, and marking those that it denies."""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

import regex

from vqa.datasets.records import strip_point_zero
from vqa.metrics.relaxed import vocabulary
from vqa.metrics.relaxed.inflections import without_inflection

Phrase = tuple[str, ...]  # base forms, without articles or punctuation

# In scripts without spaces, each character is a word. `regex`'s \w matches combining marks.
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Hangul}"
_NUMBER = r"(?:(?<![\w-])-)?\d+(?:[.,:]\d+)*(?![a-z\d])"
_TOKEN = regex.compile(rf"{_NUMBER}|[{_UNSPACED}]|[^\W{_UNSPACED}]+|[,;:.!?/。]")
_ASCII_TOKEN = re.compile(rf"{_NUMBER}|\w+|[,;:.!?/]")  # the same, but several times faster
_CONTRACTION = re.compile(r"\bcan't|\bcannot|\bwon't|n't\b|'(?:s|re|m|ve|ll|d)\b")
_EXPANSIONS = {"can't": "can not", "cannot": "can not", "won't": "will not", "n't": " not"}

_DOUBTS = frozenset({"whether", "if", "unable", "unclear", "impossible", "unlike", "except"})
_DENYING_PAIRS = frozenset({("rather", "than"), ("instead", "of"), ("opposed", "to")})
_BOUNDS = frozenset({("more", "than"), ("less", "than"), ("fewer", "than")})
_NOT_DENYING_PAIRS = frozenset({("not", "only"), ("no", "doubt"), ("no", ",")})
_ENDS_OF_DENIAL = frozenset({";", ":", ".", "!", "?", "。", "but", "because", "so", "while", "而"})
_WORDS_THAT_WITHOUT_DENIES = 2


class Word(NamedTuple):
    text: str  # in lower case
    base: str  # without its inflection; a number is in digits
    is_denied: bool = False
    follows_article: bool = False

    @property
    def is_content(self) -> bool:
        """Whether the word says something by itself, unlike "is" or "of"."""
        return self.base not in vocabulary.FUNCTION_WORDS

    @property
    def is_number(self) -> bool:
        return self.base[-1].isdigit()


@lru_cache(maxsize=200_000)
def _base_form(word: str) -> str:
    """Return a word without its inflection, or a number in digits."""
    if word in vocabulary.NUMBERS:
        return str(vocabulary.NUMBERS[word])
    if word in vocabulary.FUNCTION_WORDS or word in vocabulary.FRAMING_WORDS:
        return word
    return without_inflection(strip_point_zero(word))


def _tokens(text: str) -> list[str]:
    """Split a text into lower-case words and punctuation marks, with "n't" written out."""
    text = _CONTRACTION.sub(lambda match: _EXPANSIONS.get(match[0], ""), text.casefold())
    return (_ASCII_TOKEN if text.isascii() else _TOKEN).findall(text)


def _joined_number(first: Word, second: str) -> int | None:
    """Return the number that two words make together, as in "twenty one" or "two hundred"."""
    if second not in vocabulary.NUMBERS or not (first.base.isdecimal() and first.text.isalpha()):
        return None
    left, right = int(first.base), vocabulary.NUMBERS[second]
    if right >= 100 and left < right:
        return left * right
    # Only a round number takes a smaller one after it: "twenty one", but not "three four".
    is_round = (left >= 20 and left % 10 == 0 and right < 10) or (left >= 100 and left % 100 == 0)
    return left + right if is_round else None


def _denial_reach(tokens: Sequence[str], index: int) -> int | None:
    """Return how many of the following words the token at `index` denies, as "not" does.

    0 ends any denial, and `len(tokens)` denies all until something ends it. None leaves the present
    denial as it is.
    """
    token = tokens[index]
    pair = tuple(tokens[index : index + 2])
    if token in _ENDS_OF_DENIAL or pair in _NOT_DENYING_PAIRS:
        return 0
    if token in vocabulary.NEGATIONS or token in _DOUBTS or pair in _DENYING_PAIRS:
        return len(tokens)
    if token == "without" or pair in _BOUNDS:
        return _WORDS_THAT_WITHOUT_DENIES
    if token == ",":  # A denial runs on only through a list: "not a cup, a pen or a book".
        following = tokens[index + 1 : index + 10]
        is_list = "or" in following and following[0] not in vocabulary.PRONOUNS
        return None if is_list else 0
    if token == "and" and pair[-1] in vocabulary.PRONOUNS:
        return 0
    return None


_CAN_CHANGE_DENIAL = (
    _ENDS_OF_DENIAL
    | _DOUBTS
    | vocabulary.NEGATIONS
    | {first for first, _ in _DENYING_PAIRS | _BOUNDS}
    | {"without", ",", "and"}
)


def split_words(text: str) -> list[Word]:
    """Return a text's words and punctuation marks, each with its base form.

    Words within the reach of a denial, such as "not", are marked. Articles are left out, and a
    number such as "twenty one" becomes one word.
    """
    tokens = _tokens(text)
    words: list[Word] = []
    denied_count = 0  # how many of the coming words are denied
    follows_article = False
    for index, token in enumerate(tokens):
        if token in vocabulary.ARTICLES:
            follows_article = True
            continue
        if words and token in vocabulary.NUMBERS and (number := _joined_number(words[-1], token)):
            words[-1] = words[-1]._replace(base=str(number))
            continue
        words.append(
            Word(
                text=token,
                base=_base_form(token),
                is_denied=denied_count > 0,
                follows_article=follows_article,
            )
        )
        follows_article = False
        denied_count -= 1
        if token in _CAN_CHANGE_DENIAL and (reach := _denial_reach(tokens, index)) is not None:
            denied_count = reach
    return words


def without_punctuation(words: Iterable[Word]) -> list[Word]:
    return [word for word in words if word.base not in vocabulary.PUNCTUATION]


@lru_cache(maxsize=100_000)
def phrase_of(text: str) -> Phrase:
    """Return what two texts share if they differ only in inflections, articles and punctuation."""
    return tuple(word.base for word in without_punctuation(split_words(text)))


def has_negation(words: Iterable[Word]) -> bool:
    return any(word.base in vocabulary.NEGATIONS for word in words)


def without_denials(words: Iterable[Word]) -> list[Word]:
    """Unmark the denied words. A question such as "What is not shown?" asks for one of them."""
    return [word._replace(is_denied=False) for word in words]

"""What kind of answer a question asks for, judged by its wording alone."""

import re
from collections import Counter
from enum import Enum, auto
from functools import lru_cache
from typing import NamedTuple

from vqa.metrics.relaxed import vocabulary
from vqa.metrics.relaxed.final_text import plain_text
from vqa.metrics.relaxed.words import Word, has_negation, split_words


class Asks(Enum):
    YES_OR_NO = auto()
    NUMBER = auto()
    COLOUR = auto()
    ACTION = auto()
    PLACE = auto()
    SUBJECT = auto()  # "Who is cooking?"
    OBJECT = auto()  # "What is he holding?"
    UNKNOWN = auto()  # It has no English question word.


_AUXILIARY = r"(?:is|are|was|were|am|do|does|did|has|have|had|can|could|will|would|should)"
_DETERMINER = r"(?:an?|the|this|these|that|he|she|it|they|his|her|their|some|two)"
# The first of these that matches decides.
_PATTERNS = {
    Asks.YES_OR_NO: re.compile(
        rf"^{_AUXILIARY}(?:n't)?\b(?! you \w+(?: me)? (?:wh|how))|yes or no|yes/no|吗|是否"
    ),
    Asks.NUMBER: re.compile(r"\bhow (?:many|much|old)\b|\bnumber of\b|几|多少"),
    Asks.COLOUR: re.compile(r"\b(?:what|which)(?: is| are| was)?(?: the)? colou?rs?\b"),
    Asks.ACTION: re.compile(r"\bwhat\b.*(?:\bdoing\b|\w do\b|\bhappen)"),
    Asks.PLACE: re.compile(r"^where\b|\b(?:in|on|at)\W*$"),
    Asks.SUBJECT: re.compile(
        rf"^(?:who|what)\b(?! (?:do|does|did)\b| {_AUXILIARY} {_DETERMINER}\b)"
    ),
}
_YES_OR_NO_AFTER_AN_OPENING = re.compile(rf"[,.:] {_AUXILIARY}\b")


class ReadQuestion(NamedTuple):
    words: list[Word]
    base_counts: Counter[str]  # how often each base form occurs
    topic: frozenset[str]  # the base forms of the words that say what it is about
    asks: Asks
    is_negative: bool  # as is "What is not shown?"
    offers_a_choice: bool  # as does "Is it a cup or a ball?"


def _what_is_asked(text: str, words: list[Word]) -> Asks:
    """Tell from a question's wording what kind of answer it wants, such as a number or a place."""
    has_question_word = any(word.base in vocabulary.QUESTION_WORDS for word in words)
    # This is a question such as "In the video, is the door open?"
    if not has_question_word and _YES_OR_NO_AFTER_AN_OPENING.search(text):
        return Asks.YES_OR_NO
    otherwise = Asks.OBJECT if has_question_word else Asks.UNKNOWN
    return next((asks for asks, pattern in _PATTERNS.items() if pattern.search(text)), otherwise)


@lru_cache(maxsize=1000)
def read_question(question: str) -> ReadQuestion:
    """Analyse a question's wording: its topic, and the kind of answer that it asks for."""
    text = plain_text(question).lower()
    words = split_words(text)
    base_counts = Counter(word.base for word in words)
    content = frozenset(word.base for word in words if word.is_content)
    asks = _what_is_asked(text, words)
    offers_a_choice = "or" in base_counts and not re.search(r"\bor not?\b", text)
    return ReadQuestion(
        words=words,
        base_counts=base_counts,
        topic=content - vocabulary.FRAMING_WORDS,
        asks=asks,
        is_negative=asks is not Asks.YES_OR_NO and has_negation(words),
        offers_a_choice=offers_a_choice,
    )

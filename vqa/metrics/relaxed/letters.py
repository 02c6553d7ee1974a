"""Finding the option that a text names by its letter or its position."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from vqa.metrics.relaxed.words import split_words

_ORDINALS = ("first", "second", "third", "fourth", "fifth", "sixth")
_LABEL = r"(?:(?:the )?(?i:option|choice|letter) |选项 ?)?"
_NOT_IN_A_WORD = r"(?![A-Za-z0-9]|['.-][a-z]|'[A-Z])"
# A capital A or I may be a word, so it is a letter only if what follows could not follow the word.
_NEVER_AFTER_AN_ARTICLE = r"(?:is|because|since|as|and|or|seems|which|fits|matches|describes)\b"
_AFTER_A_LETTER = rf"(?= ?(?:$|[^\w ]|[^\x00-\x7f])| {_NEVER_AFTER_AN_ARTICLE})"
_BEFORE_A_LETTER = r"(?:(?:\b(?i:is|be|are|with|but|so|therefore|thus|think)|'s|[:,]) \"?|[是为] ?)"
_OPENING_LETTER = re.compile(
    rf"[\s\"'>-]*{_LABEL}(?:[(\[]([A-Za-z])[)\]]"
    rf"|([B-HJ-Z]){_NOT_IN_A_WORD}|([AI]){_NOT_IN_A_WORD}{_AFTER_A_LETTER}"
    r"|([a-z])(?=$|[).:,](?:\s|$)|\n| because))"
)
_LETTER_IN_A_SENTENCE = re.compile(
    r"[(\[]([A-Z])[)\]]"
    rf"|(?:\b(?i:option|choice|letter) |选项 ?)([A-Z]){_NOT_IN_A_WORD}"
    rf"|{_BEFORE_A_LETTER}([A-Z]){_NOT_IN_A_WORD}{_AFTER_A_LETTER}"
    r"|(?<=[a-z] )([A-Z])[.)](?= \w)"
)
_POSITION = re.compile(
    rf"\b(?:option|choice) (?:number )?([1-9])\b|\b({'|'.join(_ORDINALS)}) (?:option|choice)\b",
    re.I,
)
_ANOTHER_LETTER = re.compile(
    r"[.)\]]?(?:,? (?:or|and) |, ?| ?[/或和] ?)(?i:option )?\(?[A-Z](?![\w'])(?! [a-z])"
)
_EARLIER_LETTER = re.compile(r"\b[A-Z]\)?(?:,|,? or|,? and) (?:[Oo]ption )?\(?[A-Z][.)]?$")
_DISMISSAL = re.compile(
    r"[)\]]?(?: \([^()]{0,200}\))? (?:is|are|does|would|can|seems) ?"
    r"(?:not|n't|incorrect|wrong|unlikely|be ruled|ruled|be eliminated)"
)
_LISTED_OPTION = re.compile(r"(?:^|\s)(?:Option )?\(?([A-Z])[.):] ")
_CHARACTERS_OF_CONTEXT = 80


class Letter(NamedTuple):
    option: int  # its number from 0
    rest: str  # the text after the letter


def _number_of(match: re.Match[str]) -> int:
    letter = next(group for group in match.groups() if group)
    return ord(letter.upper()) - ord("A")


def _is_chosen(text: str, match: re.Match[str]) -> bool:
    """Return whether a letter is neither one of several nor dismissed by the words after it."""
    return not (_ANOTHER_LETTER.match(text, match.end()) or _DISMISSAL.match(text, match.end()))


def opening_letter(text: str, option_count: int) -> Letter | None:
    """Return the letter with which a text begins, as do "B", "(b) a cup" and "Option B, as ..."."""
    match = _OPENING_LETTER.match(text)
    if match and _number_of(match) < option_count and _is_chosen(text, match):
        return Letter(option=_number_of(match), rest=text[match.end() :])
    return None


def lists_options(text: str) -> bool:
    """Return whether a text begins by going through the options: "A. ... B. ..."."""
    first = _LISTED_OPTION.match(text)
    if first is None or first[1] != "A":
        return False
    second = _LISTED_OPTION.search(text, first.end())
    return second is not None and second[1] == "B"


def _is_ruled_out(sentence: str, match: re.Match[str]) -> bool:
    """Return whether the words before a letter deny it, or make it one of several."""
    before = sentence[max(0, match.end() - _CHARACTERS_OF_CONTEXT) : match.end()]
    if _EARLIER_LETTER.search(before):
        return True
    # A dummy word is appended, to see whether a denial reaches as far as the letter.
    return split_words(before.rstrip(".") + " x")[-1].is_denied


def _numbered_matches(sentence: str) -> Iterator[tuple[int, re.Match[str]]]:
    """Yield each mention of an option by letter or position, with its number from 0."""
    for match in _LETTER_IN_A_SENTENCE.finditer(sentence):
        yield _number_of(match), match
    for match in _POSITION.finditer(sentence):
        digit, ordinal = match.groups()  # as in "option 2" or in "second option"
        number = int(digit) - 1 if digit else _ORDINALS.index(ordinal.lower())
        yield number, match


def options_named_in(sentence: str, option_count: int) -> set[int]:
    """Return the options that a sentence affirms by letter or position, as in "It must be (B)"."""
    return {
        number
        for number, match in _numbered_matches(sentence)
        if number < option_count
        and _is_chosen(sentence, match)
        and not _is_ruled_out(sentence, match)
    }

"""Which answer a sentence gives, by the fixed rules that docs/report.md states."""

from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from string import ascii_uppercase

import regex

from vqa.datasets.records import Question, canonical_answer, without_point

RULES = "relaxed, version 1"
Words = tuple[str, ...]
_ARTICLES = {"a", "an", "the"}
_NEGATIONS = {"no", "not", "never", "neither", "nor", "without"}
_SMALL = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen "
    "sixteen seventeen eighteen nineteen"
)
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_NUMBERS = {word: number for number, word in enumerate(_SMALL.split())}
_NUMBERS |= {word: 10 * number for number, word in enumerate(_TENS.split(), 2)}
_WORD = regex.compile(r"\d+(?:[.,:]\d+)+|\w+")
# A bare "A" within a sentence is an article, so a letter needs a bracket, a mark or a cue.
_LETTER = regex.compile(
    r"\(([A-Za-z])\)|\[([A-Za-z])\]|^\W*([A-Za-z])\W*$"
    r"|(?<![\w'.])([A-Z])(?=[).:]\s|\)|[.,]?$|,? (?:or|and) \(?[A-Z]\b)"
    r"|(?i:\b(?:option|choice|answer(?: is)?)):?\s+\**([B-HJ-Z]|A(?! [a-z])|(?<=(?i:option) )A)\b"
)


@lru_cache(maxsize=100_000)
def words(text: str) -> Words:
    """Without letter case, punctuation or articles, and with numbers as digits."""
    found: list[str] = []
    before = 0
    for word in _WORD.findall(canonical_answer(text).replace("n't", " not").replace("'s ", " ")):
        number = _NUMBERS.get(word)
        if number is not None and before >= 20 and 0 < number < 10:
            found[-1] = str(before + number)
        else:
            found.append(without_point(word) if number is None else str(number))
        before = number or 0
    return tuple(word for word in found if word not in _ARTICLES) or tuple(found)


def _mentions(said: Words, candidates: Iterable[Words]) -> dict[Words, bool]:
    """The candidates in a sentence, each with whether it is affirmed. A longer one wins."""
    known, found, at = candidates if isinstance(candidates, Mapping) else set(candidates), {}, 0
    while at < len(said):
        length = next(
            (n for n in range(min(40, len(said) - at), 0, -1) if said[at : at + n] in known), 0
        )
        if length:
            hedged = "or" in (*said[at - 1 : at], *said[at + length : at + length + 1])
            denied = bool(_NEGATIONS & set(said[max(0, at - 2) : at]))
            found[said[at : at + length]] = not (hedged or denied)
        at += length or 1
    return found


def option_named(text: str, options: Sequence[str]) -> int | None:
    """The one option that the text names, by its letter or its words."""
    said, each = words(text), [words(option) for option in options]
    if said in each and not regex.match(r"\W*[Aa][).:\]] ", text):  # That A is no article.
        return each.index(said)
    letters = {"".join(groups).upper() for groups in _LETTER.findall(text.strip())}
    named = {ascii_uppercase.index(one) for one in letters} & set(range(len(options)))
    mentioned = _mentions(said, each)
    if not all(mentioned.values()) or (named and _NEGATIONS & set(said) and not mentioned):
        return None
    named |= {each.index(one) for one in mentioned}
    return named.pop() if len(named) == 1 else None


class OpenAnswers:
    """The candidates are all of the right answers in the references."""

    def __init__(self, records: Iterable[Question]) -> None:
        self.candidates = {words(text): text for one in records for text in one.right_answers}

    def named(self, text: str, record: Question) -> str:
        """The one answer that the text gives, or else the text itself."""
        said, right = words(text), {words(answer): answer for answer in record.right_answers}
        if said in right:
            return right[said]
        if right.keys() & {("yes",), ("no",)}:  # Its first word decides; the rest is its reason.
            both = "yes" in said and (said[0] == "no" or "no" in said[1:3])
            return said[0] if said[:1] in (("yes",), ("no",)) and not both else text
        mentioned, asked = (
            _mentions(said, self.candidates),
            _mentions(words(record.question), self.candidates),
        )
        if not right.keys() & asked.keys():  # What only repeats the question is no answer to it.
            mentioned = {one: affirmed for one, affirmed in mentioned.items() if one not in asked}
        else:  # It offers a choice, so only what it offers counts.
            mentioned = {one: affirmed for one, affirmed in mentioned.items() if one in asked}
        if not mentioned or not all(mentioned.values()):
            return text
        if mentioned.keys() <= right.keys():
            return right[next(iter(mentioned))]
        return self.candidates[next(iter(mentioned))] if len(mentioned) == 1 else text

"""Finding the answer within a sentence, by the fixed rules that docs/report.md states."""

from collections.abc import Container, Iterable, Sequence
from functools import lru_cache
from string import ascii_uppercase

import regex

from vqa.datasets.records import Question, canonical_answer, strip_point_zero

RULES = "relaxed, version 1"
Words = tuple[str, ...]

_ARTICLES = {"a", "an", "the"}
_NEGATIONS = {"no", "not", "never", "neither", "nor", "without"}
_NEGATION_REACH = 2  # A negation applies to an answer that begins within this many words.
_MAX_ANSWER_WORDS = 40
_BELOW_TWENTY = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen "
    "sixteen seventeen eighteen nineteen"
)
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_NUMBERS = {word: number for number, word in enumerate(_BELOW_TWENTY.split())}
_NUMBERS |= {word: 10 * number for number, word in enumerate(_TENS.split(), 2)}
_WORD = regex.compile(r"\d+(?:[.,:]\d+)+|\w+")
# A bare "A" within a sentence is an article, so a letter needs a bracket, a mark or a cue.
_OPTION_LETTER = regex.compile(
    r"\(([A-Za-z])\)|\[([A-Za-z])\]"  # "(b)" or "[B]"
    r"|^\W*([A-Za-z])\W*$"  # nothing but the letter
    r"|(?<![\w'.])([A-Z])(?=[).:]\s|\)|[.,]?$|,? (?:or|and) \(?[A-Z]\b)"  # "B. a cup", "A or B"
    r"|(?i:\b(?:option|choice|answer(?: is)?)):?\s+\**"  # "the answer is B"
    r"([B-HJ-Z]|A(?! [a-z])|(?<=(?i:option) )A)\b"
)
_LEADING_LETTER_A = regex.compile(r"\W*[Aa][).:\]] ")  # as in "(A) a cup", where A is no article


@lru_cache(maxsize=100_000)
def normalized_words(text: str) -> Words:
    """Split a text into lower-case words without punctuation, with numbers written as digits.

    Articles are dropped, unless the text has no other words.
    """
    expanded = canonical_answer(text).replace("n't", " not").replace("'s ", " ")
    words: list[str] = []
    previous_number = 0
    for word in _WORD.findall(expanded):
        number = _NUMBERS.get(word)
        if number is None:
            words.append(strip_point_zero(word))
        elif previous_number >= 20 and 0 < number < 10:  # as in "twenty one"
            words[-1] = str(previous_number + number)
        else:
            words.append(str(number))
        previous_number = number or 0
    without_articles = tuple(word for word in words if word not in _ARTICLES)
    return without_articles or tuple(words)


def _longest_candidate_at(sentence: Words, start: int, candidates: Container[Words]) -> Words:
    """Return the longest candidate that begins at this word, or () if none does."""
    last_end = min(start + _MAX_ANSWER_WORDS, len(sentence))
    for end in range(last_end, start, -1):
        if sentence[start:end] in candidates:
            return sentence[start:end]
    return ()


def _is_affirmed(sentence: Words, start: int, end: int) -> bool:
    """Return whether the words from start to end are neither negated nor next to an "or"."""
    words_before = sentence[max(0, start - _NEGATION_REACH) : start]
    is_negated = not _NEGATIONS.isdisjoint(words_before)
    is_hedged = "or" in words_before[-1:] or "or" in sentence[end : end + 1]
    return not (is_negated or is_hedged)


def _find_mentions(sentence: Words, candidates: Container[Words]) -> dict[Words, bool]:
    """Map each candidate that occurs in the sentence to whether the sentence affirms it."""
    mentions = {}
    start = 0
    while start < len(sentence):
        candidate = _longest_candidate_at(sentence, start, candidates)
        if candidate:
            end = start + len(candidate)
            mentions[candidate] = _is_affirmed(sentence, start, end)
            start = end
        else:
            start += 1
    return mentions


def _options_named_by_letter(text: str, option_count: int) -> set[int]:
    """Return the numbers, from 0, of the options whose letters the text gives."""
    letters = {"".join(groups).upper() for groups in _OPTION_LETTER.findall(text.strip())}
    return {ascii_uppercase.index(letter) for letter in letters} & set(range(option_count))


def find_option(text: str, options: Sequence[str]) -> int | None:
    """Return the number of the one option that the text names, by its letter or by its words.

    Return None if the text names no option or several, or negates or hedges the one it names.
    """
    sentence = normalized_words(text)
    option_words = [normalized_words(option) for option in options]
    if sentence in option_words and not _LEADING_LETTER_A.match(text):
        return option_words.index(sentence)

    mentions = _find_mentions(sentence, set(option_words))
    if not all(mentions.values()):
        return None
    if not mentions and not _NEGATIONS.isdisjoint(sentence):  # as in "It is not B."
        return None
    named_options = _options_named_by_letter(text, len(options))
    named_options.update(option_words.index(mention) for mention in mentions)
    return named_options.pop() if len(named_options) == 1 else None


def _find_yes_or_no(sentence: Words) -> str | None:
    """Return the sentence's first word if it is "yes" or "no", unless the sentence says both."""
    if not sentence or sentence[0] not in ("yes", "no"):
        return None
    # A "no" after the third word is taken as part of the reason: "Yes, there is no cup."
    says_both = "yes" in sentence and "no" in sentence[:3]
    return None if says_both else sentence[0]


class OpenAnswers:
    """Finds answers to open questions. The candidates are the right answers of all questions."""

    def __init__(self, questions: Iterable[Question]) -> None:
        self._candidates: dict[Words, str] = {}
        for question in questions:
            for answer in question.right_answers:
                self._candidates[normalized_words(answer)] = answer

    def _relevant_mentions(
        self, sentence: Words, question: str, right_answers: Iterable[Words]
    ) -> dict[Words, bool]:
        """Map the candidates in the sentence that could answer the question to "is affirmed".

        If the question contains its right answer, it offers a choice, and only the candidates that
        it offers count. Otherwise, a candidate that merely repeats the question does not count.
        """
        mentions = _find_mentions(sentence, self._candidates)
        in_question = _find_mentions(normalized_words(question), self._candidates)
        offers_a_choice = any(answer in in_question for answer in right_answers)
        if offers_a_choice:
            return {words: mentions[words] for words in mentions if words in in_question}
        return {words: mentions[words] for words in mentions if words not in in_question}

    def find_answer(self, text: str, question: Question) -> str:
        """Return the one answer that the text gives, or the text itself if it gives no such one."""
        sentence = normalized_words(text)
        right_answers = {normalized_words(answer): answer for answer in question.right_answers}
        if sentence in right_answers:
            return right_answers[sentence]
        if ("yes",) in right_answers or ("no",) in right_answers:
            return _find_yes_or_no(sentence) or text

        mentions = self._relevant_mentions(sentence, question.question, right_answers)
        if not mentions or not all(mentions.values()):
            return text
        first_mention = next(iter(mentions))
        if all(mention in right_answers for mention in mentions):
            return right_answers[first_mention]
        return self._candidates[first_mention] if len(mentions) == 1 else text

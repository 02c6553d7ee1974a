"""Reading a reply to a yes-or-no question."""

import re

from vqa.metrics.relaxed.clauses import Role, final_first, split_clauses, split_sentences
from vqa.metrics.relaxed.questions import ReadQuestion
from vqa.metrics.relaxed.words import has_negation, split_words

YES_WORDS = (
    "yes",
    "yeah",
    "yep",
    "true",
    "correct",
    "是",
    "是的",
    "对",
    "はい",
    "да",
    "oui",
    "ja",
    "sí",
    "네",
)
NO_WORDS = (
    "no",
    "nope",
    "false",
    "incorrect",
    "not really",
    "否",
    "不是",
    "不",
    "没有",
    "いいえ",
    "нет",
    "non",
    "nein",
    "아니요",
)
_ANY_WORD = "|".join([*YES_WORDS, *NO_WORDS])
# "No" is an answer if it stands alone, and not in "no one" or "there is no cup".
_STANDS_ALONE = re.compile(
    rf"(?:^|[,.:;(\"'\n]|\b(?:so|is|say|probably|likely|definitely|then) ) ?({_ANY_WORD})"
    r"(?= ?(?:$|[,.;:!)\"'\n。\u2013\u2014]|- )| (?:it|he|she|they|there|the|because|as|since|i)\b)"
    r"|^(yes)\b",
    re.I,
)
_BOTH = re.compile(r"\byes,? ?(?:and|or|/) ?no\b|\bno,? ?(?:and|or|/) ?yes\b", re.I)
_CANNOT_TELL = re.compile(
    r"\b(?:unclear|uncertain|unsure|whether|if|sorry|unable|insufficient)\b"
    r"|(?:not|n't|no|hard|difficult|impossible)(?: \w+){0,3} "
    r"(?:tell|say|know|determined?|sure|clear|certain|answer|information)\b",
    re.I,
)
_SHORT_ANSWER = re.compile(
    r"(?:it|he|she|they|there) (?:is|are|was|were|does|do|did|has|have)(?P<not> not|n't)?\W*$", re.I
)
_IS_NOT_SHOWN = re.compile(r"(?: not|n't)(?: be)? (?:shown|seen|visible|present|the case)\b")


def said_yes_or_no(text: str) -> bool | None:
    """Return True if a text says "yes" outright, False if it says "no", and otherwise None."""
    # "Yes and no" is neither, so it is hidden from the search.
    text = _BOTH.sub("both", text)
    if not _STANDS_ALONE.search(text):
        return None
    for sentence in final_first(split_sentences(text)):
        if match := _STANDS_ALONE.search(sentence.text):
            return (match[1] or match[2]).lower() in YES_WORDS
    return None


def _confirms(text: str, question: ReadQuestion) -> bool | None:
    """Return True if a clause repeats all that was asked, and False if it denies any of it."""
    if short_answer := _SHORT_ANSWER.match(text):
        return not short_answer["not"]
    words = split_words(text)
    repeated = [word for word in words if word.base in question.topic]
    if not repeated:
        return None
    if _IS_NOT_SHOWN.search(text):
        return False
    # "From right to left" does not confirm "from left to right", so the order must hold too.
    # Each `in` consumes the iterator up to its match, which checks that order.
    affirmed = iter(word.base for word in words if not word.is_denied)
    if all(word.base in affirmed for word in question.words if word.base in question.topic):
        return True
    # A denial means no, unless the question is negative itself: "Is it not open?"
    return has_negation(question.words) if any(word.is_denied for word in repeated) else None


def implied_yes_or_no(text: str, question: ReadQuestion) -> bool | None:
    """Read a reply that answers by repeating the question, as "The door is not open" does."""
    clauses = [clause for sentence in split_sentences(text) for clause in split_clauses(sentence)]
    for clause in final_first(clauses):
        if clause.role is Role.BACKGROUND or clause.text.endswith("?"):
            continue
        if not _CANNOT_TELL.search(clause.text):
            verdict = _confirms(clause.text, question)
            if verdict is not None:
                return verdict
    return None

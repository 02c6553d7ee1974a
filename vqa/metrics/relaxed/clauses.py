"""Cutting a reply into sentences and clauses, and telling conclusions from background."""

import re
from enum import IntEnum
from typing import NamedTuple

# A full stop after a single letter, as in "B. a cup", ends no sentence.
_SENTENCE_BREAK = re.compile(r"(?<=\S\S[.!?]) |(?<= \d\.) |(?<=[.!?]\") |\n|(?<=。)")
_CLAUSE_BREAK = re.compile(
    r"; |: | [-\u2013] |\u2014| \(|,? (?=(?:because|since|but|although|though|whereas)\b)"
    r"|, (?:and )?(?=(?:so|as|which|while|given|judging|based|therefore|thus|hence)\b)"
)
_CORRECTION = re.compile(
    r"(?:but |oh,? |no, |hmm,? )?(?:wait|actually|correction"
    r"|on (?:second thought|closer|reflection)|looking (?:closer|again|more closely))",
    re.I,
)
_CONCLUSION = re.compile(
    r"(?:so|therefore|thus|hence|overall|ultimately|in (?:conclusion|summary|short)|to sum"
    r"|all in all|(?:putting|taking) .{0,20}(?:together|account))\b|所以|因此",
    re.I,
)
_BACKGROUND = re.compile(
    r"(?:because|since|as|although|though|while|whereas|which|given|judging|based on|according to"
    r"|after|looking|from|considering|having|upon|to answer|at first|initially|let me|let's"
    r"|the (?:question|user)|i need|you asked)\b",
    re.I,
)


class Role(IntEnum):
    """What a clause does in a reply. A higher role is more likely to hold the final answer."""

    BACKGROUND = 0
    PLAIN = 1
    CONCLUSION = 2
    CORRECTION = 3


class Clause(NamedTuple):
    text: str
    role: Role


def _role_of(text: str) -> Role:
    """Tell the role of a sentence or a clause from its first words."""
    if _CORRECTION.match(text):
        return Role.CORRECTION
    if _CONCLUSION.match(text):
        return Role.CONCLUSION
    return Role.BACKGROUND if _BACKGROUND.match(text) else Role.PLAIN


def split_sentences(text: str) -> list[Clause]:
    """Split a reply into sentences, each with its role, such as background or conclusion.

    Among several sentences, questions are left out, as they answer nothing.
    """
    texts = [part for part in _SENTENCE_BREAK.split(text) if part]
    if len(texts) > 1:
        texts = [part for part in texts if not part.endswith("?")]
    sentences = []
    for part in texts:
        role = _role_of(part)
        if role is Role.BACKGROUND and "," in part:  # as in "Based on the video, it is a cup."
            role = Role.PLAIN
        sentences.append(Clause(part, role))
    return sentences


def split_clauses(sentence: Clause) -> list[Clause]:
    """Split a sentence into clauses, each with its role, such as background or conclusion.

    A clause whose first words show no role has the sentence's.
    """
    clauses: list[Clause] = []
    for text in _CLAUSE_BREAK.split(sentence.text):
        role = _role_of(text)
        if role is Role.BACKGROUND and not clauses and ", " in text:
            # As in "Based on the video, it is a cup", only the opening is background.
            opening, _, main_clause = text.partition(", ")
            clauses += [Clause(opening, role), Clause(main_clause, sentence.role)]
        elif text:
            clauses.append(Clause(text, sentence.role if role is Role.PLAIN else role))
    return clauses


def final_first(clauses: list[Clause]) -> list[Clause]:
    """Sort clauses so that the one most likely to hold the final answer comes first.

    Corrections and conclusions lead, the latest first. Plain clauses and then background follow,
    each in their own order.
    """

    def priority(index: int) -> tuple[Role, int]:
        role = clauses[index].role
        return role, index if role >= Role.CONCLUSION else -index

    return [clauses[index] for index in sorted(range(len(clauses)), key=priority, reverse=True)]

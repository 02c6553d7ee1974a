"""Choosing, among the candidates that one clause mentions, the one that answers the question."""

import re
from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

from vqa.metrics.relaxed import vocabulary
from vqa.metrics.relaxed.candidates import Candidates, Mention, is_dismissed, is_hedged
from vqa.metrics.relaxed.questions import Asks, ReadQuestion
from vqa.metrics.relaxed.words import Phrase, Word, split_words, without_denials

_MAX_CLAUSE_CHARACTERS = 1000
_THE_VIDEO = (
    r"(?:the|this|these) (?:\w+ )?(?:video|clip|footage|scene|image|frame|question)s?(?: clip)?"
)
# Phrases about the video itself. Their words, such as "show", are answers to other questions.
_FRAMING = re.compile(
    rf"\b(?:in|from|of|on|throughout|to|at|watching) {_THE_VIDEO}\b"
    rf"|\b{_THE_VIDEO} (?:\w+ly )?(?:\w+s|show|depict)\b"
    r"|\b(?:is|are|be) (?:being )?(?:shown|seen|visible|depicted|displayed)\b"
    r"|\b(?:looks?|seems?|appears?) (?:like|to (?:be|show))\b"
    r"|\b(?:i|we|you)(?: can| would|'d)? (?:see|think|believe|say|guess)\b"
    r"|\bthe (?:\w+ )?answer\b|\bone of\b|\b(?:the|this|that) one (?=\w)",
    re.I,
)


class Directness(IntEnum):
    """How directly a clause answers the question."""

    NO_CANDIDATE = 0  # It says something new, but that is no candidate.
    MENTIONS = 1
    RESTATES = 2  # It repeats most of the question, with the answer filled in.
    BARE = 3  # It says nothing but the answer.


class ClauseAnswer(NamedTuple):
    text: str
    directness: Directness


def _is_informative(word: Word) -> bool:
    """Return whether a word says something about what happens in the video."""
    return word.is_content and word.base not in vocabulary.FRAMING_WORDS


class _Clause:
    """One clause of a reply, with the candidates that it affirms."""

    def __init__(self, words: list[Word], question: ReadQuestion, mentions: list[Mention]) -> None:
        """Keep the clause's words and mentions, and find where it first repeats the question."""
        self.words = words
        self.question = question
        self.mentions = mentions
        repeated = (index for index, word in enumerate(words) if word.base in question.topic)
        self._first_topic_index = next(repeated, len(words))

    def is_bare(self, mention: Mention) -> bool:
        """Return whether the clause affirms nothing besides this mention."""
        others = self.words[: mention.start] + self.words[mention.end :]
        return not any(_is_informative(word) and not word.is_denied for word in others)

    def new_words(self) -> list[Word]:
        """Return the informative words that the clause affirms and the question lacks."""
        affirmed = (word for word in self.words if _is_informative(word) and not word.is_denied)
        return [word for word in affirmed if word.base not in self.question.base_counts]

    def restates_question(self) -> bool:
        """Return whether the clause repeats most of the question's topic, or its last word."""
        topic = [word.base for word in self.question.words if word.base in self.question.topic]
        repeated = self.question.topic.intersection(word.base for word in self.words)
        return bool(repeated) and (2 * len(repeated) > len(topic) or topic[-1] in repeated)

    def is_only_framing(self, mention: Mention) -> bool:
        """Return whether a candidate answer is only talk about answering, as in "Let me look"."""
        if any(map(_is_informative, self.words[mention.start : mention.end])):
            return False
        others = self.words[: mention.start] + self.words[mention.end :]
        return (
            any(word.is_content for word in others)
            and not self.words[mention.start].follows_article
        )

    def could_answer(self, mention: Mention) -> bool:
        """Return whether a candidate answer that the clause mentions could be meant as its answer.

        It could not if it only talks about the video, like "show", or only repeats the question.
        """
        if not any(map(_is_informative, self.words[mention.start : mention.end])):
            is_last = not any(word.is_content for word in self.words[mention.end :])
            # A word such as "look" answers only if it comes last, and nothing else is new.
            return is_last and not self.new_words()
        counts = self.question.base_counts
        if self.question.offers_a_choice or self.is_bare(mention):
            return True
        bases = [word.base for word in self.words]
        # Some word of the mention must occur more often than it does in the question.
        return any(bases.count(base) > counts[base] for base in mention.phrase)

    def _preposition_before(self, mention: Mention) -> str | None:
        """Return the preposition that governs a mention, as "in" does in "in a big kitchen"."""
        for word in reversed(self.words[: mention.start]):
            if word.base in vocabulary.PREPOSITIONS:
                return word.base
            is_verb = word.base in vocabulary.AUXILIARIES or word.text.endswith("ing")
            if is_verb or word.base in vocabulary.JOINERS:
                return None
        return None

    def _is_offered(self, mention: Mention) -> bool:
        """Return whether a mentioned answer is one that the question offers beside its "or"."""
        bases = [word.base for word in self.question.words]
        middle = bases.index("or")
        reach = len(mention.phrase) + 1
        return set(mention.phrase) <= set(bases[max(0, middle - reach) : middle + reach + 1])

    def _is_of_kind_asked(self, mention: Mention) -> bool:
        """Return whether a mention is a number for "how many", a place for "where", and so on."""
        first_word = self.words[mention.start]
        if self.question.offers_a_choice:
            return self._is_offered(mention)
        match self.question.asks:
            case Asks.NUMBER:
                return first_word.is_number
            case Asks.COLOUR:
                return first_word.base in vocabulary.COLOURS
            case Asks.ACTION:
                return first_word.text.endswith("ing") and not first_word.follows_article
            case Asks.PLACE:
                return self._preposition_before(mention) in vocabulary.PLACE_PREPOSITIONS
        return False

    def _is_modifier(self, mention: Mention) -> bool:
        """Return whether a mention only describes the next word, as "red" does in "a red ball"."""
        if mention.end == len(self.words):
            return False
        word, next_word = self.words[mention.end - 1], self.words[mention.end]
        if word.is_number and next_word.base not in vocabulary.PUNCTUATION:
            return True
        if next_word.follows_article or not _is_informative(next_word):
            return False
        if word.base in vocabulary.COLOURS:
            return True
        # Of two candidates in a row, as in "tennis ball", the first describes the second.
        is_candidate = any(other.start == mention.end for other in self.mentions)
        is_verb = word.text.endswith("ing") and self.question.asks is Asks.ACTION
        return is_candidate and next_word.text == next_word.base and not is_verb

    def fitness(self, mention: Mention) -> tuple[bool, ...]:
        """Return a sort key that is greater the more a mentioned candidate looks like the answer.

        The criteria are listed with the most important first.
        """
        is_in_an_aside = self._preposition_before(mention) not in (None, "of")
        is_after_topic = mention.start > self._first_topic_index
        follows_is = self.words[mention.start - 1].base == "be"  # "The one who sings is a man."
        # The gap is where a restated question has its answer: after the question's own words.
        is_in_the_gap = is_after_topic and (follows_is or self.question.asks is not Asks.SUBJECT)
        is_verb = self.words[mention.start].text.endswith("ing")
        return (
            self._is_of_kind_asked(mention),
            not self._is_modifier(mention),
            not is_verb,
            not is_in_an_aside,
            is_in_the_gap,
        )

    def is_in_a_list(self, mention: Mention) -> bool:
        """Return whether a mention is joined to another candidate, as in "a man and a woman"."""
        for other in self.mentions:
            first, second = sorted([mention, other], key=lambda item: item.start)
            between = {word.base for word in self.words[first.end : second.start]}
            is_joined = bool(between) and between <= vocabulary.JOINERS
            if is_joined and other.phrase != mention.phrase and self.could_answer(other):
                # In a restated question a lone comma makes no list: "In the kitchen, a man cooks."
                return between != {","} or not self.restates_question()
        return False


def _affirmed_mentions(
    words: list[Word], question: ReadQuestion, candidates: Candidates, denied: set[Phrase]
) -> list[Mention]:
    """Return the candidate answers that a clause mentions without denying or dismissing them.

    A denied one ("not a cup") is added to `denied`. A dismissed one ("a cup is not shown") has its
    words marked as denied, in `words` itself.
    """
    affirmed = []
    for mention in candidates.mentions(words):
        if words[mention.start].is_denied:
            denied.add(mention.phrase)
        elif is_dismissed(mention, words) and not question.is_negative:
            for index in range(mention.start, mention.end):
                words[index] = words[index]._replace(is_denied=True)
        else:
            affirmed.append(mention)
    return affirmed


def _spelled_as_in_clause(mention: Mention, words: Sequence[Word], candidates: Candidates) -> str:
    """Of candidates such as "cook" and "cooking", return the one that the clause has."""
    as_written = " ".join(word.text for word in words[mention.start : mention.end])
    same_phrase = candidates.with_phrase(mention.phrase)
    spelled = candidates.spelled(as_written)
    return spelled if spelled in same_phrase and spelled else same_phrase[0]


def answer_in_clause(
    text: str, question: ReadQuestion, candidates: Candidates, denied: set[Phrase]
) -> ClauseAnswer | None:
    """Return the answer that one clause of a reply gives, and how directly it gives it.

    Return None if the clause only denies, hedges or repeats the question. `denied` holds the
    candidate answers that the reply has denied so far, and gains this clause's.
    """
    text = text[:_MAX_CLAUSE_CHARACTERS]
    words = split_words(_FRAMING.sub(" ", text))
    # For "What is not shown?", a denied word is the answer.
    if question.is_negative:
        words = without_denials(words)
    clause = _Clause(words, question, _affirmed_mentions(words, question, candidates, denied))
    usable = [
        mention
        for mention in clause.mentions
        if (mention.phrase not in denied or clause.is_bare(mention))
        and clause.could_answer(mention)
    ]
    if not usable:
        return ClauseAnswer(text, Directness.NO_CANDIDATE) if clause.new_words() else None
    best = max(usable, key=clause.fitness)
    if is_hedged(best, words):
        return None
    # A list gives several answers, so the whole text is returned and not one of them.
    if clause.is_in_a_list(best):
        return ClauseAnswer(text, Directness.MENTIONS)
    answer = _spelled_as_in_clause(best, words, candidates)
    if clause.is_only_framing(best):  # as in "Let me look."
        return ClauseAnswer(answer, Directness.MENTIONS)
    if clause.is_bare(best):
        return ClauseAnswer(answer, Directness.BARE)
    restates = clause.restates_question()
    return ClauseAnswer(answer, Directness.RESTATES if restates else Directness.MENTIONS)

"""The answers that a reply might give, and where a clause mentions them."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from vqa.datasets.records import canonical_answer, strip_point_zero
from vqa.metrics.relaxed import vocabulary
from vqa.metrics.relaxed.final_text import plain_text
from vqa.metrics.relaxed.words import Phrase, Word, phrase_of

_DISMISSALS = frozenset({"not", "never", "incorrect", "wrong", "absent", "unlikely", "ruled"})
_MAX_AUXILIARIES = 3


class Mention(NamedTuple):
    """A place where a clause has a candidate's words: from `start` to just before `end`."""

    phrase: Phrase
    start: int
    end: int


def _spelling(text: str) -> str:
    return strip_point_zero(canonical_answer(text))


class Candidates:
    """The set of all answers to some questions. Build it once, and use it for every reply."""

    def __init__(self, answers: Iterable[str]) -> None:
        """Index the answers by their spelling, and by their phrase: their words' base forms."""
        self._by_spelling: dict[str, str] = {}
        self._by_phrase: dict[Phrase, list[str]] = defaultdict(list)
        for answer in sorted(set(answers)):  # Sorted, so that the order of questions is no clue.
            self._by_spelling.setdefault(_spelling(answer), answer)
            if phrase := phrase_of(plain_text(answer)):
                self._by_phrase[phrase].append(answer)
        # A search tries the lengths of the phrases that begin with a word, the longest first.
        lengths = defaultdict(set)
        for phrase in self._by_phrase:
            lengths[phrase[0]].add(len(phrase))
        self._lengths_by_first_word = {word: sorted(lengths[word])[::-1] for word in lengths}

    def __contains__(self, text: str) -> bool:
        return self.spelled(text) is not None

    def spelled(self, text: str) -> str | None:
        """Return the candidate that equals a text apart from case and spacing, if there is one."""
        return self._by_spelling.get(_spelling(text))

    def with_phrase(self, phrase: Phrase) -> list[str]:
        """Return the candidates that differ from one another only in how they word this phrase."""
        return self._by_phrase.get(phrase, [])

    def mentions(self, words: Sequence[Word]) -> list[Mention]:
        """Find where a clause's words spell out a candidate answer, in order.

        Words are compared by their base forms, and punctuation is skipped. Where two candidates
        overlap, the earlier one wins, and then the longer.
        """
        places = [i for i, word in enumerate(words) if word.base not in vocabulary.PUNCTUATION]
        bases = tuple(words[place].base for place in places)
        mentions = []
        next_free = 0  # the first position in `bases` that is not part of a mention
        for start, base in enumerate(bases):
            if start < next_free:
                continue
            for length in self._lengths_by_first_word.get(base, ()):
                phrase = bases[start : start + length]
                if phrase in self._by_phrase:
                    next_free = start + len(phrase)
                    last_place = places[next_free - 1]
                    mentions.append(Mention(phrase, start=places[start], end=last_place + 1))
                    break
        return mentions


def is_dismissed(mention: Mention, words: Sequence[Word]) -> bool:
    """Return whether the next words dismiss a mention, as in "a cup is not shown"."""
    # The first word that is no auxiliary ("is", "can", "be") decides.
    for word in words[mention.end : mention.end + _MAX_AUXILIARIES + 1]:
        if word.base not in vocabulary.AUXILIARIES:
            follows_auxiliary = word is not words[mention.end]
            return word.text == "never" or (follows_auxiliary and word.text in _DISMISSALS)
    return False


def is_hedged(mention: Mention, words: Sequence[Word]) -> bool:
    """Return whether a mention is only one of several alternatives, as in "a cup or a mug"."""
    neighbours = [
        *words[max(0, mention.start - 1) : mention.start],
        *words[mention.end : mention.end + 1],
    ]
    return any(word.base in vocabulary.ALTERNATIVES for word in neighbours)

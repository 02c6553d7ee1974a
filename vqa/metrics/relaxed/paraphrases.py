"""Finding the option that a sentence gives in slightly other words."""

from collections.abc import Sequence

from vqa.metrics.relaxed import vocabulary
from vqa.metrics.relaxed.questions import ReadQuestion
from vqa.metrics.relaxed.words import split_words

_Term = tuple[str, bool]  # a content word's base form, and whether it is denied
_MAX_SENTENCE_TERMS = 100


def _terms(text: str) -> list[_Term]:
    """Return a text's content words in the order of events: "B after A" gives A, and then B."""
    words = [word for word in split_words(text) if word.is_content]
    # "Moving slowly" rewords "slow".
    terms = [(word.base.removesuffix("ly"), word.is_denied) for word in words]
    if ("after", False) in terms[1:]:
        middle = terms.index(("after", False), 1)
        terms = terms[middle + 1 :] + terms[: middle + 1]
    return terms


def _count_in_order(wanted: Sequence[_Term], terms: Sequence[_Term]) -> int:
    """Return the length of the longest subsequence that two lists share."""
    lengths = [0] * (len(wanted) + 1)
    for term in terms:
        previous = list(lengths)
        for index, wanted_term in enumerate(wanted):
            if wanted_term == term:
                lengths[index + 1] = previous[index] + 1
            else:
                lengths[index + 1] = max(lengths[index], previous[index + 1])
    return lengths[-1]


class Paraphrases:
    """Compares sentences with a question's options, by the words that tell the options apart."""

    def __init__(self, options: Sequence[str], question: ReadQuestion) -> None:
        self._terms = [_terms(option)[:_MAX_SENTENCE_TERMS] for option in options]
        shared = set.intersection(*map(set, self._terms))
        self._telling_terms = []
        for terms in self._terms:
            distinct = set(terms) - shared
            new = {term for term in distinct if term[0] not in question.base_counts}
            self._telling_terms.append(new or distinct or set(terms))

    def _closeness(self, option: int, terms: Sequence[_Term]) -> tuple[float, float] | None:
        """Return the shares of an option's telling words and of its word order that a text has.

        Return None unless it has most of the telling words, and every number among them.
        """
        telling = self._telling_terms[option]
        missing = telling.difference(terms)
        if len(missing) * 2 >= len(telling) or any(base.isdigit() for base, _ in missing):
            return None
        wanted = self._terms[option]
        return 1 - len(missing) / len(telling), _count_in_order(wanted, terms) / len(wanted)

    def closest_option(self, sentence: str) -> int | None:
        """Return the one option that a sentence comes closest to, if it comes close to any."""
        affirmed = (word.base for word in split_words(sentence) if not word.is_denied)
        if not vocabulary.ALTERNATIVES.isdisjoint(affirmed):
            return None
        terms = _terms(sentence)[:_MAX_SENTENCE_TERMS]
        closeness = {}
        for option in range(len(self._terms)):
            if shares := self._closeness(option, terms):
                closeness[option] = shares
        best = [option for option in closeness if closeness[option] == max(closeness.values())]
        return best[0] if len(best) == 1 else None

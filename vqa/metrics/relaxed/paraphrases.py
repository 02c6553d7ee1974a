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
        """Find the terms (content words) that tell each option from the others.

        Terms that every option has do not count, nor do the question's, unless nothing else is
        left.
        """
        self._terms = [_terms(option)[:_MAX_SENTENCE_TERMS] for option in options]
        shared = set.intersection(*map(set, self._terms))
        self._distinctive_terms = []
        for terms in self._terms:
            distinct = set(terms) - shared
            new = {term for term in distinct if term[0] not in question.base_counts}
            self._distinctive_terms.append(new or distinct or set(terms))

    def _closeness(self, option: int, terms: Sequence[_Term]) -> tuple[float, float] | None:
        """Measure how close a sentence's terms (content words) come to an option.

        Return the share of the option's distinctive terms that the sentence has, and the share of
        all its terms that occur in the right order. Return None unless the sentence has most of the
        distinctive terms, and every number among them.
        """
        distinctive = self._distinctive_terms[option]
        missing = distinctive.difference(terms)
        if len(missing) * 2 >= len(distinctive) or any(base.isdigit() for base, _ in missing):
            return None
        wanted = self._terms[option]
        return 1 - len(missing) / len(distinctive), _count_in_order(wanted, terms) / len(wanted)

    def closest_option(self, sentence: str) -> int | None:
        """Return the index of the one option that a sentence rewords most closely, or None."""
        affirmed = (word.base for word in split_words(sentence) if not word.is_denied)
        # A sentence with "or" hedges between options.
        if not vocabulary.ALTERNATIVES.isdisjoint(affirmed):
            return None
        terms = _terms(sentence)[:_MAX_SENTENCE_TERMS]
        closeness = {}
        for option in range(len(self._terms)):
            if shares := self._closeness(option, terms):
                closeness[option] = shares
        best = [option for option in closeness if closeness[option] == max(closeness.values())]
        return best[0] if len(best) == 1 else None

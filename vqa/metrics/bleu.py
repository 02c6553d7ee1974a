"""Corpus BLEU from counts that can be summed by video, as the bootstrap needs them."""

from collections.abc import Sequence

import numpy as np
from pycocoevalcap.bleu.bleu_scorer import cook_refs, cook_test

MAX_ORDER = 4
# The columns of the counts. The last two each begin a column for every n-gram order.
_LENGTH = 0
_REFERENCE_LENGTH = 1
_MATCHED_NGRAMS = 2
_PREDICTED_NGRAMS = _MATCHED_NGRAMS + MAX_ORDER
# The official scorer adds these to every fraction, so that a count of zero does no harm.
_NUMERATOR_GUARD = 1e-15
_DENOMINATOR_GUARD = 1e-9


def bleu_counts(reply: str, references: Sequence[str]) -> list[int]:
    """Return a reply's length, the closest reference length, and its matched and total n-grams."""
    counts = cook_test(reply, cook_refs(references))
    length = counts["testlen"]
    closest_length = min(counts["reflen"], key=lambda other: (abs(other - length), other))
    # The scorer's `correct` and `guess` are the matched and total n-grams, for each order.
    return [length, closest_length, *counts["correct"], *counts["guess"]]


def corpus_bleu(totals: np.ndarray, order: int) -> np.ndarray:
    """Compute BLEU-`order` from summed `bleu_counts`, which lie along the last axis."""
    matched = totals[..., _MATCHED_NGRAMS : _MATCHED_NGRAMS + order]
    predicted = totals[..., _PREDICTED_NGRAMS : _PREDICTED_NGRAMS + order]
    precisions = (matched + _NUMERATOR_GUARD) / (predicted + _DENOMINATOR_GUARD)
    length_ratio = (totals[..., _LENGTH] + _NUMERATOR_GUARD) / (
        totals[..., _REFERENCE_LENGTH] + _DENOMINATOR_GUARD
    )
    brevity_penalty = np.exp(np.minimum(0, 1 - 1 / length_ratio))
    return precisions.prod(-1) ** (1 / order) * brevity_penalty

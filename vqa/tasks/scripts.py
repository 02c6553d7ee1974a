"""Text in other languages: keeping its spelling, and noticing tools that were not made for it."""

from collections import Counter
from collections.abc import Sequence

import regex

from vqa.datasets.records import canonical_answer

SAMPLED_TEXTS = 2000
MOST_UNKNOWN = 0.02
ENGLISH_VOCABULARY = 60_000  # Multilingual vocabularies have at least twice as many pieces.
_ENGLISH = regex.compile(
    r"\b(the|what|who|whom|whose|which|where|when|why|how|is|are|were|does|did|of|they|this|that"
    r"|there|and|with)\b",
    regex.IGNORECASE,
)


def sample(texts: Sequence[str]) -> list[str]:
    return list(texts[:: max(1, len(texts) // SAMPLED_TEXTS)])


def commonest_spellings(counts: Counter[str]) -> dict[str, str]:
    """From the form in which texts are compared to how they were written, where those differ."""
    ranked = sorted(counts, key=lambda text: (counts[text], text))
    return {
        key: text for key, text in {canonical_answer(t): t for t in ranked}.items() if key != text
    }


def _other_scripts(texts: Sequence[str]) -> float:
    joined = " ".join(texts)
    letters = len(regex.findall(r"\p{L}", joined))
    return 1 - len(regex.findall(r"\p{Latin}", joined)) / letters if letters else 0.0


def tokenizer_misfit(
    texts: Sequence[str],
    pieces: Sequence[Sequence[int]],
    unknown: int | None,
    size: int,
    remedy: str,
) -> list[str]:
    ids = [piece for own in pieces for piece in own]
    if (share := sum(piece == unknown for piece in ids) / max(1, len(ids))) > MOST_UNKNOWN:
        return [
            f"{share:.0%} of the text's pieces are unknown to the tokenizer; use a multilingual "
            f"one: {remedy}"
        ]
    if size < ENGLISH_VOCABULARY and (share := _other_scripts(texts)) > 0.3:
        return [
            f"{share:.0%} of the letters are not Latin, and an English tokenizer splits them up "
            f"and may drop their marks; use a multilingual one: {remedy}"
        ]
    return []


def parser_misfit(texts: Sequence[str], parser: str) -> list[str]:
    questions = [text for text in texts if len(text) > 12]
    english = sum(bool(_ENGLISH.search(text)) for text in questions)
    if not parser.startswith("en_") or (
        english >= 0.1 * len(questions) and _other_scripts(texts) < 0.3
    ):
        return []
    return [
        f"the text does not look English, and {parser} parsed it; extract with spaCy's model for "
        "its language (as --parser de_core_news_sm), or use --set dependency=false"
    ]

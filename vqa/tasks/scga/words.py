"""The word vocabulary of an SCGA that is trained from scratch, and how it splits text."""

import re
import unicodedata
from collections import Counter
from itertools import chain, pairwise
from typing import Self

import regex
from pydantic import Field

from vqa.datasets.records import canonical_answer
from vqa.stores.features.tables import Table
from vqa.tasks.scga.dialogues import longest_answer, with_progress
from vqa.tasks.scga.lengths import DialogueVocabulary
from vqa.tasks.scripts import commonest_spellings

SPECIAL_WORDS = ["<pad>", "<unk>", "<bos>", "<eos>", "<no history>"]
# A word may hold apostrophes and hyphens, and a number may hold ".,:". Other marks stand alone.
_WORD_PATTERN = r"\w+(?:(?:['-]|(?<=\d)[.,:](?=\d))\w+)*|'\w+|\S"
_WORD = regex.compile(_WORD_PATTERN)
_WORD_WITHOUT_COMBINING_MARKS = re.compile(_WORD_PATTERN)  # Unlike regex's \w, re's has no marks.
# The letters and punctuation of scripts that put no spaces between words.
_UNSPACED = (
    r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}"
    r"\u3001-\u303f\u30fb\u30fc\uff01-\uff9f]"
)
# One such character with its marks, or a space beside one.
_UNSPACED_TOKEN = regex.compile(rf"({_UNSPACED}\p{{M}}*|(?<={_UNSPACED}) | (?={_UNSPACED}))")


def _split_unspaced(text: str) -> list[str]:
    """Split a text into words and punctuation, but a script without spaces into its characters.

    In such a script a space is a token too, so that `join_words` can restore the text.
    """
    if text.isascii():
        return _WORD.findall(text)
    tokens: list[str] = []
    # `split` puts each match between the texts before and after it.
    for index, piece in enumerate(_UNSPACED_TOKEN.split(text)):
        is_match = index % 2 == 1
        tokens += [piece] if is_match else _WORD.findall(piece)
    return tokens


def _as_written(text: str) -> str:
    """Normalise a text's accents and apostrophes, but keep its case."""
    return unicodedata.normalize("NFC", text).replace("\u2019", "'")


def _count_written_words(train: Table, *, captions: bool) -> Counter[str]:
    """Count each spelling of each word in the subtitles, the turns and perhaps the captions."""
    counts = Counter[str]()
    for subtitles in train.columns["context"].values_in_use():
        counts.update(_split_unspaced(_as_written(" ".join(subtitles))))
    for dialogue in with_progress(train, "Counting words"):
        texts = [dialogue.caption if captions else None, *chain(*dialogue.turns)]
        counts.update(_split_unspaced(_as_written(" ".join(text for text in texts if text))))
    return counts


def _count_answer_tokens(answer: str) -> int:
    """Count an answer's words, and one more for its end."""
    return len(_split_unspaced(canonical_answer(answer))) + 1


class WordVocabulary(DialogueVocabulary):
    words: list[str]  # the special words, and then the others in lower case
    captions: bool  # whether the model reads captions
    spellings: dict[str, str] = Field(default_factory=dict)  # lower case -> commonest spelling
    splits_at_combining_marks: bool = False  # true only for runs of format 1
    splits_unspaced_scripts: bool = False  # into characters; false only for old runs

    @classmethod
    def fit(cls, train: Table, min_count: int, *, captions: bool) -> Self:
        """Collect the words that the training dialogues use at least `min_count` times."""
        written_counts = _count_written_words(train, captions=captions)
        counts = Counter[str]()
        for word, count in written_counts.items():
            counts[word.casefold()] += count
        words = sorted(word for word, count in counts.items() if count >= min_count)
        spellings = commonest_spellings(written_counts)
        return cls(
            words=SPECIAL_WORDS + words,
            captions=captions,
            spellings=spellings,
            splits_unspaced_scripts=True,
            cuts_texts=False,
            longest_answer=longest_answer(train, _count_answer_tokens),
        )

    def _split_normalised(self, text: str) -> list[str]:
        """Split text into words and punctuation, by the rule that this run was trained with."""
        if self.splits_unspaced_scripts:
            return _split_unspaced(text)
        pattern = _WORD_WITHOUT_COMBINING_MARKS if self.splits_at_combining_marks else _WORD
        return pattern.findall(text)

    def split(self, text: str) -> list[str]:
        """Split a text into lower-case words and punctuation marks, as AVSD's files do."""
        return self._split_normalised(canonical_answer(text))

    def join_words(self, words: list[str]) -> str:
        """Join words with spaces, except beside the tokens of a script that has none."""
        if not self.splits_unspaced_scripts:
            return " ".join(words)
        pieces = words[:1]
        for previous, word in pairwise(words):
            if not _UNSPACED_TOKEN.match(previous) and not _UNSPACED_TOKEN.match(word):
                pieces.append(" ")
            pieces.append(word)
        return " ".join("".join(pieces).split())

    def restore_spelling(self, words: list[str], text: str) -> list[str]:
        """Return the first words of `text` as it spells them, given their lower-case forms.

        They stay in lower case for a run of format 1, or if the two forms do not line up.
        """
        if self.splits_at_combining_marks:
            return words
        written = self._split_normalised(_as_written(text))[: len(words)]
        return written if len(written) == len(words) else words

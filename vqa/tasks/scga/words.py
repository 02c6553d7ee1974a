"""The word vocabulary of an SCGA that is trained from scratch, and how it splits text."""

import re
import unicodedata
from collections import Counter
from itertools import chain
from typing import Self

import regex
from pydantic import Field

from vqa.datasets.records import canonical_answer
from vqa.stores.features.tables import Table
from vqa.tasks.scga.dialogues import with_progress
from vqa.tasks.scripts import commonest_spellings
from vqa.tasks.vocabulary import Vocabulary

SPECIAL_WORDS = ["<pad>", "<unk>", "<bos>", "<eos>", "<no history>"]
# A word may hold apostrophes and hyphens, and a number may hold ".,:". Other marks stand alone.
_WORD_PATTERN = r"\w+(?:(?:['-]|(?<=\d)[.,:](?=\d))\w+)*|'\w+|\S"
_WORD = regex.compile(_WORD_PATTERN)
_WORD_WITHOUT_COMBINING_MARKS = re.compile(_WORD_PATTERN)  # Unlike regex's \w, re's has no marks.
_UNSPACED_SCRIPT = regex.compile(
    r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]"
)
MAX_UNSPACED_WORD_LENGTH = 4  # A longer run of such letters is probably a whole phrase.
MAX_PHRASE_SHARE = 0.1


def split_as_written(text: str) -> list[str]:
    """Split a text into words and punctuation marks, as AVSD's files do, keeping its case."""
    return _WORD.findall(unicodedata.normalize("NFC", text).replace("\u2019", "'"))


def lacks_spaces(words: list[str]) -> bool:
    """Whether many of these words are whole phrases in a script without spaces, such as Thai."""
    phrases = [
        word
        for word in words
        if len(word) > MAX_UNSPACED_WORD_LENGTH and _UNSPACED_SCRIPT.search(word)
    ]
    return len(phrases) > MAX_PHRASE_SHARE * len(words)


def _count_written_words(train: Table, *, captions: bool) -> Counter[str]:
    """Count each spelling of each word in the subtitles, the turns and perhaps the captions."""
    counts = Counter[str]()
    for subtitles in train.columns["context"].used():
        counts.update(split_as_written(" ".join(subtitles)))
    for dialogue in with_progress(train, "Counting words"):
        texts = [dialogue.caption if captions else None, *chain(*dialogue.turns)]
        counts.update(split_as_written(" ".join(text for text in texts if text)))
    return counts


class WordVocabulary(Vocabulary):
    words: list[str]  # the special words, and then the others in lower case
    captions: bool  # whether the model reads captions
    spellings: dict[str, str] = Field(default_factory=dict)  # lower case -> commonest spelling
    splits_at_combining_marks: bool = False  # true only for runs of format 1

    @classmethod
    def fit(cls, train: Table, min_count: int, *, captions: bool) -> Self:
        """Collect the words that the training dialogues use at least `min_count` times."""
        written_counts = _count_written_words(train, captions=captions)
        counts = Counter[str]()
        for word, count in written_counts.items():
            counts[word.casefold()] += count
        words = sorted(word for word, count in counts.items() if count >= min_count)
        spellings = commonest_spellings(written_counts)
        return cls(words=SPECIAL_WORDS + words, captions=captions, spellings=spellings)

    def split(self, text: str) -> list[str]:
        """Split a text into lower-case words and punctuation marks."""
        pattern = _WORD_WITHOUT_COMBINING_MARKS if self.splits_at_combining_marks else _WORD
        return pattern.findall(canonical_answer(text))

    def restore_spelling(self, words: list[str], text: str) -> list[str]:
        """Return the first words of `text` as it spells them, given their lower-case forms.

        They stay in lower case for a run of format 1, or if the two forms do not line up.
        """
        if self.splits_at_combining_marks:
            return words
        written = split_as_written(text)[: len(words)]
        return written if len(written) == len(words) else words

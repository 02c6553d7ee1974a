"""Checks that a DSR run can read the whole of each text: its length, and its script."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from tokenizers import Tokenizer

from vqa.common.console import working
from vqa.common.errors import VqaError
from vqa.common.process import is_first_process
from vqa.datasets.records import Question
from vqa.model.dsr.config import DsrConfig
from vqa.stores.features.tables import Table
from vqa.tasks import scripts
from vqa.tasks.dsr.vocabulary import TextRules, questions_and_options
from vqa.tasks.dsr.wordpieces import SPECIAL_TOKEN_COUNT, length_remedy, unknown_id

MULTILINGUAL_BERT = "google-bert/bert-base-multilingual-cased"
LARGER_MULTILINGUAL_MODEL = "FacebookAI/xlm-roberta-base"
TEXTS_PER_BATCH = 1024


@dataclass(frozen=True)
class TextChecks:
    """Measures texts with a run's tokenizer, and refuses those that its model cannot read."""

    tokenizer: Tokenizer
    config: DsrConfig
    rules: TextRules | None = None  # An old run has none, and refuses no text.

    def check_split(self, split: str, table: Table) -> None:
        """Raise if the split has text that is too long, or much that is in an unknown script."""
        if self.rules:
            self._require_within(self.rules.token_limit, split, table)
            self.require_known_script(scripts.sample_evenly(table), f"the {split}")

    def lengths_over(self, limit: int, table: Table) -> np.ndarray:
        """Return the length in tokens of each record whose longest sequence exceeds `limit`."""
        # A text has no more tokens than bytes, so few texts need to be tokenized.
        byte_counts = self._sequence_lengths(table, lambda text: len(text.encode()))
        long_records = table.take(byte_counts > limit)
        if not len(long_records):
            return np.zeros(0, int)
        token_counts = self._count_tokens(questions_and_options(long_records))
        lengths = self._sequence_lengths(long_records, lambda text: token_counts.get(text, 0))
        return lengths[lengths > limit]

    def _sequence_lengths(self, table: Table, measure: Callable[[str], int]) -> np.ndarray:
        """Return the length of each record's longest sequence. `measure` gives a text's length."""
        questions = table.columns["question"].map(measure, int)
        options = table.columns["options"].map(
            lambda texts: max(map(measure, texts), default=0), int
        )
        if self.config.architecture == "phrases" or self.config.answer_embeddings:
            return SPECIAL_TOKEN_COUNT + np.maximum(questions, options)  # They are read apart.
        return SPECIAL_TOKEN_COUNT + questions + options

    def _count_tokens(self, texts: Sequence[str]) -> dict[str, int]:
        """Map each text to its number of tokens, not counting the special ones."""
        counts = {}
        with working("Measuring the length of the texts", quiet=not is_first_process()):
            for start in range(0, len(texts), TEXTS_PER_BATCH):
                batch = texts[start : start + TEXTS_PER_BATCH]
                encodings = self.tokenizer.encode_batch(batch, add_special_tokens=False)
                for text, encoding in zip(batch, encodings, strict=True):
                    counts[text] = len(encoding)
        return counts

    def _require_within(self, limit: int, split: str, table: Table) -> None:
        """Raise if any of a split's questions, with its options, has more than `limit` tokens."""
        lengths = self.lengths_over(limit, table)
        if len(lengths):
            raise VqaError(
                f"{len(lengths):,} of the {len(table):,} {split} questions are too long: with any "
                f"options they have up to {lengths.max():,} tokens, and this model can read "
                f"{limit:,}. {length_remedy(limit)}"
            )

    def require_known_script(self, records: Sequence[Question], what: str) -> None:
        """Raise if the tokenizer cannot read these questions or their options.

        `what` begins their name in the error: "the val" gives "the val questions".
        """
        if self.rules is None:  # A run of an earlier release refuses no text.
            return
        texts_by_role = {
            "questions": [record.question for record in records],
            "options": [option for record in records for option in record.options],
        }
        for role, texts in texts_by_role.items():
            self.require_readable(texts, what=f"{what} {role}")

    def require_readable(self, texts: Sequence[str], what: str) -> None:
        """Raise if the tokenizer cannot read many of these texts, which the error calls `what`."""
        scripts.require_readable(
            texts,
            self.tokenizer,
            unknown_id=unknown_id(self.tokenizer),
            what=what,
            multilingual_option=self._multilingual_option(),
        )

    def language_notes(self, table: Table, parser_name: str) -> list[str]:
        """Say where English tools meet another language. `parser_name` is "" without a parser."""
        notes = self._tokenizer_warnings(scripts.sample_evenly(questions_and_options(table)))
        if self.rules and self.rules.ignores_parses:
            notes.append(
                f"the training text does not look English, so the parses by {parser_name} are not "
                "used; for a dependency head, extract with --parser and spaCy's model for its "
                "language"
            )
        else:
            questions = scripts.sample_evenly(table.columns["question"].values_in_use())
            notes += scripts.parser_warnings(questions, parser_name)
        return notes

    def _tokenizer_warnings(self, texts: Sequence[str]) -> list[str]:
        """Return a warning if the tokenizer does not suit the language of these texts."""
        encodings = self.tokenizer.encode_batch(texts, add_special_tokens=False)
        return scripts.tokenizer_warnings(
            texts,
            [encoding.ids for encoding in encodings],
            unknown_id=unknown_id(self.tokenizer),
            vocabulary_size=self.tokenizer.get_vocab_size(),
            multilingual_option=self._multilingual_option(),
        )

    def _multilingual_option(self) -> str:
        """Return the flag that chooses a tokenizer which knows more scripts than this one."""
        setting = "model.question_encoder" if self.config.question_encoder else "train.bert"
        is_english = self.tokenizer.get_vocab_size() < scripts.MAX_ENGLISH_VOCABULARY
        return f"--set {setting}={MULTILINGUAL_BERT if is_english else LARGER_MULTILINGUAL_MODEL}"

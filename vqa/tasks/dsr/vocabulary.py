"""What a DSR run records of its training text: the answers, the word pieces and the encoder."""

from collections import Counter

import numpy as np
from pydantic import BaseModel, Field

from vqa.datasets.records import canonical_answer
from vqa.stores.features.tables import Table
from vqa.tasks.scripts import commonest_spellings
from vqa.tasks.vocabulary import Vocabulary


class QuestionEncoderInfo(BaseModel):
    """Identifies the frozen pretrained model that encodes a run's questions."""

    source: str  # NAME@COMMIT or a folder; an old run has a name without its commit
    sha256: str  # of its weights
    width: int  # of its hidden states
    tokenizer_sha256: str | None = None  # An old run has none.


class BertInfo(BaseModel):
    """Identifies the BERT from which a run took its tokenizer, and perhaps its initial weights."""

    source: str  # NAME@COMMIT or a folder
    tokenizer_sha256: str
    weights_sha256: str | None = None


class TextRules(BaseModel):
    """How a run reads its text. It reads every text whole, or refuses it.

    A run from an earlier release has no such rules. It cuts text at `model.max_tokens`, and puts
    BERT's special tokens around it if the tokenizer has them.
    """

    token_limit: int  # the most tokens that a sequence may have
    positions: int | None  # the number of position embeddings, if it is not `model.max_tokens`
    ignores_parses: bool  # because the parser is for another language than the questions


class AnswerVocabulary(Vocabulary):
    answers: list[str] | None  # in canonical form; None for multiple choice
    spellings: dict[str, str] = Field(default_factory=dict)  # canonical form -> commonest form
    text_rules: TextRules | None = None
    bert: BertInfo | None = None  # None in an old run, and in one with a question encoder


class DsrVocabulary(AnswerVocabulary):
    """The vocabulary of the fusion architecture. It can read the file of any DSR run."""

    pieces: list[int] | None  # the tokenizer's ids that have an embedding; None for all of them
    encoder: QuestionEncoderInfo | None = None


class PhraseVocabulary(AnswerVocabulary):
    """The vocabulary of `best`, whose files list the encoder before the pieces."""

    encoder: QuestionEncoderInfo | None = None
    pieces: list[int]


AnyDsrVocabulary = DsrVocabulary | PhraseVocabulary


def collect_answers(train: Table) -> AnswerVocabulary:
    """Collect the distinct answers of open questions. Questions with options have no such list."""
    if any(train.columns["options"].values_in_use()):
        return AnswerVocabulary(answers=None)
    column = train.combined("answer", "other_answers")
    record_counts = np.bincount(column.codes).tolist()
    counts = Counter[str]()
    for (answer, other_answers), count in zip(column.distinct(), record_counts, strict=True):
        right_answers = [answer, *(other_answers or ())]
        counts.update(dict.fromkeys(right_answers, count))
    answers = sorted(set(map(canonical_answer, counts)))
    return AnswerVocabulary(answers=answers, spellings=commonest_spellings(counts))


def options_in(table: Table) -> list[str]:
    """List the options that the table's questions offer. An option may appear several times."""
    return [option for options in table.columns["options"].values_in_use() for option in options]


def questions_and_options(table: Table) -> list[str]:
    return [*table.columns["question"].values_in_use(), *options_in(table)]

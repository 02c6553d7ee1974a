"""The answers that a DSR run chooses among."""

from collections.abc import Sequence

import torch
from torch import Tensor

from vqa.common.errors import VqaError
from vqa.datasets.records import MAX_OPTIONS, Question, canonical_answer
from vqa.stores.features.tables import Table
from vqa.tasks.batching import pad
from vqa.tasks.dsr.vocabulary import AnswerVocabulary

NO_INDEX = -1  # marks padding, or an answer that training never had


def require_few_options(options: Sequence[str]) -> None:
    """Raise if `vqa ask` gets more options than a question in a file may have."""
    if len(options) > MAX_OPTIONS:
        raise VqaError(
            f"There are {len(options):,} options, and the limit is {MAX_OPTIONS}. Give fewer."
        )


class AnswerSet:
    """The answers of an open-question run, in the order of their logits.

    The set is empty for a multiple-choice run, where each question brings its options.
    """

    def __init__(self, vocabulary: AnswerVocabulary) -> None:
        self.is_multiple_choice = vocabulary.answers is None
        self.trained = vocabulary.answers or []  # in canonical form
        self.extra: list[str] = []  # answers that training never had, which follow the others
        self._spellings = vocabulary.spellings
        self._index = {answer: index for index, answer in enumerate(self.trained)}

    def set_extra(self, texts: Sequence[str]) -> None:
        """Make these texts the extra answers, leaving out duplicates and training answers."""
        by_canonical = {canonical_answer(text): text for text in texts}
        self.extra = [text for key, text in by_canonical.items() if key not in self._index]

    def texts(self) -> list[str]:
        """List the training answers in their commonest spelling, and then the extra answers."""
        return [*(self._spellings.get(answer, answer) for answer in self.trained), *self.extra]

    def indices(self, texts: Sequence[str]) -> list[int]:
        """Return each text's index among the training answers, or `NO_INDEX` if it is not one."""
        return [self._index.get(canonical_answer(text), NO_INDEX) for text in texts]

    def targets(self, records: Sequence[Question]) -> Tensor:
        """Return the indices of each question's right answers or options, padded with NO_INDEX."""
        rows = [self._right_indices(record) or [NO_INDEX] for record in records]
        return torch.from_numpy(pad(rows, fill=NO_INDEX))

    def _right_indices(self, record: Question) -> list[int]:
        """List a question's right options, or those of its right answers that training had."""
        indices = record.right_answers if record.options else self.indices(record.right_answers)
        # Several people may have given one answer, which the loss must count once.
        return [index for index in dict.fromkeys(indices) if index != NO_INDEX]

    def check_split(self, split: str, table: Table) -> None:
        """Raise unless all of the split's questions are of the run's type: open or with options."""
        has_options = {bool(options) for options in table.columns["options"].values_in_use()}
        if has_options == {self.is_multiple_choice}:
            return
        if self.is_multiple_choice:
            problem = "has open questions, but this run chooses among options"
        else:
            problem = "has options, but this run answers open questions"
        raise VqaError(
            f"The {split} split {problem}. Extract each type of question under its own --dataset "
            "NAME, and train a run on each."
        )

    def check_options(self, options: Sequence[str]) -> None:
        """Raise if an open-question run gets options, or if a multiple-choice run gets none."""
        require_few_options(options)
        if options and not self.is_multiple_choice:
            raise VqaError("This run was trained on open questions. Leave the options out.")
        if not options and self.is_multiple_choice:
            raise VqaError(
                "This run chooses among options. Give two or more different ones with --option."
            )

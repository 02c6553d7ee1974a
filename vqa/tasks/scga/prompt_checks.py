"""Refuses the dialogues that a language model cannot read whole, for their length or script."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from vqa.datasets.records import Dialogue
from vqa.model.scga.config import MAX_TOKENS
from vqa.stores.features.tables import Table
from vqa.tasks import scripts
from vqa.tasks.scga.dialogues import of_all_splits, sample_texts
from vqa.tasks.scga.lengths import SHORTEN_REMEDY, require_within_limit
from vqa.tasks.scga.prompts import PromptBuilder
from vqa.tasks.scga.spec import MULTILINGUAL_OPTION
from vqa.tasks.scga.speech import SPAN_REMEDY


class PromptChecks:
    def __init__(self, prompts: PromptBuilder, language_config: Any, max_tokens: int) -> None:
        """Keep the run's limit on tokens, and find the limit of the language model itself."""
        self._prompts = prompts
        self._max_tokens = max_tokens
        # BART has an embedding for each position. T5's positions are relative, and have no limit.
        position_count = getattr(language_config, "max_position_embeddings", MAX_TOKENS)
        self._model_limit = min(position_count, MAX_TOKENS)

    def check_splits(self, splits: Mapping[str, Table]) -> None:
        """Raise if a split has text that the tokenizer cannot read, or that is too long."""
        for split, table in splits.items():
            for kind, texts in sample_texts(table, captions=self._prompts.uses_captions).items():
                self.require_readable(texts, f"the {split} split's {kind}")
        self.require_within_limit(of_all_splits(splits))

    def require_within_limit(
        self, dialogues: Iterable[Dialogue], *, with_speech: bool = False
    ) -> None:
        """Raise if a prompt is too long. `with_speech` says whether speech is a likely cause."""
        remedy = SPAN_REMEDY if with_speech else SHORTEN_REMEDY
        count_tokens = self._prompts.count_longest_text
        require_within_limit(dialogues, count_tokens, self._max_tokens, self._model_limit, remedy)

    def require_readable(self, texts: Sequence[str], what: str) -> None:
        """Raise if the tokenizer turns much of these texts, called `what`, into unknown pieces."""
        tokenizer = self._prompts.tokenizer
        if not tokenizer.is_fast:  # It cannot say which characters a piece stands for.
            return
        scripts.require_readable(
            texts,
            tokenizer.backend_tokenizer,
            unknown_id=tokenizer.unk_token_id,
            what=what,
            multilingual_option=MULTILINGUAL_OPTION,
        )

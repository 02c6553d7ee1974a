"""The prompts of old runs, which were trained on texts cut to fit `max_tokens`."""

from typing import Any

from vqa.datasets.records import Dialogue
from vqa.tasks.frozen import TokenIds
from vqa.tasks.scga.dialogues import Turn
from vqa.tasks.scga.prompts import Prompt, PromptBuilder


class CuttingPromptBuilder(PromptBuilder):
    def __init__(self, tokenizer: Any, max_tokens: int, *, captions: bool) -> None:
        super().__init__(tokenizer, captions=captions)
        self._max_tokens = max_tokens

    def target(self, answer: str | None) -> TokenIds:
        return (*self.prefix, *self.tokenize(answer or "")[: self._max_tokens], *self.suffix)

    def _subtitles(self, dialogue: Dialogue) -> list[str]:
        return list(dialogue.context)

    def _build_prompt(
        self, clip: str, caption: str, earlier_texts: list[str], turn: Turn
    ) -> Prompt:
        """Join the caption, the earlier texts and the question, cut to fit `max_tokens`.

        The question gets up to half of the room. The caption gets up to three quarters of what is
        left, or all of it if there are no earlier texts. The latest earlier texts get the rest.
        """
        room = self._max_tokens - len(self.prefix) - len(self.suffix)
        question_ids = self._tokenize_question(turn)[: room // 2]
        room -= len(question_ids)
        caption_room = room * 3 // 4 if earlier_texts else room
        caption_ids = self.tokenize(caption)[:caption_room]
        room -= len(caption_ids)
        kept_texts, kept_ids = self._latest_that_fit(earlier_texts, room)
        history = [caption, *kept_texts]
        return self._join(clip, history, [caption_ids, *kept_ids], question_ids, turn.answer)

    def _latest_that_fit(self, texts: list[str], room: int) -> tuple[list[str], list[TokenIds]]:
        """Return the last texts that fit into `room` tokens together, and the tokens of each.

        The very last text is always kept, and is cut if it is too long by itself.
        """
        kept_texts: list[str] = []
        kept_ids: list[TokenIds] = []
        for text in reversed(texts):
            ids = self.tokenize(text)
            if kept_texts and len(ids) > room:
                break
            ids = ids[:room]
            kept_texts.insert(0, text)
            kept_ids.insert(0, ids)
            room -= len(ids)
        return kept_texts, kept_ids

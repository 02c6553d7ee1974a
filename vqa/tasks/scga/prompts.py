"""A turn of dialogue as the text that a language model reads: caption, history and question."""

import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import chain
from typing import Any, NamedTuple

from vqa.datasets.records import Dialogue
from vqa.model.scga.resolvers import QUESTION
from vqa.tasks.frozen import TokenIds
from vqa.tasks.scga.dialogues import Turn, turns_to_answer

# AVSD puts a space before punctuation, which the language model's pretraining text did not.
_SPACE_BEFORE_PUNCTUATION = re.compile(r" (?=[.,?!;:](?: |$))")


class Prompt(NamedTuple):
    clip: str  # the video that the question is about
    ids: TokenIds
    turns: list[int]  # for each token, its text's index in `history`, or QUESTION
    history: list[str]  # the caption, and then the earlier turns that fitted
    answer: str | None  # the true reply, which is not part of `ids`

    def positions_of(self, turn: int) -> list[int]:
        """List the positions of the tokens of one turn of the history, or of the QUESTION."""
        return [position for position, token_turn in enumerate(self.turns) if token_turn == turn]


class PromptBuilder:
    """Tokenizes dialogues into prompts, and answers into targets, of about `max_tokens` at most."""

    def __init__(self, tokenizer: Any, max_tokens: int, *, captions: bool) -> None:
        self._tokenizer = tokenizer
        self._max_tokens = max_tokens
        self._uses_captions = captions
        self.tokenize = lru_cache(maxsize=100_000)(self._tokenize)
        self.prefix, self.suffix = self._find_special_tokens()

    def _tokenize(self, text: str) -> TokenIds:
        """Tokenize a text, adding no special tokens and reading none from the text itself."""
        encoding = self._tokenizer(
            _SPACE_BEFORE_PUNCTUATION.sub("", text),
            add_special_tokens=False,
            split_special_tokens=True,
            verbose=False,
        )
        return tuple(encoding["input_ids"])

    def _find_special_tokens(self) -> tuple[TokenIds, TokenIds]:
        """Return the special tokens that the tokenizer puts before a text, and those after it."""
        wrapped = tuple(self._tokenizer("a")["input_ids"])
        bare = self.tokenize("a")
        start = next(
            start for start in range(len(wrapped)) if wrapped[start : start + len(bare)] == bare
        )
        return wrapped[:start], wrapped[start + len(bare) :]

    def target(self, answer: str | None) -> TokenIds:
        """Return the tokens that the decoder should write for an answer, with the special ones."""
        return (*self.prefix, *self.tokenize(answer or "")[: self._max_tokens], *self.suffix)

    def build(self, dialogue: Dialogue, *, predicting: bool) -> Iterator[Prompt]:
        """Yield a prompt for each answered turn or, when predicting, for the last turn only."""
        caption = dialogue.caption if self._uses_captions else None
        turn_texts = [f"Q: {question} A: {answer or ''}" for question, answer in dialogue.turns]
        for turn in turns_to_answer(dialogue, predicting=predicting):
            earlier_texts = [*dialogue.context, *turn_texts[: turn.number]]
            yield self._build_prompt(dialogue.clip, caption or "", earlier_texts, turn)

    def _build_prompt(
        self, clip: str, caption: str, earlier_texts: list[str], turn: Turn
    ) -> Prompt:
        """Join the caption, the earlier texts and the question, cut to fit `max_tokens`.

        The question gets up to half of the room. The caption gets up to three quarters of what is
        left, or all of it if there are no earlier texts. The latest earlier texts get the rest.
        """
        room = self._max_tokens - len(self.prefix) - len(self.suffix)
        question_ids = self.tokenize(f"Question: {turn.question}")[: room // 2]
        room -= len(question_ids)
        caption_room = room * 3 // 4 if earlier_texts else room
        caption_ids = self.tokenize(caption)[:caption_room]
        room -= len(caption_ids)
        kept_texts, kept_ids = self._latest_that_fit(earlier_texts, room)

        history_ids = [self.prefix + caption_ids, *kept_ids]
        ending = question_ids + self.suffix
        turn_of_token = []
        for index, ids in enumerate(history_ids):
            turn_of_token += [index] * len(ids)
        return Prompt(
            clip=clip,
            ids=(*chain.from_iterable(history_ids), *ending),
            turns=turn_of_token + [QUESTION] * len(ending),
            history=[caption, *kept_texts],
            answer=turn.answer,
        )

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

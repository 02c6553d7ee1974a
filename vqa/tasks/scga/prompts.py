"""A turn of dialogue as the text that a language model reads: caption, history and question."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

from vqa.datasets.records import Dialogue
from vqa.model.scga.resolvers import QUESTION
from vqa.tasks.frozen import Ids
from vqa.tasks.scga.task import answers_of

_SPACED = re.compile(r" (?=[.,?!;:](?: |$))")  # AVSD sets punctuation apart; pretraining did not.


class Prompt(NamedTuple):
    ids: Ids
    turns: list[int]  # for each token, its turn; the caption is 0
    history: list[str]  # the turns that fitted
    answer: str | None  # the true reply, which is scored and never read


class Prompts:
    def __init__(self, tokenizer: Any, max_tokens: int, *, captions: bool) -> None:
        self.tokenizer, self.max_tokens, self.captions = tokenizer, max_tokens, captions
        self.pieces = lru_cache(maxsize=100_000)(self._pieces)
        marked = tokenizer("a")["input_ids"]
        bare = self.pieces("a")
        at = next(i for i in range(len(marked)) if tuple(marked[i : i + len(bare)]) == bare)
        self.before, self.after = tuple(marked[:at]), tuple(marked[at + len(bare) :])

    def _pieces(self, text: str) -> Ids:
        how = {"add_special_tokens": False, "split_special_tokens": True, "verbose": False}
        return tuple(self.tokenizer(_SPACED.sub("", text), **how)["input_ids"])

    def target(self, answer: str) -> Ids:
        return (*self.before, *self.pieces(answer)[: self.max_tokens], *self.after)

    def _prompt(
        self, caption: str, earlier: list[str], question: str, answer: str | None
    ) -> Prompt:
        """Room goes to the question, then to the caption, then to the latest turns."""
        room = self.max_tokens - len(self.before + self.after)
        asked = self.pieces(f"Question: {question}")[: room // 2]
        told = self.pieces(caption)[: (room - len(asked)) * (3 if earlier else 4) // 4]
        room -= len(asked) + len(told)
        kept: list[tuple[str, Ids]] = []
        for text in reversed(earlier):
            if len(ids := self.pieces(text)) > room and kept:
                break
            kept.insert(0, (text, ids[:room]))
            room -= len(kept[0][1])
        parts = [self.before + told, *(ids for _, ids in kept)]
        turns = [turn for turn, ids in enumerate(parts) for _ in ids]
        ids = (*(piece for part in parts for piece in part), *asked, *self.after)
        turns += [QUESTION] * (len(ids) - len(turns))
        return Prompt(ids, turns, [caption, *(text for text, _ in kept)], answer)

    def of(self, dialogue: Dialogue, *, predicting: bool) -> Iterator[Prompt]:
        """For each answered turn or, when predicting, for the last."""
        caption, earlier = (self.captions and dialogue.caption) or "", list(dialogue.context)
        pairs = zip(dialogue.turns, answers_of(dialogue), strict=True)
        for number, ((question, said), answer) in enumerate(pairs, 1):
            if number == len(dialogue.turns) if predicting else answer is not None:
                yield self._prompt(caption, earlier, question, answer)
            earlier.append(f"Q: {question} A: {said or ''}")

"""A turn of dialogue as the text that a language model reads: caption, history and question."""

import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import chain
from typing import Any, NamedTuple

import torch
from torch.nn.utils.rnn import pad_sequence

from vqa.datasets.records import Dialogue
from vqa.model.scga.lookup import Mentions
from vqa.model.scga.resolvers import PADDING, QUESTION, PromptBatch
from vqa.tasks.frozen import TokenIds
from vqa.tasks.scga.dialogues import Turn, join_subtitles, turns_to_answer

# AVSD puts a space before punctuation, which the language model's pretraining text did not.
_SPACE_BEFORE_PUNCTUATION = re.compile(r" (?=[.,?!;:](?: |$))")


class Prompt(NamedTuple):
    clip: str  # the video that the question is about
    ids: TokenIds
    turns: list[int]  # for each token, its text's index in `history`, or QUESTION
    history: list[str]  # the caption, and then any subtitles and the earlier turns
    answer: str | None  # the true reply, which is not part of `ids`

    def positions_of(self, turn: int) -> list[int]:
        """List the positions of the tokens of one turn of the history, or of the QUESTION."""
        return [position for position, token_turn in enumerate(self.turns) if token_turn == turn]


def pad_prompts(prompts: list[Prompt], mentions: Mentions | None) -> PromptBatch:
    """Pad the prompts into tensors. `mentions` are their words' embeddings, if a run uses those."""
    ids = [torch.tensor(prompt.ids) for prompt in prompts]
    turns = [torch.tensor(prompt.turns) for prompt in prompts]
    history_lengths = [len(prompt.history) for prompt in prompts]
    return PromptBatch(
        ids=pad_sequence(ids, batch_first=True),
        turns=pad_sequence(turns, batch_first=True, padding_value=PADDING),
        turn_counts=torch.tensor(history_lengths),
        max_turns=max(history_lengths),
        mentions=mentions,
    )


class PromptBuilder:
    """Tokenizes dialogues into prompts, and answers into targets."""

    def __init__(self, tokenizer: Any, *, captions: bool, max_subtitle_turns: int = 1) -> None:
        self.tokenizer = tokenizer
        self._max_subtitle_turns = max_subtitle_turns
        self.uses_captions = captions
        self.tokenize = lru_cache(maxsize=100_000)(self._tokenize)
        self.prefix, self.suffix = self._find_special_tokens()

    def _tokenize(self, text: str) -> TokenIds:
        """Tokenize a text, adding no special tokens and reading none from the text itself."""
        encoding = self.tokenizer(
            _SPACE_BEFORE_PUNCTUATION.sub("", text),
            add_special_tokens=False,
            split_special_tokens=True,
            verbose=False,
        )
        return tuple(encoding["input_ids"])

    def _find_special_tokens(self) -> tuple[TokenIds, TokenIds]:
        """Return the special tokens that the tokenizer puts before a text, and those after it."""
        # Tokenize one word with and without them, and see what surrounds it.
        wrapped = tuple(self.tokenizer("a")["input_ids"])
        bare = self.tokenize("a")
        start = next(
            start for start in range(len(wrapped)) if wrapped[start : start + len(bare)] == bare
        )
        return wrapped[:start], wrapped[start + len(bare) :]

    def target(self, answer: str | None) -> TokenIds:
        """Return the tokens that the decoder should write for an answer, with the special ones."""
        return (*self.prefix, *self.tokenize(answer or ""), *self.suffix)

    def build(self, dialogue: Dialogue, *, predicting: bool) -> Iterator[Prompt]:
        """Yield a prompt for each answered turn or, when predicting, for the last turn only."""
        caption = dialogue.caption if self.uses_captions else None
        turn_texts = [f"Q: {question} A: {answer or ''}" for question, answer in dialogue.turns]
        subtitles = self._subtitles(dialogue)
        for turn in turns_to_answer(dialogue, predicting=predicting):
            earlier_texts = [*subtitles, *turn_texts[: turn.number]]
            yield self._build_prompt(dialogue.clip, caption or "", earlier_texts, turn)

    def _subtitles(self, dialogue: Dialogue) -> list[str]:
        return join_subtitles(dialogue, self._max_subtitle_turns)

    def _build_prompt(
        self, clip: str, caption: str, earlier_texts: list[str], turn: Turn
    ) -> Prompt:
        """Tokenize the caption, the earlier texts and the turn's question into one uncut prompt."""
        history = [caption, *earlier_texts]
        history_ids = [self.tokenize(text) for text in history]
        return self._join(clip, history, history_ids, self._tokenize_question(turn), turn.answer)

    def _tokenize_question(self, turn: Turn) -> TokenIds:
        return self.tokenize(f"Question: {turn.question}")

    def _join(
        self,
        clip: str,
        history: list[str],
        history_ids: list[TokenIds],
        question_ids: TokenIds,
        answer: str | None,
    ) -> Prompt:
        """Join the tokens of the history and the question, between the special tokens.

        Each token is labelled with the index of its text in `history`, or with QUESTION.
        """
        turn_of_token = [0] * len(self.prefix)
        for index, ids in enumerate(history_ids):
            turn_of_token += [index] * len(ids)
        ending = question_ids + self.suffix
        return Prompt(
            clip=clip,
            ids=(*self.prefix, *chain.from_iterable(history_ids), *ending),
            turns=turn_of_token + [QUESTION] * len(ending),
            history=history,
            answer=answer,
        )

    def count_longest_text(self, dialogue: Dialogue) -> int:
        """Count the tokens of the dialogue's last prompt, or of its last answer if longer."""
        (prompt,) = self.build(dialogue, predicting=True)
        return max(len(prompt.ids), len(self.target(prompt.answer)))

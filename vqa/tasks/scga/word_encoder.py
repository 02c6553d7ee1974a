"""Turns texts into the word ids of the paper's SCGA, and its answers' ids back into words.

A question's word that is not in the vocabulary can still be copied into the answer. Its id is the
size of the vocabulary plus the word's position in the question.
"""

from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

import torch
from torch import Tensor

from vqa.datasets.records import Dialogue
from vqa.model.scga.config import NO_HISTORY, PAD, UNKNOWN, ScgaConfig
from vqa.tasks.batching import pad
from vqa.tasks.scga import dialogues, speech
from vqa.tasks.scga.words import WordVocabulary
from vqa.tasks.settings import Settings


class EncodedTurn(NamedTuple):
    question_words: list[str]  # as written
    question_ids: list[int]
    answer_ids: list[int]


class WordEncoder:
    def __init__(self, vocabulary: WordVocabulary, settings: Settings[ScgaConfig]) -> None:
        self.vocabulary = vocabulary
        self.settings = settings
        self.words = vocabulary.words
        self._word_ids = {word: index for index, word in enumerate(self.words)}
        self.cut_length = settings.model.max_tokens if vocabulary.cuts_texts else None
        # Making a batch splits each text twice: to measure it, and to encode it.
        self.split = lru_cache(maxsize=10_000)(self._split_text)

    def _split_text(self, text: str) -> list[str]:
        """Split a text into lower-case words. An old run keeps only the first of them."""
        return self.vocabulary.split(text)[: self.cut_length]

    def history(self, dialogue: Dialogue) -> list[str]:
        """List the history's texts: the caption or "", any subtitles, and the earlier turns."""
        caption = dialogue.caption if self.vocabulary.captions else None
        subtitles = dialogues.join_subtitles(dialogue, self.settings.data.max_history)
        turns = [f"{question} {answer or ''}" for question, answer in dialogue.turns[:-1]]
        return [caption or "", *subtitles, *turns]

    def encode_history(self, dialogue: Dialogue) -> list[list[int]]:
        """Return the word ids of each text of the history. An empty text becomes NO_HISTORY."""
        history = []
        for text in self.history(dialogue):
            ids = [self._word_ids.get(word, UNKNOWN) for word in self.split(text)]
            history.append(ids or [NO_HISTORY])
        return history

    def encode_turn(self, turn: dialogues.Turn) -> EncodedTurn:
        """Turn a question and its answer into word ids.

        A question's word that the vocabulary lacks gets a temporary id past the vocabulary's end,
        which says where in the question it is. The answer can then copy the word by that id.
        """
        question = self.split(turn.question)
        first_copy_id = len(self.words)  # `_word_ids` maps each of `words` to its index.
        copy_ids = {
            word: first_copy_id + question.index(word)
            for word in question
            if word not in self._word_ids
        }

        def word_id(word: str) -> int:
            return copy_ids[word] if word in copy_ids else self._word_ids.get(word, UNKNOWN)

        return EncodedTurn(
            question_words=self.vocabulary.restore_spelling(question, turn.question),
            question_ids=[word_id(word) for word in question] or [UNKNOWN],
            answer_ids=[word_id(word) for word in self.split(turn.answer or "")],
        )

    def count_longest_text(self, dialogue: Dialogue) -> int:
        """Count the words of the longest text in the dialogue's history or in its last turn."""
        (last_turn,) = dialogues.turns_to_answer(dialogue, predicting=True)
        texts = [*self.history(dialogue), last_turn.question, last_turn.answer or ""]
        return max(len(self.split(text)) for text in texts)

    def split_speech(self, lines_by_clip: Mapping[str, list[str]]) -> dict[str, list[str]]:
        """Split each clip's speech into words, and raise if there are too many to read whole."""
        words = {clip: self.split(" ".join(lines)) for clip, lines in lines_by_clip.items()}
        speech.require_within_limit(words, self.settings.model.max_tokens)
        return words

    def encode_speech(self, words_by_dialogue: list[list[str]]) -> Tensor:
        """Return the padded ids (dialogues, words) of what is said in each dialogue's video."""
        ids = [
            [speech.spoken_word_id(word, self._word_ids) for word in words] or [PAD]
            for words in words_by_dialogue
        ]
        return torch.from_numpy(pad(ids))

    def spell(self, answer_ids: list[int], question_words: list[str]) -> list[str]:
        """Turn ids into words, in their commonest spelling or as the question spells a copy."""
        words = []
        for word_id in answer_ids:
            if word_id < len(self.words):
                word = self.words[word_id]
                words.append(self.vocabulary.spellings.get(word, word))
            else:  # An id past the vocabulary's end stands for a position in the question.
                position = word_id - len(self.words)
                words.append(question_words[position])
        return words

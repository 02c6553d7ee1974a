"""The task of the paper's SCGA. It trains on every answered turn, and predicts the last turn.

A question's word that is not in the vocabulary can still be copied into the answer. Its id is the
size of the vocabulary plus the word's position in the question.
"""

from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from vqa.common.errors import VqaError
from vqa.common.files import json_digest
from vqa.datasets.records import Dialogue
from vqa.metrics.prediction import Prediction, ReplyLoss
from vqa.model.scga.beam import beam_search
from vqa.model.scga.config import NO_HISTORY, PAD, UNKNOWN, ScgaConfig
from vqa.model.scga.model import Scga, ScgaInput
from vqa.model.scga.scoring import multi_label_loss
from vqa.stores.features.tables import Table
from vqa.stores.runs.folders import RunFolder
from vqa.tasks.base import AnsweredQuestion, Explains, ScoresReplies, TaskContext
from vqa.tasks.batching import pad
from vqa.tasks.scga import dialogues, graphs, lengths
from vqa.tasks.scga.batches import (
    ScgaBatch,
    ScgaParts,
    find_copied_words,
    pack_answers,
    pad_histories,
    teacher_forced_logits,
    word_losses,
)
from vqa.tasks.scga.words import WordVocabulary
from vqa.tasks.settings import Settings
from vqa.tasks.trainable import TrainableTask, ValidationResult
from vqa.tasks.video_reader import VideoReader

MAX_SHARED_LENGTH = 128  # A dialogue with a longer text is padded by itself.


class _EncodedTurn(NamedTuple):
    question_words: list[str]  # as written
    question_ids: list[int]
    answer_ids: list[int]


class _Reply(NamedTuple):
    word_ids: list[int]
    reached_limit: bool


class ScgaTask(
    TrainableTask[Dialogue, Scga, ScgaParts],
    ScoresReplies[Scga, ScgaParts],
    Explains[Dialogue, Scga, ScgaParts],
):
    vocabulary_type = WordVocabulary
    max_videos_per_batch = 128
    feature_layers = ("objects.input.", "objects.project.")
    settings: Settings[ScgaConfig]
    vocabulary: WordVocabulary

    def __init__(self, context: TaskContext, vocabulary: WordVocabulary) -> None:
        """Index the vocabulary's words, and work out the limits on the length of texts."""
        super().__init__(context, vocabulary)
        if context.text_model:
            raise VqaError("This run has no language model. Leave --text-model out.")
        self.words = vocabulary.words
        self._word_ids = {word: index for index, word in enumerate(self.words)}
        max_tokens = self.settings.model.max_tokens
        self._cut_length = max_tokens if vocabulary.cuts_texts else None
        self._reply_limit = lengths.reply_limit(self.settings.eval, vocabulary, max_tokens)
        # Making a batch splits each text twice: to measure it, and to encode it.
        self._split = lru_cache(maxsize=10_000)(self._split_text)
        # Two runs' reply losses are comparable only if this digest is the same.
        self.reply_tokens = json_digest([self.words, self._cut_length])

    @classmethod
    def fit(cls, context: TaskContext, train: Table, parent: RunFolder | None = None) -> Self:
        """Make the task of a new run, with the training words added to any parent run's words."""
        min_count = context.settings.data.min_word_count
        captions = dialogues.uses_captions(context.settings, train)
        vocabulary = WordVocabulary.fit(train, min_count, captions=captions)
        return cls(context, vocabulary.extending(parent))

    def protocol(self) -> dict[str, str | bool]:
        """Report whether the run reads captions, and what its graph's nodes are."""
        return {"captions": self.vocabulary.captions, **graphs.protocol(self.view)}

    def check_splits(self, splits: Mapping[str, Table]) -> list[str]:
        """Raise if a dialogue is too long to be read whole. There are never warnings."""
        self._require_within_limit(dialogues.of_all_splits(splits))
        return []

    def _require_within_limit(self, records: Iterable[Dialogue]) -> None:
        """Raise if a text has more than `max_tokens` words, unless this run cuts such texts."""
        if not self.vocabulary.cuts_texts:
            lengths.require_within_limit(
                records, self._count_longest_text, self.settings.model.max_tokens
            )

    def _count_longest_text(self, dialogue: Dialogue) -> int:
        """Count the words of the longest text in the dialogue's history or in its last turn."""
        (last_turn,) = dialogues.turns_to_answer(dialogue, predicting=True)
        texts = [*self.history(dialogue), last_turn.question, last_turn.answer or ""]
        return max(len(self._split(text)) for text in texts)

    def build_model(self) -> Scga:
        """Build the paper's SCGA, untrained, sized for this run's words and video graphs."""
        return Scga(
            config=self.settings.model,
            vocabulary_size=len(self.words),
            object_shape=graphs.node_shape(self.view),
        )

    def initialise(self, model: Scga, train: Table, videos: VideoReader | None) -> None:
        """Fit the statistics that standardise the graph's features, if the settings ask for it."""
        if videos and model.objects is not None and self.settings.model.standardise:
            model.objects.input.fit(graphs.sample_node_features(train, videos, self.view))

    def count_questions(self, table: Table) -> int:
        return dialogues.count_turns(table)

    def loss_terms(self, table: Table) -> np.ndarray:
        """Count the words of each dialogue's answers, with one more for the end of each answer."""
        return dialogues.count_answer_tokens(table, lambda answer: len(self._split(answer)) + 1)

    def _split_text(self, text: str) -> list[str]:
        """Split a text into lower-case words. An old run keeps only the first of them."""
        return self.vocabulary.split(text)[: self._cut_length]

    def history(self, dialogue: Dialogue) -> list[str]:
        """List the history's texts: the caption or "", any subtitles, and the earlier turns."""
        caption = dialogue.caption if self.vocabulary.captions else None
        subtitles = dialogues.join_subtitles(dialogue, self.settings.data.max_history)
        turns = [f"{question} {answer or ''}" for question, answer in dialogue.turns[:-1]]
        return [caption or "", *subtitles, *turns]

    def _encode_history(self, dialogue: Dialogue) -> list[list[int]]:
        """Return the word ids of each text of the history. An empty text becomes NO_HISTORY."""
        history = []
        for text in self.history(dialogue):
            ids = [self._word_ids.get(word, UNKNOWN) for word in self._split(text)]
            history.append(ids or [NO_HISTORY])
        return history

    def _encode_turn(self, turn: dialogues.Turn) -> _EncodedTurn:
        """Turn a question and its answer into word ids.

        A question's word that the vocabulary lacks gets a temporary id past the vocabulary's end,
        which says where in the question it is. The answer can then copy the word by that id.
        """
        question = self._split(turn.question)
        first_copy_id = len(self.words)  # `_word_ids` maps each of `words` to its index.
        copy_ids = {
            word: first_copy_id + question.index(word)
            for word in question
            if word not in self._word_ids
        }

        def word_id(word: str) -> int:
            return copy_ids[word] if word in copy_ids else self._word_ids.get(word, UNKNOWN)

        return _EncodedTurn(
            question_words=self.vocabulary.restore_spelling(question, turn.question),
            question_ids=[word_id(word) for word in question] or [UNKNOWN],
            answer_ids=[word_id(word) for word in self._split(turn.answer or "")],
        )

    def batch(
        self, records: Sequence[Dialogue], videos: VideoReader | None, *, predicting: bool = False
    ) -> ScgaParts:
        """Encode the dialogues in separately padded parts, keyed by each part's first index.

        A dialogue with a long text is a part by itself, so that it does not lengthen the others.
        """
        self._require_within_limit(records)
        longest_texts = [self._count_longest_text(dialogue) for dialogue in records]
        return {
            rows.start: self._encode(records[rows], videos, predicting=predicting)
            for rows in lengths.separate_long_rows(longest_texts, MAX_SHARED_LENGTH)
        }

    def _encode(
        self, records: Sequence[Dialogue], videos: VideoReader | None, *, predicting: bool
    ) -> ScgaBatch:
        """Encode each dialogue's history once, and give each turn to be answered a row."""
        histories = [self._encode_history(dialogue) for dialogue in records]
        turns = []
        dialogue_indices = []
        visible_turn_counts = []  # for each row, the number of history turns that come before it
        for index, dialogue in enumerate(records):
            for turn in dialogues.turns_to_answer(dialogue, predicting=predicting):
                # Count from the end, as a history begins with the caption and any subtitles.
                later_turn_count = len(dialogue.turns) - 1 - turn.number
                turns.append(self._encode_turn(turn))
                dialogue_indices.append(index)
                visible_turn_counts.append(len(histories[index]) - later_turn_count)
        clips = [records[index].clip for index in dialogue_indices]
        inputs = ScgaInput(
            history=pad_histories(histories),
            question=torch.from_numpy(pad([turn.question_ids for turn in turns])),
            dialogue=torch.tensor(dialogue_indices),
            visible_turns=torch.tensor(visible_turn_counts),
            videos=graphs.batch(clips, videos, self.view, self.settings.model),
        )
        # Teacher forcing: the decoder's inputs, its targets, and their places once padded.
        previous, targets, packing = pack_answers([turn.answer_ids for turn in turns])
        question_words = [turn.question_words for turn in turns]
        return ScgaBatch(inputs, question_words, previous, targets, packing)

    def loss(self, model: Scga, batch: ScgaParts) -> dict[str, Tensor]:
        """Return the mean loss per answer word, over all the separately padded parts of a batch."""
        word_count = sum(len(part.targets) for part in batch.values())
        weighted_losses = []
        for part in batch.values():
            mean_loss = multi_label_loss(*teacher_forced_logits(model, part), part.targets)
            weighted_losses.append(mean_loss * (len(part.targets) / word_count))
        return {"loss": torch.stack(weighted_losses).sum()}

    def validation_sums(self, model: Scga, batch: ScgaParts) -> Tensor:
        """Return the summed cross-entropy of the answers' words, and the number of those words."""
        losses = torch.cat([word_losses(model, part) for part in batch.values()])
        return torch.stack([losses.sum(), torch.ones_like(losses).sum()])

    def validation_result(self, sums: list[float]) -> ValidationResult:
        total_loss, word_count = sums
        return dialogues.perplexity_result(total_loss / word_count)

    def reply_losses(self, model: Scga, batch: ScgaParts) -> list[ReplyLoss]:
        """Return each true reply's summed cross-entropy in nats, with its number of words."""
        losses_by_reply: list[Tensor] = []
        for part in batch.values():
            # `places` index the flattened (reply, position) grid, so dividing gives the reply.
            reply_of_word = part.packing.places // part.packing.length
            reply_lengths = reply_of_word.bincount().tolist()
            losses_by_reply += word_losses(model, part).cpu().split(reply_lengths)
        return [ReplyLoss(float(losses.sum()), len(losses)) for losses in losses_by_reply]

    def _generate(self, model: Scga, batch: ScgaBatch) -> list[_Reply]:
        """Find each question's best answer by beam search."""
        options = self.settings.eval
        answers = beam_search(
            model, batch.inputs, options.beam, self._reply_limit, options.length_penalty
        )
        rows = zip(answers.words.tolist(), answers.reached_limit.tolist(), strict=True)
        return [
            _Reply([word for word in words if word != PAD], reached_limit)
            for words, reached_limit in rows
        ]

    def _spell(self, answer_ids: list[int], question_words: list[str]) -> list[str]:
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

    def predict(self, model: Scga, batch: ScgaParts) -> list[Prediction]:
        """Generate each dialogue's reply by beam search, and turn its word ids into text."""
        predictions = []
        for part in batch.values():
            replies = self._generate(model, part)
            for reply, question_words in zip(replies, part.question_words, strict=True):
                text = self.vocabulary.join_words(self._spell(reply.word_ids, question_words))
                predictions.append(Prediction(text, reached_limit=reply.reached_limit))
        return predictions

    def explain(
        self, model: Scga, answered: AnsweredQuestion[Dialogue, ScgaParts], path: Path
    ) -> None:
        """Draw the answer, the chosen turn of history, the attention to it, and the graph."""
        from vqa.tasks.scga import figure  # Importing matplotlib is slow.

        (batch,) = answered.batch.values()
        (question_words,) = batch.question_words
        reply = self._generate(model, batch)[0]
        answer_ids = reply.word_ids
        resolved = model.resolve(batch.inputs)
        history = self.history(answered.record)
        chosen_turn = int(resolved.turn[0])
        turn_words = self._split(history[chosen_turn]) or ["(none)"]
        attention = None
        if resolved.text_attention is not None:
            mean_over_heads = resolved.text_attention[0].mean(0)
            attention = mean_over_heads[:, : len(turn_words)].cpu().numpy()
        explanation = figure.Explanation(
            question=dialogues.last_question(answered.record),
            answer_words=self._spell(answer_ids, question_words),
            is_copied=find_copied_words(model, batch, answer_ids),
            history=history,
            chosen_turn=chosen_turn,
            question_words=question_words,
            turn_words=turn_words,
            attention=attention,
        )
        graph = graphs.graph_to_draw(answered.features, batch.inputs.videos, self.view)
        figure.draw_scga(path, explanation, answered.frames, graph)

"""The task of the paper's SCGA. It trains on every answered turn, and predicts the last turn."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Self

import numpy as np
import torch
from torch import Tensor

from vqa.common.errors import VqaError
from vqa.common.files import json_digest
from vqa.datasets.records import Dialogue
from vqa.metrics.prediction import Prediction, ReplyLoss
from vqa.model.scga.beam import beam_search
from vqa.model.scga.config import PAD, ScgaConfig
from vqa.model.scga.model import ResolvedSources, Scga, ScgaInput
from vqa.model.scga.scoring import multi_label_loss
from vqa.stores.features.tables import Table
from vqa.stores.runs.folders import RunFolder
from vqa.tasks.base import Answer, AnsweredQuestion, Explains, ScoresReplies, TaskContext
from vqa.tasks.batching import pad
from vqa.tasks.scga import dialogues, graphs, lengths, speech
from vqa.tasks.scga.batches import (
    ScgaBatch,
    ScgaParts,
    find_copied_words,
    pack_answers,
    pad_histories,
    score_generated,
    sum_by_reply,
    teacher_forced_logits,
    true_word_losses,
)
from vqa.tasks.scga.replies import Reply, attention_by_reply
from vqa.tasks.scga.word_encoder import WordEncoder
from vqa.tasks.scga.words import WordVocabulary
from vqa.tasks.settings import Settings
from vqa.tasks.trainable import TrainableTask, ValidationResult
from vqa.tasks.video_reader import VideoReader

MAX_SHARED_LENGTH = 128  # A dialogue with a longer text is padded by itself.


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
        """Set up the encoding of texts, and work out the limits on the length of texts."""
        super().__init__(context, vocabulary)
        if context.text_model:
            raise VqaError("This run has no language model. Leave --text-model out.")
        self.words = vocabulary.words
        max_tokens = self.settings.model.max_tokens
        self.encoder = WordEncoder(vocabulary, self.settings)
        self._reply_limit = lengths.reply_limit(self.settings.eval, vocabulary, max_tokens)
        self._reads_speech = self.view is not None and self.view.speech_set is not None
        # Two runs' reply losses are comparable only if this digest is the same.
        self.reply_tokens = json_digest([self.words, self.encoder.cut_length])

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

    def check_videos(self, clips: Sequence[str], videos: VideoReader) -> None:
        """Raise if some clip has more speech than the model reads."""
        if self._reads_speech:
            self.encoder.split_speech(speech.read_all_speech(clips, videos))

    def _require_within_limit(self, records: Iterable[Dialogue]) -> None:
        """Raise if a text has more than `max_tokens` words, unless this run cuts such texts."""
        if not self.vocabulary.cuts_texts:
            lengths.require_within_limit(
                records, self.encoder.count_longest_text, self.settings.model.max_tokens
            )

    def build_model(self) -> Scga:
        """Build the paper's SCGA, untrained, sized for this run's words and video graphs."""
        return Scga(
            config=self.settings.model,
            vocabulary_size=len(self.words),
            object_shape=graphs.node_shape(self.view),
            has_gaps=graphs.has_gaps(self.view),
            reads_speech=self._reads_speech,
        )

    def initialise(self, model: Scga, train: Table, videos: VideoReader | None) -> None:
        """Fit the statistics that standardise the graph's features, if the settings ask for it."""
        if videos and model.objects is not None and self.settings.model.standardise:
            model.objects.input.fit(graphs.sample_node_features(train, videos, self.view))

    def count_questions(self, table: Table) -> int:
        return dialogues.count_turns(table)

    def loss_terms(self, table: Table) -> np.ndarray:
        """Count the words of each dialogue's answers, with one more for the end of each answer."""
        return dialogues.count_answer_tokens(
            table, lambda answer: len(self.encoder.split(answer)) + 1
        )

    def history(self, dialogue: Dialogue) -> list[str]:
        return self.encoder.history(dialogue)

    def batch(
        self, records: Sequence[Dialogue], videos: VideoReader | None, *, predicting: bool = False
    ) -> ScgaParts:
        """Encode the dialogues in separately padded parts, keyed by each part's first index.

        A dialogue with a long text is a part by itself, so that it does not lengthen the others.
        """
        self._require_within_limit(records)
        clips = {dialogue.clip for dialogue in records}
        spoken_words = self.encoder.split_speech(
            {clip: speech.spoken_lines(clip, videos) for clip in clips}
        )
        longest_texts = [
            max(self.encoder.count_longest_text(dialogue), len(spoken_words[dialogue.clip]))
            for dialogue in records
        ]
        return {
            rows.start: self._encode(records[rows], videos, spoken_words, predicting=predicting)
            for rows in lengths.separate_long_rows(longest_texts, MAX_SHARED_LENGTH)
        }

    def _encode(
        self,
        records: Sequence[Dialogue],
        videos: VideoReader | None,
        spoken_words: Mapping[str, list[str]],
        *,
        predicting: bool,
    ) -> ScgaBatch:
        """Encode each dialogue's history once, and give each turn to be answered a row."""
        histories = [self.encoder.encode_history(dialogue) for dialogue in records]
        turns = []
        dialogue_indices = []
        visible_turn_counts = []  # for each row, the number of history turns that come before it
        for index, dialogue in enumerate(records):
            for turn in dialogues.turns_to_answer(dialogue, predicting=predicting):
                # Count from the end, as a history begins with the caption and any subtitles.
                later_turn_count = len(dialogue.turns) - 1 - turn.number
                turns.append(self.encoder.encode_turn(turn))
                dialogue_indices.append(index)
                visible_turn_counts.append(len(histories[index]) - later_turn_count)
        dialogue_of_turn = [records[index] for index in dialogue_indices]
        speech_words = [spoken_words[dialogue.clip] for dialogue in records]
        inputs = ScgaInput(
            history=pad_histories(histories),
            question=torch.from_numpy(pad([turn.question_ids for turn in turns])),
            dialogue=torch.tensor(dialogue_indices),
            visible_turns=torch.tensor(visible_turn_counts),
            videos=graphs.batch(dialogue_of_turn, videos, self.settings.model),
            speech=self.encoder.encode_speech(speech_words) if self._reads_speech else None,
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
        losses = torch.cat([true_word_losses(model, part) for part in batch.values()])
        return torch.stack([losses.sum(), torch.ones_like(losses).sum()])

    def validation_result(self, sums: list[float]) -> ValidationResult:
        total_loss, word_count = sums
        return dialogues.perplexity_result(total_loss / word_count)

    def reply_losses(self, model: Scga, batch: ScgaParts) -> list[ReplyLoss]:
        """Return each true reply's summed cross-entropy in nats, with its number of words."""
        return [
            loss
            for part in batch.values()
            for loss in sum_by_reply(true_word_losses(model, part), part.packing)
        ]

    def _generate(
        self, model: Scga, batch: ScgaBatch, resolved: ResolvedSources
    ) -> tuple[list[list[int]], list[bool]]:
        """Search for each question's best answer. Return its ids, and whether it was cut off."""
        options = self.settings.eval
        answers = beam_search(
            model,
            batch.inputs,
            beam_size=options.beam,
            max_length=self._reply_limit,
            length_penalty=options.length_penalty,
            sources=resolved.sources,
        )
        word_ids = [[word for word in words if word != PAD] for words in answers.words.tolist()]
        return word_ids, answers.reached_limit.tolist()

    @torch.no_grad()
    def _replies(self, model: Scga, batch: ScgaBatch) -> list[Reply]:
        """Generate each dialogue's reply, and find how likely it is and what it attended to."""
        resolved = model.resolve(batch.inputs)
        word_ids, reached_limit = self._generate(model, batch, resolved)
        losses, object_weights = score_generated(model, batch, resolved, word_ids)
        attentions = attention_by_reply(resolved.turn, object_weights, batch.inputs.videos)
        texts = map(
            self.vocabulary.join_words, map(self.encoder.spell, word_ids, batch.question_words)
        )
        return list(map(Reply, texts, reached_limit, losses, attentions))

    def predict(self, model: Scga, batch: ScgaParts) -> list[Prediction]:
        parts = batch.values()
        return [reply.prediction() for part in parts for reply in self._replies(model, part)]

    def answer(self, model: Scga, batch: ScgaParts, record: Dialogue) -> Answer:
        (part,) = batch.values()
        (reply,) = self._replies(model, part)
        return reply.answer()

    def explain(
        self, model: Scga, answered: AnsweredQuestion[Dialogue, ScgaParts], path: Path
    ) -> None:
        """Draw the answer, the chosen turn of history, the attention to it, and the graph."""
        from vqa.tasks.scga import figure  # Importing matplotlib is slow.

        (batch,) = answered.batch.values()
        (question_words,) = batch.question_words
        resolved = model.resolve(batch.inputs)
        (answer_ids,), _ = self._generate(model, batch, resolved)
        history = self.history(answered.record)
        chosen_turn = int(resolved.turn[0])
        turn_words = self.encoder.split(history[chosen_turn]) or ["(none)"]
        attention = None
        if resolved.text_attention is not None:
            mean_over_heads = resolved.text_attention[0].mean(0)
            attention = mean_over_heads[:, : len(turn_words)].cpu().numpy()
        explanation = figure.Explanation(
            question=dialogues.last_question(answered.record),
            answer_words=self.encoder.spell(answer_ids, question_words),
            is_copied=find_copied_words(model, batch, answer_ids),
            history=history,
            chosen_turn=chosen_turn,
            question_words=question_words,
            turn_words=turn_words,
            attention=attention,
        )
        graph = graphs.graph_to_draw(answered.features, batch.inputs.videos, self.view)
        figure.draw_scga(path, explanation, answered.answer, answered.frames, graph)

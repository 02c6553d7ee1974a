"""The task of version 1 of DSR's preset `best`, kept so that its runs still answer."""

from collections.abc import Sequence
from typing import Self

import torch
from torch import Tensor

from vqa.datasets.records import Question
from vqa.model.dsr.model import DsrOutput
from vqa.model.dsr.released import Candidates, ReleasedDsr, ReleasedInput
from vqa.stores.features.tables import Table
from vqa.stores.runs.folders import RunFolder
from vqa.tasks.base import TaskContext
from vqa.tasks.batching import sample_pooled_vectors
from vqa.tasks.dsr import initial
from vqa.tasks.dsr.batches import (
    DsrBatch,
    distinct_options,
    encode_sequences,
    option_columns,
    option_rows,
    read_features,
    sequence_per_option,
    sequence_per_question,
)
from vqa.tasks.dsr.encoded_task import EncodedTextTask, fit_similarity_centre
from vqa.tasks.dsr.evidence import question_timelines
from vqa.tasks.dsr.task import DsrTask
from vqa.tasks.video_reader import VideoReader

# These weights have no meaning with another question encoder.
TEXT_LAYERS = ("words.", "scorer.")


class ReleasedDsrTask(EncodedTextTask[ReleasedDsr, ReleasedInput]):
    feature_layers = (*DsrTask.feature_layers, "pooled_", "similarity.centre")

    @classmethod
    def fit(cls, context: TaskContext, train: Table, parent: RunFolder | None = None) -> Self:
        """Collect the training answers, and pin the question encoder or else use BERT's pieces."""
        vocabulary, tokenizer = initial.fit_fusion_vocabulary(context, train, parent)
        return cls(context, vocabulary, tokenizer)

    def precompute(self, table: Table, *, predicting: bool = False) -> None:
        """Encode the table's texts. An option with no embedding is encoded with its question."""
        if self.answer_embedder or self.answers.trained:
            super().precompute(table)
        elif self.question_encoder:
            pairs = ((record.question, option) for record in table for option in record.options)
            self.question_encoder.precompute_pairs(pairs)

    def build_model(self) -> ReleasedDsr:
        """Build an untrained model, sized for this run's word pieces, answers and features."""
        return ReleasedDsr(
            self.config,
            vocabulary_size=self.word_pieces.row_count,
            answer_count=len(self.answers.trained),
            grid_shape=self.grid_shape,
            widths=self.widths,
            has_gaps=self.has_gaps,
        )

    @torch.no_grad()
    def initialise(self, model: ReleasedDsr, train: Table, videos: VideoReader | None) -> None:
        """Initialise as the paper's model, and fit the statistics of answers and pooled frames."""
        initial.initialise_fusion_model(model, self.settings, self.vocabulary.bert, train, videos)
        if model.scorer is not None:
            self.fit_answer_scorer(model.scorer, train)
        if videos and self.widths.pooled:
            pooled = sample_pooled_vectors(train, videos)
            if model.pooled_input is not None:
                model.pooled_input.fit(pooled)
            if model.similarity is not None:
                fit_similarity_centre(model.similarity, pooled)

    def inherits(self, tensor_name: str, parent: RunFolder) -> bool:
        """Copy the text layers only from a parent that has the same question encoder."""
        if tensor_name == "scorer.texts":  # `initialise` computes it for this run's answers.
            return False
        if tensor_name.startswith(TEXT_LAYERS):
            return self.has_same_encoder_as(parent)
        return super().inherits(tensor_name, parent)

    def batch(
        self, records: Sequence[Question], videos: VideoReader | None, *, predicting: bool = False
    ) -> DsrBatch[ReleasedInput]:
        """Build a sequence for each question or, without answer embeddings, for each option."""
        options: Tensor | None = None  # for each question, where its options' logits are
        candidates = None  # the texts to score, if they are not just the training answers
        if self.answer_embedder is None:
            sequences = sequence_per_option(records)
            options = option_rows(records, predicting=predicting)
        else:
            sequences = sequence_per_question(records)
            if option_texts := distinct_options(records):
                options = option_columns(records, option_texts, predicting=predicting)
                candidates = self._encode_candidates(option_texts)
                candidates = candidates._replace(offered=options)
            elif predicting and self.answers.extra:
                candidates = self._encode_candidates(self.answers.extra)
        features = read_features(records, videos)
        inputs = ReleasedInput(
            base=encode_sequences(sequences, self.word_pieces, features),
            states=self.question_states(sequences),
            pooled=self.pooled_frames(features),
            candidates=candidates,
        )
        timelines = question_timelines(records, features, speech={}) if predicting else None
        return DsrBatch(inputs, options, self.answers.targets(records), timelines)

    def _encode_candidates(self, texts: Sequence[str]) -> Candidates:
        """Give each text its frozen embedding and its index among the training answers."""
        assert self.answer_embedder is not None
        indices = torch.tensor(self.answers.indices(texts))
        return Candidates(self.answer_embedder.embed(texts), indices)

    def run_model(self, model: ReleasedDsr, inputs: ReleasedInput) -> DsrOutput:
        """Run the model. If the batch has extra answers, put the training answers before them."""
        extra = inputs.candidates
        if extra is None or extra.offered is not None:  # Offered candidates are options instead.
            return model(inputs)
        assert model.scorer is not None and extra.rows is not None
        trained_rows = torch.arange(len(self.answers.trained), device=extra.rows.device)
        candidates = Candidates(
            texts=torch.cat([model.scorer.texts, extra.texts]),
            rows=torch.cat([trained_rows, extra.rows]),
        )
        return model(inputs._replace(candidates=candidates))

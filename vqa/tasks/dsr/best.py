"""The task of DSR's `best`, which reads each question once and scores every answer or option."""

from collections.abc import Callable, Sequence
from typing import Self

import torch
from tokenizers import Tokenizer
from torch import Tensor

from vqa.datasets.records import Question
from vqa.model.dsr.answers import Answers
from vqa.model.dsr.best import PhraseDsr, PhraseInput
from vqa.model.dsr.model import PAD
from vqa.model.features import signed_power
from vqa.stores.features.tables import Table
from vqa.stores.runs.folders import RunFolder
from vqa.tasks.base import Answer, TaskContext
from vqa.tasks.batching import pad, sample_feature_vectors, sample_pooled_vectors
from vqa.tasks.dsr.batches import (
    DsrBatch,
    distinct_options,
    encode_sequences,
    option_columns,
    read_features,
    sequence_per_question,
)
from vqa.tasks.dsr.encoded_task import EncodedTextTask, fit_similarity_centre
from vqa.tasks.dsr.evidence import question_timelines
from vqa.tasks.dsr.initial import fit_shared_fields
from vqa.tasks.dsr.speech import SpeechEncoder
from vqa.tasks.dsr.vocabulary import (
    AnyDsrVocabulary,
    PhraseVocabulary,
    questions_and_options,
)
from vqa.tasks.dsr.wordpieces import pieces_in
from vqa.tasks.trainable import ParameterRule
from vqa.tasks.video_reader import VideoReader

# These weights have no meaning with another question encoder and its tokenizer.
TEXT_LAYERS = ("phrases.encoder.words.", "phrases.project_states.", "looks.", "scorer.", "speech.")
# An audio encoder's vectors vary mostly within a clip. Once standardised, clips' means differ by
# only about a third of a unit, so their projection needs a higher learning rate.
SOUND_PROJECTION_RATE = 3.0


class PhraseDsrTask(EncodedTextTask[PhraseDsr, PhraseInput]):
    vocabulary_type = PhraseVocabulary
    feature_layers = ("video.", "similarity.centre")
    can_read_speech = True

    def __init__(
        self, context: TaskContext, vocabulary: AnyDsrVocabulary, tokenizer: Tokenizer
    ) -> None:
        super().__init__(context, vocabulary, tokenizer)
        self._mean_features: dict[str, Tensor] = {}  # by clip
        self.speech: SpeechEncoder | None = None
        if self.view and self.view.speech_set:
            self.speech = SpeechEncoder(
                self.word_pieces, self.question_encoder, self.answers.trained
            )

    @classmethod
    def fit(cls, context: TaskContext, train: Table, parent: RunFolder | None = None) -> Self:
        """Collect the training answers, and the pieces of all questions, options and answers."""
        fields, tokenizer = fit_shared_fields(context, train, parent)
        texts = [*questions_and_options(train), *(fields["answers"] or ())]
        vocabulary = PhraseVocabulary(**fields, pieces=pieces_in(tokenizer, texts))
        return cls(context, vocabulary.extending(parent), tokenizer)

    def build_model(self) -> PhraseDsr:
        """Build an untrained model, sized for this run's word pieces, answers and features."""
        return PhraseDsr(
            self.config,
            vocabulary_size=self.word_pieces.row_count,
            answer_tokens=self._answer_tokens(self.answers.trained),
            grid_shape=self.grid_shape,
            widths=self.widths,
            has_gaps=self.has_gaps,
            reads_speech=self.speech is not None,
        )

    def check_videos(self, clips: Sequence[str], videos: VideoReader) -> None:
        if self.speech:
            self.speech.check(clips, videos, self.text_checks)

    def precompute(self, table: Table, *, predicting: bool = False) -> None:
        """Run the frozen encoders over the table's texts, and over the speech of its videos."""
        super().precompute(table, predicting=predicting)
        if self.speech:
            self.speech.precompute(table.clips.values_in_use())

    @torch.no_grad()
    def initialise(self, model: PhraseDsr, train: Table, videos: VideoReader | None) -> None:
        """Fit the statistics of the answers' embeddings, the features and the pooled frames."""
        self.fit_answer_scorer(model.scorer, train)
        if videos is None or self.grid_shape is None:
            return
        if self.settings.model.standardise:
            model.video.input.fit(sample_feature_vectors(train, videos))
        if model.similarity is not None:
            fit_similarity_centre(model.similarity, sample_pooled_vectors(train, videos))

    def parameter_rule(self, parameter_name: str) -> ParameterRule:
        """Raise the learning rate of the features' projection, if all that it reads is sound."""
        if self.view and parameter_name == "video.project.weight":
            kinds = {self.view.sets[name] for name in self.view.joined_sets}
            if kinds == {"sound"}:
                return ParameterRule(rate=SOUND_PROJECTION_RATE)
        return ParameterRule()

    def inherits(self, tensor_name: str, parent: RunFolder) -> bool:
        """Copy the text layers only from a parent that has the same question encoder."""
        if tensor_name == "scorer.texts":  # `initialise` computes it for this run's answers.
            return False
        return not tensor_name.startswith(TEXT_LAYERS) or self.has_same_encoder_as(parent)

    def batch(
        self, records: Sequence[Question], videos: VideoReader | None, *, predicting: bool = False
    ) -> DsrBatch[PhraseInput]:
        """Build a batch with one sequence for each question.

        The model scores the training answers, and after them the answers that the batch adds:
        its questions' options or, when predicting open questions, the extra answers.
        """
        added_answers: list[str] = []
        columns = None  # for each question, where its options are among the model's logits
        if options := distinct_options(records):
            added_answers = options
            columns = option_columns(
                records, options, start=len(self.answers.trained), predicting=predicting
            )
        elif predicting:
            added_answers = self.answers.extra
        features = read_features(records, videos)
        timelines = speech = None
        if self.speech and videos:
            clips = dict.fromkeys(record.clip for record in records)
            lines = {clip: self.speech.read(clip, videos) for clip in clips}
            timelines = question_timelines(records, features, speech=lines)
            speech = self.speech.batch(records, timelines, added_answers)
        elif predicting:
            timelines = question_timelines(records, features, speech={})
        sequences = sequence_per_question(records)
        inputs = PhraseInput(
            base=encode_sequences(sequences, self.word_pieces, features),
            states=self.question_states(sequences),
            pooled=self.pooled_frames(features) if self.text_tower else None,
            answers=self._encode_answers(added_answers) if added_answers else None,
            speech=speech,
        )
        return DsrBatch(inputs, columns, self.answers.targets(records), timelines)

    def answer(self, model: PhraseDsr, batch: DsrBatch[PhraseInput], record: Question) -> Answer:
        """Answer one question, unless the tokenizer cannot read the video's speech."""
        transcripts = [" ".join(timeline.line_texts) for timeline in batch.timelines or ()]
        self.text_checks.require_readable(list(filter(None, transcripts)), what="the speech")
        return super().answer(model, batch, record)

    def training_batch(
        self,
        records: Sequence[Question],
        videos: VideoReader | None,
        other_clips: Callable[[], list[str]],
    ) -> DsrBatch[PhraseInput]:
        """Build the batch for one part of a training step, with negatives for the mention loss.

        That loss picks each question's video among all videos of the step. So the batch also gets
        the mean feature of each of `other_clips`, which only the step's other parts have.
        """
        batch = self.batch(records, videos)
        if videos is None or self.grid_shape is None or not self.settings.model.mention_weight:
            return batch
        means = [self._mean_feature(clip, videos) for clip in other_clips()]
        if not means:
            return batch
        inputs = batch.inputs._replace(other_videos=torch.stack(means))
        return batch._replace(inputs=inputs)

    def _answer_tokens(self, texts: Sequence[str]) -> Tensor:
        """Return the padded rows (A, L) of the texts' pieces, without those new since training."""
        if not texts:
            return torch.zeros(0, 1, dtype=torch.long)
        return torch.from_numpy(pad([self.word_pieces.known_rows(text) or [PAD] for text in texts]))

    def _encode_answers(self, texts: Sequence[str]) -> Answers:
        """Describe candidate answers to the model, which may not have met them in training.

        Each gets its tokens, its embedding by the frozen encoders if there are any, and its index
        among the training answers, which is -1 for a new one.
        """
        if self.answer_embedder:
            embeddings = self.answer_embedder.embed(texts)
        else:
            embeddings = torch.zeros(len(texts), 0)
        indices = torch.tensor(self.answers.indices(texts))
        return Answers(tokens=self._answer_tokens(texts), embeddings=embeddings, rows=indices)

    def _mean_feature(self, clip: str, videos: VideoReader) -> Tensor:
        """Return the power mean (1, C) of a clip's cells, or with sound that of each step (T, C).

        The model raises its input to `feature_power`, which turns this vector into the plain mean
        of the cells as the model sees them. Steps with sound stay apart, as some may be masked.
        """
        if clip not in self._mean_features:
            power = self.settings.model.feature_power
            cells = torch.from_numpy(videos(clip).features).float()
            axes = (1, 2) if self.has_gaps else (0, 1, 2)
            mean = signed_power(cells, power).mean(axes).reshape(-1, cells.shape[-1])
            self._mean_features[clip] = signed_power(mean, 1 / power)
        return self._mean_features[clip]

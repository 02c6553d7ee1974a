"""What all of DSR's tasks share, and the task of the paper's architecture."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import ClassVar, Self, TypeVar

import torch
from tokenizers import Tokenizer
from torch import Tensor

from vqa.common.errors import VqaError
from vqa.common.files import write_text
from vqa.datasets.records import Question
from vqa.metrics.prediction import Prediction
from vqa.model.dsr.best import PhraseDsr
from vqa.model.dsr.buckets import logits_by_length
from vqa.model.dsr.chunks import InputT, run_in_chunks
from vqa.model.dsr.config import DsrConfig
from vqa.model.dsr.model import Dsr, DsrInput, DsrOutput
from vqa.model.layers import at_least_fp32
from vqa.stores.features.tables import Table
from vqa.stores.runs.folders import RunFolder
from vqa.tasks.base import Answer, AnsweredQuestion, Explains, TaskContext
from vqa.tasks.dsr import initial
from vqa.tasks.dsr.answers import NO_INDEX, AnswerSet
from vqa.tasks.dsr.batches import (
    DsrBatch,
    encode_sequences,
    option_rows,
    read_features,
    sequence_per_option,
)
from vqa.tasks.dsr.bert_files import describe_bert, name_without_folder
from vqa.tasks.dsr.evidence import ChosenAnswer, describe_choices, question_timelines
from vqa.tasks.dsr.text_checks import TextChecks
from vqa.tasks.dsr.vocabulary import AnyDsrVocabulary, DsrVocabulary, TextRules
from vqa.tasks.dsr.wordpieces import WordPieces, load_tokenizer
from vqa.tasks.settings import Settings
from vqa.tasks.trainable import TrainableTask, ValidationResult
from vqa.tasks.video_reader import VideoReader

DsrModelT = TypeVar("DsrModelT", bound=Dsr | PhraseDsr)

OUTPUT_LAYER = "head.3."  # of the fusion architecture


def answer_losses(logits: Tensor, targets: Tensor) -> Tensor:
    """Return each question's cross-entropy (Eq. 1). Several right answers add up as one."""
    # `targets` is padded with NO_INDEX, which is negative. relu makes that a valid index.
    log_probabilities = logits.log_softmax(1).gather(1, targets.relu())
    if targets.shape[1] == 1:
        return -log_probabilities[:, 0]
    return -log_probabilities.masked_fill(targets == NO_INDEX, -torch.inf).logsumexp(1)


def _sampling_spread(points: Tensor) -> dict[str, Tensor]:
    """Measure the sampled points' standard deviation, in cells. Near 0, sampling has collapsed."""
    points_by_question = points.detach().flatten(1, 3)
    spread = points_by_question.std(1, correction=0).mean(0)  # in time, rows and columns
    return {"spread_time": spread[0], "spread_space": spread[1:].mean()}


def _fitted_config(config: DsrConfig, rules: TextRules | None) -> DsrConfig:
    """Adapt the `model` settings to the training text: more positions, or no use of parses."""
    if rules and rules.positions:
        config = replace(config, max_tokens=max(config.max_tokens, rules.positions))
    if rules and rules.ignores_parses:
        config = replace(config, dependency=False)
    return config


class BaseDsrTask(
    TrainableTask[Question, DsrModelT, DsrBatch[InputT]],
    Explains[Question, DsrModelT, DsrBatch[InputT]],
):
    """Trains on logits and answers from them. A subclass builds the model and its batches."""

    vocabulary_type: ClassVar[type[AnyDsrVocabulary]] = DsrVocabulary
    can_read_speech: ClassVar[bool] = False
    settings: Settings[DsrConfig]
    vocabulary: AnyDsrVocabulary

    def __init__(
        self, context: TaskContext, vocabulary: AnyDsrVocabulary, tokenizer: Tokenizer
    ) -> None:
        """Set up the run's answers, and the tools that check and tokenize its questions."""
        super().__init__(context, vocabulary)
        if context.text_model and not vocabulary.encoder:
            raise VqaError("This run has no question encoder. Leave --text-model out.")
        if self.view and self.view.speech_set and not self.can_read_speech:
            raise VqaError(
                f"Of DSR's presets, only best reads speech. Use --preset best, or leave "
                f"{self.view.speech_set} out of --features."
            )
        rules = vocabulary.text_rules
        self.config = _fitted_config(self.settings.model, rules)
        self.answers = AnswerSet(vocabulary)
        self.text_checks = TextChecks(tokenizer, self.config, rules)
        self.word_pieces = WordPieces(
            tokenizer,
            pieces=vocabulary.pieces,
            parser=context.parser,
            max_tokens=self.config.max_tokens,
            rules=rules,
        )
        self.grid_shape = self.view.shape if self.view and self.view.joined_sets else None
        self.has_gaps = self.view is not None and self.view.has_sound
        self._parent_vocabulary = cache(DsrVocabulary.read)

    @classmethod
    def restore(cls, context: TaskContext, folder: RunFolder) -> Self:
        """Make the task of an existing run from its saved vocabulary and tokenizer."""
        tokenizer = load_tokenizer(folder.checked(folder.tokenizer_file))
        return cls(context, cls.vocabulary_type.read(folder), tokenizer)

    def save(self, folder: RunFolder) -> list[Path]:
        """Write the vocabulary and the tokenizer, and return their paths."""
        write_text(folder.tokenizer_file, self.word_pieces.tokenizer.to_str())
        return [*super().save(folder), folder.tokenizer_file]

    def inherits(self, tensor_name: str, parent: RunFolder) -> bool:
        """Copy the output layer only if both runs are multiple choice, or both are open."""
        if not tensor_name.startswith(OUTPUT_LAYER):
            return True
        parent_is_multiple_choice = self._parent_vocabulary(parent).answers is None
        return parent_is_multiple_choice == self.answers.is_multiple_choice

    def protocol(self) -> dict[str, str | bool]:
        """Return entries for the report: what the run took from BERT, and if it ignores parses."""
        protocol: dict[str, str | bool] = {}
        if self.vocabulary.bert:
            protocol["pretrained"] = describe_bert(self.vocabulary.bert)
        if self.settings.train.pretrained:
            protocol["initial_weights"] = name_without_folder(self.settings.train.bert)
        # The settings asked for parses, but the parser did not suit the training text's language.
        if self.settings.model.dependency and not self.config.dependency:
            protocol["dependency_head"] = False
        return protocol

    def check_splits(self, splits: Mapping[str, Table]) -> list[str]:
        """Refuse the wrong type of question, and text that the model cannot read whole."""
        for split, table in splits.items():
            self.answers.check_split(split, table)
            self.text_checks.check_split(split, table)
        parser_name = self.context.parser_name if self.context.parser else ""
        first_split = next(iter(splits.values()))
        return self.text_checks.language_notes(first_split, parser_name)

    def check_options(self, options: Sequence[str]) -> None:
        self.answers.check_options(options)

    def forward(self, model: DsrModelT, batch: DsrBatch[InputT]) -> DsrOutput:
        """Run the model, in chunks if the batch has unusually long texts or many options."""
        batch_size = self.settings.eval.eval_batch_size
        if model.training:
            batch_size = self.settings.train.batch_size
        return run_in_chunks(partial(self.run_model, model), batch.inputs, batch_size)

    def run_model(self, model: DsrModelT, inputs: InputT) -> DsrOutput:
        return model(inputs)

    def logits(self, output: DsrOutput, batch: DsrBatch[InputT]) -> Tensor:
        """Return a row for each question, with a logit for each answer or each of its options."""
        logits = at_least_fp32(output.logits)
        if batch.options is None:
            return logits
        # `batch.options` says where each option's logit is. Its padding, NO_INDEX, is masked last.
        has_sequence_per_option = len(logits) > len(batch.options)
        if has_sequence_per_option:
            option_logits = logits[:, 0][batch.options]
        else:  # Each question has a logit for every option in the batch.
            option_logits = logits.gather(1, batch.options.relu())
        return option_logits.masked_fill(batch.options == NO_INDEX, -torch.inf)

    def loss(self, model: DsrModelT, batch: DsrBatch[InputT]) -> dict[str, Tensor]:
        """Add the weighted diversity and mention losses, where they exist, to the answer loss."""
        config = self.config
        output = self.forward(model, batch)
        answer_loss = answer_losses(self.logits(output, batch), batch.targets).mean()
        scalars = {"loss": answer_loss, "answer_loss": answer_loss}
        if output.diversity is not None:
            scalars["diversity"] = output.diversity
            scalars["loss"] = scalars["loss"] + config.regulariser_weight * output.diversity
        if output.mention_loss is not None:
            scalars["mention_loss"] = output.mention_loss
            scalars["loss"] = scalars["loss"] + config.mention_weight * output.mention_loss
        if output.samples:
            scalars |= _sampling_spread(output.samples[-1].points)
        return scalars

    def validation_sums(self, model: DsrModelT, batch: DsrBatch[InputT]) -> Tensor:
        """Sum the loss, and count the questions that have a loss, those answered rightly, and all.

        A question has no loss if training never had its answer.
        """
        logits = self.logits(self.forward(model, batch), batch)
        has_loss = batch.targets[:, 0] != NO_INDEX
        loss = answer_losses(logits, batch.targets).masked_fill(~has_loss, 0).sum()
        right_count = (logits.argmax(1, keepdim=True) == batch.targets).any(1).sum()
        question_count = torch.full_like(right_count, len(batch.targets))
        return torch.stack([loss, has_loss.sum(), right_count, question_count])

    def validation_result(self, sums: list[float]) -> ValidationResult:
        """Rank checkpoints by accuracy, and break ties by the lower loss."""
        total_loss, loss_count, right_count, question_count = sums
        loss = total_loss / max(1, loss_count)
        accuracy = right_count / question_count
        return ValidationResult(
            {"val_accuracy": accuracy, "val_loss": loss}, rank=[accuracy, -loss]
        )

    def _choose(self, model: DsrModelT, batch: DsrBatch[InputT]) -> list[ChosenAnswer]:
        """Run the model, and choose each question's most likely option or answer."""
        assert batch.timelines is not None, "The batch must be made with predicting=True."
        output = self.forward(model, batch)
        sides = model.sides if output.samples else ()
        logits = self.logits(output, batch)
        return describe_choices(output, logits, batch.options, batch.timelines, grid_sides=sides)

    def predict(self, model: DsrModelT, batch: DsrBatch[InputT]) -> list[Prediction]:
        """Predict each question's most likely option by its number, or answer by its text."""
        texts = self.answers.texts()
        return [
            Prediction(
                answer=chosen.number if self.answers.is_multiple_choice else texts[chosen.number],
                confidence=chosen.confidence,
                evidence=chosen.evidence,
            )
            for chosen in self._choose(model, batch)
        ]

    def answer(self, model: DsrModelT, batch: DsrBatch[InputT], record: Question) -> Answer:
        """Answer one question, with the probability of every option or answer."""
        self.text_checks.require_known_script([record], what="the")  # as in "the questions"
        (chosen,) = self._choose(model, batch)
        texts = record.options or self.answers.texts()
        pairs = zip(texts, chosen.probabilities.tolist(), strict=True)
        return Answer(
            text=texts[chosen.number],
            probabilities=dict(sorted(pairs, key=lambda pair: -pair[1])),
            confidence=chosen.confidence,
            evidence=chosen.evidence,
            attention=chosen.attention,
        )

    def explain(
        self, model: DsrModelT, answered: AnsweredQuestion[Question, DsrBatch[InputT]], path: Path
    ) -> None:
        """Draw the likeliest answers, the evidence, what the model attended to, and the parse."""
        from vqa.tasks.dsr import figure  # Importing matplotlib is slow.

        assert answered.batch.timelines is not None
        (timeline,) = answered.batch.timelines
        question = answered.record.question
        parse = self.word_pieces.parser(question) if self.word_pieces.parser else None
        figure.draw_dsr(path, question, answered.answer, parse, answered.frames, timeline)


class DsrTask(BaseDsrTask[Dsr, DsrInput]):
    """The paper's architecture, which reads a question together with each option in turn."""

    feature_layers = ("visual.encoder.input.", "visual.encoder.conv.")

    @classmethod
    def fit(cls, context: TaskContext, train: Table, parent: RunFolder | None = None) -> Self:
        """Make the task of a new run, with the answers and word pieces of the training split."""
        vocabulary, tokenizer = initial.fit_fusion_vocabulary(context, train, parent)
        return cls(context, vocabulary, tokenizer)

    def build_model(self) -> Dsr:
        """Build the paper's DSR, untrained, sized for this run's pieces, answers and features."""
        logit_count = max(1, len(self.answers.trained))  # An option's sequence has one logit.
        return Dsr(
            self.config,
            vocabulary_size=self.word_pieces.row_count,
            answer_count=logit_count,
            grid_shape=self.grid_shape,
            has_gaps=self.has_gaps,
        )

    def initialise(self, model: Dsr, train: Table, videos: VideoReader | None) -> None:
        initial.initialise_fusion_model(model, self.settings, self.vocabulary.bert, train, videos)

    def batch(
        self, records: Sequence[Question], videos: VideoReader | None, *, predicting: bool = False
    ) -> DsrBatch[DsrInput]:
        """Build a batch with one sequence for each option, or for each open question."""
        features = read_features(records, videos)
        return DsrBatch(
            inputs=encode_sequences(sequence_per_option(records), self.word_pieces, features),
            options=option_rows(records, predicting=predicting),
            targets=self.answers.targets(records),
            timelines=question_timelines(records, features, speech={}) if predicting else None,
        )

    def run_model(self, model: Dsr, inputs: DsrInput) -> DsrOutput:
        """Run the model. Evaluation on a CPU groups sequences by length, to skip the padding."""
        on_cpu = inputs.tokens.device.type == "cpu"
        if not on_cpu or model.training or model.visual is None:
            return model(inputs)
        encoded = model.encode(inputs)
        assert encoded.visual is not None
        logits = logits_by_length(model, inputs, encoded)
        return DsrOutput(logits, diversity=None, samples=encoded.visual.samples)

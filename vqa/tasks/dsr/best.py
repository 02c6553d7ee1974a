"""The task of DSR's `best`: one sequence a question, and a logit for each answer or option."""

from collections.abc import Sequence
from typing import Any, Self

import torch
from tokenizers import Tokenizer
from torch import Tensor
from torch.nn import functional

from vqa.datasets.records import Question, canonical_answer
from vqa.model.dsr.answers import Answers
from vqa.model.dsr.best import PhraseDsr, PhraseInput
from vqa.model.dsr.model import PAD, DsrOutput
from vqa.model.features import signed_power
from vqa.stores.features.tables import Table
from vqa.stores.runs.folders import RunFolder
from vqa.tasks.base import Context, Videos, Vocabulary, extended
from vqa.tasks.batching import pad, sample_of_features
from vqa.tasks.dsr.encoders import EncodedTextTask, pin_encoder
from vqa.tasks.dsr.task import DsrBatch, texts_of
from vqa.tasks.dsr.wordpieces import pieces_in

# Their rows or columns mean nothing under another question encoder and its tokenizer.
TEXT_LAYERS = ("phrases.encoder.words.", "phrases.project_states.", "looks.", "scorer.")


class PhraseDsrTask(EncodedTextTask):
    feature_layers = ("video.", "similarity.centre")

    def __init__(self, context: Context, vocabulary: Vocabulary, tokenizer: Tokenizer) -> None:
        super().__init__(context, vocabulary, tokenizer)
        self.means: dict[str, Tensor] = {}

    @classmethod
    def fit(cls, context: Context, train: Table, parent: RunFolder | None = None) -> Self:
        vocabulary = cls._answers(train)
        if name := context.settings.model.question_encoder:
            vocabulary["encoder"], tokenizer = pin_encoder(name)
        else:
            tokenizer = cls._bert_tokenizer(context, parent)
        texts = [*texts_of(train), *(vocabulary["answers"] or ())]
        vocabulary["pieces"] = pieces_in(tokenizer, texts)
        return cls(context, extended(vocabulary, parent.vocabulary() if parent else {}), tokenizer)

    def _tokens(self, texts: Sequence[str]) -> Tensor:
        """(A, L). Pieces that training never had are left out, as nothing was learned of them."""
        if not texts:
            return torch.zeros(0, 1, dtype=torch.long)
        return torch.from_numpy(pad([self.text.known_rows(text) or [PAD] for text in texts]))

    def build_model(self) -> PhraseDsr:
        shape = self.view.shape if self.view else None
        answers = self._tokens(self.answers or [])
        return PhraseDsr(self.settings.model, len(self.text.rows), answers, shape, self.widths)

    @torch.no_grad()
    def initialise(self, model: Any, train: Table, videos: Videos | None) -> None:
        if self.by_text:
            self.fit_answer_texts(model.scorer, train)
        if videos and self.settings.model.standardise:
            model.video.input.fit(sample_of_features(train, videos))
        if videos and model.similarity is not None:
            pooled = self.sample_of_pooled(train, videos)
            model.similarity.centre.copy_(functional.normalize(pooled, dim=-1).mean(0))

    def inherits(self, tensor: str, parent: Vocabulary) -> bool:
        if tensor.startswith(TEXT_LAYERS) and not self.has_encoder_of(parent):
            return False
        return tensor != "scorer.texts"

    def _describe(self, texts: Sequence[str]) -> Answers:
        rows = [self.classes.get(canonical_answer(text), -1) for text in texts]
        encoded = torch.zeros(len(texts), 0)
        if self.by_text:
            encoded = torch.stack(list(map(self.embedded, texts)))
        return Answers(self._tokens(texts), encoded, torch.tensor(rows))

    def batch(
        self, records: Sequence[Question], videos: Videos | None, *, predicting: bool = False
    ) -> DsrBatch:
        """The model's logits are for the training answers, and then for the batch's own."""
        offered = list(dict.fromkeys(text for one in records for text in one.options))
        answers = options = None
        if offered:
            answers = self._describe(offered)
            column = {text: index for index, text in enumerate(offered, len(self.classes))}
            columns = [[column[text] for text in one.options] for one in records]
            options = torch.from_numpy(pad(columns, fill=-1))
        elif predicting and self.extra_answers:
            answers = self._describe(self.extra_answers)
        sequences = [(one, "") for one in records]
        inputs = PhraseInput(
            self.encode(sequences, videos),
            self.question_states(sequences),
            self.pooled_frames(records, videos) if self.tower else None,
            answers,
        )
        return DsrBatch(inputs, options, self.targets(records))

    def _mean_feature(self, clip: str, videos: Videos) -> Tensor:
        """The feature that the model's input turns into the mean of the video's cells."""
        if clip not in self.means:
            power, cells = self.settings.model.feature_power, videos(clip).features
            mean = signed_power(torch.from_numpy(cells).float(), power).mean((0, 1, 2))
            self.means[clip] = signed_power(mean, 1 / power)
        return self.means[clip]

    def part_of_step(
        self, records: Sequence[Question], videos: Videos | None, other_clips: Sequence[str]
    ) -> DsrBatch:
        """The mention loss sets a question against all videos of the step, on any device."""
        batch = self.batch(records, videos)
        if not (videos and other_clips and self.settings.model.mention_weight):
            return batch
        means = torch.stack([self._mean_feature(clip, videos) for clip in other_clips])
        return batch._replace(inputs=batch.inputs._replace(other_videos=means))

    def forward(self, model: Any, batch: DsrBatch) -> DsrOutput:
        return model(batch.inputs)

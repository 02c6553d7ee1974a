"""The task of version 1 of DSR's preset `best`, kept so that its runs still answer."""

from collections.abc import Sequence
from typing import Any, Self

import torch
from torch.nn import functional

from vqa.datasets.records import Question, canonical_answer
from vqa.model.dsr.model import DsrOutput
from vqa.model.dsr.released import Candidates, ReleasedDsr, ReleasedInput
from vqa.stores.features.tables import Table
from vqa.stores.runs.folders import RunFolder
from vqa.tasks.base import Context, Videos, Vocabulary, extended
from vqa.tasks.batching import pad
from vqa.tasks.dsr.encoders import EncodedTextTask, pin_encoder
from vqa.tasks.dsr.task import DsrBatch, DsrTask


class ReleasedDsrTask(EncodedTextTask):
    feature_layers = (*DsrTask.feature_layers, "pooled_", "similarity.centre")

    @classmethod
    def fit(cls, context: Context, train: Table, parent: RunFolder | None = None) -> Self:
        if not (name := context.settings.model.question_encoder):
            return super().fit(context, train, parent)
        encoder, tokenizer = pin_encoder(name)
        vocabulary = cls._answers(train) | {"pieces": None, "encoder": encoder}
        return cls(context, extended(vocabulary, parent.vocabulary() if parent else {}), tokenizer)

    def prepare(self, table: Table, *, predicting: bool = False) -> None:
        if self.by_text or self.answers:
            super().prepare(table)
        elif self.encoder:  # Each option is then read together with its question.
            pairs = ((one.question, option) for one in table for option in one.options)
            self.encoder.prepare(self.encoder_ids(*pair) for pair in pairs)

    def build_model(self) -> ReleasedDsr:
        shape = self.view.shape if self.view else None
        sizes = len(self.text.rows), len(self.classes), shape, self.widths
        return ReleasedDsr(self.settings.model, *sizes)

    @torch.no_grad()
    def initialise(self, model: Any, train: Table, videos: Videos | None) -> None:
        super().initialise(model, train, videos)
        if model.scorer is not None:
            self.fit_answer_texts(model.scorer, train)
        if videos and self.widths.pooled:
            pooled = self.sample_of_pooled(train, videos)
            if model.pooled_input is not None:
                model.pooled_input.fit(pooled)
            if model.similarity is not None:
                model.similarity.centre.copy_(functional.normalize(pooled, dim=-1).mean(0))

    def inherits(self, tensor: str, parent: Vocabulary) -> bool:
        if tensor.startswith(("words.", "scorer.")) and not self.has_encoder_of(parent):
            return False
        return tensor != "scorer.texts" and super().inherits(tensor, parent)

    def _candidates(self, texts: Sequence[str]) -> Candidates:
        rows = [self.classes.get(canonical_answer(text), -1) for text in texts]
        return Candidates(torch.stack(list(map(self.embedded, texts))), torch.tensor(rows))

    def batch(
        self, records: Sequence[Question], videos: Videos | None, *, predicting: bool = False
    ) -> DsrBatch:
        candidates = None
        if self.by_text:
            sequences, options = [(one, "") for one in records], None
            if offered := list(dict.fromkeys(text for one in records for text in one.options)):
                place = {text: index for index, text in enumerate(offered, 1)}
                options = torch.from_numpy(
                    pad([[place[o] for o in one.options] for one in records]) - 1
                )
                candidates = self._candidates(offered)._replace(offered=options)
            elif predicting and self.extra_answers:
                candidates = self._candidates(self.extra_answers)
            batch = DsrBatch(self.encode(sequences, videos), options, self.targets(records))
        else:
            sequences = [(one, option) for one in records for option in one.options or ("",)]
            batch = super().batch(records, videos)
        states, pooled = self.question_states(sequences), self.pooled_frames(records, videos)
        return batch._replace(inputs=ReleasedInput(batch.inputs, states, pooled, candidates))

    def forward(self, model: Any, batch: DsrBatch) -> DsrOutput:
        inputs = batch.inputs
        if inputs.candidates is not None and batch.options is None:  # They join the run's own.
            texts, rows, _ = inputs.candidates
            own = torch.arange(len(self.classes), device=rows.device)
            joined = Candidates(torch.cat([model.scorer.texts, texts]), torch.cat([own, rows]))
            inputs = inputs._replace(candidates=joined)
        return model(inputs)

"""The task of DSR's `best`: frozen question states, and answers that are known by their text."""

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any, Self

import numpy as np
import torch
from tokenizers import Tokenizer
from torch import Tensor
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from vqa import hub
from vqa.datasets.records import Question, canonical_answer
from vqa.errors import VqaError
from vqa.model.dsr.model import DsrOutput
from vqa.model.dsr.pretrained import Candidates, PretrainedDsr, PretrainedInput, Widths
from vqa.stores.runs import RunFolder
from vqa.stores.tables import Table
from vqa.tasks.base import Context, Videos, Vocabulary, extended
from vqa.tasks.batching import pad, sample_of_videos
from vqa.tasks.dsr.spec import ENCODER_OPTION
from vqa.tasks.dsr.task import DsrBatch, DsrTask
from vqa.tasks.dsr.wordpieces import WordPieces, load_tokenizer
from vqa.tasks.frozen import FrozenTexts, Ids, Pinned
from vqa.tasks.text_tower import TextTower


def _options(table: Table) -> set[str]:
    return {option for offered in table.columns["options"].used() for option in offered}


class PretrainedDsrTask(DsrTask):
    feature_layers = (*DsrTask.feature_layers, "pooled_", "similarity.centre")

    def __init__(self, context: Context, vocabulary: Vocabulary, tokenizer: Tokenizer) -> None:
        super().__init__(context, vocabulary, tokenizer)
        config, sight, self.device = self.settings.model, self.sight, context.device
        self.unparsed = WordPieces(tokenizer, vocabulary["pieces"], None, config.max_tokens)
        self.encoder = None
        if encoder := vocabulary.get("encoder"):
            self.source = Pinned(encoder["source"], encoder["sha256"], ENCODER_OPTION)
            key = f"states {encoder['sha256']}"
            self.encoder = FrozenTexts(config.question_encoder, key, self._load, self.device)
        self.tower = TextTower.of(sight, self.device) if config.answer_embeddings else None
        width = sight.pooled[1] if sight and sight.pooled else 0
        self.widths = Widths(encoder["width"] if encoder else 0, width, width * bool(self.tower))
        self.by_text = config.answer_embeddings and bool(self.encoder or self.tower)
        self.embedded = lru_cache(maxsize=50_000)(self._embed)
        more = {canonical_answer(text): text for text in self.settings.eval.answers}
        self.more = [text for key, text in more.items() if key not in self.classes]

    @classmethod
    def fit(cls, context: Context, train: Table, parent: RunFolder | None = None) -> Self:
        if not (name := context.settings.model.question_encoder):
            return super().fit(context, train, parent)
        source = Pinned.now(hub.portable(name), ENCODER_OPTION)
        folder = hub.pretrained_folder(name, ENCODER_OPTION)
        tokenizer = load_tokenizer(hub.checked(folder / "tokenizer.json", ENCODER_OPTION))
        width = source.part("AutoConfig").hidden_size
        own = {
            "pieces": None,
            "encoder": {"source": source.source, "sha256": source.sha256, "width": width},
        }
        vocabulary = extended(cls._answers(train) | own, parent.vocabulary() if parent else {})
        return cls(context, vocabulary, tokenizer)

    def _load(self) -> Callable[[Tensor], Tensor]:
        model = self.source.model("AutoModel").to(self.device)
        return lambda ids: model(input_ids=ids).last_hidden_state

    def _ids(self, question: str, option: str = "") -> Ids:
        return tuple(self.unparsed.pieces[row] for row in self.unparsed.encode(question, option)[0])

    def _embed(self, text: str) -> Tensor:
        """An answer's text, as the question encoder and the text tower each see it."""
        parts = [self.encoder(self._ids(text)).float().mean(0)] if self.encoder else []
        return torch.cat([*parts, *([self.tower(text).float()] if self.tower else [])])

    def _prepare_answers(self, texts: set[str]) -> None:
        if self.encoder:
            self.encoder.prepare(map(self._ids, texts))
        if self.tower:
            self.tower.prepare(texts)
        self.embedded.cache_clear()

    def prepare(self, table: Table, *, predicting: bool = False) -> None:
        if self.by_text:
            self._prepare_answers(_options(table) | set(self.more))
        if self.encoder and (self.by_text or self.answers):
            self.encoder.prepare(map(self._ids, table.columns["question"].used()))
        elif self.encoder:
            self.encoder.prepare(self._ids(one.question, o) for one in table for o in one.options)

    def facts(self) -> dict[str, Any]:
        sources = [self.settings.model.question_encoder]
        sources += ["the backbone's text tower"] * bool(self.tower)
        return (
            {"initial_weights": f"{' and '.join(filter(None, sources))}, frozen"}
            if any(sources)
            else {}
        )

    def notes(self, tables: Mapping[str, Table]) -> list[str]:
        notes = super().notes(tables)
        if self.more and not (self.by_text and self.answers):
            raise VqaError("eval.answers needs a run on open questions with answer_embeddings.")
        if self.sight and self.settings.model.answer_embeddings and not self.tower:
            notes.append(
                "these features have no text tower, so frames are not compared with answers "
                "(SigLIP's and CLIP's have one)"
            )
        return notes

    def build_model(self) -> PretrainedDsr:
        shape = self.sight.shape if self.sight else None
        sizes = len(self.text.rows), len(self.classes), shape, self.widths
        return PretrainedDsr(self.settings.model, *sizes)

    @torch.no_grad()
    def initialise(self, model: Any, train: Table, videos: Videos | None) -> None:
        super().initialise(model, train, videos)
        if model.scorer is not None:
            texts = self.answers or sorted(_options(train))
            self._prepare_answers(set(texts))
            embedded = torch.stack(list(map(self._embed, texts)))
            model.scorer.centre.copy_(embedded.mean(0))
            if self.answers:
                model.scorer.texts.copy_(embedded)
        if videos and self.widths.pooled:
            sample = np.concatenate([one.pooled for one in sample_of_videos(train, videos)])
            pooled = torch.from_numpy(sample).float()
            if model.pooled_input is not None:
                model.pooled_input.fit(pooled)
            if model.similarity is not None:
                model.similarity.centre.copy_(functional.normalize(pooled, dim=-1).mean(0))

    def inherits(self, tensor: str, parent: Vocabulary) -> bool:
        hashes = [(one.get("encoder") or {}).get("sha256") for one in (parent, self.vocabulary)]
        if hashes[0] != hashes[1] and tensor.startswith(("words.", "scorer.")):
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
            elif predicting and self.more:
                candidates = self._candidates(self.more)
            batch = DsrBatch(self.encode(sequences, videos), options, self.targets(records))
        else:
            sequences = [(one, option) for one in records for option in one.options or ("",)]
            batch = super().batch(records, videos)
        states = pooled = None
        if self.encoder:
            own = [self.encoder(self._ids(one.question, option)) for one, option in sequences]
            states = pad_sequence(own, batch_first=True)
        if videos and self.widths.pooled:
            names = dict.fromkeys(one.clip for one in records)
            pooled = torch.from_numpy(np.stack([videos(name).pooled for name in names]))
        return batch._replace(inputs=PretrainedInput(batch.inputs, states, pooled, candidates))

    def forward(self, model: Any, batch: DsrBatch) -> DsrOutput:
        inputs = batch.inputs
        if inputs.candidates is not None and batch.options is None:  # They join the run's own.
            texts, rows, _ = inputs.candidates
            own = torch.arange(len(self.classes), device=rows.device)
            joined = Candidates(torch.cat([model.scorer.texts, texts]), torch.cat([own, rows]))
            inputs = inputs._replace(candidates=joined)
        return model(inputs)

    def spoken(self) -> list[str]:
        return [*super().spoken(), *self.more]

    def check_options(self, options: Sequence[str]) -> None:
        if not (self.by_text and options):  # Any text can be scored.
            super().check_options(options)

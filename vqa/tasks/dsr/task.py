"""DSR for the shared loop: open answers, or one logit an option."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from tokenizers import Tokenizer
from torch import Tensor, nn

from vqa.common.errors import VqaError
from vqa.common.files import write_text
from vqa.datasets.records import Question, canonical_answer
from vqa.model.dsr.bert import load_bert
from vqa.model.dsr.buckets import logits_by_length
from vqa.model.dsr.model import Dsr, DsrInput, DsrOutput
from vqa.model.dsr.sampling import Grouping
from vqa.model.layers import precise
from vqa.pretrained.hub import pretrained_file
from vqa.stores.features.tables import Table
from vqa.stores.runs.folders import RunFolder
from vqa.tasks import scripts
from vqa.tasks.base import Answer, Asked, Context, Task, Videos, Vocabulary, extended
from vqa.tasks.batching import pad, sample_of_features
from vqa.tasks.dsr.spec import BERT_OPTION
from vqa.tasks.dsr.wordpieces import WordPieces, load_tokenizer, pieces_in
from vqa.tasks.scripts import commonest_spellings


class DsrBatch(NamedTuple):
    inputs: Any  # a DsrInput, or one that holds it
    options: Tensor | None  # (questions, most options): rows of the input, or -1
    targets: Tensor  # (questions, most right answers), or -1: padding, or unseen in training


def group_sequences(videos: Sequence[str]) -> tuple[list[str], Grouping]:
    """The distinct videos, and each sequence's slot among them."""
    counts: dict[str, int] = {}
    places = []
    for video in videos:
        places.append(counts.get(video, 0))
        counts[video] = places[-1] + 1
    size, index = max(counts.values()), {video: i for i, video in enumerate(counts)}
    slots = [index[video] * size + place for video, place in zip(videos, places, strict=True)]
    return list(counts), Grouping(torch.tensor(slots), size)


def answer_losses(logits: Tensor, targets: Tensor) -> Tensor:
    """Eq. 1. With several right answers, their probabilities add up."""
    chances = logits.log_softmax(1).gather(1, targets.relu())
    if targets.shape[1] == 1:
        return -chances[:, 0]
    return -chances.masked_fill(targets < 0, -torch.inf).logsumexp(1)


def has_options(table: Table) -> set[bool]:
    return {bool(offered) for offered in table.columns["options"].used()}


def texts_of(table: Table) -> list[str]:
    options = (option for offered in table.columns["options"].used() for option in offered)
    return [*table.columns["question"].used(), *options]


class DsrTask(Task):
    feature_layers: tuple[str, ...] = ("visual.encoder.input.", "visual.encoder.conv.")

    def __init__(self, context: Context, vocabulary: Vocabulary, tokenizer: Tokenizer) -> None:
        super().__init__(context, vocabulary)
        self.answers: list[str] | None = vocabulary["answers"]  # None for multiple choice
        self.classes = {answer: index for index, answer in enumerate(self.answers or [])}
        most = self.settings.model.max_tokens
        self.text = WordPieces(tokenizer, vocabulary["pieces"], self.parser, most)

    @staticmethod
    def _answers(train: Table) -> Vocabulary:
        if True in has_options(train):
            return {"answers": None}
        said, spelled = train.combined("answer", "other_answers"), Counter[str]()
        for (first, others), count in zip(
            said.distinct(), np.bincount(said.codes).tolist(), strict=True
        ):
            spelled.update(dict.fromkeys([first, *(others or ())], count))
        spellings = commonest_spellings(spelled)
        return {"answers": sorted(set(map(canonical_answer, spelled))), "spellings": spellings}

    @staticmethod
    def _bert_tokenizer(context: Context, parent: RunFolder | None) -> Tokenizer:
        how = context.settings.train
        tokenizer = load_tokenizer(
            parent.checked(parent.tokenizer_file)  # Its pieces are numbers in this tokenizer.
            if parent and parent.manifest().settings["train"]["bert"] == how.bert
            else pretrained_file(how.bert, "tokenizer.json", BERT_OPTION)
        )
        if parent and tokenizer.get_vocab() != load_tokenizer(parent.tokenizer_file).get_vocab():
            raise VqaError(f"{parent.path} has another tokenizer. Keep it, or leave --init out.")
        return tokenizer

    @classmethod
    def fit(cls, context: Context, train: Table, parent: RunFolder | None = None) -> Self:
        how, earlier = context.settings.train, parent.vocabulary() if parent else {}
        tokenizer = cls._bert_tokenizer(context, parent)
        every_piece = earlier["pieces"] is None if parent else how.pretrained
        pieces = None if every_piece else pieces_in(tokenizer, texts_of(train))
        return cls(context, extended(cls._answers(train) | {"pieces": pieces}, earlier), tokenizer)

    @classmethod
    def restore(cls, context: Context, folder: RunFolder) -> Self:
        tokenizer = load_tokenizer(folder.checked(folder.tokenizer_file))
        return cls(context, folder.vocabulary(), tokenizer)

    def save(self, folder: RunFolder) -> list[Path]:
        write_text(folder.tokenizer_file, self.text.tokenizer.to_str())
        return [*super().save(folder), folder.tokenizer_file]

    def notes(self, tables: Mapping[str, Table]) -> list[str]:
        for split, table in tables.items():
            if has_options(table) != {self.answers is None}:
                kinds = "has open questions", "chooses among options"
                theirs, ours = kinds if self.answers is None else ("has options", "takes none")
                raise VqaError(
                    f"The {split} split {theirs}, and this run {ours}. Extract each kind under "
                    "its own --dataset NAME, and train a run on each."
                )
        texts = scripts.sample(texts_of(next(iter(tables.values()))))
        key = "question_encoder" if self.settings.model.question_encoder else "bert"
        pieces = (
            one.ids for one in self.text.tokenizer.encode_batch(texts, add_special_tokens=False)
        )
        remedy = f"--set {key}=google-bert/bert-base-multilingual-cased"
        unknown, size = self.text.pieces[self.text.unknown], self.text.tokenizer.get_vocab_size()
        notes = scripts.tokenizer_misfit(texts, list(pieces), unknown, size, remedy)
        return notes + (scripts.parser_misfit(texts, self.parser_name) if self.parser else [])

    def build_model(self) -> nn.Module:
        shape = self.view.shape if self.view else None
        return Dsr(self.settings.model, len(self.text.rows), max(1, len(self.classes)), shape)

    def initialise(self, model: Any, train: Table, videos: Videos | None) -> None:
        if videos and model.visual is not None and self.settings.model.standardise:
            model.visual.encoder.input.fit(sample_of_features(train, videos))
        if not self.settings.train.pretrained:
            return
        path = pretrained_file(self.settings.train.bert, "model.safetensors", BERT_OPTION)
        try:
            if self.settings.model.pre_norm:
                raise ValueError("BERT is post-norm, and model.pre_norm is true")
            load_bert(model, load_file(path))
        except (ValueError, SafetensorError) as error:
            raise VqaError(
                f"{self.settings.train.bert} does not fit these sizes: {error}. Keep BERT's "
                "sizes, or start from scratch with --set train.pretrained=false."
            ) from None

    def inherits(self, tensor: str, parent: Vocabulary) -> bool:
        same_head = (parent["answers"] is None) == (self.answers is None)
        return same_head or not tensor.startswith("head.3.")

    def _right(self, record: Question) -> list[int]:
        if record.options:
            return list(record.right_answers)
        found = (self.classes.get(canonical_answer(text)) for text in record.right_answers)
        return [row for row in found if row is not None]

    def encode(self, sequences: Sequence[tuple[Question, str]], videos: Videos | None) -> DsrInput:
        """Each sequence is a question with an option, or with none."""
        encoded = [self.text.encode(one.question, option) for one, option in sequences]
        tokens = pad([ids for ids, _ in encoded])
        governors = np.where(tokens == 0, np.arange(tokens.shape[1]), pad([g for _, g in encoded]))
        names, grouping = group_sequences([one.clip for one, _ in sequences])
        grids = videos and torch.from_numpy(np.stack([videos(name).features for name in names]))
        return DsrInput(torch.from_numpy(tokens), torch.from_numpy(governors), grids, grouping)

    def batch(
        self, records: Sequence[Question], videos: Videos | None, *, predicting: bool = False
    ) -> DsrBatch:
        sequences = [(one, option) for one in records for option in one.options or ("",)]
        options = None
        if self.answers is None:
            rows = iter(range(1, len(sequences) + 1))
            options = torch.from_numpy(
                pad([[next(rows) for _ in one.options] for one in records]) - 1
            )
        return DsrBatch(self.encode(sequences, videos), options, self.targets(records))

    def targets(self, records: Sequence[Question]) -> Tensor:
        return torch.from_numpy(
            pad([[row + 1 for row in self._right(one)] or [0] for one in records]) - 1
        )

    def forward(self, model: Any, batch: DsrBatch) -> DsrOutput:
        on_cpu = batch.targets.device.type == "cpu"
        if model.training or not on_cpu or model.visual is None:
            return model(batch.inputs)
        return DsrOutput(logits_by_length(model, batch.inputs), None, None)

    @staticmethod
    def logits(output: DsrOutput, batch: DsrBatch) -> Tensor:
        logits = precise(output.logits)
        if batch.options is None:
            return logits
        # Each option has a sequence, or each question a logit for all of the batch's options.
        own = (
            logits[:, 0][batch.options]
            if len(logits) > len(batch.options)
            else logits.gather(1, batch.options.relu())
        )
        return own.masked_fill(batch.options < 0, -torch.inf)

    def loss(self, model: Any, batch: DsrBatch) -> dict[str, Tensor]:
        output = self.forward(model, batch)
        answer_loss = answer_losses(self.logits(output, batch), batch.targets).mean()
        logged = {"loss": answer_loss, "answer_loss": answer_loss}
        if output.diversity is not None:
            logged["diversity"] = output.diversity
            logged["loss"] = answer_loss + self.settings.model.regulariser_weight * output.diversity
        if output.mention_loss is not None:
            logged["mention_loss"] = output.mention_loss
            weight = self.settings.model.mention_weight
            logged["loss"] = logged["loss"] + weight * output.mention_loss
        if output.samples:
            # Collapsed sampling shows as a spread near 0 cells.
            spread = output.samples[-1].points.detach().flatten(1, 3).std(1, correction=0).mean(0)
            logged |= {"spread_time": spread[0], "spread_space": spread[1:].mean()}
        return logged

    def validate(self, model: Dsr, batch: DsrBatch) -> Tensor:
        logits, targets = self.logits(self.forward(model, batch), batch), batch.targets
        seen = targets[:, 0] >= 0
        loss = answer_losses(logits, targets).masked_fill(~seen, 0).sum()
        right = (logits.argmax(1, keepdim=True) == targets).any(1).sum()
        return torch.stack([loss, seen.sum(), right, torch.full_like(right, len(targets))])

    def summarise(self, sums: list[float]) -> tuple[dict[str, float], list[float]]:
        total_loss, seen, right, questions = sums
        loss, accuracy = total_loss / max(1, seen), right / questions
        return {"val_accuracy": accuracy, "val_loss": loss}, [accuracy, -loss]

    def spoken(self) -> list[str]:
        """The open answers, as they are given."""
        spellings = self.vocabulary.get("spellings", {})
        return [spellings.get(answer, answer) for answer in self.answers or []]

    def predict(self, model: Dsr, batch: DsrBatch) -> list[Any]:
        spoken = self.spoken()
        best = self.logits(self.forward(model, batch), batch).argmax(1).tolist()
        return best if self.answers is None else [spoken[index] for index in best]

    def check_options(self, options: Sequence[str]) -> None:
        if self.answers is not None and options:
            raise VqaError("This run was trained on open questions. Leave the options out.")
        if self.answers is None and not options:
            raise VqaError(
                "This run chooses among options. Give two or more different ones with --option."
            )

    def answer(self, model: Dsr, batch: DsrBatch, record: Question) -> Answer:
        chances = self.logits(self.forward(model, batch), batch)[0].softmax(0).tolist()
        named = zip(record.options or self.spoken(), chances, strict=True)
        ranked = sorted(named, key=lambda pair: -pair[1])
        return Answer(ranked[0][0], dict(ranked))

    def explain(self, model: Any, asked: Asked, path: Path) -> None:
        from vqa.tasks.dsr.figure import Sampled, draw_dsr

        record, sampled = asked.record, None
        if samples := model(asked.batch.inputs).samples:
            own_rows = len(samples[-1].points) > 1  # Each option may have a sequence.
            row = record.options.index(asked.answer.text) if own_rows else 0
            points, weights = (x[row].cpu().numpy() for x in samples[-1])
            shares = (points.reshape(-1, 3) + 0.5) / model.sides
            sampled = Sampled(shares, weights.ravel())
        parse = self.parser(record.question) if self.parser else None
        draw_dsr(path, record.question, asked.answer.probabilities, parse, asked.frames, sampled)

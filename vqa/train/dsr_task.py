"""DSR for the shared loop: open answers, or one logit an option."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from tokenizers import Tokenizer
from torch import Tensor
from torch.nn import functional

from vqa.datasets.records import Question, canonical_answer
from vqa.errors import VqaError
from vqa.files import write_json, write_text
from vqa.hub import pretrained_file
from vqa.model.dsr.bert import load_bert
from vqa.model.dsr.config import DsrConfig
from vqa.model.dsr.model import Dsr, DsrInput, DsrOutput
from vqa.model.dsr.sampling import Grouping
from vqa.runs import RunFolder
from vqa.stores.tables import Table
from vqa.train.feed import pad
from vqa.train.settings import Settings
from vqa.train.task import Videos
from vqa.train.wordpieces import Parser, WordPieces, load_tokenizer, pieces_in

UNSEEN = -100  # an answer that training never had, and cross-entropy's `ignore_index`
BERT_OPTION = "--set train.bert=FOLDER"


class DsrBatch(NamedTuple):
    inputs: DsrInput
    options: Tensor | None  # (questions, most options): rows of the input, or -1
    targets: Tensor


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


class DsrTask:
    videos_at_once = 8

    def __init__(
        self,
        settings: Settings[DsrConfig],
        vocabulary: dict[str, Any],
        tokenizer: Tokenizer,
        shape: tuple[int, ...] | None,
        parser: Parser | None,
    ) -> None:
        self.settings, self.vocabulary, self.shape = settings, vocabulary, shape
        self.answers: list[str] | None = vocabulary["answers"]  # None for multiple choice
        self.classes = {answer: index for index, answer in enumerate(self.answers or [])}
        self.text = WordPieces(tokenizer, vocabulary["pieces"], parser, settings.model.max_tokens)

    @classmethod
    def fit(
        cls,
        settings: Settings[DsrConfig],
        train: Table,
        shape: tuple[int, ...] | None,
        parser: Parser | None,
    ) -> "DsrTask":
        tokenizer = load_tokenizer(
            pretrained_file(settings.train.bert, "tokenizer.json", BERT_OPTION)
        )
        options = [option for offered in train.columns["options"].used() for option in offered]
        vocabulary: dict[str, Any] = {"answers": None, "pieces": None}
        if not options:
            vocabulary["answers"] = sorted(
                set(map(canonical_answer, train.columns["answer"].used()))
            )
        if not settings.train.pretrained:
            vocabulary["pieces"] = pieces_in(tokenizer, train.columns["question"].used() + options)
        return cls(settings, vocabulary, tokenizer, shape, parser)

    def save(self, folder: RunFolder) -> None:
        write_json(folder.vocabulary_file, self.vocabulary)
        write_text(folder.tokenizer_file, self.text.tokenizer.to_str())

    def build_model(self) -> Dsr:
        return Dsr(self.settings.model, len(self.text.rows), max(1, len(self.classes)), self.shape)

    def initialise(self, model: Dsr) -> None:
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

    def count_questions(self, table: Table) -> int:
        return len(table)

    def _target(self, record: Question) -> int:
        if record.options:
            return UNSEEN if record.choice is None else record.choice
        return self.classes.get(canonical_answer(record.answer or ""), UNSEEN)

    def batch(
        self, records: Sequence[Question], videos: Videos | None, *, predicting: bool = False
    ) -> DsrBatch:
        sequences = [(one, option) for one in records for option in one.options or ("",)]
        encoded = [self.text.encode(one.question, option) for one, option in sequences]
        tokens = pad([ids for ids, _ in encoded])
        governors = np.where(tokens == 0, np.arange(tokens.shape[1]), pad([g for _, g in encoded]))
        names, grouping = group_sequences([one.video for one, _ in sequences])
        grids = videos and torch.from_numpy(np.stack([videos(name).features for name in names]))
        options = None
        if self.answers is None:
            rows = iter(range(1, len(sequences) + 1))
            options = torch.from_numpy(
                pad([[next(rows) for _ in one.options] for one in records]) - 1
            )
        inputs = DsrInput(torch.from_numpy(tokens), torch.from_numpy(governors), grids, grouping)
        return DsrBatch(inputs, options, torch.tensor([self._target(one) for one in records]))

    @staticmethod
    def logits(output: DsrOutput, batch: DsrBatch) -> Tensor:
        logits = output.logits.float()
        if batch.options is None:
            return logits
        return logits[:, 0][batch.options].masked_fill(batch.options < 0, -torch.inf)

    def loss(self, model: Any, batch: DsrBatch) -> dict[str, Tensor]:
        output = model(batch.inputs)
        answer_loss = functional.cross_entropy(self.logits(output, batch), batch.targets)  # Eq. 1
        logged = {"loss": answer_loss, "answer_loss": answer_loss}
        if output.diversity is not None:
            logged["diversity"] = output.diversity
            logged["loss"] = answer_loss + self.settings.model.regulariser_weight * output.diversity
        if output.samples:
            # Collapsed sampling shows as a spread near 0 cells.
            spread = output.samples[-1].points.detach().flatten(1, 3).std(1, correction=0).mean(0)
            logged |= {"spread_time": spread[0], "spread_space": spread[1:].mean()}
        return logged

    def validate(self, model: Dsr, batch: DsrBatch) -> Tensor:
        logits, targets = self.logits(model(batch.inputs), batch), batch.targets
        loss = functional.cross_entropy(logits, targets, reduction="sum")
        seen, right = (targets != UNSEEN).sum(), (logits.argmax(1) == targets).sum()
        return torch.stack([loss, seen, right, torch.full_like(right, len(targets))])

    def summarise(self, sums: list[float]) -> tuple[dict[str, float], list[float]]:
        total_loss, seen, right, questions = sums
        loss, accuracy = total_loss / max(1, seen), right / questions
        return {"val_accuracy": accuracy, "val_loss": loss}, [accuracy, -loss]

    def predict(self, model: Dsr, batch: DsrBatch) -> list[Any]:
        best = self.logits(model(batch.inputs), batch).argmax(1).tolist()
        return best if self.answers is None else [self.answers[index] for index in best]

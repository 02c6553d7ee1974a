"""SCGA for the shared loop: every answered turn trains, and a dialogue's last turn is predicted."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from vqa.datasets.records import Dialogue, canonical_answer
from vqa.files import write_json
from vqa.model.scga.beam import beam_search
from vqa.model.scga.config import END, NO_HISTORY, PAD, START, UNKNOWN, ScgaConfig
from vqa.model.scga.decoder import Packing
from vqa.model.scga.graph import video_edges
from vqa.model.scga.model import Scga, ScgaInput, VideoGraphs
from vqa.model.scga.scoring import multi_label_loss, word_log_probabilities
from vqa.runs import RunFolder
from vqa.stores.tables import Table
from vqa.train.feed import pad
from vqa.train.settings import Settings
from vqa.train.task import Videos

SPECIAL = ["<pad>", "<unk>", "<bos>", "<eos>", "<no history>"]
_WORD = re.compile(r"\w+(?:(?:['-]|(?<=\d)[.,:](?=\d))\w+)*|'\w+|\S")


def words_of(text: str) -> list[str]:
    """Lower case, with punctuation apart, as AVSD's files already are."""
    return _WORD.findall(canonical_answer(text))


class ScgaBatch(NamedTuple):
    inputs: ScgaInput
    asked: list[list[str]]  # each question's words, for those that are copied
    previous: Tensor  # (P,)
    targets: Tensor  # (P,)
    packing: Packing


class ScgaTask:
    videos_at_once = 128

    def __init__(
        self,
        settings: Settings[ScgaConfig],
        vocabulary: dict[str, Any],
        shape: tuple[int, ...] | None,
    ) -> None:
        self.settings, self.vocabulary, self.shape = settings, vocabulary, shape
        self.words: list[str] = vocabulary["words"]
        self.ids = {word: index for index, word in enumerate(self.words)}

    @classmethod
    def fit(
        cls, settings: Settings[ScgaConfig], train: Table, shape: tuple[int, ...] | None
    ) -> "ScgaTask":
        # A model that met no caption in training is given none later.
        captions = settings.data.captions and any(train.columns["caption"].used())
        counts: Counter[str] = Counter()
        for history in train.columns["context"].used():
            counts.update(words_of(" ".join(history)))
        for dialogue in train:
            texts = [dialogue.caption if captions else None, *sum(dialogue.turns, ())]
            counts.update(words_of(" ".join(filter(None, texts))))
        words = sorted(word for word, n in counts.items() if n >= settings.data.min_word_count)
        return cls(settings, {"words": SPECIAL + words, "captions": captions}, shape)

    def save(self, folder: RunFolder) -> None:
        write_json(folder.vocabulary_file, self.vocabulary)

    def build_model(self) -> Scga:
        return Scga(self.settings.model, len(self.words), self.shape)

    def initialise(self, model: Scga) -> None:
        """SCGA is trained from scratch."""

    def count_questions(self, table: Table) -> int:
        return int(table.columns["turns"].map(len, int).sum())

    def _words(self, text: str) -> list[str]:
        return words_of(text)[: self.settings.model.max_tokens]

    def history(self, dialogue: Dialogue) -> list[str]:
        """Turn 0 (the caption, or nothing), any subtitles, and every turn but the last."""
        caption = dialogue.caption if self.vocabulary["captions"] else None
        # Too many subtitles are joined, so that none is lost.
        step = max(1, math.ceil(len(dialogue.context) / self.settings.data.max_history))
        context = [
            " ".join(dialogue.context[i : i + step]) for i in range(0, len(dialogue.context), step)
        ]
        return [caption or "", *context, *(f"{q} {a or ''}" for q, a in dialogue.turns[:-1])]

    def _graphs(self, names: list[str], videos: Videos) -> VideoGraphs:
        distinct = {name: index for index, name in enumerate(dict.fromkeys(names))}
        stored = [videos(name) for name in distinct]
        features, boxes, labels, valid = (
            torch.from_numpy(np.stack([getattr(one, part) for one in stored]))
            for part in ("features", "boxes", "labels", "valid")
        )
        config = self.settings.model
        edges = video_edges(boxes, labels, config.spatial_threshold, config.temporal_threshold)
        features, boxes, valid = (x.flatten(1, 2) for x in (features, boxes, valid))
        video = torch.tensor([distinct[name] for name in names])
        return VideoGraphs(features, boxes, valid, edges, video)

    def batch(
        self, records: Sequence[Dialogue], videos: Videos | None, *, predicting: bool = False
    ) -> ScgaBatch:
        histories, asked, questions, answers, owners, visible = [], [], [], [], [], []
        for owner, dialogue in enumerate(records):
            turns = [self._words(text) for text in self.history(dialogue)]
            histories.append(
                [[self.ids.get(w, UNKNOWN) for w in turn] or [NO_HISTORY] for turn in turns]
            )
            for before, (question, answer) in enumerate(
                dialogue.turns, len(turns) + 1 - len(dialogue.turns)
            ):
                last = before == len(turns)
                if last and answer is None and dialogue.references:
                    answer = dialogue.references[0]
                if not last if predicting else answer is None:
                    continue
                words = self._words(question)
                copies = {w: len(self.words) + words.index(w) for w in words if w not in self.ids}
                asked.append(words)
                questions.append([copies.get(w) or self.ids[w] for w in words] or [UNKNOWN])
                said = [] if predicting else self._words(answer or "")
                answers.append([copies.get(w) or self.ids.get(w, UNKNOWN) for w in said])
                owners.append(owner)
                visible.append(before)

        most = max(map(len, histories))
        history = pad([turn for turns in histories for turn in turns + [[]] * (most - len(turns))])
        previous, targets = pad([[START, *a] for a in answers]), pad([[*a, END] for a in answers])
        real = np.flatnonzero(targets != PAD)
        inputs = ScgaInput(
            torch.from_numpy(history).unflatten(0, (len(records), most)),
            torch.from_numpy(pad(questions)),
            torch.tensor(owners),
            torch.tensor(visible),
            self._graphs([records[owner].video for owner in owners], videos) if videos else None,
        )
        return ScgaBatch(
            inputs,
            asked,
            torch.from_numpy(previous.ravel()[real]),
            torch.from_numpy(targets.ravel()[real]),
            Packing(torch.from_numpy(real), *targets.shape),
        )

    @staticmethod
    def logits(model: Any, batch: ScgaBatch) -> tuple[Tensor, Tensor, Tensor]:
        """For each answer token: the vocabulary's logits, the pointer's, and its question."""
        words, pointer = model(batch.inputs, batch.previous, batch.packing)
        return words, pointer, batch.inputs.question[batch.packing.places // batch.packing.length]

    def loss(self, model: Any, batch: ScgaBatch) -> dict[str, Tensor]:
        return {"loss": multi_label_loss(*self.logits(model, batch), batch.targets)}

    def validate(self, model: Scga, batch: ScgaBatch) -> Tensor:
        chances = word_log_probabilities(*self.logits(model, batch)).gather(
            1, batch.targets[:, None]
        )
        return torch.stack([-chances.sum(), torch.ones_like(chances).sum()])

    def summarise(self, sums: list[float]) -> tuple[dict[str, float], list[float]]:
        loss = sums[0] / sums[1]
        return {"val_perplexity": math.exp(min(loss, 700)), "val_loss": loss}, [-loss]

    def search(self, model: Scga, batch: ScgaBatch) -> list[list[int]]:
        how = self.settings.eval
        found = beam_search(model, batch.inputs, how.beam, how.max_length, how.length_penalty)
        return [[word for word in answer if word != PAD] for answer in found.words.tolist()]

    def spell(self, answer: list[int], asked: list[str]) -> list[str]:
        known = len(self.words)
        return [self.words[word] if word < known else asked[word - known] for word in answer]

    def predict(self, model: Scga, batch: ScgaBatch) -> list[Any]:
        pairs = zip(self.search(model, batch), batch.asked, strict=True)
        return [" ".join(self.spell(answer, asked)) for answer, asked in pairs]

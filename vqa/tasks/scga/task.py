"""SCGA for the shared loop: every answered turn trains, and a dialogue's last turn is predicted."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import regex
import torch
from torch import Tensor, nn

from vqa.common.files import digest
from vqa.datasets.records import Dialogue, canonical_answer
from vqa.model.scga.beam import beam_search
from vqa.model.scga.config import END, NO_HISTORY, PAD, START, UNKNOWN
from vqa.model.scga.decoder import Packing
from vqa.model.scga.model import Scga, ScgaInput
from vqa.model.scga.scoring import multi_label_loss, word_log_probabilities
from vqa.stores.features.tables import Table
from vqa.stores.runs.folders import RunFolder
from vqa.tasks.base import Asked, Context, ReplyLoss, Task, Videos, Vocabulary, extended
from vqa.tasks.batching import pad, sample_of_features
from vqa.tasks.scga import graphs
from vqa.tasks.scripts import commonest_spellings, sample
from vqa.tasks.settings import Settings

SPECIAL = ["<pad>", "<unk>", "<bos>", "<eos>", "<no history>"]
_WORD = r"\w+(?:(?:['-]|(?<=\d)[.,:](?=\d))\w+)*|'\w+|\S"
# regex's words hold combining marks. Runs of format 1 split them with re, and must go on so.
_WHOLE, _SPLIT = regex.compile(_WORD), re.compile(_WORD)
_UNSPACED = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]")
MULTILINGUAL = "--set language_model=bigscience/mt0-small"


def written_words(text: str) -> list[str]:
    """With punctuation apart, as AVSD's files already are."""
    return _WHOLE.findall(unicodedata.normalize("NFC", text).replace("\u2019", "'"))


def answers_of(dialogue: Dialogue) -> list[str | None]:
    """Each turn's answer. A reference stands in for an undisclosed last one."""
    *earlier, last = (answer for _, answer in dialogue.turns)
    return [*earlier, dialogue.references[0] if last is None and dialogue.references else last]


def takes_captions(settings: Settings[Any], train: Table) -> bool:
    """A model that met no caption in training is given none later."""
    return settings.data.captions and any(train.columns["caption"].used())


class ScgaBatch(NamedTuple):
    inputs: ScgaInput
    asked: list[list[str]]  # each question's words, for those that are copied
    previous: Tensor  # (P,)
    targets: Tensor  # (P,)
    packing: Packing


class ScgaTask(Task):
    videos_at_once = 128
    feature_layers = ("objects.input.", "objects.project.")

    def __init__(self, context: Context, vocabulary: Vocabulary) -> None:
        super().__init__(context, vocabulary)
        self.words: list[str] = vocabulary["words"]
        self.ids = {word: index for index, word in enumerate(self.words)}
        self.reply_tokens = digest([self.words, self.settings.model.max_tokens])

    @classmethod
    def fit(cls, context: Context, train: Table, parent: RunFolder | None = None) -> Self:
        data, captions = context.settings.data, takes_captions(context.settings, train)
        written, counts = Counter[str](), Counter[str]()
        for history in train.columns["context"].used():
            written.update(written_words(" ".join(history)))
        for dialogue in train:
            texts = [dialogue.caption if captions else None, *chain(*dialogue.turns)]
            written.update(written_words(" ".join(filter(None, texts))))
        for word, count in written.items():
            counts[word.casefold()] += count
        words = sorted(word for word, n in counts.items() if n >= data.min_word_count)
        vocabulary: Vocabulary = {"words": SPECIAL + words, "captions": captions}
        vocabulary["spellings"] = commonest_spellings(written)
        return cls(context, extended(vocabulary, parent.vocabulary() if parent else {}))

    def facts(self) -> dict[str, Any]:
        return {"captions": self.vocabulary["captions"], **graphs.facts(self.view)}

    def notes(self, tables: Mapping[str, Table]) -> list[str]:
        turns = next(iter(tables.values())).columns["turns"].used()
        words = [word for own in sample(turns) for word in self._words(own[-1][0])]
        if sum(len(word) > 4 and bool(_UNSPACED.search(word)) for word in words) > 0.1 * len(words):
            return [
                "this script puts no spaces between words, so whole phrases count as words; add "
                f"spaces, or use --preset best {MULTILINGUAL}"
            ]
        return []

    def build_model(self) -> nn.Module:
        return Scga(self.settings.model, len(self.words), graphs.node_shape(self.view))

    def initialise(self, model: Any, train: Table, videos: Videos | None) -> None:
        if videos and self.settings.model.standardise:
            nodes = sample_of_features(train, lambda name: graphs.nodes_of(videos(name), self.view))
            model.objects.input.fit(nodes)

    def loss_terms(self, table: Table) -> np.ndarray:
        def tokens(dialogue: Dialogue) -> int:
            return sum(len(self._words(a)) + 1 for a in answers_of(dialogue) if a is not None)

        return np.fromiter(map(tokens, table), float, len(table))

    def count_questions(self, table: Table) -> int:
        return int(table.columns["turns"].map(len, int).sum())

    def _words(self, text: str) -> list[str]:
        pattern = _SPLIT if self.vocabulary.get("splits_at_combining_marks") else _WHOLE
        return pattern.findall(canonical_answer(text))[: self.settings.model.max_tokens]

    def history(self, dialogue: Dialogue) -> list[str]:
        """Turn 0 (the caption, or nothing), any subtitles, and every turn but the last."""
        caption = dialogue.caption if self.vocabulary["captions"] else None
        # Too many subtitles are joined, so that none is lost.
        step = max(1, math.ceil(len(dialogue.context) / self.settings.data.max_history))
        context = [
            " ".join(dialogue.context[i : i + step]) for i in range(0, len(dialogue.context), step)
        ]
        return [caption or "", *context, *(f"{q} {a or ''}" for q, a in dialogue.turns[:-1])]

    def batch(
        self, records: Sequence[Dialogue], videos: Videos | None, *, predicting: bool = False
    ) -> ScgaBatch:
        histories, asked, questions, answers, owners, visible = [], [], [], [], [], []
        for owner, dialogue in enumerate(records):
            turns = [self._words(text) for text in self.history(dialogue)]
            histories.append(
                [[self.ids.get(w, UNKNOWN) for w in turn] or [NO_HISTORY] for turn in turns]
            )
            pairs = zip(dialogue.turns, answers_of(dialogue), strict=True)
            for before, ((question, _), answer) in enumerate(
                pairs, len(turns) + 1 - len(dialogue.turns)
            ):
                if before != len(turns) if predicting else answer is None:
                    continue
                words = self._words(question)
                copies = {w: len(self.words) + words.index(w) for w in words if w not in self.ids}
                as_written = written_words(question)[: len(words)]
                kept = "spellings" in self.vocabulary and len(as_written) == len(words)
                asked.append(as_written if kept else words)
                questions.append([copies.get(w) or self.ids[w] for w in words] or [UNKNOWN])
                said = self._words(answer or "")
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
            videos
            and graphs.batch(
                [records[i].clip for i in owners], videos, self.view, self.settings.model
            ),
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

    def _token_losses(self, model: Scga, batch: ScgaBatch) -> Tensor:
        log_probabilities = word_log_probabilities(*self.logits(model, batch))
        return -log_probabilities.gather(1, batch.targets[:, None])[:, 0]

    def validate(self, model: Scga, batch: ScgaBatch) -> Tensor:
        losses = self._token_losses(model, batch)
        return torch.stack([losses.sum(), torch.ones_like(losses).sum()])

    def reply_losses(self, model: Scga, batch: ScgaBatch) -> list[ReplyLoss]:
        lengths = (batch.packing.places // batch.packing.length).bincount().tolist()
        replies = self._token_losses(model, batch).cpu().split(lengths)
        return [ReplyLoss(float(losses.sum()), len(losses)) for losses in replies]

    def summarise(self, sums: list[float]) -> tuple[dict[str, float], list[float]]:
        loss = sums[0] / sums[1]
        return {"val_perplexity": math.exp(min(loss, 700)), "val_loss": loss}, [-loss]

    def search(self, model: Scga, batch: ScgaBatch) -> list[list[int]]:
        how = self.settings.eval
        found = beam_search(model, batch.inputs, how.beam, how.max_length, how.length_penalty)
        return [[word for word in answer if word != PAD] for answer in found.words.tolist()]

    def spell(self, answer: list[int], asked: list[str]) -> list[str]:
        known, spellings = self.words, self.vocabulary.get("spellings", {})
        return [
            spellings.get(known[w], known[w]) if w < len(known) else asked[w - len(known)]
            for w in answer
        ]

    def predict(self, model: Scga, batch: ScgaBatch) -> list[Any]:
        pairs = zip(self.search(model, batch), batch.asked, strict=True)
        return [" ".join(self.spell(answer, asked)) for answer, asked in pairs]

    def explain(self, model: Any, asked: Asked, path: Path) -> None:
        from vqa.tasks.scga.figure import Resolution, draw_scga

        batch, record = asked.batch, asked.record
        resolved, answer = model.resolve(batch.inputs), self.search(model, batch)[0]
        device, turn, history = batch.previous.device, int(resolved.turn[0]), self.history(record)
        previous = torch.tensor([START, *answer[:-1]], device=device)
        packing = Packing(torch.arange(len(answer), device=device), 1, len(answer))
        words, pointer, question = self.logits(
            model, batch._replace(previous=previous, packing=packing)
        )
        copied = []
        for place, word in enumerate(answer):
            generated = words[place, word] if word < words.shape[1] else -torch.inf
            copied.append(bool((pointer[place][question[place] == word] > generated).any()))
        chosen = self._words(history[turn]) or ["(none)"]
        attention, videos = resolved.text_attention, batch.inputs.videos
        found = Resolution(
            history=history,
            turn=turn,
            turn_words=chosen,
            question=batch.asked[0],
            attention=None
            if attention is None
            else attention[0].mean(0)[:, : len(chosen)].cpu().numpy(),
            answer=self.spell(answer, batch.asked[0]),
            copied=copied,
            edges=None if videos is None else videos.edges[0].cpu().numpy(),
        )
        draw_scga(
            path, record.turns[-1][0], found, asked.frames, *graphs.drawable(asked.seen, self.view)
        )

"""What the tasks of DSR's `best` share: questions and answers as frozen encoders see them."""

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from tokenizers import Tokenizer
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from vqa.common.errors import VqaError
from vqa.datasets.records import Question, canonical_answer
from vqa.model.dsr.answers import Widths
from vqa.pretrained import hub
from vqa.stores.features.tables import Table
from vqa.tasks.base import Context, Videos, Vocabulary
from vqa.tasks.batching import sample_of_videos
from vqa.tasks.dsr.spec import ENCODER_OPTION
from vqa.tasks.dsr.task import DsrTask
from vqa.tasks.dsr.wordpieces import WordPieces, load_tokenizer
from vqa.tasks.frozen import FrozenTexts, Ids, Pinned
from vqa.tasks.text_tower import TextTower


def options_in(table: Table) -> set[str]:
    return {option for offered in table.columns["options"].used() for option in offered}


def pin_encoder(name: str) -> tuple[dict[str, Any], Tokenizer]:
    """What a run's vocabulary records of its question encoder, and that encoder's tokenizer."""
    source = Pinned.now(hub.portable(name), ENCODER_OPTION)
    folder = hub.pretrained_folder(name, ENCODER_OPTION)
    tokenizer = load_tokenizer(hub.checked(folder / "tokenizer.json", ENCODER_OPTION))
    width = source.part("AutoConfig").hidden_size
    return {"source": source.source, "sha256": source.sha256, "width": width}, tokenizer


class EncodedTextTask(DsrTask):
    def __init__(self, context: Context, vocabulary: Vocabulary, tokenizer: Tokenizer) -> None:
        super().__init__(context, vocabulary, tokenizer)
        config, view, self.device = self.settings.model, self.view, context.device
        self.all_pieces = WordPieces(tokenizer, None, None, config.max_tokens)
        self.encoder = None
        if encoder := vocabulary.get("encoder"):
            self.source = Pinned(encoder["source"], encoder["sha256"], ENCODER_OPTION)
            key = f"states {encoder['sha256']}"
            self.encoder = FrozenTexts(config.question_encoder, key, self._load, self.device)
        self.tower = TextTower.of(view, self.device) if config.answer_embeddings else None
        pooled = view.pooled[1] if view and view.pooled else 0
        self.widths = Widths(
            encoder["width"] if encoder else 0, pooled, pooled if self.tower else 0
        )
        self.by_text = config.answer_embeddings and bool(self.encoder or self.tower)
        self.embedded = lru_cache(maxsize=50_000)(self._embed)
        extra = {canonical_answer(text): text for text in self.settings.eval.answers}
        self.extra_answers = [text for key, text in extra.items() if key not in self.classes]

    def _load(self) -> Callable[[Tensor], Tensor]:
        model = self.source.model("AutoModel").to(self.device)
        return lambda ids: model(input_ids=ids).last_hidden_state

    def encoder_ids(self, question: str, option: str = "") -> Ids:
        rows, _ = self.all_pieces.encode(question, option)
        return tuple(self.all_pieces.pieces[row] for row in rows)

    def _embed(self, text: str) -> Tensor:
        """An answer's text, as the question encoder and the text tower each see it."""
        parts = [self.encoder(self.encoder_ids(text)).float().mean(0)] if self.encoder else []
        if self.tower:
            parts.append(self.tower(text).float())
        return torch.cat(parts)

    def prepare_answers(self, texts: set[str]) -> None:
        if self.encoder:
            self.encoder.prepare(map(self.encoder_ids, texts))
        if self.tower:
            self.tower.prepare(texts)
        self.embedded.cache_clear()

    def prepare(self, table: Table, *, predicting: bool = False) -> None:
        if self.by_text:
            self.prepare_answers(options_in(table) | set(self.extra_answers))
        if self.encoder:
            self.encoder.prepare(map(self.encoder_ids, table.columns["question"].used()))

    def fit_answer_texts(self, scorer: Any, train: Table) -> None:
        """The run keeps its answers' encoded texts, so that predicting does not encode them."""
        texts = self.answers or sorted(options_in(train))
        self.prepare_answers(set(texts))
        embedded = torch.stack(list(map(self._embed, texts)))
        scorer.centre.copy_(embedded.mean(0))
        if self.answers:
            scorer.texts.copy_(embedded)

    def question_states(self, sequences: Sequence[tuple[Question, str]]) -> Tensor | None:
        if not self.encoder:
            return None
        states = [self.encoder(self.encoder_ids(one.question, option)) for one, option in sequences]
        return pad_sequence(states, batch_first=True)

    def pooled_frames(self, records: Sequence[Question], videos: Videos | None) -> Tensor | None:
        if not (videos and self.widths.pooled):
            return None
        names = dict.fromkeys(one.clip for one in records)
        return torch.from_numpy(np.stack([videos(name).pooled for name in names]))

    @staticmethod
    def sample_of_pooled(train: Table, videos: Videos) -> Tensor:
        sample = np.concatenate([one.pooled for one in sample_of_videos(train, videos)])
        return torch.from_numpy(sample).float()

    def has_encoder_of(self, parent: Vocabulary) -> bool:
        theirs, ours = (
            (one.get("encoder") or {}).get("sha256") for one in (parent, self.vocabulary)
        )
        return theirs == ours

    def facts(self) -> dict[str, Any]:
        sources = [self.settings.model.question_encoder] if self.encoder else []
        if self.tower:
            sources.append("the backbone's text tower")
        return {"initial_weights": f"{' and '.join(sources)}, frozen"} if sources else {}

    def notes(self, tables: Mapping[str, Table]) -> list[str]:
        notes = super().notes(tables)
        if self.extra_answers and not (self.by_text and self.answers):
            raise VqaError("eval.answers needs a run on open questions with answer_embeddings.")
        if self.view and self.settings.model.answer_embeddings and not self.tower:
            notes.append(
                "these features have no text tower, so frames are not compared with answers "
                "through one (SigLIP's and CLIP's have one)"
            )
        return notes

    def spoken(self) -> list[str]:
        return [*super().spoken(), *self.extra_answers]

    def check_options(self, options: Sequence[str]) -> None:
        if not (self.by_text and options):  # Any text can be scored.
            super().check_options(options)

"""A pretrained sequence-to-sequence model that writes SCGA's replies. Subclasses add the video.

Its decoder learns. Its encoder learns only where there is much text, and is otherwise frozen, so
that each turn is encoded once.
"""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from vqa.common.errors import VqaError
from vqa.common.files import digest
from vqa.datasets.records import Dialogue
from vqa.model.layers import precise
from vqa.model.scga.model import VideoGraphs
from vqa.model.scga.resolvers import PADDING, QUESTION, Resolved, Text
from vqa.pretrained import hub
from vqa.pretrained import models as pretrained
from vqa.stores.features.tables import Table
from vqa.tasks import scripts
from vqa.tasks.base import Asked, Context, ReplyLoss, Task, Videos, Vocabulary
from vqa.tasks.batching import sample_of_features
from vqa.tasks.frozen import FrozenTexts, Pinned
from vqa.tasks.scga import graphs
from vqa.tasks.scga.language import PART, adapt, encode
from vqa.tasks.scga.mentions import Words
from vqa.tasks.scga.prompts import Prompt, Prompts
from vqa.tasks.scga.spec import LANGUAGE_OPTION
from vqa.tasks.scga.task import MULTILINGUAL, answers_of, takes_captions
from vqa.tasks.text_tower import TextTower

IGNORED = -100


class LanguageBatch(NamedTuple):
    text: Text
    states: Tensor | None  # (N, S, E) of a frozen encoder
    videos: VideoGraphs | None
    targets: Tensor  # (N, L)
    places: Tensor  # (P,) of the real ones, among N * L
    prompts: list[Prompt]


class Speaker(nn.Module):
    def __init__(self, language: Any, bridge: nn.Module | None) -> None:
        """`bridge` is the part that reads the video. A blind model has none."""
        super().__init__()
        self.language, self.bridge = language, bridge


def count_turns(table: Table) -> int:
    return int(table.columns["turns"].map(len, int).sum())


def describe_language_model(
    context: Context, train: Table, turns: int, parent: Vocabulary
) -> tuple[Vocabulary, Any]:
    """What a run's vocabulary records of its language model, and that model's tokenizer."""
    config = context.settings.model
    source = Pinned.now(hub.portable(config.language_model), LANGUAGE_OPTION)
    much_text = 0 < config.tune_encoder_from <= turns and config.language_rate > 0
    vocabulary = {
        "language_model": {"source": source.source, "sha256": source.sha256},
        "captions": takes_captions(context.settings, train),
        # A parent's decoder knows only the parent's encoder.
        "own_encoder": much_text or parent.get("own_encoder", False),
    }
    return vocabulary, source.part("AutoTokenizer")


class LanguageModelTask(Task):
    videos_at_once = 64

    def __init__(self, context: Context, vocabulary: Vocabulary) -> None:
        super().__init__(context, vocabulary)
        config, known = self.settings.model, vocabulary["language_model"]
        self.device = context.device
        self.source = Pinned(known["source"], known["sha256"], LANGUAGE_OPTION)
        self.tokenizer = self.source.part("AutoTokenizer")
        self.prompts = Prompts(self.tokenizer, config.max_tokens, captions=vocabulary["captions"])
        key = f"encoder {known['sha256']}"
        frozen = FrozenTexts(config.language_model, key, self._load, self.device)
        self.frozen = None if vocabulary["own_encoder"] else frozen
        tower = TextTower.of(self.view, self.device)
        wanted = config.likeness and config.first_word_weight
        self.words = Words(self.tokenizer, tower) if tower and wanted else None
        self.aligned = self.view.pooled[1] if self.words and self.view and self.view.pooled else 0
        self.reply_tokens = digest([sorted(self.tokenizer.get_vocab().items()), config.max_tokens])

    def _load(self) -> Callable[[Tensor], Tensor]:
        encoder = self.source.model("AutoModelForSeq2SeqLM").get_encoder().to(self.device)
        return lambda ids: encoder(input_ids=ids).last_hidden_state

    def facts(self) -> dict[str, Any]:
        name = self.settings.model.language_model
        own = {
            "captions": self.vocabulary["captions"],
            "initial_weights": f"{name}, its encoder frozen" if self.frozen else name,
        }
        return own | graphs.facts(self.view)

    def notes(self, tables: Mapping[str, Table]) -> list[str]:
        turns = scripts.sample(next(iter(tables.values())).columns["turns"].used())
        texts, tokenizer = [own[-1][0] for own in turns], self.tokenizer
        pieces = list(map(self.prompts.pieces, texts))
        return scripts.tokenizer_misfit(
            texts, pieces, tokenizer.unk_token_id, len(tokenizer), MULTILINGUAL
        )

    def prepare(self, table: Table, *, predicting: bool = False) -> None:
        if not (self.frozen or self.words):
            return
        asked = {p.ids for one in table for p in self.prompts.of(one, predicting=predicting)}
        if self.frozen:
            self.frozen.prepare(asked)
        if self.words:
            self.words.prepare(asked)

    @abstractmethod
    def build_bridge(self, width: int, node_shape: tuple[int, ...]) -> nn.Module: ...

    def build_model(self) -> Speaker:
        config, language = self.settings.model, self.source.model("AutoModelForSeq2SeqLM")
        adapt(language, config, cached=self.frozen is not None)
        if shape := graphs.node_shape(self.view):
            return Speaker(language, self.build_bridge(language.config.d_model, shape))
        if not config.language_rate:
            raise VqaError("A blind run with language_rate=0 has nothing to learn. Raise it.")
        return Speaker(language, None)

    def fit_to_features(self, objects: Any, likeness: Any, train: Table, videos: Videos) -> None:
        if self.settings.model.standardise or likeness is not None:
            nodes = sample_of_features(train, lambda name: graphs.nodes_of(videos(name), self.view))
            objects.input.fit(nodes)
            if likeness is not None:
                likeness.fit(nodes)

    def inherits(self, tensor: str, parent: Vocabulary) -> bool:
        return parent.get("language_model", {}).get("sha256") == self.source.sha256

    def rate(self, parameter: str) -> float:
        return self.settings.model.language_rate if parameter.startswith("language.") else 1.0

    def count_questions(self, table: Table) -> int:
        return count_turns(table)

    def loss_terms(self, table: Table) -> np.ndarray:
        def tokens(dialogue: Dialogue) -> int:
            return sum(len(self.prompts.target(a)) for a in answers_of(dialogue) if a is not None)

        return np.fromiter(map(tokens, table), float, len(table))

    def batch(
        self, records: Sequence[Dialogue], videos: Videos | None, *, predicting: bool = False
    ) -> LanguageBatch:
        asked = [
            (one.clip, p) for one in records for p in self.prompts.of(one, predicting=predicting)
        ]
        if not predicting:
            asked.sort(key=lambda pair: len(self.prompts.target(pair[1].answer or "")))
        prompts = [prompt for _, prompt in asked]
        text = Text(
            pad_sequence([torch.tensor(one.ids) for one in prompts], batch_first=True),
            pad_sequence([torch.tensor(one.turns) for one in prompts], True, PADDING),
            torch.tensor([len(one.history) for one in prompts]),
            max(len(one.history) for one in prompts),
            self.words.batch([one.ids for one in prompts]) if self.words else None,
        )
        states = None
        if self.frozen:
            states = pad_sequence([self.frozen(one.ids) for one in prompts], batch_first=True)
        targets = [torch.tensor(self.prompts.target(one.answer or "")) for one in prompts]
        padded = pad_sequence(targets, True, IGNORED)
        seen = (
            graphs.batch([name for name, _ in asked], videos, self.view, self.settings.model)
            if videos
            else None
        )
        places = (padded.flatten() != IGNORED).nonzero()[:, 0]
        return LanguageBatch(text, states, seen, padded, places, prompts)

    def encoded(self, model: Any, batch: LanguageBatch) -> Tensor:
        if batch.states is not None:
            return batch.states.to(model.language.dtype)
        return encode(model.language, batch.text.ids, [len(one.ids) for one in batch.prompts])

    def teacher_forced(
        self, model: Any, batch: LanguageBatch, states: Tensor
    ) -> Iterator[tuple[slice, Tensor, Tensor]]:
        """For each part of the batch: its rows, its logits (N, L, vocabulary) and its targets.

        On a CPU, replies of like length go together, so that little is padding.
        """
        count, start_token = len(states), model.language.config.decoder_start_token_id
        size = PART if states.device.type == "cpu" else count
        for start in range(0, count, size):
            rows, prompts = slice(start, start + size), batch.prompts[start : start + size]
            reply_length = max(len(self.prompts.target(one.answer or "")) for one in prompts)
            prompt_length = max(len(one.ids) for one in prompts)
            targets = batch.targets[rows, :reply_length]
            previous = functional.pad(targets[:, :-1].relu(), (1, 0), value=start_token)
            with pretrained.any_shape():
                logits = model.language(
                    encoder_outputs=(states[rows, :prompt_length],),
                    attention_mask=batch.text.turns[rows, :prompt_length] != PADDING,
                    decoder_input_ids=previous,
                    use_cache=False,
                ).logits
            yield rows, precise(logits), targets

    @abstractmethod
    def losses_by_reply(self, model: Any, batch: LanguageBatch) -> Tensor:
        """Each true reply's summed cross-entropy (N,), under the model as it answers."""

    def reply_losses(self, model: Any, batch: LanguageBatch) -> list[ReplyLoss]:
        tokens = (batch.targets != IGNORED).sum(1).tolist()
        return list(map(ReplyLoss, self.losses_by_reply(model, batch).tolist(), tokens))

    def generate(
        self,
        model: Any,
        batch: LanguageBatch,
        states: Tensor,
        adjust: Callable[[Tensor, Tensor], Tensor],
    ) -> list[str]:
        """`adjust` maps each beam's tokens and its next token's scores to new scores."""
        from transformers.modeling_outputs import BaseModelOutput

        how = self.settings.eval
        with hub.quietly(), pretrained.any_shape():
            replies = model.language.generate(
                encoder_outputs=BaseModelOutput(last_hidden_state=states),
                attention_mask=batch.text.turns != PADDING,
                num_beams=how.beam,
                max_new_tokens=how.max_length,
                min_length=0,
                min_new_tokens=1,
                no_repeat_ngram_size=0,
                length_penalty=how.length_penalty,
                early_stopping=how.beam > 1,
                do_sample=False,
                logits_processor=[adjust],
            )
        return [
            " ".join(text.split())
            for text in self.tokenizer.batch_decode(replies.tolist(), skip_special_tokens=True)
        ]

    @abstractmethod
    def resolved(self, model: Any, batch: LanguageBatch) -> Resolved:
        """What the resolvers of a model that is not blind make of the batch."""

    def explain(self, model: Any, asked: Asked, path: Path) -> None:
        from vqa.tasks.scga.figure import Resolution, draw_scga

        batch, (prompt,) = asked.batch, asked.batch.prompts
        resolved = None if model.bridge is None else self.resolved(model, batch)
        turn = int(resolved.turn[0]) if resolved else len(prompt.history) - 1
        asking, chosen = (
            [i for i, own in enumerate(prompt.turns) if own == t] for t in (QUESTION, turn)
        )
        attention = None
        if resolved and resolved.text_attention is not None and chosen:
            attention = resolved.text_attention[0].mean(0).cpu().numpy()[np.ix_(asking, chosen)]
        pieces, answer = (
            [self.tokenizer.decode([one]) for one in prompt.ids],
            asked.answer.text.split(),
        )
        found = Resolution(
            history=prompt.history,
            turn=turn,
            turn_words=[pieces[i] for i in chosen],
            question=[pieces[i] for i in asking],
            attention=attention,
            answer=answer,
            copied=[False] * len(answer),
            edges=None if batch.videos is None else batch.videos.edges[0].cpu().numpy(),
        )
        draw_scga(
            path,
            asked.record.turns[-1][0],
            found,
            asked.frames,
            *graphs.drawable(asked.seen, self.view),
        )

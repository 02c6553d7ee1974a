"""The task of SCGA's `best`: a pretrained sequence-to-sequence model writes the answers.

Its decoder learns, and so does the bridge. Its encoder learns only where there is much text, and
is otherwise frozen, so that each turn is encoded once.
"""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from vqa import hub, pretrained
from vqa.datasets.records import Dialogue
from vqa.errors import VqaError
from vqa.model.layers import precise
from vqa.model.scga.bridge import PADDING, QUESTION, Bridge, Text
from vqa.model.scga.model import VideoGraphs
from vqa.stores.runs import RunFolder
from vqa.stores.tables import Table
from vqa.tasks import scripts
from vqa.tasks.base import Asked, Context, Task, Videos, Vocabulary, extended
from vqa.tasks.batching import sample_of_features
from vqa.tasks.frozen import FrozenTexts, Pinned
from vqa.tasks.scga import graphs
from vqa.tasks.scga.language import PART, adapt, encode
from vqa.tasks.scga.mentions import Words
from vqa.tasks.scga.prompts import Prompt, Prompts
from vqa.tasks.scga.spec import LANGUAGE_OPTION
from vqa.tasks.scga.task import MULTILINGUAL, answers_of, takes_captions
from vqa.tasks.text_tower import TextTower

IGNORED, FIRST_WORDS = -100, 512


class LanguageBatch(NamedTuple):
    text: Text
    states: Tensor | None  # (N, S, E) of a frozen encoder
    videos: VideoGraphs | None
    targets: Tensor  # (N, L)
    places: Tensor  # (P,) of the real ones, among N * L
    prompts: list[Prompt]


class Reading(NamedTuple):
    states: Tensor  # (N, S, E)
    first_word: Tensor | None  # (N, first words)


class Speaker(nn.Module):
    def __init__(self, language: Any, bridge: Bridge | None) -> None:
        super().__init__()
        self.language, self.bridge = language, bridge


def _turns(table: Table) -> int:
    return int(table.columns["turns"].map(len, int).sum())


class PretrainedScgaTask(Task):
    videos_at_once = 64
    feature_layers = ("bridge.objects.input.", "bridge.objects.project.", "bridge.likeness.")

    def __init__(self, context: Context, vocabulary: Vocabulary) -> None:
        super().__init__(context, vocabulary)
        config, known, self.device = (
            self.settings.model,
            vocabulary["language_model"],
            context.device,
        )
        self.source = Pinned(known["source"], known["sha256"], LANGUAGE_OPTION)
        self.tokenizer = self.source.part("AutoTokenizer")
        self.prompts = Prompts(self.tokenizer, config.max_tokens, captions=vocabulary["captions"])
        key = f"encoder {known['sha256']}"
        frozen = FrozenTexts(config.language_model, key, self._load, self.device)
        self.frozen = None if vocabulary["own_encoder"] else frozen
        first = self.tokenizer.convert_tokens_to_ids(vocabulary["first_words"])
        self.first_words = torch.tensor(first, dtype=torch.long, device=self.device)
        tower = TextTower.of(self.sight, self.device)
        wanted = config.likeness and config.first_word_weight
        self.words = Words(self.tokenizer, tower) if tower and wanted else None

    @classmethod
    def fit(cls, context: Context, train: Table, parent: RunFolder | None = None) -> Self:
        config, inherited = context.settings.model, parent.vocabulary() if parent else {}
        source = Pinned.now(hub.portable(config.language_model), LANGUAGE_OPTION)
        much = 0 < config.tune_encoder_from <= _turns(train) and config.language_rate > 0
        tokenizer = source.part("AutoTokenizer")
        openings = Counter(
            a.split()[0] for one in train for a in answers_of(one) if a and a.strip()
        )
        first = (tokenizer.tokenize(word)[:1] for word, _ in openings.most_common(FIRST_WORDS))
        vocabulary = {
            "language_model": {"source": source.source, "sha256": source.sha256},
            "captions": takes_captions(context.settings, train),
            "first_words": sorted({token for own in first for token in own}),
            # A parent's decoder knows only the parent's encoder.
            "own_encoder": much or inherited.get("own_encoder", False),
        }
        return cls(context, extended(vocabulary, inherited))

    def _load(self) -> Callable[[Tensor], Tensor]:
        encoder = self.source.model("AutoModelForSeq2SeqLM").get_encoder().to(self.device)
        return lambda ids: encoder(input_ids=ids).last_hidden_state

    def facts(self) -> dict[str, Any]:
        name = self.settings.model.language_model
        own = {
            "captions": self.vocabulary["captions"],
            "initial_weights": f"{name}, its encoder frozen" if self.frozen else name,
        }
        return own | graphs.facts(self.sight)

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

    def build_model(self) -> Speaker:
        config, language = self.settings.model, self.source.model("AutoModelForSeq2SeqLM")
        adapt(language, config, cached=self.frozen is not None)
        shape, width = graphs.node_shape(self.sight), language.config.d_model
        if shape is None and not config.language_rate:
            raise VqaError("A blind run with language_rate=0 has nothing to learn. Raise it.")
        sizes = len(self.tokenizer), self.tokenizer.batch_decode(self.first_words[:, None].tolist())
        aligned = self.sight.pooled[1] if self.words and self.sight and self.sight.pooled else 0
        return Speaker(language, Bridge(config, width, shape, *sizes, aligned) if shape else None)

    def initialise(self, model: Any, train: Table, videos: Videos | None) -> None:
        if videos and (self.settings.model.standardise or self.words):
            nodes = sample_of_features(
                train, lambda name: graphs.nodes_of(videos(name), self.sight)
            )
            model.bridge.objects.input.fit(nodes)
            if self.words:
                model.bridge.likeness.fit(nodes)

    def inherits(self, tensor: str, parent: Vocabulary) -> bool:
        same = parent.get("language_model", {}).get("sha256") == self.source.sha256
        return same and tensor != "bridge.uses_video"

    def rate(self, parameter: str) -> float:
        return self.settings.model.language_rate if parameter.startswith("language.") else 1.0

    def count_questions(self, table: Table) -> int:
        return _turns(table)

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
            graphs.batch([name for name, _ in asked], videos, self.sight, self.settings.model)
            if videos
            else None
        )
        places = (padded.flatten() != IGNORED).nonzero()[:, 0]
        return LanguageBatch(text, states, seen, padded, places, prompts)

    def _encoded(self, model: Any, batch: LanguageBatch) -> Tensor:
        if batch.states is not None:
            return batch.states.to(model.language.dtype)
        return encode(model.language, batch.text.ids, [len(one.ids) for one in batch.prompts])

    def _read(self, model: Any, batch: LanguageBatch, states: Tensor) -> Reading:
        if model.bridge is None:
            return Reading(states, None)
        bridged = model.bridge(batch.text, states, batch.videos)
        return Reading(bridged.states, bridged.first_word)

    def _nudged(self, logits: Tensor, first_word: Tensor) -> Tensor:
        """(N, vocabulary), for the first token of an answer."""
        return logits.index_add(1, self.first_words, first_word.to(logits.dtype))

    def _token_losses(self, model: Any, batch: LanguageBatch, reading: Reading) -> Tensor:
        """Summed. On a CPU, answers of like length go together, so that little is padding."""
        states, first_word = reading
        count = len(states)
        size = PART if states.device.type == "cpu" else count
        sums = []
        for start in range(0, count, size):
            rows, own = slice(start, start + size), batch.prompts[start : start + size]
            said = max(len(self.prompts.target(one.answer or "")) for one in own)
            read = max(len(one.ids) for one in own)
            if size == count:
                said, read = batch.targets.shape[1], states.shape[1]
            targets = batch.targets[rows, :said]
            with pretrained.any_shape():
                logits = model.language(
                    encoder_outputs=(states[rows, :read],),
                    attention_mask=batch.text.turns[rows, :read] != PADDING,
                    decoder_input_ids=self._previous(model, targets),
                    use_cache=False,
                ).logits
            logits, at = precise(logits), len(self.prompts.before)
            if first_word is not None:
                logits[:, at] = self._nudged(logits[:, at], first_word[rows])
            sums.append(
                functional.cross_entropy(logits.flatten(0, 1), targets.flatten(), reduction="sum")
            )
        return torch.stack(sums).sum()

    @staticmethod
    def _previous(model: Any, targets: Tensor) -> Tensor:
        start = model.language.config.decoder_start_token_id
        return functional.pad(targets[:, :-1].relu(), (1, 0), value=start)

    def loss(self, model: Any, batch: LanguageBatch) -> dict[str, Tensor]:
        if model.bridge is not None:
            model.bridge.uses_video.fill_(True)
        reading = self._read(model, batch, self._encoded(model, batch))
        return {"loss": self._token_losses(model, batch, reading) / len(batch.places)}

    def validate(self, model: Any, batch: LanguageBatch) -> Tensor:
        """The loss without the video, the tokens, and the loss with the video if there is one."""
        states = self._encoded(model, batch)
        blind = self._token_losses(model, batch, Reading(states, None))
        sums = [blind, torch.full_like(blind, len(batch.places))]
        if model.bridge is not None:
            model.bridge.uses_video.fill_(True)
            sums.append(self._token_losses(model, batch, self._read(model, batch, states)))
        return torch.stack(sums)

    def summarise(self, sums: list[float]) -> tuple[dict[str, float], list[float]]:
        blind, *seeing = (total / sums[1] for total in (sums[0], *sums[2:]))
        loss = min([blind, *seeing])
        figures = {"val_perplexity": math.exp(min(loss, 700)), "val_loss": loss}
        return figures | ({"gain_from_video": blind - seeing[0]} if seeing else {}), [-loss]

    def settle(self, model: Any, figures: dict[str, float]) -> None:
        """A video that does not help on validation is not listened to."""
        if model.bridge is not None:
            model.bridge.uses_video.fill_(figures["gain_from_video"] > 0)

    def remarks(self, model: Any) -> list[str]:
        deaf = model.bridge is not None and not model.bridge.uses_video
        return ["the video did not help on validation, so answers are given without it"] * deaf

    def predict(self, model: Any, batch: LanguageBatch) -> list[Any]:
        from transformers.modeling_outputs import BaseModelOutput

        how = self.settings.eval
        states, first_word = self._read(model, batch, self._encoded(model, batch))

        def with_the_graph(said: Tensor, scores: Tensor) -> Tensor:
            if first_word is None or said.shape[1] != 1 + len(self.prompts.before):
                return scores
            return self._nudged(scores, first_word.repeat_interleave(how.beam, 0)).log_softmax(-1)

        with pretrained.quietly(), pretrained.any_shape():
            said = model.language.generate(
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
                logits_processor=[with_the_graph],
            )
        return [
            " ".join(text.split())
            for text in self.tokenizer.batch_decode(said.tolist(), skip_special_tokens=True)
        ]

    def explain(self, model: Any, asked: Asked, path: Path) -> None:
        from vqa.tasks.scga.figure import Resolution, draw_scga

        batch, (prompt,) = asked.batch, asked.batch.prompts
        bridged = model.bridge and model.bridge(
            batch.text, self._encoded(model, batch), batch.videos
        )
        turn = int(bridged.turn[0]) if bridged else len(prompt.history) - 1
        asking, chosen = (
            [i for i, own in enumerate(prompt.turns) if own == t] for t in (QUESTION, turn)
        )
        attention = None
        if bridged and bridged.text_attention is not None and chosen:
            attention = bridged.text_attention[0].mean(0).cpu().numpy()[np.ix_(asking, chosen)]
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
            *graphs.drawable(asked.seen, self.sight),
        )

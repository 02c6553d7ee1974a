"""The task of version 1 of SCGA's preset `best`, kept so that its runs still answer."""

import math
from collections import Counter
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn import functional

from vqa.model.scga.released import ReleasedBridge
from vqa.model.scga.resolvers import Resolved
from vqa.stores.features.tables import Table
from vqa.stores.runs.folders import RunFolder
from vqa.tasks.base import Context, Videos, Vocabulary, extended
from vqa.tasks.scga.pretrained import (
    LanguageBatch,
    LanguageModelTask,
    count_turns,
    describe_language_model,
)
from vqa.tasks.scga.task import answers_of

FIRST_WORDS = 512


class ReleasedScgaTask(LanguageModelTask):
    feature_layers = ("bridge.objects.input.", "bridge.objects.project.", "bridge.likeness.")

    def __init__(self, context: Context, vocabulary: Vocabulary) -> None:
        super().__init__(context, vocabulary)
        first = self.tokenizer.convert_tokens_to_ids(vocabulary["first_words"])
        self.first_words = torch.tensor(first, dtype=torch.long, device=self.device)

    @classmethod
    def fit(cls, context: Context, train: Table, parent: RunFolder | None = None) -> Self:
        inherited = parent.vocabulary() if parent else {}
        vocabulary, tokenizer = describe_language_model(
            context, train, count_turns(train), inherited
        )
        openings = Counter(
            a.split()[0] for one in train for a in answers_of(one) if a and a.strip()
        )
        first = (tokenizer.tokenize(word)[:1] for word, _ in openings.most_common(FIRST_WORDS))
        vocabulary["first_words"] = sorted({token for tokens in first for token in tokens})
        return cls(context, extended(vocabulary, inherited))

    def build_bridge(self, width: int, node_shape: tuple[int, ...]) -> ReleasedBridge:
        first_words = self.tokenizer.batch_decode(self.first_words[:, None].tolist())
        sizes = width, node_shape, len(self.tokenizer), first_words, self.aligned
        return ReleasedBridge(self.settings.model, *sizes)

    def initialise(self, model: Any, train: Table, videos: Videos | None) -> None:
        if videos:
            self.fit_to_features(model.bridge.objects, model.bridge.likeness, train, videos)

    def inherits(self, tensor: str, parent: Vocabulary) -> bool:
        return super().inherits(tensor, parent) and tensor != "bridge.uses_video"

    def _read(
        self, model: Any, batch: LanguageBatch, states: Tensor
    ) -> tuple[Tensor, Tensor | None]:
        """The states that the decoder reads, and the vote on the reply's first token."""
        if model.bridge is None:
            return states, None
        bridged = model.bridge(batch.text, states, batch.videos)
        return bridged.states, bridged.first_word

    def _with_vote(self, logits: Tensor, vote: Tensor) -> Tensor:
        return logits.index_add(1, self.first_words, vote.to(logits.dtype))

    def _losses(
        self, model: Any, batch: LanguageBatch, states: Tensor, vote: Tensor | None
    ) -> Tensor:
        sums, first = [], len(self.prompts.before)
        for rows, logits, targets in self.teacher_forced(model, batch, states):
            if vote is not None:
                logits[:, first] = self._with_vote(logits[:, first], vote[rows])
            losses = functional.cross_entropy(
                logits.flatten(0, 1), targets.flatten(), reduction="none"
            )
            sums.append(losses.view_as(targets).sum(1))
        return torch.cat(sums)

    def losses_by_reply(self, model: Any, batch: LanguageBatch) -> Tensor:
        return self._losses(model, batch, *self._read(model, batch, self.encoded(model, batch)))

    def loss(self, model: Any, batch: LanguageBatch) -> dict[str, Tensor]:
        if model.bridge is not None:
            model.bridge.uses_video.fill_(True)
        return {"loss": self.losses_by_reply(model, batch).sum() / len(batch.places)}

    def validate(self, model: Any, batch: LanguageBatch) -> Tensor:
        """The loss without the video, the tokens, and the loss with the video if there is one."""
        states = self.encoded(model, batch)
        blind = self._losses(model, batch, states, None).sum()
        sums = [blind, torch.full_like(blind, len(batch.places))]
        if model.bridge is not None:
            model.bridge.uses_video.fill_(True)
            sums.append(self._losses(model, batch, *self._read(model, batch, states)).sum())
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
        if model.bridge is None or model.bridge.uses_video:
            return []
        return ["the video did not help on validation, so answers are given without it"]

    def predict(self, model: Any, batch: LanguageBatch) -> list[Any]:
        states, vote = self._read(model, batch, self.encoded(model, batch))

        def with_the_vote(written: Tensor, scores: Tensor) -> Tensor:
            if vote is None or written.shape[1] != 1 + len(self.prompts.before):
                return scores
            votes = vote.repeat_interleave(self.settings.eval.beam, 0)
            return self._with_vote(scores, votes).log_softmax(-1)

        return self.generate(model, batch, states, with_the_vote)

    def resolved(self, model: Any, batch: LanguageBatch) -> Resolved:
        return model.bridge(batch.text, self.encoded(model, batch), batch.videos).resolved

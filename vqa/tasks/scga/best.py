"""The task of SCGA's `best`: the language model writes, and the video adds to its logits."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from itertools import product
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor
from torch.nn import functional

from vqa.common.console import Progress
from vqa.common.hardware import is_first_process
from vqa.datasets.records import Dialogue
from vqa.model.layers import masked_mean
from vqa.model.scga.best import BlindTokens, VideoLogits
from vqa.model.scga.resolvers import Resolved
from vqa.stores.features.tables import Table
from vqa.stores.runs.folders import RunFolder
from vqa.tasks.base import Context, Videos, Vocabulary, extended
from vqa.tasks.scga import graphs
from vqa.tasks.scga.language import watching_states
from vqa.tasks.scga.pretrained import (
    IGNORED,
    LanguageBatch,
    LanguageModelTask,
    describe_language_model,
)
from vqa.tasks.scga.prompts import Prompts
from vqa.tasks.scga.task import answers_of

REPLY_WORDS = 4096  # the commonest tokens, which are those that the video may favour
PRIOR_VIDEOS = 10_000  # at most, to fit the word prior on
# Validation tries each pair of weights: the graph's, and the word prior's. The first is blind.
WEIGHTS = list(product((0.0, 0.125, 0.25, 0.5, 1.0), (0.0, 0.25, 0.5, 0.75, 1.0)))


class ScoredPart(NamedTuple):
    """Some replies of a batch. Shapes: N replies, L tokens, W reply words."""

    blind_losses: Tensor  # (N, L), and 0 for padding
    is_real: Tensor  # (N, L)
    tokens: BlindTokens | None = None  # This and the rest are None for a blind model.
    graph: Tensor | None = None  # (N, L, W)
    prior: Tensor | None = None  # (N, 1, W)

    def losses(self, graph_weight: float | Tensor, prior_weight: float | Tensor) -> Tensor:
        """(N, L), with the video. It sends the language model no gradient."""
        if self.tokens is None or self.graph is None or self.prior is None:
            return self.blind_losses
        added = graph_weight * self.graph + prior_weight * self.prior
        return self.tokens.losses_with(added.flatten(0, 1)).view_as(self.is_real) * self.is_real


def _tokens_of(dialogue: Dialogue, prompts: Prompts) -> Iterable[int]:
    texts = [*(question for question, _ in dialogue.turns), *filter(None, answers_of(dialogue))]
    return (token for text in texts for token in prompts.target(text))


class BestScgaTask(LanguageModelTask):
    feature_layers = (
        "bridge.resolvers.objects.input.",
        "bridge.resolvers.objects.project.",
        "bridge.likeness.",
    )

    @classmethod
    def fit(cls, context: Context, train: Table, parent: RunFolder | None = None) -> Self:
        inherited = parent.vocabulary() if parent else {}
        # A turn that is repeated gives the encoder no more text to learn from.
        turns = {tuple(turn) for turns in train.columns["turns"].used() for turn in turns}
        vocabulary, tokenizer = describe_language_model(context, train, len(turns), inherited)
        prompts = Prompts(tokenizer, context.settings.model.max_tokens, captions=False)
        counts = Counter(token for dialogue in train for token in _tokens_of(dialogue, prompts))
        common = sorted(token for token, _ in counts.most_common(REPLY_WORDS))
        vocabulary["reply_words"] = tokenizer.convert_ids_to_tokens(common)
        if (
            inherited.get("language_model", {}).get("sha256")
            != vocabulary["language_model"]["sha256"]
        ):
            inherited = {}  # Its reply words are another tokenizer's.
        return cls(context, extended(vocabulary, inherited))

    def build_bridge(self, width: int, node_shape: tuple[int, ...]) -> VideoLogits:
        ids = self.tokenizer.convert_tokens_to_ids(self.vocabulary["reply_words"])
        texts = self.tokenizer.batch_decode([[token] for token in ids])
        words = list(zip(ids, texts, strict=True))
        sizes = width, node_shape, len(self.tokenizer), words, self.aligned
        return VideoLogits(self.settings.model, *sizes)

    def _fit_word_prior(self, bridge: Any, train: Table, videos: Videos) -> None:
        used: dict[str, set[int]] = defaultdict(set)
        for dialogue in train:
            used[dialogue.clip].update(_tokens_of(dialogue, self.prompts))
        names = sorted(used)[:: math.ceil(len(used) / PRIOR_VIDEOS)]
        means, uses = [], []
        quiet = not is_first_process()
        with Progress("Fitting the word prior", len(names), "videos", quiet=quiet) as bar:
            for name in names:
                nodes = graphs.nodes_of(videos(name), self.view)
                if nodes.valid.any():
                    features = torch.from_numpy(nodes.features).flatten(0, 1).float()
                    means.append(masked_mean(features, torch.from_numpy(nodes.valid).flatten()))
                    uses.append(torch.isin(bridge.words, torch.tensor(list(used[name]))))
                bar.advance()
        if len(means) > 1:  # One video shows nothing of how videos differ.
            bridge.prior.fit(torch.stack(means), torch.stack(uses).float())

    def initialise(self, model: Any, train: Table, videos: Videos | None) -> None:
        if videos:
            bridge = model.bridge
            self.fit_to_features(bridge.resolvers.objects, bridge.likeness, train, videos)
            if bridge.prior is not None:
                self._fit_word_prior(bridge, train, videos)

    def inherits(self, tensor: str, parent: Vocabulary) -> bool:
        return super().inherits(tensor, parent) and not tensor.startswith("bridge.prior.")

    def clipping_group(self, parameter: str) -> str:
        """Or the video's gradient would change the language model's steps."""
        return parameter.partition(".")[0]

    def _scored_parts(self, model: Any, batch: LanguageBatch) -> Iterator[ScoredPart]:
        states, bridge = self.encoded(model, batch), model.bridge
        evidence = None if bridge is None else bridge.look(batch.text, states, batch.videos)[0]
        with watching_states(model.language) as decoder_states:
            for rows, logits, targets in self.teacher_forced(model, batch, states):
                log_probabilities = logits.flatten(0, 1).log_softmax(-1)
                losses = functional.nll_loss(log_probabilities, targets.flatten(), reduction="none")
                part = ScoredPart(losses.view_as(targets), targets != IGNORED)
                if evidence is not None:
                    places = torch.arange(targets.shape[1], device=targets.device)
                    is_first, seen = places == len(self.prompts.before), evidence.take(rows)
                    true_tokens = targets.flatten().relu()
                    part = part._replace(
                        tokens=BlindTokens.of(log_probabilities.detach(), true_tokens, bridge),
                        graph=bridge.from_graph(decoder_states[0], seen, is_first),
                        prior=seen.prior[:, None],
                    )
                yield part

    def loss(self, model: Any, batch: LanguageBatch) -> dict[str, Tensor]:
        """The whole video's prior has no part in training, and gets its weight on validation."""
        parts, tokens = list(self._scored_parts(model, batch)), len(batch.places)
        blind = torch.stack([part.blind_losses.sum() for part in parts]).sum() / tokens
        if model.bridge is None:
            return {"loss": blind}
        graph = torch.stack([part.losses(1.0, 0.0).sum() for part in parts]).sum() / tokens
        # The value is the loss with the video, and the gradient is that of both losses.
        return {"loss": graph + blind - blind.detach(), "blind_loss": blind}

    def validate(self, model: Any, batch: LanguageBatch) -> Tensor:
        """The count of tokens, and then their loss under each pair of `WEIGHTS`."""
        pairs = WEIGHTS[:1] if model.bridge is None else WEIGHTS
        sums = [
            torch.stack([part.is_real.sum(), *(part.losses(*pair).sum() for pair in pairs)])
            for part in self._scored_parts(model, batch)
        ]
        return torch.stack(sums).sum(0)

    def summarise(self, sums: list[float]) -> tuple[dict[str, float], list[float]]:
        losses = [total / sums[0] for total in sums[1:]]
        loss = min(losses)
        figures = {"val_perplexity": math.exp(min(loss, 700)), "val_loss": loss}
        if len(losses) > 1:
            figures["gain_from_video"] = losses[0] - loss
            figures["graph_weight"], figures["prior_weight"] = WEIGHTS[losses.index(loss)]
        return figures, [-loss]

    def settle(self, model: Any, figures: dict[str, float]) -> None:
        if model.bridge is not None:
            model.bridge.graph_weight.fill_(figures["graph_weight"])
            model.bridge.prior_weight.fill_(figures["prior_weight"])

    def remarks(self, model: Any) -> list[str]:
        if model.bridge is None or model.bridge.graph_weight > 0:
            return []
        if model.bridge.prior_weight > 0:
            return ["the graph did not help on validation, so only the word prior reads the video"]
        return ["the video did not help on validation, so answers are given without it"]

    def losses_by_reply(self, model: Any, batch: LanguageBatch) -> Tensor:
        bridge = model.bridge
        weights = (0.0, 0.0) if bridge is None else (bridge.graph_weight, bridge.prior_weight)
        return torch.cat(
            [part.losses(*weights).sum(1) for part in self._scored_parts(model, batch)]
        )

    def predict(self, model: Any, batch: LanguageBatch) -> list[Any]:
        states, bridge = self.encoded(model, batch), model.bridge
        if bridge is None:
            return self.generate(model, batch, states, lambda _, scores: scores)
        evidence, _ = bridge.look(batch.text, states, batch.videos)

        def with_the_video(written: Tensor, scores: Tensor) -> Tensor:
            # A dialogue's beams take the place of a reply's tokens, and so share its graph.
            beams = decoder_states[0][:, -1].unflatten(0, (len(states), -1))
            starting = written.shape[1] == 1 + len(self.prompts.before)
            is_first = torch.full(beams.shape[1:2], starting, device=beams.device)
            added = bridge(beams, evidence, is_first).flatten(0, 1)
            return scores.index_add(1, bridge.words, added.to(scores.dtype)).log_softmax(-1)

        with watching_states(model.language) as decoder_states:
            return self.generate(model, batch, states, with_the_video)

    def resolved(self, model: Any, batch: LanguageBatch) -> Resolved:
        return model.bridge.look(batch.text, self.encoded(model, batch), batch.videos)[1]

"""The task of SCGA's `best`: the language model writes, and the video adds to its logits.

The video adds two terms to the logits of the reply words, which are the commonest tokens. One comes
from the graph, and one from a word prior that is fitted on whole videos.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from vqa.common.console import Progress
from vqa.common.process import is_first_process
from vqa.datasets.records import Dialogue
from vqa.model.scga.best import Evidence, VideoLogits
from vqa.model.scga.blind_tokens import BlindTokens
from vqa.model.scga.resolvers import Resolved
from vqa.stores.features.tables import Table
from vqa.stores.runs.folders import RunFolder
from vqa.tasks.base import TaskContext
from vqa.tasks.feature_view import Shape
from vqa.tasks.scga import graphs
from vqa.tasks.scga.dialogues import answers_of, perplexity_result, with_progress
from vqa.tasks.scga.language import (
    IGNORED,
    LanguageBatch,
    encoder_states,
    recording_decoder,
    teacher_forced,
)
from vqa.tasks.scga.language_vocabulary import (
    LanguageVocabulary,
    ParentVocabulary,
    pin_language_model,
)
from vqa.tasks.scga.pretrained import LanguageModelTask, ReplyModel
from vqa.tasks.scga.prompts import PromptBuilder
from vqa.tasks.scga.replies import Reply, attention_by_reply
from vqa.tasks.scga.video_terms import BLIND, CANDIDATE_WEIGHTS, GRAPH_ONLY, ScoredChunk, VideoTerms
from vqa.tasks.trainable import ParameterRule, ValidationResult
from vqa.tasks.video_reader import VideoReader

BestModel = ReplyModel[VideoLogits]

MAX_REPLY_WORDS = 4096
MAX_PRIOR_VIDEOS = 10_000  # to fit the word prior on


class BestVocabulary(LanguageVocabulary):
    reply_words: list[str]  # the tokens whose logits the video may change


def _dialogue_tokens(dialogue: Dialogue, prompts: PromptBuilder) -> list[int]:
    """List the tokens of all of a dialogue's questions and answers."""
    questions = [question for question, _ in dialogue.turns]
    answers = [answer for answer in answers_of(dialogue) if answer]
    return [token for text in questions + answers for token in prompts.target(text)]


def _commonest_tokens(train: Table, prompts: PromptBuilder) -> list[int]:
    """Return the sorted ids of the `MAX_REPLY_WORDS` commonest tokens of the dialogues."""
    counts = Counter[int]()
    for dialogue in with_progress(train, "Counting tokens"):
        counts.update(_dialogue_tokens(dialogue, prompts))
    return sorted(token for token, _ in counts.most_common(MAX_REPLY_WORDS))


def _count_distinct_turns(table: Table) -> int:
    return len({tuple(turn) for turns in table.columns["turns"].values_in_use() for turn in turns})


def _summed_losses(chunks: Iterable[ScoredChunk], bridge: VideoLogits | None) -> Tensor:
    """Return each reply's summed loss (N,), under the weights that validation chose."""
    weights = BLIND if bridge is None else (bridge.graph_weight, bridge.prior_weight)
    return torch.cat([chunk.losses(*weights).sum(1) for chunk in chunks])


def _decoder_states(chunks: Iterable[ScoredChunk]) -> Tensor:
    """Pad the decoder's states of all the chunks' replies into one tensor (N, L, E)."""
    states = [row for chunk in chunks if chunk.video for row in chunk.video.decoder_states]
    return pad_sequence(states, batch_first=True)


class BestScgaTask(LanguageModelTask[VideoLogits]):
    vocabulary_type = BestVocabulary
    feature_layers = (
        "bridge.resolvers.objects.input.",
        "bridge.resolvers.objects.project.",
        "bridge.likeness.",
    )
    vocabulary: BestVocabulary

    @classmethod
    def fit(cls, context: TaskContext, train: Table, parent: RunFolder | None = None) -> Self:
        """Pin the language model, and take the commonest training tokens as the reply words."""
        # The count decides whether the encoder is tuned. A repeated turn adds no text to learn.
        turn_count = _count_distinct_turns(train)
        pinned, tokenizer = pin_language_model(context.settings, train, turn_count, parent)
        prompts = PromptBuilder(tokenizer, captions=False)
        reply_words = tokenizer.convert_ids_to_tokens(_commonest_tokens(train, prompts))
        vocabulary = BestVocabulary(**pinned.model_dump(), reply_words=reply_words)
        # The reply words of another language model may not be tokens of this one.
        if parent and ParentVocabulary.read(parent).has_language_model(pinned.language_model):
            vocabulary = vocabulary.extending(parent)
        return cls(context, vocabulary)

    def build_bridge(self, language_width: int, node_shape: Shape) -> VideoLogits:
        """Build the module that reads the video and adds to the logits of the reply words."""
        ids = self.tokenizer.convert_tokens_to_ids(self.vocabulary.reply_words)
        texts = self.tokenizer.batch_decode([[token] for token in ids])
        reply_words = list(zip(ids, texts, strict=True))
        return VideoLogits(
            config=self.settings.model,
            language_width=language_width,
            object_shape=node_shape,
            vocabulary_size=len(self.tokenizer),
            reply_words=reply_words,
            aligned_width=self.text_tower_width,
            has_gaps=graphs.has_gaps(self.view),
        )

    def initialise(self, model: BestModel, train: Table, videos: VideoReader | None) -> None:
        """Fit the bridge's feature statistics and its word prior to the training data."""
        bridge = model.bridge
        if videos is None or bridge is None:
            return
        self.fit_feature_statistics(bridge.resolvers.objects, bridge.likeness, train, videos)
        self._fit_word_prior(bridge, train, videos)

    def _fit_word_prior(self, bridge: VideoLogits, train: Table, videos: VideoReader) -> None:
        """Fit any word prior to predict, from a video's mean feature, the words said about it."""
        if bridge.prior is None:
            return
        tokens_by_clip: dict[str, set[int]] = defaultdict(set)
        for dialogue in with_progress(train, "Collecting each video's words"):
            tokens_by_clip[dialogue.clip].update(_dialogue_tokens(dialogue, self.prompts))
        stride = math.ceil(len(tokens_by_clip) / MAX_PRIOR_VIDEOS)
        clips = sorted(tokens_by_clip)[::stride]
        mean_features = []
        words_used = []  # for each video, whether its dialogues use each of the bridge's words
        quiet = not is_first_process()
        with Progress(
            "Fitting the word prior", total=len(clips), unit="videos", quiet=quiet
        ) as progress:
            for clip in clips:
                nodes = graphs.nodes_of(videos(clip), self.view)
                if nodes.valid.any():
                    features = torch.from_numpy(nodes.features).flatten(0, 1)
                    valid = torch.from_numpy(nodes.valid).flatten()
                    mean_features.append(bridge.prior.mean_feature(features, valid))
                    tokens = torch.tensor(list(tokens_by_clip[clip]))
                    words_used.append(torch.isin(bridge.words, tokens))
                progress.advance()
            if len(mean_features) > 1:  # One video shows nothing of how videos differ.
                bridge.prior.fit(torch.stack(mean_features), torch.stack(words_used).float())

    def inherits(self, tensor_name: str, parent: RunFolder) -> bool:
        """Never copy the word prior, which `initialise` fits to this run's training data."""
        return super().inherits(tensor_name, parent) and not tensor_name.startswith("bridge.prior.")

    def parameter_rule(self, parameter_name: str) -> ParameterRule:
        """Clip the gradients of the language model and of the bridge separately.

        Clipped together, the bridge's gradient would change the size of the language model's steps.
        """
        top_module, _, _ = parameter_name.partition(".")
        return super().parameter_rule(parameter_name)._replace(clipping_group=top_module)

    def _score_chunks(self, model: BestModel, batch: LanguageBatch) -> Iterator[ScoredChunk]:
        """Decode the true replies in chunks, and yield their blind losses and the video's terms."""
        for part in batch.parts():
            states = encoder_states(model.language, part)
            evidence = None
            if model.bridge is not None:
                assert part.videos is not None
                evidence, _ = model.bridge.gather_evidence(part.text, states, part.videos)
            yield from self._score_part(model, part, states, evidence)

    def _score_part(
        self, model: BestModel, batch: LanguageBatch, states: Tensor, evidence: Evidence | None
    ) -> Iterator[ScoredChunk]:
        """Decode the batch's replies a few rows at a time, and yield each chunk's token losses.

        The losses are blind: they are the language model's alone. Each chunk also has the terms
        that the video would add to the logits, so that any weighting of those can be scored.
        """
        bridge = model.bridge
        with recording_decoder(model.language) as decoder:
            for rows, logits, targets in teacher_forced(model.language, batch, states):
                log_probabilities = logits.flatten(0, 1).log_softmax(-1)
                losses = functional.nll_loss(log_probabilities, targets.flatten(), reduction="none")
                blind_losses = losses.view_as(targets)
                video_terms = None
                if bridge is not None and evidence is not None:
                    positions = torch.arange(targets.shape[1], device=targets.device)
                    # A reply's first word follows the tokenizer's special prefix.
                    is_first_word = positions == len(self.prompts.prefix)
                    chunk_evidence = evidence.take(rows)
                    true_tokens = targets.flatten().relu()  # Padding becomes a valid token.
                    blind_tokens = BlindTokens.from_log_probabilities(
                        log_probabilities.detach(), true_tokens, bridge
                    )
                    video_terms = VideoTerms(
                        blind_tokens=blind_tokens,
                        graph=bridge.graph_logits(decoder.states, chunk_evidence, is_first_word),
                        prior=chunk_evidence.prior[:, None],
                        decoder_states=decoder.states,
                    )
                yield ScoredChunk(blind_losses, token_mask=targets != IGNORED, video=video_terms)

    def loss(self, model: BestModel, batch: LanguageBatch) -> dict[str, Tensor]:
        """Train the language model on its blind loss, and the bridge on the loss with the graph.

        The word prior's term has no part in training. Validation chooses its weight.
        """
        chunks = list(self._score_chunks(model, batch))
        token_count = sum(batch.target_lengths)
        blind_loss = torch.stack([chunk.blind_losses.sum() for chunk in chunks]).sum() / token_count
        if model.bridge is None:
            return {"loss": blind_loss}
        graph_sums = [chunk.losses(*GRAPH_ONLY).sum() for chunk in chunks]
        graph_loss = torch.stack(graph_sums).sum() / token_count
        # The value is the loss with the graph, and the gradient is that of both losses.
        return {"loss": graph_loss + blind_loss - blind_loss.detach(), "blind_loss": blind_loss}

    def validation_sums(self, model: BestModel, batch: LanguageBatch) -> Tensor:
        """Return the number of tokens, then their total loss under each weighting of the video."""
        candidates = [BLIND] if model.bridge is None else CANDIDATE_WEIGHTS
        sums_by_chunk = []
        for chunk in self._score_chunks(model, batch):
            losses = [chunk.losses(*weights).sum() for weights in candidates]
            sums_by_chunk.append(torch.stack([chunk.token_mask.sum(), *losses]))
        return torch.stack(sums_by_chunk).sum(0)

    def validation_result(self, sums: list[float]) -> ValidationResult:
        """Report the best weights for the video's terms, their loss, and the gain over no video.

        `sums` holds the number of tokens, and then the total loss under each candidate weighting.
        """
        token_count, *total_losses = sums
        losses = [total / token_count for total in total_losses]
        blind_loss = losses[0]  # The first candidate gives the video no weight.
        if len(losses) == 1:  # A blind model has no other candidates.
            return perplexity_result(blind_loss)
        best_loss = min(losses)
        best_weights = CANDIDATE_WEIGHTS[losses.index(best_loss)]
        return perplexity_result(
            best_loss,
            gain_from_video=blind_loss - best_loss,
            graph_weight=best_weights.graph,
            prior_weight=best_weights.prior,
        )

    def after_validation(self, model: BestModel, scores: dict[str, float]) -> None:
        """Store the video weights that did best on validation in the model, for predicting."""
        if model.bridge is not None:
            model.bridge.graph_weight.fill_(scores["graph_weight"])
            model.bridge.prior_weight.fill_(scores["prior_weight"])

    def training_notes(self, model: BestModel) -> list[str]:
        """Say so if validation turned off the graph, or the whole video."""
        if model.bridge is None or model.bridge.graph_weight > 0:
            return []
        if model.bridge.prior_weight > 0:
            return ["the graph did not help on validation, so only the word prior reads the video"]
        return [self.video_unused_note()]

    def summed_reply_losses(self, model: BestModel, batch: LanguageBatch) -> Tensor:
        """Return each true reply's summed loss (N,), under the weights that validation chose."""
        return _summed_losses(self._score_chunks(model, batch), model.bridge)

    def predict_part(self, model: BestModel, batch: LanguageBatch) -> list[Reply]:
        """Generate the replies, adding the video's terms to the scores at each step."""
        bridge = model.bridge
        states = encoder_states(model.language, batch)
        if bridge is None or batch.videos is None:
            replies = self.generate_replies(model, batch, states)
            blind_chunks = self._score_part(model, replies.batch, states, evidence=None)
            return replies.with_scores(_summed_losses(blind_chunks, bridge), attentions=None)
        evidence, resolved = bridge.gather_evidence(batch.text, states, batch.videos)

        def add_video_terms(generated: Tensor, scores: Tensor) -> Tensor:
            """Add the video's logits to each beam's next-token scores, and normalise again."""
            # `decoder` is the recording opened below, which has this step's hidden states.
            # The bridge takes a dialogue's beams as if they were the tokens of one reply.
            beam_states = decoder.states[:, -1].unflatten(0, (len(states), -1))
            beam_count = beam_states.shape[1]
            is_first_word = torch.full(
                (beam_count,), self.is_at_first_word(generated), device=beam_states.device
            )
            added_logits = bridge(beam_states, evidence, is_first_word).flatten(0, 1)
            return scores.index_add(1, bridge.words, added_logits.to(scores.dtype)).log_softmax(-1)

        with recording_decoder(model.language) as decoder:
            replies = self.generate_replies(model, batch, states, add_video_terms)
        chunks = list(self._score_part(model, replies.batch, states, evidence))
        tokens = replies.batch.targets
        first_tokens = tokens[:, min(len(self.prompts.prefix), tokens.shape[1] - 1)].relu()
        weights = bridge.reply_attention(_decoder_states(chunks), evidence, tokens)
        weights += bridge.vote_attention(batch.text, batch.videos, evidence, resolved, first_tokens)
        attentions = attention_by_reply(resolved.turn, weights, batch.videos)
        return replies.with_scores(_summed_losses(chunks, bridge), attentions)

    def resolve(self, model: BestModel, batch: LanguageBatch) -> Resolved | None:
        """Run the co-reference resolvers, to show what they attend to. A blind model gives None."""
        if model.bridge is None or batch.videos is None:
            return None
        states = encoder_states(model.language, batch)
        _, resolved = model.bridge.gather_evidence(batch.text, states, batch.videos)
        return resolved

"""The task of version 1 of SCGA's preset `best`, kept so that its runs still answer.

Its bridge adds the video to the encoder's states, and to the logits of a reply's first word.
"""

from collections import Counter
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor
from torch.nn import functional

from vqa.model.scga.released import ReleasedBridge
from vqa.model.scga.resolvers import Resolved
from vqa.stores.features.tables import Table
from vqa.stores.runs.folders import RunFolder
from vqa.tasks.base import TaskContext
from vqa.tasks.feature_view import Shape
from vqa.tasks.scga import graphs
from vqa.tasks.scga.dialogues import answers_of, count_turns, perplexity_result
from vqa.tasks.scga.language import LanguageBatch, encoder_states, teacher_forced
from vqa.tasks.scga.language_vocabulary import LanguageVocabulary, pin_language_model
from vqa.tasks.scga.pretrained import LanguageModelTask, ReplyModel
from vqa.tasks.scga.replies import Reply, attention_by_reply
from vqa.tasks.trainable import ValidationResult
from vqa.tasks.video_reader import VideoReader

ReleasedModel = ReplyModel[ReleasedBridge]

MAX_FIRST_WORDS = 512


class ReleasedVocabulary(LanguageVocabulary):
    first_words: list[str]  # the tokens whose logits the video may change at a reply's start


class DecoderInput(NamedTuple):
    states: Tensor  # (N, S, E)
    first_word_logits: Tensor | None = None  # (N, first words), added at a reply's start
    resolved: Resolved | None = None


def _commonest_first_tokens(train: Table, tokenizer: Any) -> list[str]:
    """Return the first token of each of the words that most often start an answer, sorted."""
    counts = Counter[str]()
    for dialogue in train:
        for answer in answers_of(dialogue):
            if answer and answer.strip():
                counts[answer.split()[0]] += 1
    first_tokens = set()
    for word, _ in counts.most_common(MAX_FIRST_WORDS):
        if tokens := tokenizer.tokenize(word):
            first_tokens.add(tokens[0])
    return sorted(first_tokens)


def _add_video(model: ReleasedModel, batch: LanguageBatch, states: Tensor) -> DecoderInput:
    """Pass the encoder's states through the bridge. A blind model leaves them as they are."""
    if model.bridge is None:
        return DecoderInput(states)
    bridged = model.bridge(batch.text, states, batch.videos)
    return DecoderInput(bridged.states, bridged.first_word, bridged.resolved)


class ReleasedScgaTask(LanguageModelTask[ReleasedBridge]):
    vocabulary_type = ReleasedVocabulary
    feature_layers = ("bridge.objects.input.", "bridge.objects.project.", "bridge.likeness.")
    vocabulary: ReleasedVocabulary

    def __init__(self, context: TaskContext, vocabulary: ReleasedVocabulary) -> None:
        super().__init__(context, vocabulary)
        ids = self.tokenizer.convert_tokens_to_ids(vocabulary.first_words)
        self._first_word_ids = torch.tensor(ids, dtype=torch.long, device=context.device)

    @classmethod
    def fit(cls, context: TaskContext, train: Table, parent: RunFolder | None = None) -> Self:
        """Pin the language model, and collect the tokens that most often start an answer."""
        pinned, tokenizer = pin_language_model(context.settings, train, count_turns(train), parent)
        first_words = _commonest_first_tokens(train, tokenizer)
        vocabulary = ReleasedVocabulary(**pinned.model_dump(), first_words=first_words)
        return cls(context, vocabulary.extending(parent))

    def build_bridge(self, language_width: int, node_shape: Shape) -> ReleasedBridge:
        """Build the module that adds the video to the encoder's states and first-word logits."""
        first_words = self.tokenizer.batch_decode(self._first_word_ids[:, None].tolist())
        return ReleasedBridge(
            config=self.settings.model,
            language_width=language_width,
            object_shape=node_shape,
            vocabulary_size=len(self.tokenizer),
            first_words=first_words,
            aligned_width=self.text_tower_width,
            has_gaps=graphs.has_gaps(self.view),
        )

    def initialise(self, model: ReleasedModel, train: Table, videos: VideoReader | None) -> None:
        """Fit the statistics of the layers that read the features to the training videos."""
        if videos and model.bridge is not None:
            self.fit_feature_statistics(model.bridge.objects, model.bridge.likeness, train, videos)

    def inherits(self, tensor_name: str, parent: RunFolder) -> bool:
        """Never copy the switch that says whether the video helped on the parent's validation."""
        return super().inherits(tensor_name, parent) and tensor_name != "bridge.uses_video"

    def _add_to_first_words(self, logits: Tensor, first_word_logits: Tensor) -> Tensor:
        """Add (N, first words) to the first words' columns of `logits` (N, vocabulary)."""
        return logits.index_add(1, self._first_word_ids, first_word_logits.to(logits.dtype))

    def _decoder_losses(
        self, model: ReleasedModel, batch: LanguageBatch, decoder_input: DecoderInput
    ) -> Tensor:
        """Return each true reply's summed cross-entropy (N,), given what the decoder reads."""
        states, first_word_logits, _ = decoder_input
        first = len(self.prompts.prefix)  # the position of a reply's first word
        sums = []
        for rows, logits, targets in teacher_forced(model.language, batch, states):
            if first_word_logits is not None:
                added_logits = first_word_logits[rows]
                logits[:, first] = self._add_to_first_words(logits[:, first], added_logits)
            losses = functional.cross_entropy(
                logits.flatten(0, 1), targets.flatten(), reduction="none"
            )
            sums.append(losses.view_as(targets).sum(1))
        return torch.cat(sums)

    def summed_reply_losses(self, model: ReleasedModel, batch: LanguageBatch) -> Tensor:
        """Return each true reply's summed cross-entropy (N,), using the video if there is one."""
        losses = []
        for part in batch.parts():
            states = encoder_states(model.language, part)
            losses.append(self._decoder_losses(model, part, _add_video(model, part, states)))
        return torch.cat(losses)

    def loss(self, model: ReleasedModel, batch: LanguageBatch) -> dict[str, Tensor]:
        """Return the mean loss per token with the video, even if a validation switched it off."""
        if model.bridge is not None:
            model.bridge.uses_video.fill_(True)
        return {"loss": self.summed_reply_losses(model, batch).sum() / sum(batch.target_lengths)}

    def validation_sums(self, model: ReleasedModel, batch: LanguageBatch) -> Tensor:
        """Return the blind loss, the number of tokens and, unless blind, the loss with video."""
        return torch.stack([self._validate_part(model, part) for part in batch.parts()]).sum(0)

    def _validate_part(self, model: ReleasedModel, batch: LanguageBatch) -> Tensor:
        """Return the summed loss without the video, the token count, and any loss with video."""
        states = encoder_states(model.language, batch)
        blind_loss = self._decoder_losses(model, batch, DecoderInput(states)).sum()
        sums = [blind_loss, torch.full_like(blind_loss, sum(batch.target_lengths))]
        if model.bridge is not None:
            model.bridge.uses_video.fill_(True)  # An earlier validation may have switched it off.
            sums.append(self._decoder_losses(model, batch, _add_video(model, batch, states)).sum())
        return torch.stack(sums)

    def validation_result(self, sums: list[float]) -> ValidationResult:
        """Report the lower of the losses with and without the video, and their difference."""
        blind_total, token_count, *video_totals = sums
        blind_loss = blind_total / token_count
        if not video_totals:
            return perplexity_result(blind_loss)
        video_loss = video_totals[0] / token_count
        gain = blind_loss - video_loss
        return perplexity_result(min(blind_loss, video_loss), gain_from_video=gain)

    def after_validation(self, model: ReleasedModel, scores: dict[str, float]) -> None:
        """Switch the video off for predicting if it did not lower the validation loss."""
        if model.bridge is not None:
            model.bridge.uses_video.fill_(scores["gain_from_video"] > 0)

    def training_notes(self, model: ReleasedModel) -> list[str]:
        """Say so if validation switched the video off."""
        if model.bridge is None or model.bridge.uses_video:
            return []
        return [self.video_unused_note()]

    def predict_part(self, model: ReleasedModel, batch: LanguageBatch) -> list[Reply]:
        """Generate the replies from the bridged states, adding the video's first-word logits."""
        decoder_input = _add_video(model, batch, encoder_states(model.language, batch))
        states, first_word_logits, resolved = decoder_input

        def adjust_first_word(generated: Tensor, scores: Tensor) -> Tensor:
            """Add the video's logits to the beams' scores, only at a reply's first word."""
            if first_word_logits is None or not self.is_at_first_word(generated):
                return scores
            logits_by_beam = first_word_logits.repeat_interleave(self.settings.eval.beam, 0)
            return self._add_to_first_words(scores, logits_by_beam).log_softmax(-1)

        replies = self.generate_replies(model, batch, states, adjust_first_word)
        losses = self._decoder_losses(model, replies.batch, decoder_input)
        if model.bridge is None or batch.videos is None or resolved is None:
            return replies.with_scores(losses, attentions=None)
        weights = model.bridge.node_attention(batch.text, batch.videos, resolved)
        return replies.with_scores(losses, attention_by_reply(resolved.turn, weights, batch.videos))

    def resolve(self, model: ReleasedModel, batch: LanguageBatch) -> Resolved | None:
        """Run the co-reference resolvers, to show what they attend to. A blind model gives None."""
        if model.bridge is None:
            return None
        states = encoder_states(model.language, batch)
        bridged = model.bridge(batch.text, states, batch.videos)
        return bridged.resolved

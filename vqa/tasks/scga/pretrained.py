"""What both versions of SCGA's `best` share: a pretrained language model writes the replies.

Its decoder learns. Its encoder learns only if there is much text, and is otherwise frozen, so that
each prompt is encoded once. Each subclass adds a bridge, which is the module that reads the video.
"""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any, Generic, TypeVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from vqa.common.errors import VqaError
from vqa.common.files import json_digest
from vqa.datasets.records import Dialogue
from vqa.metrics.prediction import Prediction, ReplyLoss
from vqa.model.scga.config import ScgaConfig
from vqa.model.scga.encoders import ObjectEncoder
from vqa.model.scga.lookup import WordFrameSimilarity
from vqa.model.scga.resolvers import PADDING, QUESTION, PromptBatch, Resolved
from vqa.stores.features.tables import Table
from vqa.stores.runs.folders import RunFolder
from vqa.tasks import scripts
from vqa.tasks.base import AnsweredQuestion, Explains, ScoresReplies, TaskContext, VideoReader
from vqa.tasks.feature_view import Shape
from vqa.tasks.frozen import FrozenTexts, PinnedModel, TextNetwork
from vqa.tasks.scga import dialogues, graphs
from vqa.tasks.scga.language import IGNORED, LanguageBatch, ScoreAdjuster, adapt, generate
from vqa.tasks.scga.language_vocabulary import LanguageVocabulary, ParentVocabulary
from vqa.tasks.scga.mentions import WordEmbedder
from vqa.tasks.scga.prompts import Prompt, PromptBuilder
from vqa.tasks.scga.spec import LANGUAGE_OPTION, MULTILINGUAL_OPTION
from vqa.tasks.settings import Settings
from vqa.tasks.text_tower import TextTower
from vqa.tasks.trainable import ParameterRule, TrainableTask

BridgeT = TypeVar("BridgeT", bound=nn.Module)

VIDEO_UNUSED_NOTE = "the video did not help on validation, so answers are given without it"


class ReplyModel(nn.Module, Generic[BridgeT]):
    """A language model, and the bridge that reads the video. A blind model has no bridge."""

    def __init__(self, language: Any, bridge: BridgeT | None) -> None:
        super().__init__()
        self.language = language
        self.bridge = bridge


class LanguageModelTask(
    TrainableTask[Dialogue, ReplyModel[BridgeT], LanguageBatch],
    ScoresReplies[ReplyModel[BridgeT], LanguageBatch],
    Explains[Dialogue, ReplyModel[BridgeT], LanguageBatch],
):
    max_videos_per_batch = 64
    settings: Settings[ScgaConfig]
    vocabulary: LanguageVocabulary

    def __init__(self, context: TaskContext, vocabulary: LanguageVocabulary) -> None:
        super().__init__(context, vocabulary)
        config = self.settings.model
        info = vocabulary.language_model
        self._pinned_model = PinnedModel(info.source, info.sha256, LANGUAGE_OPTION)
        self.tokenizer = self._pinned_model.load_tokenizer()
        self.prompts = PromptBuilder(
            self.tokenizer, config.max_tokens, captions=vocabulary.captions
        )
        self.reply_tokens = json_digest(
            [sorted(self.tokenizer.get_vocab().items()), config.max_tokens]
        )
        self._parent_vocabulary = cache(ParentVocabulary.read)

        self._frozen_encoder: FrozenTexts | None = None
        if not vocabulary.own_encoder:
            self._frozen_encoder = FrozenTexts(
                config.language_model, f"encoder {info.sha256}", self._load_encoder, context.device
            )
        self._word_embedder: WordEmbedder | None = None
        tower = TextTower.for_view(self.view, context.device)
        if tower and config.likeness and config.first_word_weight:
            self._word_embedder = WordEmbedder(self.tokenizer, tower)

    @property
    def text_tower_width(self) -> int:
        """The width of the words' embeddings from the text tower, or 0 if the run uses none."""
        return graphs.pooled_width(self.view) if self._word_embedder else 0

    def _load_encoder(self) -> TextNetwork:
        """Load the language model's encoder, as a function from token ids to their states."""
        language = self._pinned_model.load_model("AutoModelForSeq2SeqLM")
        encoder = language.get_encoder().to(self.context.device)
        return lambda ids: encoder(input_ids=ids).last_hidden_state

    def protocol(self) -> dict[str, str | bool]:
        """Report the use of captions, the pretrained weights, and what the graph's nodes are."""
        name = self.settings.model.language_model
        return {
            "captions": self.vocabulary.captions,
            "initial_weights": f"{name}, its encoder frozen" if self._frozen_encoder else name,
            **graphs.protocol(self.view),
        }

    def check_splits(self, splits: Mapping[str, Table]) -> list[str]:
        """Warn if the language model's tokenizer does not suit the language of the questions."""
        questions = dialogues.sample_last_questions(next(iter(splits.values())))
        return scripts.tokenizer_warnings(
            questions,
            [self.prompts.tokenize(question) for question in questions],
            unknown_id=self.tokenizer.unk_token_id,
            vocabulary_size=len(self.tokenizer),
            multilingual_option=MULTILINGUAL_OPTION,
        )

    def precompute(self, table: Table, *, predicting: bool = False) -> None:
        """Run the frozen encoder over the table's prompts, and the text tower over their words."""
        if not (self._frozen_encoder or self._word_embedder):
            return
        prompt_ids = {
            prompt.ids
            for dialogue in dialogues.with_progress(table, "Building prompts")
            for prompt in self.prompts.build(dialogue, predicting=predicting)
        }
        if self._frozen_encoder:
            self._frozen_encoder.precompute(prompt_ids)
        if self._word_embedder:
            self._word_embedder.precompute(prompt_ids)

    @abstractmethod
    def build_bridge(self, language_width: int, node_shape: Shape) -> BridgeT:
        """Build the module that reads the video."""

    def build_model(self) -> ReplyModel[BridgeT]:
        """Load the pretrained language model, and add a new bridge unless the run is blind."""
        config = self.settings.model
        language = self._pinned_model.load_model("AutoModelForSeq2SeqLM")
        adapt(language, config, encoder_is_cached=self._frozen_encoder is not None)
        if node_shape := graphs.node_shape(self.view):
            return ReplyModel(language, self.build_bridge(language.config.d_model, node_shape))
        if not config.language_rate:
            raise VqaError(
                "A blind run with language_rate=0 has nothing to learn. Set language_rate above 0."
            )
        return ReplyModel(language, None)

    def fit_feature_statistics(
        self,
        objects: ObjectEncoder,
        likeness: WordFrameSimilarity | None,
        train: Table,
        videos: VideoReader,
    ) -> None:
        """Fit the statistics of the bridge's layers that read the features, if any needs them."""
        if not self.settings.model.standardise and likeness is None:
            return
        node_features = graphs.sample_node_features(train, videos, self.view)
        objects.input.fit(node_features)
        if likeness is not None:
            likeness.fit(node_features)

    def inherits(self, tensor_name: str, parent: RunFolder) -> bool:
        """Copy tensors only from a parent that started from the same language model."""
        return self._parent_vocabulary(parent).has_language_model(self.vocabulary.language_model)

    def parameter_rule(self, parameter_name: str) -> ParameterRule:
        """Scale the learning rate of the language model's parameters by `language_rate`."""
        if parameter_name.startswith("language."):
            return ParameterRule(rate=self.settings.model.language_rate)
        return ParameterRule()

    def count_questions(self, table: Table) -> int:
        return dialogues.count_turns(table)

    def loss_terms(self, table: Table) -> np.ndarray:
        """Count the target tokens of each dialogue's answers."""
        return dialogues.count_answer_tokens(table, lambda answer: len(self.prompts.target(answer)))

    def batch(
        self, records: Sequence[Dialogue], videos: VideoReader | None, *, predicting: bool = False
    ) -> LanguageBatch:
        """Give each turn to be answered a row, with its prompt, its video and its true reply."""
        prompts = [
            prompt
            for dialogue in records
            for prompt in self.prompts.build(dialogue, predicting=predicting)
        ]
        if not predicting:  # Neighbouring rows are decoded together, so this saves padding.
            prompts.sort(key=lambda prompt: len(self.prompts.target(prompt.answer)))
        targets = [torch.tensor(self.prompts.target(prompt.answer)) for prompt in prompts]
        clips = [prompt.clip for prompt in prompts]
        return LanguageBatch(
            text=self._pad_prompts(prompts),
            states=self._frozen_states(prompts),
            videos=graphs.batch(clips, videos, self.view, self.settings.model),
            targets=pad_sequence(targets, batch_first=True, padding_value=IGNORED),
            target_lengths=[len(target) for target in targets],
            prompts=prompts,
        )

    def _pad_prompts(self, prompts: list[Prompt]) -> PromptBatch:
        """Pad the prompts into tensors, with their words' embeddings if the run uses those."""
        ids = [torch.tensor(prompt.ids) for prompt in prompts]
        turns = [torch.tensor(prompt.turns) for prompt in prompts]
        history_lengths = [len(prompt.history) for prompt in prompts]
        mentions = None
        if self._word_embedder:
            mentions = self._word_embedder.batch([prompt.ids for prompt in prompts])
        return PromptBatch(
            pad_sequence(ids, batch_first=True),
            pad_sequence(turns, batch_first=True, padding_value=PADDING),
            torch.tensor(history_lengths),
            max(history_lengths),
            mentions,
        )

    def _frozen_states(self, prompts: list[Prompt]) -> Tensor | None:
        """Return the prompts' padded states (N, S, E), or None if the encoder is not frozen."""
        if self._frozen_encoder is None:
            return None
        states = [self._frozen_encoder.states(prompt.ids) for prompt in prompts]
        return pad_sequence(states, batch_first=True)

    @abstractmethod
    def summed_reply_losses(self, model: ReplyModel[BridgeT], batch: LanguageBatch) -> Tensor:
        """Return each true reply's summed cross-entropy (N,), using the video as `predict` does."""

    def reply_losses(self, model: ReplyModel[BridgeT], batch: LanguageBatch) -> list[ReplyLoss]:
        losses = self.summed_reply_losses(model, batch).tolist()
        pairs = zip(losses, batch.target_lengths, strict=True)
        return [ReplyLoss(nats, token_count) for nats, token_count in pairs]

    def generate_replies(
        self,
        model: ReplyModel[BridgeT],
        batch: LanguageBatch,
        states: Tensor,
        adjust_scores: ScoreAdjuster = lambda _, scores: scores,
    ) -> list[Prediction]:
        """Generate each prompt's reply from the encoder's states, and decode it into text."""
        replies = generate(model.language, batch.text, states, self.settings.eval, adjust_scores)
        texts = self.tokenizer.batch_decode(replies, skip_special_tokens=True)
        return [Prediction(" ".join(text.split())) for text in texts]

    def is_at_first_word(self, generated: Tensor) -> bool:
        """Whether the beams (beams, length) hold only the start token and any special prefix."""
        return generated.shape[1] == 1 + len(self.prompts.prefix)

    @abstractmethod
    def resolve(self, model: ReplyModel[BridgeT], batch: LanguageBatch) -> Resolved | None:
        """Return the output of the bridge's co-reference resolvers, or None for a blind model."""

    def explain(
        self,
        model: ReplyModel[BridgeT],
        answered: AnsweredQuestion[Dialogue, LanguageBatch],
        path: Path,
    ) -> None:
        """Draw the answer, the chosen turn of history, the attention to it, and the graph."""
        from vqa.tasks.scga import figure  # Importing matplotlib is slow.

        (prompt,) = answered.batch.prompts
        resolved = self.resolve(model, answered.batch)
        chosen_turn = int(resolved.turn[0]) if resolved else len(prompt.history) - 1
        answer_words = answered.answer.text.split()
        explanation = figure.Explanation(
            question=dialogues.last_question(answered.record),
            answer_words=answer_words,
            is_copied=[False] * len(answer_words),  # A language model has no pointer.
            history=prompt.history,
            chosen_turn=chosen_turn,
            question_words=self._decode_tokens(prompt, QUESTION),
            turn_words=self._decode_tokens(prompt, chosen_turn),
            attention=_attention_to_turn(resolved, prompt, chosen_turn),
        )
        graph = graphs.graph_to_draw(answered.features, answered.batch.videos, self.view)
        figure.draw_scga(path, explanation, answered.frames, graph)

    def _decode_tokens(self, prompt: Prompt, turn: int) -> list[str]:
        """Return the text of each token in one turn of the prompt's history, or in its QUESTION."""
        ids = [prompt.ids[position] for position in prompt.positions_of(turn)]
        return [self.tokenizer.decode([token]) for token in ids]


def _attention_to_turn(resolved: Resolved | None, prompt: Prompt, turn: int) -> np.ndarray | None:
    """Return the attention from the question's tokens to a turn's tokens, averaged over heads.

    It is None if the model has no textual resolver, or if the turn is empty.
    """
    turn_positions = prompt.positions_of(turn)
    if resolved is None or resolved.text_attention is None or not turn_positions:
        return None
    attention = resolved.text_attention[0].mean(0).cpu().numpy()
    return attention[np.ix_(prompt.positions_of(QUESTION), turn_positions)]

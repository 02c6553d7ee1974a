"""What both versions of SCGA's `best` share: a pretrained language model writes the replies.

Its decoder learns. Its encoder learns only if there is much text, and is otherwise frozen, so that
each prompt is encoded once. Each subclass adds a bridge, which is the module that reads the video.
"""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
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
from vqa.model.scga.resolvers import Resolved
from vqa.pretrained import hub
from vqa.stores.features.tables import Table
from vqa.stores.runs.folders import RunFolder
from vqa.tasks.base import Answer, AnsweredQuestion, Explains, ScoresReplies, TaskContext
from vqa.tasks.feature_view import Shape
from vqa.tasks.frozen import FrozenTexts, TextNetwork
from vqa.tasks.scga import dialogues, graphs, speech
from vqa.tasks.scga.generated import GeneratedReplies, decode_replies
from vqa.tasks.scga.language import IGNORED, LanguageBatch, ScoreAdjuster, Search, adapt, generate
from vqa.tasks.scga.language_vocabulary import LanguageVocabulary, ParentVocabulary
from vqa.tasks.scga.lengths import reply_limit
from vqa.tasks.scga.mentions import WordEmbedder
from vqa.tasks.scga.prompt_checks import PromptChecks
from vqa.tasks.scga.prompts import Prompt, pad_prompts
from vqa.tasks.scga.replies import Reply
from vqa.tasks.settings import Settings
from vqa.tasks.text_tower import TextTower
from vqa.tasks.trainable import ParameterRule, TrainableTask
from vqa.tasks.video_reader import VideoReader

BridgeT = TypeVar("BridgeT", bound=nn.Module)

VIDEO_UNUSED_NOTE = "the video did not help on validation, so answers are given without it"
ONLY_SPEECH_USED_NOTE = "the features did not help on validation, so only the speech is used"


class ReplyModel(nn.Module, Generic[BridgeT]):
    """A language model, and the bridge that reads the video's graph, if there is one."""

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
        """Load the tokenizer, and set up the prompts, the beam search and any frozen encoders."""
        super().__init__(context, vocabulary)
        config = self.settings.model
        info = vocabulary.language_model
        self._pinned_model = info.pinned(moved_to=context.text_model)
        self.tokenizer = self._pinned_model.load_tokenizer()
        self.prompts = vocabulary.prompt_builder(self.tokenizer, self.settings)
        self._checks: PromptChecks | None = None
        if not vocabulary.cuts_texts:  # An old run cuts long texts, where a new one refuses them.
            language_config = self._pinned_model.load_config()
            self._checks = PromptChecks(self.prompts, language_config, config.max_tokens)
        cut_length = config.max_tokens if vocabulary.cuts_texts else None
        # Two runs' reply losses are comparable only if this digest is the same.
        self.reply_tokens = json_digest([sorted(self.tokenizer.get_vocab().items()), cut_length])
        options = self.settings.eval
        self._search = Search(
            beam=options.beam,
            max_length=reply_limit(options, vocabulary, config.max_tokens),
            length_penalty=options.length_penalty,
            stops_early=vocabulary.cuts_texts,
        )
        self._parent_vocabulary = cache(ParentVocabulary.read)
        self._reads_speech = self.view is not None and self.view.speech_set is not None
        self._checked_splits: Mapping[str, Table] = {}
        self._checked_speech: dict[str, list[str]] = {}  # each clip's lines, from `check_videos`

        self._frozen_encoder: FrozenTexts | None = None
        if not vocabulary.own_encoder:  # The encoder is not tuned, so its outputs can be cached.
            self._frozen_encoder = FrozenTexts(
                name=config.language_model,
                cache_key=f"encoder {info.sha256}",
                load_network=self._load_encoder,
                device=context.device,
            )
        self._word_embedder: WordEmbedder | None = None
        tower = TextTower.for_view(self.view, context.device, vocabulary.as_pretrained)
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
        info = self.vocabulary.language_model
        name = self.settings.model.language_model
        if hub.is_local_path(info.source):
            name = Path(info.source).name
        protocol: dict[str, str | bool] = {
            "captions": self.vocabulary.captions,
            "initial_weights": f"{name}, its encoder frozen" if self._frozen_encoder else name,
            **graphs.protocol(self.view),
        }
        if info.tokenizer_sha256:  # An old run recorded none.
            protocol["pretrained"] = self._pinned_model.description()
        return protocol

    def check_splits(self, splits: Mapping[str, Table]) -> list[str]:
        """Raise if the language model cannot read some text whole. There are never warnings."""
        if self._checks:
            self._checks.check_splits(splits)
        self._checked_splits = splits
        return []

    def check_videos(self, clips: Sequence[str], videos: VideoReader) -> None:
        """Raise if the speech cannot be tokenized, or makes a prompt of the splits too long."""
        if not (self._reads_speech and self._checks):
            return
        self._checked_speech = speech.read_all_speech(clips, videos)
        transcripts = [" ".join(lines) for lines in self._checked_speech.values() if lines]
        self._checks.require_readable(transcripts, "the videos' speech")
        all_dialogues = self._with_checked_speech(dialogues.of_all_splits(self._checked_splits))
        self._checks.require_within_limit(all_dialogues, with_speech=True)

    def _with_checked_speech(self, records: Iterable[Dialogue]) -> Iterator[Dialogue]:
        for dialogue in records:
            yield speech.with_speech(dialogue, self._checked_speech.get(dialogue.clip, []))

    def video_unused_note(self) -> str:
        """The note for a run whose bridge was turned off by validation."""
        return ONLY_SPEECH_USED_NOTE if self._reads_speech else VIDEO_UNUSED_NOTE

    def precompute(self, table: Table, *, predicting: bool = False) -> None:
        """Run the frozen encoder over the table's prompts, and the text tower over their words."""
        if not (self._frozen_encoder or self._word_embedder):
            return
        prompt_ids = {
            prompt.ids
            for dialogue in self._with_checked_speech(
                dialogues.with_progress(table, "Building prompts")
            )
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
        """Load the pretrained language model, and add a new bridge if the run reads a graph."""
        config = self.settings.model
        language = self._pinned_model.load_model("AutoModelForSeq2SeqLM")
        adapt(language, config, encoder_is_cached=self._frozen_encoder is not None)
        if node_shape := graphs.node_shape(self.view):
            return ReplyModel(language, self.build_bridge(language.config.d_model, node_shape))
        if not config.language_rate:
            raise VqaError(
                "A run that is blind or reads only speech has nothing to learn with "
                "language_rate=0. Set language_rate above 0."
            )
        return ReplyModel(language, bridge=None)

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
        records = [
            speech.with_speech(dialogue, speech.spoken_lines(dialogue.clip, videos))
            for dialogue in records
        ]
        # A question from `vqa ask` is in no split, so it has not been checked. A control's swapped
        # speech may take a checked prompt past the limit, which must not end the evaluation.
        if self._checks and not self._checked_speech:
            self._checks.require_within_limit(records, with_speech=self._reads_speech)
        prompts = [
            prompt
            for dialogue in records
            for prompt in self.prompts.build(dialogue, predicting=predicting)
        ]
        if not predicting:  # Neighbouring rows are decoded together, so this saves padding.
            prompts.sort(key=lambda prompt: len(self.prompts.target(prompt.answer)))
        targets = [torch.tensor(self.prompts.target(prompt.answer)) for prompt in prompts]
        dialogue_by_clip = {dialogue.clip: dialogue for dialogue in records}
        dialogue_of_prompt = [dialogue_by_clip[prompt.clip] for prompt in prompts]
        mentions = None  # embeddings of the prompts' words, to look for them in the video
        if self._word_embedder:
            mentions = self._word_embedder.batch([prompt.ids for prompt in prompts])
        return LanguageBatch(
            text=pad_prompts(prompts, mentions),
            states=self._frozen_states(prompts),
            videos=graphs.batch(dialogue_of_prompt, videos, self.settings.model),
            targets=pad_sequence(targets, batch_first=True, padding_value=IGNORED),
            target_lengths=[len(target) for target in targets],
            prompts=prompts,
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
        """Return each true reply's summed cross-entropy in nats, with its number of tokens."""
        losses = self.summed_reply_losses(model, batch).tolist()
        pairs = zip(losses, batch.target_lengths, strict=True)
        return [ReplyLoss(nats, token_count) for nats, token_count in pairs]

    @abstractmethod
    def predict_part(self, model: ReplyModel[BridgeT], batch: LanguageBatch) -> list[Reply]:
        """Generate the replies for one of a batch's `parts`."""

    @torch.no_grad()
    def predict(self, model: ReplyModel[BridgeT], batch: LanguageBatch) -> list[Prediction]:
        return [
            reply.prediction() for part in batch.parts() for reply in self.predict_part(model, part)
        ]

    def answer(self, model: ReplyModel[BridgeT], batch: LanguageBatch, record: Dialogue) -> Answer:
        """Reply to one dialogue for `vqa ask`. Raise if the tokenizer cannot read its question."""
        if self._checks:
            self._checks.require_readable([dialogues.last_question(record)], "the questions")
            (prompt,) = batch.prompts
            if self._reads_speech:
                self._checks.require_readable([" ".join(prompt.history)], "the speech")
        (reply,) = self.predict_part(model, batch)
        return reply.answer()

    def generate_replies(
        self,
        model: ReplyModel[BridgeT],
        batch: LanguageBatch,
        states: Tensor,
        adjust_scores: ScoreAdjuster = lambda _, scores: scores,
    ) -> GeneratedReplies:
        """Generate each prompt's reply from the encoder's states, and decode it into text."""
        replies = generate(model.language, batch.text, states, self._search, adjust_scores)
        return decode_replies(replies, batch, self.tokenizer, self._search.max_length)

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
        from vqa.tasks.scga import figure, prompt_explanation  # Importing matplotlib is slow.

        (prompt,) = answered.batch.prompts
        explanation = prompt_explanation.explain_reply(
            dialogues.last_question(answered.record),
            answered.answer.text,
            prompt,
            self.resolve(model, answered.batch),
            self.tokenizer,
        )
        graph = graphs.graph_to_draw(answered.features, answered.batch.videos, self.view)
        figure.draw_scga(path, explanation, answered.answer, answered.frames, graph)

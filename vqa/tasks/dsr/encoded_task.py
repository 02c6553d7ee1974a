"""What both versions of DSR's `best` share: they read text through frozen encoders."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from tokenizers import Tokenizer
from torch import Tensor
from torch.nn import functional

from vqa.common.errors import VqaError
from vqa.model.dsr import answers, released_layers
from vqa.model.dsr.chunks import InputT
from vqa.stores.features.kinds import Grids, Objects
from vqa.stores.features.tables import Table
from vqa.stores.runs.folders import RunFolder
from vqa.tasks.base import TaskContext
from vqa.tasks.batching import pooled_vectors
from vqa.tasks.dsr.answers import require_few_options
from vqa.tasks.dsr.batches import TextSequence
from vqa.tasks.dsr.bert_files import name_without_folder
from vqa.tasks.dsr.encoders import AnswerEmbedder, FrozenQuestionEncoder
from vqa.tasks.dsr.task import BaseDsrTask, DsrModelT
from vqa.tasks.dsr.vocabulary import AnyDsrVocabulary, options_in
from vqa.tasks.text_tower import TextTower


def fit_similarity_centre(
    similarity: answers.FrameSimilarity | released_layers.ReleasedFrameSimilarity, pooled: Tensor
) -> None:
    """Set the centre that is subtracted from frames to the mean direction of `pooled` (n, D)."""
    similarity.centre.copy_(functional.normalize(pooled, dim=-1).mean(0))


class EncodedTextTask(BaseDsrTask[DsrModelT, InputT]):
    """A DSR task that may have a question encoder, a text tower and embeddings of its answers."""

    def __init__(
        self, context: TaskContext, vocabulary: AnyDsrVocabulary, tokenizer: Tokenizer
    ) -> None:
        """Set up the frozen text encoders that the run uses. Each of the others is None."""
        super().__init__(context, vocabulary, tokenizer)
        self.answers.set_extra(self.settings.eval.answers)
        self.question_encoder: FrozenQuestionEncoder | None = None
        self.text_tower: TextTower | None = None
        self.answer_embedder: AnswerEmbedder | None = None
        if vocabulary.encoder:
            self.question_encoder = FrozenQuestionEncoder(
                info=vocabulary.encoder,
                tokenizer=tokenizer,
                rules=vocabulary.text_rules,
                context=context,
            )
        if self.config.answer_embeddings:
            is_new_run = vocabulary.text_rules is not None  # Earlier releases recorded no rules.
            self.text_tower = TextTower.for_view(
                self.view, context.device, as_pretrained=is_new_run
            )
            encoders = [encoder for encoder in (self.question_encoder, self.text_tower) if encoder]
            self.answer_embedder = AnswerEmbedder(encoders) if encoders else None

    @property
    def widths(self) -> answers.Widths:
        """The widths of the question states, pooled frames and text tower. An absent one is 0."""
        pooled_width = 0
        if self.view and self.view.pooled:
            _, pooled_width = self.view.pooled
        return answers.Widths(
            states=self.vocabulary.encoder.width if self.vocabulary.encoder else 0,
            pooled=pooled_width,
            aligned=pooled_width if self.text_tower else 0,
        )

    def protocol(self) -> dict[str, str | bool]:
        """Return entries for the report that name the run's frozen pretrained networks, if any."""
        protocol = super().protocol()
        networks = []
        if self.question_encoder:
            networks.append(name_without_folder(self.config.question_encoder))
            if self.vocabulary.text_rules:  # Runs of earlier releases lack this entry.
                protocol["pretrained"] = self.question_encoder.description()
        if self.text_tower:
            networks.append("the backbone's text tower")
        if networks:
            protocol["initial_weights"] = f"{' and '.join(networks)}, frozen"
        return protocol

    def check_splits(self, splits: Mapping[str, Table]) -> list[str]:
        """Raise if the model cannot take the splits or score `eval.answers`. Return warnings."""
        warnings = super().check_splits(splits)
        if self.answers.extra and not (self.answer_embedder and self.answers.trained):
            raise VqaError("eval.answers needs a run on open questions with answer_embeddings.")
        kinds = set(self.view.sets.values()) if self.view else set()
        has_pictures = bool(kinds - {"sound", "speech"})
        if has_pictures and self.settings.model.answer_embeddings and not self.text_tower:
            warnings.append(
                "these features have no text tower, so frames are not compared with the answers' "
                "texts (features from SigLIP or CLIP have one)"
            )
        return warnings

    def check_options(self, options: Sequence[str]) -> None:
        """Accept any options if answers are scored by their text, even for an open-question run."""
        if self.answer_embedder and options:
            require_few_options(options)
        else:
            super().check_options(options)

    def precompute(self, table: Table, *, predicting: bool = False) -> None:
        """Run the frozen encoders over the table's options and questions, and any extra answers."""
        if self.answer_embedder:
            self.answer_embedder.precompute({*options_in(table), *self.answers.extra})
        if self.question_encoder:
            self.question_encoder.precompute(table.columns["question"].values_in_use())

    def fit_answer_scorer(
        self, scorer: answers.AnswerScorer | released_layers.ReleasedAnswerScorer, train: Table
    ) -> None:
        """Centre the scorer on the mean embedding of the training answers or options.

        The scorer also keeps the embeddings of open answers, so predicting need not encode them.
        """
        if self.answer_embedder is None:
            return
        texts = self.answers.trained or sorted(set(options_in(train)))
        embeddings = self.answer_embedder.embed_once(texts)
        scorer.centre.copy_(embeddings.mean(0))
        if self.answers.trained:
            scorer.texts.copy_(embeddings)

    def question_states(self, sequences: Sequence[TextSequence]) -> Tensor | None:
        """Return the question encoder's states (N, L, E), or None if the run has no encoder."""
        return self.question_encoder.padded_states(sequences) if self.question_encoder else None

    def pooled_frames(self, features: Mapping[str, Grids | Objects]) -> Tensor | None:
        """Return the clips' pooled vectors (V, T, D), or None if there are none."""
        if not features or not self.widths.pooled:
            return None
        return torch.from_numpy(np.stack([pooled_vectors(video) for video in features.values()]))

    def has_same_encoder_as(self, parent: RunFolder) -> bool:
        """Whether both runs have question encoders with equal weights, or neither run has one."""
        encoder = self.vocabulary.encoder
        parent_encoder = self._parent_vocabulary(parent).encoder
        if encoder is None or parent_encoder is None:
            return encoder is None and parent_encoder is None
        return encoder.sha256 == parent_encoder.sha256

"""What an SCGA run records about its pretrained language model."""

from typing import Any

from pydantic import BaseModel

from vqa.model.scga.config import ScgaConfig
from vqa.pretrained import hub
from vqa.stores.features.tables import Table
from vqa.stores.runs.folders import RunFolder
from vqa.tasks.frozen import PinnedModel
from vqa.tasks.scga.cut_prompts import CuttingPromptBuilder
from vqa.tasks.scga.dialogues import longest_answer, uses_captions
from vqa.tasks.scga.lengths import DialogueVocabulary
from vqa.tasks.scga.prompts import PromptBuilder
from vqa.tasks.scga.spec import LANGUAGE_OPTION
from vqa.tasks.settings import Settings
from vqa.tasks.vocabulary import Vocabulary

MOVED_MODEL_OPTION = "--text-model FOLDER"


class LanguageModelInfo(BaseModel):
    source: str  # NAME@COMMIT or a folder; an old run has a name without its commit
    sha256: str  # of its pretrained weights
    tokenizer_sha256: str | None = None  # An old run has none.

    def pinned(self, moved_to: str | None) -> PinnedModel:
        """Return the model from its recorded source, or from where `--text-model` says it is."""
        source = hub.absolute_if_local(moved_to) if moved_to else self.source
        return PinnedModel(
            source, self.sha256, option=MOVED_MODEL_OPTION, tokenizer_sha256=self.tokenizer_sha256
        )


class LanguageVocabulary(DialogueVocabulary):
    language_model: LanguageModelInfo
    captions: bool  # whether the model reads captions
    own_encoder: bool  # whether the run tunes and keeps the encoder, which is otherwise frozen
    as_pretrained: bool = False  # how the text tower reads words; false only for old runs

    def prompt_builder(self, tokenizer: Any, settings: Settings[ScgaConfig]) -> PromptBuilder:
        """Return the builder of the prompts that this run is trained on."""
        if self.cuts_texts:
            max_tokens = settings.model.max_tokens
            return CuttingPromptBuilder(tokenizer, max_tokens, captions=self.captions)
        max_turns = settings.data.max_history
        return PromptBuilder(tokenizer, captions=self.captions, max_subtitle_turns=max_turns)


class ParentVocabulary(Vocabulary):
    """What a new run reads of its parent, which may be an SCGA without a language model."""

    language_model: LanguageModelInfo | None = None
    own_encoder: bool = False

    def has_language_model(self, model: LanguageModelInfo) -> bool:
        """Whether the parent started from the same pretrained weights as `model`."""
        return self.language_model is not None and self.language_model.sha256 == model.sha256


def pin_language_model(
    settings: Settings[ScgaConfig], train: Table, turn_count: int, parent: RunFolder | None
) -> tuple[LanguageVocabulary, Any]:
    """Return what a new run records about its language model, and that model's tokenizer.

    The encoder is tuned if `turn_count` reaches `tune_encoder_from`. It is also kept if the parent
    tuned it, because the parent's decoder was trained on that encoder's states.
    """
    config = settings.model
    model = PinnedModel.pin(hub.absolute_if_local(config.language_model), LANGUAGE_OPTION)
    tunes_encoder = 0 < config.tune_encoder_from <= turn_count and config.language_rate > 0
    parent_tuned_encoder = parent is not None and ParentVocabulary.read(parent).own_encoder
    tokenizer = model.load_tokenizer()
    prompts = PromptBuilder(tokenizer, captions=False)
    vocabulary = LanguageVocabulary(
        language_model=LanguageModelInfo(
            source=model.source, sha256=model.sha256, tokenizer_sha256=model.tokenizer_sha256
        ),
        captions=uses_captions(settings, train),
        own_encoder=tunes_encoder or parent_tuned_encoder,
        as_pretrained=True,
        cuts_texts=False,
        longest_answer=longest_answer(train, lambda answer: len(prompts.target(answer))),
    )
    return vocabulary, tokenizer

"""How a new DSR run gets its tokenizer, its vocabulary and its initial weights."""

from typing import Any

from tokenizers import Tokenizer

from vqa.common.errors import VqaError
from vqa.model.dsr.bert import count_positions, load_bert
from vqa.model.dsr.config import MAX_POSITIONS, DsrConfig
from vqa.model.dsr.model import Dsr
from vqa.stores.features.tables import Table
from vqa.stores.runs.folders import RunFolder
from vqa.tasks import scripts
from vqa.tasks.base import TaskContext
from vqa.tasks.batching import sample_feature_vectors
from vqa.tasks.dsr.bert_files import pin_bert, read_bert_weights
from vqa.tasks.dsr.encoders import pin_question_encoder
from vqa.tasks.dsr.text_checks import TextChecks
from vqa.tasks.dsr.vocabulary import (
    BertInfo,
    DsrVocabulary,
    TextRules,
    collect_answers,
    questions_and_options,
)
from vqa.tasks.dsr.wordpieces import MAX_TOKENS, pieces_in
from vqa.tasks.settings import Settings
from vqa.tasks.video_reader import VideoReader


def fit_shared_fields(
    context: TaskContext, train: Table, parent: RunFolder | None
) -> tuple[dict[str, Any], Tokenizer]:
    """Return the fields of a new run's vocabulary, other than its word pieces, and its tokenizer.

    They are the training answers, the pinned question encoder or BERT, and the rules for reading
    text. `parent` is the run whose weights this one starts from, if any.
    """
    settings = context.settings
    fields = collect_answers(train).model_dump(exclude_unset=True)
    token_limit = MAX_TOKENS
    positions = None  # the number of position embeddings; None means `model.max_tokens`
    if encoder_name := settings.model.question_encoder:
        fields["encoder"], tokenizer, token_limit = pin_question_encoder(encoder_name, parent)
    else:
        fields["bert"], tokenizer = pin_bert(settings.train, parent)
    if settings.train.pretrained:
        token_limit = _count_bert_positions(fields["bert"])
        checks = TextChecks(tokenizer, settings.model)
        has_longer_texts = len(checks.lengths_over(settings.model.max_tokens, train)) > 0
        if has_longer_texts:  # Keep all of BERT's positions, rather than combine its first few.
            positions = token_limit
    if parent:  # Keep the parent's number of positions, so that its embeddings carry over.
        parent_rules = DsrVocabulary.read(parent).text_rules
        positions = parent_rules.positions if parent_rules else None
    fields["text_rules"] = TextRules(
        token_limit=token_limit,
        positions=positions,
        ignores_parses=_has_unsuitable_parser(context, train),
    )
    return fields, tokenizer


def _count_bert_positions(bert: BertInfo) -> int:
    """Count BERT's position embeddings, up to the most that DSR can use."""
    try:
        return min(count_positions(read_bert_weights(bert)), MAX_POSITIONS)
    except ValueError as error:
        raise _misfit(bert, error) from None


def _has_unsuitable_parser(context: TaskContext, train: Table) -> bool:
    """Whether an English parser was used on training questions that do not look English."""
    if context.parser is None:
        return False
    questions = scripts.sample_evenly(train.columns["question"].values_in_use())
    return not scripts.parser_suits(questions, context.parser_name)


def fit_fusion_vocabulary(
    context: TaskContext, train: Table, parent: RunFolder | None
) -> tuple[DsrVocabulary, Tokenizer]:
    """Return the vocabulary of a new run of the fusion architecture, and its tokenizer.

    A model with pretrained weights keeps all pieces. One from scratch keeps those of its training.
    """
    settings = context.settings
    fields, tokenizer = fit_shared_fields(context, train, parent)
    if settings.model.question_encoder:
        keeps_all_pieces = True
    elif parent:
        keeps_all_pieces = DsrVocabulary.read(parent).pieces is None
    else:
        keeps_all_pieces = settings.train.pretrained
    pieces = None if keeps_all_pieces else pieces_in(tokenizer, questions_and_options(train))
    return DsrVocabulary(**fields, pieces=pieces).extending(parent), tokenizer


def initialise_fusion_model(
    model: Dsr,
    settings: Settings[DsrConfig],
    bert: BertInfo | None,
    train: Table,
    videos: VideoReader | None,
) -> None:
    """Fit the feature statistics and load BERT's weights, each if the settings ask for it."""
    if videos and model.visual is not None and settings.model.standardise:
        feature_input = model.visual.encoder.input  # the layer that standardises the features
        feature_input.fit(sample_feature_vectors(train, videos))
    if bert and settings.train.pretrained:
        _load_bert_weights(model, bert)


def _load_bert_weights(model: Dsr, bert: BertInfo) -> None:
    """Copy BERT's weights into the model, or raise if the model's layers differ from BERT's."""
    try:
        if model.config.pre_norm:
            raise ValueError("BERT is post-norm, and model.pre_norm is true")
        load_bert(model, read_bert_weights(bert))
    except ValueError as error:
        raise _misfit(bert, error) from None


def _misfit(bert: BertInfo, error: ValueError) -> VqaError:
    """Make the error for a BERT whose weights do not fit the model's layers."""
    return VqaError(
        f"{bert.source} does not fit these sizes: {error}. Keep BERT's sizes, or start from "
        "scratch with --set train.pretrained=false."
    )

"""How a new DSR run gets its tokenizer, its vocabulary and its initial weights."""

from safetensors import SafetensorError
from safetensors.torch import load_file
from tokenizers import Tokenizer

from vqa.common.console import working
from vqa.common.errors import VqaError
from vqa.common.process import is_first_process
from vqa.model.dsr.bert import load_bert
from vqa.model.dsr.config import DsrConfig
from vqa.model.dsr.model import Dsr
from vqa.pretrained.hub import pretrained_file
from vqa.stores.features.tables import Table
from vqa.stores.runs.folders import RunFolder
from vqa.tasks.base import VideoReader
from vqa.tasks.batching import sample_feature_vectors
from vqa.tasks.dsr.spec import BERT_OPTION
from vqa.tasks.dsr.vocabulary import DsrVocabulary, collect_answers, questions_and_options
from vqa.tasks.dsr.wordpieces import load_tokenizer, pieces_in
from vqa.tasks.settings import Settings


def load_bert_tokenizer(bert: str, parent: RunFolder | None) -> Tokenizer:
    """Load the tokenizer of the BERT named `bert`. Raise if a parent run has a different one."""
    if parent and parent.manifest().settings["train"]["bert"] == bert:
        return load_tokenizer(parent.checked(parent.tokenizer_file))
    tokenizer = load_tokenizer(pretrained_file(bert, "tokenizer.json", BERT_OPTION))
    if parent and tokenizer.get_vocab() != load_tokenizer(parent.tokenizer_file).get_vocab():
        raise VqaError(
            f"{parent.path} was trained with another tokenizer. Use that run's train.bert, or "
            "leave --init out."
        )
    return tokenizer


def fit_fusion_vocabulary(
    settings: Settings[DsrConfig], tokenizer: Tokenizer, train: Table, parent: RunFolder | None
) -> DsrVocabulary:
    """Collect the training answers, and choose the word pieces that get an embedding.

    A model that has BERT's weights keeps all pieces. One from scratch keeps those of its training.
    """
    if parent:
        keeps_all_pieces = DsrVocabulary.read(parent).pieces is None
    else:
        keeps_all_pieces = settings.train.pretrained
    pieces = None if keeps_all_pieces else pieces_in(tokenizer, questions_and_options(train))
    answer_fields = collect_answers(train).model_dump(exclude_unset=True)
    return DsrVocabulary(**answer_fields, pieces=pieces).extending(parent)


def initialise_fusion_model(
    model: Dsr, settings: Settings[DsrConfig], train: Table, videos: VideoReader | None
) -> None:
    """Fit the feature statistics and load BERT's weights, each if the settings ask for it."""
    if videos and model.visual is not None and settings.model.standardise:
        model.visual.encoder.input.fit(sample_feature_vectors(train, videos))
    if settings.train.pretrained:
        _load_bert_weights(model, settings)


def _load_bert_weights(model: Dsr, settings: Settings[DsrConfig]) -> None:
    """Copy BERT's weights into the model, or raise if the model's layers differ from BERT's."""
    bert = settings.train.bert
    path = pretrained_file(bert, "model.safetensors", BERT_OPTION)
    try:
        if settings.model.pre_norm:
            raise ValueError("BERT is post-norm, and model.pre_norm is true")
        with working(f"Loading {bert}", quiet=not is_first_process()):
            load_bert(model, load_file(path))
    except (ValueError, SafetensorError) as error:
        raise VqaError(
            f"{bert} does not fit these sizes: {error}. Keep BERT's sizes, or start from scratch "
            "with --set train.pretrained=false."
        ) from None

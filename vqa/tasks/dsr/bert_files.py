"""Finding the tokenizer and the weights of the BERT that `train.bert` names, and pinning them."""

import pickle
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from tokenizers import Tokenizer
from torch import Tensor

from vqa.common.console import working
from vqa.common.errors import VqaError
from vqa.common.files import sha256
from vqa.common.process import is_first_process
from vqa.pretrained import hub
from vqa.stores.runs.folders import RunFolder
from vqa.tasks.dsr.spec import BERT_OPTION
from vqa.tasks.dsr.vocabulary import BertInfo, DsrVocabulary
from vqa.tasks.dsr.wordpieces import load_tokenizer
from vqa.tasks.settings import TrainSettings


def pin_bert(settings: TrainSettings, parent: RunFolder | None) -> tuple[BertInfo, Tokenizer]:
    """Return the source and file hashes of a new run's BERT, and its tokenizer.

    If the run starts from a `parent` run that named the same BERT, the parent's copy is used.
    """
    if parent and parent.manifest().settings["train"]["bert"] == settings.bert:
        tokenizer_file = parent.checked(parent.tokenizer_file)  # This verifies its checksum.
        tokenizer = load_tokenizer(tokenizer_file)
        info = DsrVocabulary.read(parent).bert
        if info is None:  # The parent is from an earlier release.
            info = BertInfo(source=settings.bert, tokenizer_sha256=sha256(tokenizer_file))
    else:
        info, tokenizer = _pin_tokenizer(settings.bert)
        if parent:
            _require_parents_tokenizer(tokenizer, parent)
    weights_sha256 = None
    if settings.pretrained:
        with working(f"Checking the weights of {settings.bert}", quiet=not is_first_process()):
            weights_sha256 = sha256(_weights_file(info.source))
    return info.model_copy(update={"weights_sha256": weights_sha256}), tokenizer


def _pin_tokenizer(bert: str) -> tuple[BertInfo, Tokenizer]:
    """Load a tokenizer, and record its hash and, if it is from the hub, its commit."""
    path = hub.pretrained_file(bert, "tokenizer.json", BERT_OPTION)
    if hub.is_local_path(bert):
        source = hub.absolute_if_local(bert)
    else:
        repository, _, _ = bert.partition("@")
        source = f"{repository}@{path.parent.name}"  # The hub's cache has a folder for each commit.
    return BertInfo(source=source, tokenizer_sha256=sha256(path)), load_tokenizer(path)


def _require_parents_tokenizer(tokenizer: Tokenizer, parent: RunFolder) -> None:
    """Raise unless the tokenizer has the same vocabulary as that of the run named by `--init`."""
    if tokenizer.get_vocab() != load_tokenizer(parent.tokenizer_file).get_vocab():
        raise VqaError(
            f"{parent.path} was trained with another tokenizer. Use that run's train.bert, or "
            "leave --init out."
        )


def _weights_file(source: str) -> Path:
    return hub.pretrained_file(source, "model.safetensors", BERT_OPTION)


def read_bert_weights(info: BertInfo) -> dict[str, Tensor]:
    """Read the pinned BERT's tensors. Of a pickle, nothing but tensors is loaded."""
    path = _weights_file(info.source)
    try:
        with working(f"Loading {info.source}", quiet=not is_first_process()):
            if path.suffix == ".bin":
                return torch.load(path, map_location="cpu", weights_only=True)
            return load_file(path)
    except (SafetensorError, pickle.UnpicklingError, RuntimeError, EOFError) as error:
        raise VqaError(
            f"{path} does not hold BERT's weights ({hub.summarise_error(error, 200)}). Give a "
            f"complete model with {BERT_OPTION}, or use --set train.pretrained=false."
        ) from None


def describe_bert(info: BertInfo) -> str:
    """Name the model, its revision and the hashes of the files that a run took from it."""
    hashes = f"tokenizer {info.tokenizer_sha256[:8]}"
    if info.weights_sha256:
        hashes = f"weights {info.weights_sha256[:8]}, {hashes}"
    return f"{name_without_folder(info.source)} ({hashes})"


def name_without_folder(source: str) -> str:
    """Return a hub name as it is, and of a local path only the last part."""
    return Path(source).name if hub.is_local_path(source) else source

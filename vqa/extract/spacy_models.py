"""Finding a spaCy model on this machine or on the Hugging Face hub, and loading it."""

import importlib.util
import zipfile
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import quote

from vqa.common.console import working
from vqa.common.errors import VqaError
from vqa.common.files import temporary_path_in
from vqa.pretrained.downloads import download_file
from vqa.pretrained.hub import cache_folder
from vqa.pretrained.snapshots import HubName

if TYPE_CHECKING:
    from spacy.language import Language

_UNUSED_COMPONENTS = ["tagger", "attribute_ruler", "lemmatizer", "ner", "senter"]


class ParserUnavailable(VqaError):
    """A spaCy model is not on this machine, and could not be downloaded."""


def find_model(name: str) -> Path:
    """Return the folder of a spaCy model: a local folder, an installed package, or a download."""
    if Path(name).is_dir():
        return Path(name).absolute()
    package = importlib.util.find_spec(name) if name.isidentifier() else None
    if package and package.origin:
        return Path(package.origin).parent
    try:
        return _find_cached_model(name) or _download_model(name)
    except Exception as error:
        raise ParserUnavailable(
            f"spaCy's model {name} is not installed and could not be downloaded. Run `python -m "
            f"spacy download {name}`, or give --parser FOLDER, or --parser none to train DSR "
            "without its dependency head."
        ) from error


def _find_cached_model(name: str) -> Path | None:
    """Return the model's folder in the hub's cache or in vqa's, if either has it."""
    from huggingface_hub import try_to_load_from_cache

    repository, revision = HubName.parse(f"spacy/{name}")
    parser_weights = try_to_load_from_cache(repository, "parser/model", revision=revision)
    if isinstance(parser_weights, str):
        return Path(parser_weights).parents[1]  # The file is FOLDER/parser/model.
    folder = _unpacked_folder(name)
    return folder if folder.is_dir() else None


def _unpacked_folder(name: str) -> Path:
    return cache_folder() / "spacy" / quote(name, safe="@")  # A revision may hold slashes.


def _download_model(name: str) -> Path:
    """Download the model's wheel from the hub, unpack it into vqa's cache, and return the folder.

    The wheel is one file of a known name, so this needs no listing, which some mirrors lack. Its
    code is never run: only the model's data is loaded.
    """
    package = name.partition("@")[0]  # The name may end in @REVISION.
    with working(f"Downloading spaCy's model {name}"):
        wheel = download_file(HubName.parse(f"spacy/{name}"), f"{package}-any-py3-none-any.whl")
    folder = _unpacked_folder(name)
    with temporary_path_in(folder.parent) as scratch, zipfile.ZipFile(wheel) as archive:
        archive.extractall(scratch)
        try:
            (scratch / package).rename(folder)
        except OSError:
            if not folder.is_dir():  # If it is, another job has unpacked the model first.
                raise
    return folder


@lru_cache(maxsize=1)
def load_pipeline(folder: Path) -> "Language":
    """Load a spaCy model with only the components that dependency parsing needs."""
    import spacy

    # A package keeps its data one level down.
    data_folder = next((config.parent for config in folder.glob("*/config.cfg")), folder)
    try:
        pipeline = spacy.load(data_folder, exclude=_UNUSED_COMPONENTS)
    except Exception as error:
        raise VqaError(f"spaCy cannot load {folder} ({error}). Check --parser.") from error
    if not pipeline.has_pipe("parser"):
        raise VqaError(f"{folder} has no dependency parser. Give --parser a model that has one.")
    return pipeline

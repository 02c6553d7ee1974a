"""Finding pretrained files by name: in a local folder, the Hugging Face cache, or on the hub.

Throughout, `option` is the flag or setting with which the user chose the model. Error messages
name it.
"""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from vqa.common.console import working
from vqa.common.environment import environment
from vqa.common.errors import VqaError
from vqa.common.files import json_digest, sha256

BERT = "google-bert/bert-base-uncased"


class Preprocessor(NamedTuple):
    """A tokenizer or an image processor, which is saved beside a model's weights."""

    auto_class: str  # the class of `transformers` that loads it
    file_patterns: tuple[str, ...]  # A folder has the preprocessor if any pattern matches.


# The files are looked for because, without them, `transformers` makes an empty tokenizer.
_PREPROCESSORS = {
    "tokenizer": Preprocessor("AutoTokenizer", ("tokenizer*.json", "vocab.*", "*.model")),
    "preprocessor_config.json": Preprocessor("AutoImageProcessor", ("preprocessor_config.json",)),
}


@contextmanager
def silence_transformers() -> Iterator[None]:
    """Hide the warnings and progress bars of `transformers` while the block runs."""
    from transformers.utils import logging

    previous_verbosity = logging.get_verbosity()
    had_progress_bars = logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(previous_verbosity)
        if had_progress_bars:
            logging.enable_progress_bar()


def require_network() -> None:
    """Raise an OSError if HF_HUB_OFFLINE forbids downloads.

    The hub's client reads this variable only when it is imported, so it would miss a later change.
    """
    if os.environ.get("HF_HUB_OFFLINE", "0").lower() in ("1", "true", "yes", "on"):
        raise OSError("HF_HUB_OFFLINE is set")


def summarise_error(error: Exception, max_characters: int) -> str:
    """Return the start of an exception's message, on one line."""
    return " ".join(str(error).split())[:max_characters]


def require_file(path: Path, option: str) -> Path:
    """Return `path` if it is a file with content. Otherwise raise an error that names `option`."""
    if not path.is_file():
        raise VqaError(f"{path} does not exist. Give a complete file with {option}.")
    if path.stat().st_size == 0:
        raise VqaError(f"{path} is empty. Give a complete file with {option}.")
    return path


def _is_local_path(source: str) -> bool:
    """Return whether `source` names something on disk, or at least cannot be a name on the hub."""
    path = Path(source).expanduser()
    return path.exists() or path.is_absolute() or source.startswith(".")


def pretrained_file(source: str, name: str, option: str) -> Path:
    """Return the local path of a model's file called `name`, downloading the file if need be.

    `source` is a hub repository as OWNER/MODEL, a local folder, or the file itself.
    """
    if _is_local_path(source) or source.count("/") != 1:
        path = Path(source).expanduser()
        return require_file(path / name if path.is_dir() else path, option)

    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    # The cache comes first: a compute node may have no network, and would wait for a time-out.
    cached_path = try_to_load_from_cache(source, name)
    if isinstance(cached_path, str):
        return require_file(Path(cached_path), option)
    try:
        require_network()
        with working(f"Downloading {name} of {source}"):
            return Path(hf_hub_download(source, name))
    except Exception as error:
        raise VqaError(
            f"{source} is not a local path, and its {name} could not be downloaded "
            f"({type(error).__name__}). Run `vqa fetch` on a machine with a network and the same "
            f"HF_HOME, or give a local copy with {option}."
        ) from error


def pretrained_folder(source: str, option: str, needs: str = "tokenizer") -> Path:
    """Return the local folder of a `transformers` model, downloading the model if need be.

    The folder must have a config, safetensors weights, and the preprocessor that `needs` names:
    "tokenizer" or "preprocessor_config.json".
    """
    preprocessor = _PREPROCESSORS[needs]
    if _is_local_path(source):
        folder = Path(source).expanduser()
    else:
        folder = _find_in_cache(source, preprocessor) or _download(source, preprocessor, option)
    require_file(folder / "config.json", option)
    if not _weight_files(folder):
        raise VqaError(
            f"{source} has no safetensors weights, and pickles are not loaded. Save the model "
            f"with `save_pretrained`, and give that folder with {option}."
        )
    if not _has_preprocessor(folder, preprocessor):
        raise VqaError(f"{source} has no {needs}. Save it beside the weights, or check {option}.")
    return folder


def _has_preprocessor(folder: Path, preprocessor: Preprocessor) -> bool:
    return any(any(folder.glob(pattern)) for pattern in preprocessor.file_patterns)


def _find_in_cache(model_name: str, preprocessor: Preprocessor) -> Path | None:
    """Return a model's folder in the hub's cache, or None if it is absent or incomplete.

    Another program may have cached only the files that it needed itself.
    """
    from huggingface_hub import try_to_load_from_cache

    try:
        config_path = try_to_load_from_cache(model_name, "config.json")
    except ValueError:  # The name is not valid on the hub. The download will report that.
        return None
    if not isinstance(config_path, str):
        return None
    folder = Path(config_path).parent
    if _weight_files(folder) and _has_preprocessor(folder, preprocessor):
        return folder
    return None


def _download(model_name: str, preprocessor: Preprocessor, option: str) -> Path:
    """Download a model and its preprocessor into the hub's cache, and return their folder."""
    try:
        require_network()
        from huggingface_hub import hf_hub_download

        with working(f"Downloading {model_name}"):
            _fill_cache(model_name, preprocessor)
        return Path(hf_hub_download(model_name, "config.json", local_files_only=True)).parent
    except Exception as error:
        raise VqaError(
            f"{model_name} is not a local folder, and could not be downloaded "
            f"({summarise_error(error, 200)}). Run `vqa fetch` on a machine with a network and "
            f"the same HF_HOME, or give a local copy with {option}."
        ) from error


def _fill_cache(model_name: str, preprocessor: Preprocessor) -> None:
    """Load a model once from the hub, so that exactly the files that it needs are cached.

    `snapshot_download` is not used, because it needs a listing of files that some mirrors lack.
    """
    import transformers

    # Without this variable, a model that has only pickles is sent to an outside service to convert.
    with silence_transformers(), environment({"DISABLE_SAFETENSORS_CONVERSION": "1"}):
        config = transformers.AutoConfig.from_pretrained(model_name, trust_remote_code=False)
        preprocessor_class = getattr(transformers, preprocessor.auto_class)
        preprocessor_class.from_pretrained(model_name, trust_remote_code=False)
        # Only a class that generates text fetches generation_config.json.
        if config.is_encoder_decoder:
            model_class = transformers.AutoModelForSeq2SeqLM
        else:
            model_class = transformers.AutoModel
        model_class.from_pretrained(
            model_name, trust_remote_code=False, use_safetensors=True, use_kernels=False
        )


def _weight_files(folder: Path) -> list[Path]:
    """Return a model's safetensors files, or an empty list if any of its shards is missing."""
    single_file = folder / "model.safetensors"
    if single_file.is_file():
        return [single_file]
    shards = sorted(folder.glob("model-*-of-*.safetensors"))
    if not shards:
        return []
    expected_count = int(shards[0].stem.rpartition("-of-")[2])
    return shards if len(shards) == expected_count else []


def weights_hash(folder: Path) -> str:
    """Return the SHA-256 of a model's weights file, or a digest of the hashes of its shards."""
    with working(f"Hashing the weights in {folder}"):
        hashes = [sha256(path) for path in _weight_files(folder)]
    return hashes[0] if len(hashes) == 1 else json_digest(hashes)


def read_config(path: Path, option: str) -> dict[str, Any]:
    """Read one of a model's JSON config files. If it is invalid, the error names `option`."""
    try:
        return dict(json.loads(require_file(path, option).read_bytes()))
    except (ValueError, TypeError) as error:
        raise VqaError(f"{path} is not a model's config ({error}). Check {option}.") from None


def absolute_if_local(source: Path | str) -> str:
    """Make a local path absolute, so that it works from any folder. A hub name stays as it is."""
    path = Path(source)
    return str(path.absolute()) if path.exists() else str(source)


def cache_folder() -> Path:
    """Return the folder of vqa's own cache: VQA_CACHE, or else ~/.cache/vqa."""
    return Path(os.environ.get("VQA_CACHE") or Path.home() / ".cache" / "vqa")

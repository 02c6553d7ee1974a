"""Pretrained files by name: from a local folder, the Hugging Face cache, or the hub."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from vqa.common.environment import environment
from vqa.common.errors import VqaError
from vqa.common.files import digest, sha256

BERT = "google-bert/bert-base-uncased"


class Part(NamedTuple):
    auto_class: str
    files: tuple[str, ...]  # Any one of them will do.


# With no such file, `transformers` makes up a tokenizer without words.
PARTS = {
    "tokenizer": Part("AutoTokenizer", ("tokenizer*.json", "vocab.*", "*.model")),
    "preprocessor_config.json": Part("AutoImageProcessor", ("preprocessor_config.json",)),
}


@contextmanager
def quietly() -> Iterator[None]:
    from transformers.utils import logging

    level, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(level)
        if bars:
            logging.enable_progress_bar()


def require_network() -> None:
    """The hub's client reads this variable only once, as it is imported."""
    if os.environ.get("HF_HUB_OFFLINE", "0").lower() in ("1", "true", "yes", "on"):
        raise OSError("HF_HUB_OFFLINE is set")


def pretrained_file(source: str, name: str, option: str) -> Path:
    """The file `name` of a hub repository or folder. `option` is how the user gives their own."""
    local = Path(source).expanduser()
    if local.exists():
        return checked(local / name if local.is_dir() else local, option)
    if local.is_absolute() or source.startswith(".") or source.count("/") != 1:
        return checked(local, option)

    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    # The cache comes first: a compute node may have no network, and would wait for a time-out.
    cached = try_to_load_from_cache(source, name)
    if isinstance(cached, str):
        return checked(Path(cached), option)
    try:
        require_network()
        return Path(hf_hub_download(source, name))
    except Exception as error:
        raise VqaError(
            f"{source} is not a local path, and its {name} could not be downloaded "
            f"({type(error).__name__}). Run `vqa fetch` on a machine with a network and the same "
            f"HF_HOME, or give a local copy with {option}."
        ) from error


def checked(path: Path, option: str) -> Path:
    if not path.is_file() or path.stat().st_size == 0:
        problem = "is empty" if path.is_file() else "does not exist"
        raise VqaError(f"{path} {problem}. Give a complete file with {option}.")
    return path


def pretrained_folder(source: str, option: str, needs: str = "tokenizer") -> Path:
    """A `transformers` model's folder, with its weights as safetensors and that one of `PARTS`."""
    local = Path(source).expanduser()
    if not (local.exists() or local.is_absolute() or source.startswith(".")):
        local = _cached_folder(source, needs) or _download(source, option, needs)
    checked(local / "config.json", option)
    if not weight_files(local):
        raise VqaError(
            f"{source} has no safetensors weights, and pickles are not loaded. Save the model "
            f"with `save_pretrained`, and give that folder with {option}."
        )
    if not _has(local, needs):
        raise VqaError(f"{source} has no {needs}. Save it beside the weights, or check {option}.")
    return local


def _has(folder: Path, part: str) -> bool:
    return any(any(folder.glob(pattern)) for pattern in PARTS[part].files)


def _cached_folder(name: str, needs: str) -> Path | None:
    """None unless it is whole: another program may have cached only the files that it used."""
    from huggingface_hub import try_to_load_from_cache

    try:
        config = try_to_load_from_cache(name, "config.json")
    except ValueError:  # It is no name of the hub's either, which the download will say.
        return None
    if not isinstance(config, str):
        return None
    folder = Path(config).parent
    return folder if weight_files(folder) and _has(folder, needs) else None


def _download(name: str, option: str, needs: str) -> Path:
    """`from_pretrained` knows which files a model needs, and leaves them in the hub's cache."""
    try:
        require_network()
        import transformers
        from huggingface_hub import hf_hub_download

        # Without this, a model that has only pickles is sent to an outside service to convert.
        with quietly(), environment({"DISABLE_SAFETENSORS_CONVERSION": "1"}):
            config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
            part = getattr(transformers, PARTS[needs].auto_class)
            part.from_pretrained(name, trust_remote_code=False)
            # Only the class that generates text fetches the settings for generating.
            model_class = "AutoModelForSeq2SeqLM" if config.is_encoder_decoder else "AutoModel"
            getattr(transformers, model_class).from_pretrained(
                name, trust_remote_code=False, use_safetensors=True, use_kernels=False
            )
        return Path(hf_hub_download(name, "config.json", local_files_only=True)).parent
    except Exception as error:
        cause = " ".join(str(error).split())[:200]
        raise VqaError(
            f"{name} is not a local folder, and could not be downloaded ({cause}). Run `vqa fetch` "
            f"on a machine with a network and the same HF_HOME, or give a local copy with {option}."
        ) from error


def weight_files(folder: Path) -> list[Path]:
    """All of a model's weights, or none if a shard is missing."""
    if (whole := folder / "model.safetensors").is_file():
        return [whole]
    shards = sorted(folder.glob("model-*-of-*.safetensors"))
    return shards if shards and len(shards) == int(shards[0].stem.rpartition("-")[2]) else []


def weights_hash(folder: Path) -> str:
    hashes = [sha256(path) for path in weight_files(folder)]
    return hashes[0] if len(hashes) == 1 else digest(hashes)


def read_config(path: Path, option: str) -> dict[str, Any]:
    try:
        return dict(json.loads(checked(path, option).read_bytes()))
    except (ValueError, TypeError) as error:
        raise VqaError(f"{path} is not a model's config ({error}). Check {option}.") from None


def portable(source: Path | str) -> str:
    """A local path must still be found from another working folder."""
    return str(Path(source).absolute()) if Path(source).exists() else str(source)


def cache_folder() -> Path:
    return Path(os.environ.get("VQA_CACHE") or Path.home() / ".cache" / "vqa")

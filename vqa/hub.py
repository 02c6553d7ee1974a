"""Pretrained files by name: from a local folder, the Hugging Face cache, or the hub."""

import json
import os
from pathlib import Path
from typing import Any

from vqa.errors import VqaError
from vqa.files import digest, sha256

BERT = "google-bert/bert-base-uncased"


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


def pretrained_folder(source: str, option: str) -> Path:
    """A `transformers` model's folder, with its weights as safetensors."""
    local = Path(source).expanduser()
    if not (local.exists() or local.is_absolute() or source.startswith(".")):
        local = _snapshot(source, option)
    checked(local / "config.json", option)
    if not weight_files(local):
        raise VqaError(
            f"{source} has no safetensors weights, and pickles are not loaded. Save the model "
            f"with `save_pretrained`, and give that folder with {option}."
        )
    return local


def _snapshot(source: str, option: str) -> Path:
    from huggingface_hub import snapshot_download, try_to_load_from_cache

    try:
        cached = try_to_load_from_cache(source, "config.json")
        if isinstance(cached, str) and weight_files(Path(cached).parent):
            return Path(cached).parent
        require_network()
        # The weights come last, so that a folder with them is whole.
        snapshot_download(source, allow_patterns=["*.json", "*.model", "*.txt"])
        return Path(snapshot_download(source, allow_patterns="model*.safetensors"))
    except Exception as error:
        raise VqaError(
            f"{source} is not a local folder, and could not be downloaded "
            f"({type(error).__name__}). Run `vqa fetch` on a machine with a network and the same "
            f"HF_HOME, or give a local copy with {option}."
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

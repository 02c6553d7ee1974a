"""Pretrained files by name: from a local folder, the Hugging Face cache, or the hub."""

import fnmatch
import json
import os
from pathlib import Path
from typing import Any

from vqa.errors import VqaError
from vqa.files import digest, sha256

BERT = "google-bert/bert-base-uncased"
# Any one of a part's files will do. With none, `transformers` makes up a tokenizer without words.
PARTS = {
    "tokenizer": ("tokenizer*.json", "vocab.*", "*.model"),
    "preprocessor_config.json": ("preprocessor_config.json",),
}
# The weights come last, so that a download that has them is whole.
DOWNLOADS = ("*.json", "*.model", "*.spm", "*.txt", "model*.safetensors")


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
        local = _snapshot(source, option, needs)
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
    return any(any(folder.glob(pattern)) for pattern in PARTS[part])


def _snapshot(source: str, option: str, needs: str) -> Path:
    from huggingface_hub import hf_hub_download, model_info, try_to_load_from_cache

    try:
        # Another program may have cached only the files that it used.
        if isinstance(cached := try_to_load_from_cache(source, "config.json"), str):
            folder = Path(cached).parent
            if weight_files(folder) and _has(folder, needs):
                return folder
        require_network()
        # File by file, as `transformers` does: not every mirror serves a snapshot's listing.
        listed = model_info(source, timeout=30).siblings or []
        names = [one.rfilename for one in listed if "/" not in one.rfilename]
        for pattern in DOWNLOADS:
            for name in fnmatch.filter(names, pattern):
                hf_hub_download(source, name)
        return Path(hf_hub_download(source, "config.json")).parent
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

"""Pretrained files by name: from a local folder, the Hugging Face cache, or the hub."""

from pathlib import Path

from vqa.errors import VqaError

BERT = "google-bert/bert-base-uncased"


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

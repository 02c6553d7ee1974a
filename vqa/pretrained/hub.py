"""Finding pretrained files by name: in a local folder, the Hugging Face cache, or on the hub.

Throughout, `source` is a local path, or a hub name as NAME or NAME@REVISION. `option` is the flag
or setting with which the user chose the model. Error messages name it.
"""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from vqa.common.errors import VqaError
from vqa.pretrained import folders, lookup, snapshots
from vqa.pretrained.downloads import require_network as require_network
from vqa.pretrained.folders import weights_hash as weights_hash
from vqa.pretrained.lookup import summarise_error as summarise_error
from vqa.pretrained.snapshots import HubName

BERT = "google-bert/bert-base-uncased"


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


def require_file(path: Path, option: str) -> Path:
    """Return `path` if it is a file with content. Otherwise raise an error that names `option`."""
    if not path.is_file():
        raise VqaError(f"{path} does not exist. Give a complete file with {option}.")
    if path.stat().st_size == 0:
        raise VqaError(f"{path} is empty. Give a complete file with {option}.")
    return path


def is_local_path(source: str) -> bool:
    """Return whether `source` names something on disk, or at least cannot be a name on the hub."""
    path = Path(source).expanduser()
    return path.exists() or path.is_absolute() or source.startswith(".")


def pretrained_file(source: str, name: str, option: str) -> Path:
    """Return the local path of a model's file called `name`, downloading the file if need be.

    `source` is a hub name, a folder or the file itself. For model.safetensors, a model that has
    only pytorch_model.bin gives that file. `option` is the flag or setting that chose the model,
    which error messages name.
    """
    file_names = folders.WEIGHT_FILES if name == folders.WEIGHT_FILES[0] else (name,)
    hub_name = HubName.parse(source)
    # A hub name has the form OWNER/MODEL, so anything else is taken as a path.
    if is_local_path(source) or hub_name.repository.count("/") != 1:
        path = Path(source).expanduser()
    else:
        path = lookup.find_snapshot(hub_name, lookup.AnyFile(file_names), option)
    if not path.is_dir():
        return require_file(path, option)
    present_names = [file_name for file_name in file_names if (path / file_name).is_file()]
    return require_file(path / (present_names[0] if present_names else name), option)


def pretrained_folder(source: str, option: str, needs: str = "tokenizer") -> Path:
    """Return the local folder of a `transformers` model, downloading the model if need be.

    The folder must have a config, weights, and the preprocessor that `needs` names: "tokenizer" or
    "preprocessor_config.json". `source` is a hub name or a folder. `option` is the flag or setting
    that chose the model, which error messages name.
    """
    preprocessor = folders.PREPROCESSORS[needs]
    if is_local_path(source):
        folder = Path(source).expanduser()
    else:
        folder = lookup.find_snapshot(HubName.parse(source), lookup.Model(preprocessor), option)
    require_file(folder / "config.json", option)
    if not folders.weight_files(folder):
        raise VqaError(
            f"{source} has no safetensors weights and no pytorch_model.bin, or lacks a shard. Save "
            f"the model with `save_pretrained`, and give that folder with {option}."
        )
    if not preprocessor.is_in(folder):
        raise VqaError(
            f"{source} has no {preprocessor.description}. Save it beside the weights, or check "
            f"{option}."
        )
    return folder


def pinned_source(source: str, option: str, needs: str | None = None) -> str:
    """Return NAME@COMMIT for a hub model, downloading it if need be, or else an absolute path.

    The commit is one that has the weights, and also the preprocessor that `needs` names, if any.
    `option` is the flag or setting that chose the model, which error messages name.
    """
    if is_local_path(source):
        return absolute_if_local(source)
    name = HubName.parse(source)
    if needs:
        snapshot = pretrained_folder(source, option, needs)
    else:
        snapshot = lookup.find_snapshot(name, lookup.Model(preprocessor=None), option)
    return f"{name.repository}@{snapshot.name}"  # A snapshot's folder is named by its commit.


def source_with_weights(source: str, weights_sha256: str) -> str:
    """Add the commit to a name that was recorded with only the hash of its weights.

    It is the first cached commit that has those weights, as a later one may have another
    tokenizer. If there is no choice, `source` is returned as it is. The caller checks the hash.
    """
    name = HubName.parse(source)
    if is_local_path(source) or name.revision:
        return source
    candidates = [path for path in snapshots.all_snapshots(name) if folders.weight_files(path)]
    if candidates == [snapshots.named_snapshot(name)]:
        return source
    for snapshot in candidates:
        if weights_hash(snapshot) == weights_sha256:
            return f"{name.repository}@{snapshot.name}"
    return source


def read_config(path: Path, option: str) -> dict[str, Any]:
    """Read one of a model's JSON config files. If it is invalid, the error names `option`."""
    # transformers 5 saves the image processor's settings inside processor_config.json instead.
    if path.name == "preprocessor_config.json" and not path.exists():
        return folders.nested_image_settings(path.parent)
    try:
        return dict(json.loads(require_file(path, option).read_bytes()))
    except (ValueError, TypeError) as error:
        raise VqaError(f"{path} is not a model's config ({error}). Check {option}.") from None


def absolute_if_local(source: Path | str) -> str:
    """Make a local path absolute, so that it works from any folder. A hub name stays as it is."""
    path = Path(source).expanduser()
    return str(path.absolute()) if path.exists() else str(source)


def cache_folder() -> Path:
    """Return the folder of vqa's own cache: VQA_CACHE, or else ~/.cache/vqa."""
    return Path(os.environ.get("VQA_CACHE") or Path.home() / ".cache" / "vqa")

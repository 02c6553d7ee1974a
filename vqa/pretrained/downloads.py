"""Downloading a model's files from the Hugging Face hub into its cache.

Files are asked for one by one, because some mirrors cannot list them.
"""

import os
import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from vqa.common.console import working
from vqa.pretrained.folders import WEIGHT_FILES, read_json_object
from vqa.pretrained.snapshots import HubName

RETRY_AFTER_SECONDS = (1, 4, 15)
_LONGEST_WAIT_SECONDS = 300  # The hub counts requests over five minutes.


def require_network() -> None:
    """Raise an OSError if HF_HUB_OFFLINE forbids downloads.

    The hub's client reads this variable only when it is imported, so it would miss a later change.
    """
    if os.environ.get("HF_HUB_OFFLINE", "0").lower() in ("1", "true", "yes", "on"):
        raise OSError("HF_HUB_OFFLINE is set")


def _response_behind(error: BaseException | None) -> Any:
    """Return the HTTP response that caused an error, or None if the hub gave none."""
    while error is not None:
        response = getattr(error, "response", None)
        if response is not None:
            return response
        error = error.__cause__
    return None


def http_status(error: BaseException) -> int:
    """Return the status with which the hub refused a request, or 0 if it gave none."""
    return getattr(_response_behind(error), "status_code", 0)


def _seconds_asked_to_wait(error: BaseException) -> int:
    header = _response_behind(error).headers.get("Retry-After", "")
    return min(int(header), _LONGEST_WAIT_SECONDS) if header.isdecimal() else 0


def download_file(name: HubName, file_name: str) -> Path:
    """Download one file, and try again a few times while the hub is busy or failing."""
    require_network()
    from huggingface_hub import hf_hub_download

    download = partial(hf_hub_download, name.repository, file_name)
    if name.revision:
        download = partial(download, revision=name.revision)
    waits = list(RETRY_AFTER_SECONDS)
    while True:
        try:
            return Path(download())
        except Exception as error:
            status = http_status(error)
            is_temporary = status == 429 or status >= 500  # too many requests, or a server error
            if not is_temporary or not waits:
                raise
            seconds = max(waits.pop(0), _seconds_asked_to_wait(error))
        with working(f"Waiting {seconds} s, as the hub answered {status}"):
            time.sleep(seconds)


def download_if_present(name: HubName, file_name: str) -> Path | None:
    """Download a file that the model need not have. Any failure but its absence is raised."""
    try:
        return download_file(name, file_name)
    except Exception as error:
        if http_status(error) != 404:
            raise
        return None


def _download_weights(name: HubName) -> None:
    """Download the model's safetensors files, or its .bin files if it has none."""
    for file_name in WEIGHT_FILES:
        if download_if_present(name, file_name):
            return
        # Large weights are split into shards, which an index file lists.
        index = download_if_present(name, f"{file_name}.index.json")
        if index:
            for shard in sorted(set(read_json_object(index)["weight_map"].values())):
                download_file(name, shard)
            return


def download_model(name: HubName, preprocessor_files: Sequence[str]) -> Path:
    """Download a model's config, its weights and those `preprocessor_files` that it has.

    Return the folder in the Hugging Face cache that holds them.
    """
    config_path = download_file(name, "config.json")
    if read_json_object(config_path).get("is_encoder_decoder"):
        download_if_present(name, "generation_config.json")
    for file_name in preprocessor_files:
        download_if_present(name, file_name)
    _download_weights(name)
    if download_file(name, "config.json") != config_path:  # The branch has moved meanwhile.
        return download_model(name, preprocessor_files)
    return config_path.parent

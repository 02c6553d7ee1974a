"""Finding the files of a hub model: in the cache if they are there, and otherwise on the hub."""

from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from vqa.common.console import working
from vqa.common.errors import VqaError
from vqa.pretrained import downloads, folders, snapshots
from vqa.pretrained.snapshots import HubName


class AnyFile(NamedTuple):
    """A request for the first of these files that a model has."""

    names: tuple[str, ...]

    def is_usable(self, snapshot: Path) -> bool:
        return any((snapshot / name).is_file() for name in self.names)

    def is_complete(self, snapshot: Path) -> bool:
        return snapshots.is_settled(snapshot, self.names[0])

    def download(self, name: HubName) -> Path:
        """Download the first of these files that the model has, and return its cache folder."""
        for file_name in self.names[:-1]:
            if path := downloads.download_if_present(name, file_name):
                return path.parent
        return downloads.download_file(name, self.names[-1]).parent


class Model(NamedTuple):
    """A request for a model's weights and, if it has a preprocessor, for that and the config."""

    preprocessor: folders.Preprocessor | None

    def is_usable(self, snapshot: Path) -> bool:
        """Return whether a cached model folder has weights, and any preprocessor that is needed."""
        if not folders.weight_files(snapshot):
            return False
        if self.preprocessor is None:
            return True
        return (snapshot / "config.json").is_file() and self.preprocessor.is_in(snapshot)

    def is_complete(self, snapshot: Path) -> bool:
        """Return whether a cached model folder has all that a download could add to it.

        A file is settled if it is cached, or if the hub is known not to have it.
        """
        has_bin_weights = folders.weight_files(snapshot)[0].suffix == ".bin"
        if has_bin_weights and not snapshots.is_settled(snapshot, "model.safetensors.index.json"):
            return False
        if self.preprocessor is None:
            return True
        # The files are downloaded in order, so the last one stands for all.
        return snapshots.is_settled(snapshot, self.preprocessor.files[-1])

    def download(self, name: HubName) -> Path:
        return downloads.download_model(name, self.preprocessor.files if self.preprocessor else ())


def find_snapshot(name: HubName, request: AnyFile | Model, option: str) -> Path:
    """Return a model's folder in the Hugging Face cache, downloading its files if need be.

    The cache comes first: a compute node may have no network, and would wait for a time-out.
    `option` is the flag or setting that chose the model, which error messages name.
    """
    snapshot = snapshots.named_snapshot(name)
    if snapshot and request.is_usable(snapshot):
        # Another program may have cached only the files that it needed itself.
        if not request.is_complete(snapshot):
            with suppress(Exception), working(f"Downloading {name}"):
                request.download(HubName(name.repository, revision=snapshot.name))
        return snapshot
    try:
        with working(f"Downloading {name}"):
            return request.download(name)
    except Exception as error:
        # Fall back on an older cached commit of the model.
        for snapshot in snapshots.earlier_snapshots(name):
            if request.is_usable(snapshot):
                return snapshot
        raise VqaError(_explain_failed_download(name, error, option)) from error


def summarise_error(error: Exception, max_characters: int) -> str:
    """Return the start of an exception's message, on one line."""
    return " ".join(str(error).split())[:max_characters]


def _explain_failed_download(name: HubName, error: Exception, option: str) -> str:
    """Return the message for a failed model download, with advice that fits the HTTP status."""
    failure = (
        f"{name} is not a local path, and could not be downloaded ({summarise_error(error, 200)})."
    )
    status = downloads.http_status(error)
    if status in (401, 403):
        return (
            f"{failure} Check the name. If the model is gated or private, ask for access on its "
            "page, and set HF_TOKEN to your token or run `hf auth login`."
        )
    if status == 404:
        return f"{failure} Check the name and the revision that {option} gives."
    return (
        f"{failure} On a machine with a network and the same HF_HOME, run `vqa fetch` with this "
        f"name, or `vqa fetch --run RUN` for a run's models. Or give a local copy with {option}."
    )

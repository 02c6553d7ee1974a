"""What runs on a dask worker. A task writes to the store and returns a small status."""

import errno
import threading
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from vqa.errors import VideoError, VqaError
from vqa.extract.recipes import Resolved
from vqa.extract.video import discover
from vqa.files import digest
from vqa.hardware import choose_device
from vqa.stores import claims, ledger, nodes
from vqa.stores.store import Store, identity

if TYPE_CHECKING:
    from vqa.extract.networks.loaded import Networks

_STORE_IS_UNUSABLE = {errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EACCES, errno.EFBIG}


@dataclass(frozen=True)
class Job:
    store: Path
    specs: dict[str, Resolved]
    precision: str
    deadline: float
    threads: int | None  # for torch; None on a cluster of the user's, where it follows dask's
    device: str | None


@dataclass(frozen=True)
class Outcome:
    state: Literal["done", "elsewhere", "claimed", "failed"]
    reason: str = ""
    killed: bool = False  # It took its worker with it, so the ledger does not know.


_loading = threading.Lock()
_loaded: dict[str, "Networks"] = {}


def networks(job: Job) -> "Networks":
    """Loaded once a worker, including one that joins or restarts midway."""
    key = digest([{name: spec.recipe for name, spec in job.specs.items()}, job.precision])
    with _loading:
        if key not in _loaded:
            import torch
            from distributed import get_worker

            from vqa.extract.networks.loaded import Networks

            _loaded.clear()
            try:
                worker = get_worker()
                torch.set_num_threads(job.threads or worker.state.nthreads)
                # Our own workers are numbered; dask-cuda's each see their card as the first.
                card = worker.name if job.threads and isinstance(worker.name, int) else 0
                gpus = torch.cuda.device_count() if choose_device(job.device) == "cuda" else 0
                device = torch.device("cuda", card % gpus) if gpus else torch.device("cpu")
                _loaded[key] = Networks(job.specs, job.precision, device)
            except VqaError:
                raise
            except Exception as error:
                raise VqaError(
                    f"A worker could not load its networks ({error!r}). Every worker needs the "
                    "same environment, and the weights at the same path."
                ) from error
        return _loaded[key]


def describe_worker(job: Job) -> str:
    loaded = networks(job)
    return f"{loaded.device.type}, {loaded.precision}"


def missing(store: Store, features: list[str], video: str, path: Path, *, deep: bool) -> list[str]:
    """The features that the store lacks for the file as it is now. `deep` reads them too."""
    stored = {feature: store.attributes(feature, video) for feature in features}
    sources = {feature: found["source"] for feature, found in stored.items() if found}
    try:
        stamp = discover.stamp(path) if sources else None
        moved = any(source["stamp"] != stamp for source in sources.values())
        content = discover.content_hash(path) if moved and not path.is_fifo() else None
    except OSError:
        return features
    return [
        feature
        for feature in features
        if feature not in sources
        or (moved and sources[feature]["sha256"] != content)
        or (deep and store.damage(feature, video))
    ]


def _drop_stale(store: Store, video: str, features: list[str], content: str) -> None:
    """What an earlier file of this name left in the other extracted sets is wrong now."""
    for other in set(store.sets()) - set(features):
        old = store.attributes(other, video)
        if old and "stamp" in old["source"] and old["source"]["sha256"] != content:
            nodes.remove(store.path, store.node(other, video))


def _extract(job: Job, store: Store, video: str, path: Path, features: list[str]) -> None:
    loaded = networks(job)
    try:
        before = discover.stamp(path) if path.exists() else None
        shown, decoder = loaded.decode(path, features, job.deadline)
        content = discover.content_hash(path)
        if discover.stamp(path) != before:
            raise VideoError("it changed while it was read. Run again once it is complete.")
    except OSError as error:
        raise VideoError(f"it cannot be read ({error.strerror}).") from None
    _drop_stale(store, video, features, content)
    source, computed = {"path": str(path), "sha256": content, "stamp": before}, loaded(shown)
    for feature, value in computed.items():
        provenance = {
            "source": source,
            "recipe": digest(identity(job.specs[feature].recipe)),
            "precision": loaded.precision,
            "decoder": decoder,
        }
        store.write(feature, video, value, provenance)


def extract_video(job: Job, video: str, path: Path) -> Outcome:
    store, features = Store(job.store), list(job.specs)
    wanted = features
    try:
        with claims.claim(store, f"video {video}") as mine:
            if not mine:
                return Outcome("claimed")
            try:
                if wanted := missing(store, features, video, path, deep=True):
                    _extract(job, store, video, path, wanted)
            except VideoError as error:
                ledger.record_failure(store, video, wanted, str(error))
                return Outcome("failed", str(error))
            except (RuntimeError, MemoryError) as error:
                reason = f"a network failed on it ({error!r:.200}). Free memory, and run again."
                ledger.record_failure(store, video, wanted, reason)
                return Outcome("failed", reason)
            ledger.clear_failure(store, video, features)
            return Outcome("done" if wanted else "elsewhere")
    except OSError as error:
        if error.errno in _STORE_IS_UNUSABLE:
            raise
        reason = f"the store could not be written ({error.strerror}). Run the same command again."
        ledger.record_failure(store, video, wanted, reason)
        return Outcome("failed", reason)

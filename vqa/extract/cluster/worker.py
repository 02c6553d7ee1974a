"""What runs on a dask worker. A task writes to the store and returns a small status."""

import errno
import fcntl
import itertools
import os
import re
import tempfile
import threading
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from vqa.common.errors import VideoError, VqaError, out_of_memory
from vqa.common.files import digest
from vqa.common.hardware import choose_device
from vqa.datasets.records import Span, clip_id, split_clip
from vqa.extract.recipes import Resolved
from vqa.media import discover
from vqa.media.frames import Shown
from vqa.media.limits import NOT_TONE_MAPPED
from vqa.stores.features import claims, ledger, nodes
from vqa.stores.features.kinds import Features
from vqa.stores.features.store import Store, identity

if TYPE_CHECKING:
    from vqa.extract.networks.loaded import Networks

_STORE_IS_UNUSABLE = {errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EACCES, errno.EFBIG}


@dataclass(frozen=True)
class ExtractionJob:
    store: Path
    specs: dict[str, Resolved]
    precision: str
    deadline: float
    threads: int | None  # for torch; None on a cluster of the user's, where it follows dask's
    device: str | None
    decoders: int = 0  # videos that a worker takes at once, if that is more than its threads


@dataclass(frozen=True)
class Video:
    id: str
    path: Path
    spans: dict[Span | None, str]  # None is the whole; each with the row that asks for it
    new: bool  # The store had no video of this id when the job was planned.

    @property
    def clips(self) -> dict[str, Span | None]:
        return {clip_id(self.id, *(span or (None, None))): span for span in self.spans}


@dataclass
class Outcome:
    state: Literal["done", "claimed", "killed", "broken"] = "done"
    written: int = 0
    failed: dict[str, str] = field(default_factory=dict)  # clip -> reason
    cut: int = 0
    read_as_sdr: bool = False
    worker: str = ""  # the address of one whose CUDA context is broken


_loading = threading.Lock()
_loaded: dict[str, "Networks"] = {}


@cache
def free_card() -> int:
    """This worker's number among those on its node that see the same GPUs.

    dask-cuda shows each worker its own card first, and dask-jobqueue shows them all the same. The
    lock goes with the process, so a worker that replaces this one gets its card.
    """
    seen = digest(
        [os.getuid(), os.environ.get("CUDA_VISIBLE_DEVICES"), os.environ.get("SLURM_JOB_ID")]
    )
    for card in itertools.count():
        lock = os.open(
            Path(tempfile.gettempdir(), f"vqa-card-{seen}-{card}"), os.O_CREAT | os.O_RDWR
        )
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            break
        except BlockingIOError:
            os.close(lock)
    return card


@cache
def _decoders(count: int) -> threading.Semaphore:
    return threading.Semaphore(count)


def networks(job: ExtractionJob) -> "Networks":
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
                card = worker.name if job.threads else free_card()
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


def describe_worker(job: ExtractionJob) -> tuple[str, str]:
    loaded = networks(job)
    return loaded.device.type, loaded.precision


def missing(store: Store, features: list[str], video: Video, *, deep: bool) -> dict[str, list[str]]:
    """By clip, the sets that lack it for the file as it is now. `deep` reads them too."""
    stamp, content = (
        cache(lambda: discover.stamp(video.path)),
        cache(lambda: discover.content_hash(video.path)),
    )

    def lacks(feature: str, clip: str) -> bool:
        if (found := store.attributes(feature, clip)) is None:
            return True
        try:
            moved = found["source"].get("stamp") != stamp()
            changed = moved and (video.path.is_fifo() or found["source"]["sha256"] != content())
        except OSError:
            return True
        return changed or bool(deep and store.damage(feature, clip))

    lacking = {clip: [name for name in features if lacks(name, clip)] for clip in video.clips}
    return {clip: names for clip, names in lacking.items() if names}


class _Extraction:
    """Of one video. Whatever is still in `wanted` when it stops has failed."""

    def __init__(self, job: ExtractionJob, store: Store, video: Video) -> None:
        self.job, self.store, self.video, self.outcome = job, store, video, Outcome()
        self.wanted = {clip: list(job.specs) for clip in video.clips}

    def _source(self) -> dict[str, Any]:
        path = self.video.path
        try:
            return {
                "path": str(path),
                "stamp": discover.stamp(path),
                "sha256": discover.content_hash(path),
            }
        except OSError as error:
            raise VideoError(f"it cannot be read ({error.strerror}).") from None

    def _drop_stale(self, source: dict[str, Any]) -> None:
        """What an earlier file of this name left, in any extracted set, is wrong now."""
        store, video = self.store, self.video
        for name in store.sets():
            for clip in dict.fromkeys([video.id, *video.clips]):
                old = (store.attributes(name, clip) or {}).get("source", {})
                if "stamp" in old and old["sha256"] != source["sha256"]:
                    if video.new and old["path"] != source["path"]:
                        self.wanted.clear()  # The id is the other video's, and so is its ledger.
                        raise VideoError(
                            "another job has just stored another video under its name. Run this "
                            "again."
                        )
                    nodes.remove(store.path, store.node(name, clip))

    def _write(self, clip: str, values: dict[str, Features], provenance: dict[str, Any]) -> None:
        for name, value in values.items():
            recipe = digest(identity(self.job.specs[name].recipe))
            self.store.write(name, clip, value, provenance | {"recipe": recipe})
            self.wanted[clip].remove(name)
        self.outcome.written += not self.wanted[clip]

    def _decoded(self, features: list[str]) -> Iterator[tuple[str, Shown | str]]:
        loaded, path, spans = networks(self.job), self.video.path, self.video.clips
        clips = [clip for clip, names in self.wanted.items() if set(names) & set(features)]
        parts = [clip for clip in clips if clip != self.video.id]
        for own, asked in (
            ([self.video.id] if self.video.id in clips else [], None),
            (parts, list(filter(None, map(spans.get, parts)))),
        ):
            if own:
                for index, shown in loaded.watch(path, features, asked, self.job.deadline):
                    yield own[index], shown

    def _compute(self, features: list[str]) -> None:
        loaded, path, source = networks(self.job), self.video.path, None
        before, writes = discover.stamp(path) if path.exists() else None, deque[Future[None]]()
        with ThreadPoolExecutor(1) as writer:  # One span is flushed while the next is computed.
            for clip, shown in self._decoded(features):
                if source is None:
                    self._drop_stale(source := self._source())
                if (path.is_file() and discover.stamp(path) != before) or source["stamp"] != before:
                    raise VideoError("it changed while it was read. Run again once it is complete.")
                if isinstance(shown, str):
                    self.outcome.failed[clip] = (
                        f"{self.video.spans[split_clip(clip)[1]]}: {shown} Mend that row."
                    )
                    continue
                pairs = zip(features, shown.frames, strict=True)
                values = loaded({name: own for name, own in pairs if name in self.wanted[clip]})
                provenance = {
                    "source": source,
                    "precision": loaded.precision,
                    "decoder": shown.decoder,
                }
                writes.append(writer.submit(self._write, clip, values, provenance))
                self.outcome.cut += shown.cut
                self.outcome.read_as_sdr |= shown.decoder == NOT_TONE_MAPPED
                if len(writes) > 2:
                    writes.popleft().result()
            for write in writes:
                write.result()

    def run(self) -> None:
        self.wanted = missing(self.store, list(self.job.specs), self.video, deep=True)
        lacking = [
            name for name in self.job.specs if any(name in own for own in self.wanted.values())
        ]
        for features in networks(self.job).by_rule(lacking) if lacking else ():
            self._compute(features)

    def account(self, reason: str = "") -> Outcome:
        store, failed = self.store, self.outcome.failed
        if reason and not self.wanted:
            return Outcome(failed={self.video.id: reason})
        for clip in self.video.clips:
            if left := self.wanted.get(clip):
                ledger.record_failure(store, clip, left, failed.setdefault(clip, reason))
            if store.node("failures", clip).exists():
                ledger.clear_failure(
                    store, clip, [name for name in self.job.specs if name not in (left or ())]
                )
        return self.outcome


def _is_sticky(error: BaseException) -> bool:
    """After such an error, every later call in this process fails too. torch has no one type."""
    return not out_of_memory(error) and bool(
        re.search("CUDA error|CUBLAS_STATUS|CUDNN_STATUS", str(error))
    )


def extract_video(job: ExtractionJob, video: Video) -> Outcome:
    if not job.decoders:
        return _extract_video(job, video)
    from distributed import secede

    with _decoders(job.decoders):
        secede()  # dask-cuda's one thread goes on to the next video while this one decodes.
        return _extract_video(job, video)


def _extract_video(job: ExtractionJob, video: Video) -> Outcome:
    store = Store(job.store)
    extraction = _Extraction(job, store, video)
    try:
        with claims.claim(store, f"video {video.id}") as mine:
            if not mine:
                return Outcome("claimed")
            try:
                extraction.run()
            except VideoError as error:
                return extraction.account(str(error))
            except (RuntimeError, MemoryError) as error:
                if _is_sticky(error):
                    from distributed import get_worker

                    return Outcome(
                        "broken", failed={video.id: f"{error!r:.200}"}, worker=get_worker().address
                    )
                remedy = "Free memory, and run again." if out_of_memory(error) else "Run again."
                return extraction.account(f"a network failed on it ({error!r:.200}). {remedy}")
            return extraction.account()
    except OSError as error:
        if error.errno in _STORE_IS_UNUSABLE:
            raise
        return extraction.account(
            f"the store could not be written ({error.strerror}). Run the same command again."
        )

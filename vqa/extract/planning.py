"""Plan and run the extraction of a set of videos."""

import zlib
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from vqa.console import Progress, say, warn
from vqa.errors import VqaError
from vqa.extract.cluster import client as cluster
from vqa.extract.cluster import worker
from vqa.stores import ledger
from vqa.stores.store import Store


def in_shard(name: str, shard: tuple[int, int]) -> bool:
    """By the name alone, so that jobs agree even if files arrive between their starts."""
    return zlib.crc32(name.encode(errors="surrogateescape")) % shard[1] == shard[0]


def plan(store: Store | None, features: list[str], videos: Mapping[str, Path]) -> list[str]:
    """The videos that need work."""
    if store is None:
        return list(videos)
    failed = ledger.failures(store)

    def needs_work(video: str) -> bool:
        if set(features) & set(failed.get(video, ())):
            return True
        return bool(worker.missing(store, features, video, videos[video], deep=False))

    names = list(videos)
    # Threads hide the latency of a network file system.
    with ThreadPoolExecutor(4) as pool:
        blocks = (names[start : start + 256] for start in range(0, len(names), 256))
        found = pool.map(lambda block: list(filter(needs_work, block)), blocks)
        return [video for block in found for video in block]


def check_precision(store: Store, features: list[str], precision: str) -> None:
    """Asking for exact features must not quietly accept rounded ones."""
    if precision != "fp32":
        return
    for feature in features:
        for video in store.videos(feature):
            stored = (store.attributes(feature, video) or {}).get("precision", precision)
            if stored != precision:
                raise VqaError(
                    f"{store.path} has another recipe for {feature}: precision was {stored}, now "
                    f"{precision}. Use --precision auto, or another --name."
                )


def load_networks(client: Any, job: worker.Job) -> str:
    """Load on every worker first, so that bad weights stop the job before it writes a thing."""
    futures = [
        client.submit(
            worker.describe_worker, job, workers=[at], allow_other_workers=True, pure=False
        )
        for at in client.nthreads()
    ]
    kinds = client.gather(futures)
    return f"{len(kinds)} worker{'s' * (len(kinds) != 1)} ({'; '.join(sorted(set(kinds)))})"


def extract_all(
    client: Any, job: worker.Job, videos: Mapping[str, Path]
) -> tuple[int, dict[str, str]]:
    """How many videos this job extracted, and why each of the failed ones failed."""
    store, extracted, failed = Store(job.store), 0, {}
    work = ((job, video, path.absolute()) for video, path in videos.items())
    with Progress("Extracting", len(videos), "videos") as progress:
        for (_, video, _), outcome in cluster.run_all(client, worker.extract_video, work):
            extracted += outcome.state == "done"
            if outcome.state == "failed":
                failed[video] = outcome.reason
                warn(f"Failed: {videos[video]}: {outcome.reason}")
                if outcome.killed:
                    lacking = worker.missing(
                        store, list(job.specs), video, videos[video], deep=True
                    )
                    ledger.record_failure(store, video, lacking, outcome.reason)
            progress.advance()
    if elsewhere := len(videos) - extracted - len(failed):
        say(f"{elsewhere:,} videos were done by other jobs.")
    return extracted, failed

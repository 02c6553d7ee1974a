"""Sending videos to the workers, and hearing what became of them."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from vqa.common.console import Progress, counted, say, warn
from vqa.common.errors import some
from vqa.extract.cluster import client as cluster
from vqa.extract.cluster import worker
from vqa.stores.features import ledger
from vqa.stores.features.store import Store

DECODERS = 8  # that feed each GPU of a user's cluster


@dataclass
class Tally:
    """Of whole videos and spans alike."""

    extracted: int = 0
    failed: dict[str, str] = field(default_factory=dict)


def load_networks(client: Any, job: worker.ExtractionJob) -> tuple[worker.ExtractionJob, str]:
    """Load on every worker first, so that bad weights stop the job before it writes a thing."""
    futures = [
        client.submit(
            worker.describe_worker, job, workers=[at], allow_other_workers=True, pure=False
        )
        for at in client.nthreads()
    ] or [client.submit(worker.describe_worker, job, pure=False)]
    kinds = cluster.results(client, futures)
    if job.threads is None and any(device == "cuda" for device, _ in kinds):
        job = replace(job, decoders=DECODERS)
    described = "; ".join(sorted({", ".join(kind) for kind in kinds}))
    return job, f"{counted(len(kinds), 'worker')} ({described})"


def extract_all(client: Any, job: worker.ExtractionJob, videos: Sequence[worker.Video]) -> Tally:
    store, tally, cut, elsewhere, flat = Store(job.store), Tally(), 0, 0, []
    with Progress("Extracting", len(videos), "videos") as progress:
        for (_, video), outcome in cluster.run_all(
            client, worker.extract_video, ((job, v) for v in videos), job.decoders
        ):
            failed = outcome.failed
            if outcome.state == "killed":
                reason = "it killed its worker, perhaps for want of memory."
                lacking = worker.missing(store, list(job.specs), video, deep=True)
                failed = dict.fromkeys(lacking, reason)
                for clip, features in lacking.items():
                    ledger.record_failure(store, clip, features, reason)
            for reason in dict.fromkeys(failed.values()):
                warn(f"Failed: {video.path}: {reason}")
            tally.extracted += outcome.written
            tally.failed |= failed
            cut, elsewhere = cut + outcome.cut, elsewhere + (not outcome.written and not failed)
            if outcome.read_as_sdr:
                flat.append(video.id)
            progress.advance()
    if elsewhere:
        say(f"{elsewhere:,} videos were done by other jobs.")
    if cut:
        warn(
            f"{cut:,} span{'s go' if cut > 1 else ' goes'} past the video's end, and "
            f"{'are' if cut > 1 else 'is'} cut there."
        )
    if flat:
        warn(
            f"Warning: {some(flat)}: HDR, and not tone-mapped, as this feature set began without "
            "that. Their colours are washed out. A new --name gets them right."
        )
    return tally

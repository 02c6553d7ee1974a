"""Sending videos to the workers, and reporting what became of them."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from vqa.common.console import Progress, format_count, say, warn, working
from vqa.extract.cluster import client as cluster
from vqa.extract.cluster import video_task, worker
from vqa.extract.cluster.messages import ExtractionJob, Outcome, WorkerDescription
from vqa.extract.cluster.task_runner import TaskRunner
from vqa.extract.videos import Video, find_missing_features
from vqa.stores.features import ledger
from vqa.stores.features.store import Store

if TYPE_CHECKING:
    from distributed import Client

VIDEOS_PER_GPU_WORKER = 8  # are decoded at once on the user's cluster, to keep each GPU busy


@dataclass
class Tally:
    """The totals of a job."""

    extracted: int = 0  # clips
    failed: dict[str, str] = field(default_factory=dict)  # clip id -> reason
    spans_cut_short: int = 0
    found_done: list[Video] = field(default_factory=list)  # Their tasks had nothing left to do.

    def add_video(self, video: Video, outcome: Outcome) -> None:
        """Add the outcome of one video's extraction task to the job's totals."""
        self.extracted += outcome.written
        self.failed |= outcome.failed
        self.spans_cut_short += outcome.spans_cut_short
        # The task found the video's features already stored.
        if not outcome.written and not outcome.failed:
            self.found_done.append(video)


def load_networks(client: "Client", job: ExtractionJob) -> list[WorkerDescription]:
    """Have every worker load the job's networks, and return each worker's device and precision."""
    futures = [
        client.submit(
            worker.describe_worker, job, workers=[address], allow_other_workers=True, pure=False
        )
        for address in client.nthreads()
    ]
    if not futures:  # There is no worker yet, so the task goes to the first that comes.
        futures = [client.submit(worker.describe_worker, job, pure=False)]
    with working("Loading the networks"):
        descriptions = cluster.gather(client, futures)
    return [WorkerDescription(*description) for description in descriptions]


def extract_videos(
    client: "Client",
    job: ExtractionJob,
    videos: Sequence[Video],
    workers: Sequence[WorkerDescription],
) -> Tally:
    """Extract the videos on the cluster, printing progress and each failure."""
    hardware = "; ".join(sorted({", ".join(description) for description in workers}))
    set_names = " and ".join(job.specs)
    say(
        f"Extracting {set_names} of {len(videos):,} videos on "
        f"{format_count(len(workers), 'worker')} ({hardware})."
    )
    has_gpus = any(description.device_type == "cuda" for description in workers)
    if has_gpus and not job.on_local_cluster:
        job = replace(job, concurrent_videos=VIDEOS_PER_GPU_WORKER)

    runner = TaskRunner[Video](
        client,
        task=video_task.extract_video,
        shared_arguments=(job,),
        tasks_per_worker=job.concurrent_videos,
    )
    tally = Tally()
    with Progress("Extracting", total=len(videos), unit="videos") as progress:
        for video, outcome in runner.run(videos):
            if outcome.state == "killed":
                outcome.failed = _record_killed_video(job, video)
            # Several clips may fail for one reason, which is printed once.
            for reason in dict.fromkeys(outcome.failed.values()):
                warn(f"Failed: {video.path}: {reason}")
            tally.add_video(video, outcome)
            progress.advance()
    if runner.has_lost_a_worker():
        warn("A worker stopped during the job, and its videos were run again.")
        # Videos that a task found already stored count as ours: the dead worker may have
        # stored them just before it died.
        tally.extracted += sum(len(video.spans) for video in tally.found_done)
    elif tally.found_done:
        say(f"{len(tally.found_done):,} videos were done by other jobs.")
    _count_spans_cut_short(tally)
    return tally


def _record_killed_video(job: ExtractionJob, video: Video) -> dict[str, str]:
    """Record as failed the unfinished clips of a video whose worker died, and return them."""
    store = Store(job.store)
    reason = "it killed its worker, perhaps by running out of memory."
    missing = find_missing_features(store, job.specs, video, verify_checksums=True)
    for clip, set_names in missing.items():
        ledger.record_failure(store, clip, set_names, reason)
    return dict.fromkeys(missing, reason)


def _count_spans_cut_short(tally: Tally) -> None:
    """Warn of how many time spans ran past their video's end and were cut there, if any did."""
    if tally.spans_cut_short == 1:
        warn("1 span goes past the video's end, and is cut there.")
    elif tally.spans_cut_short > 1:
        warn(f"{tally.spans_cut_short:,} spans go past the video's end, and are cut there.")

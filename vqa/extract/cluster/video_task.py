"""The dask task for one video: claim it, extract it, and turn any error into an `Outcome`."""

import errno
import re
import threading
from functools import cache

from vqa.common.errors import VideoError, is_out_of_memory
from vqa.extract.cluster.messages import ExtractionJob, Outcome
from vqa.extract.cluster.video_extraction import VideoExtraction
from vqa.extract.videos import Video
from vqa.stores.features import claims
from vqa.stores.features.store import Store

# These errors would recur for every video, so they stop the job.
_STORE_IS_UNUSABLE = {errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EACCES, errno.EFBIG}


def extract_video(job: ExtractionJob, video: Video) -> Outcome:
    """On a worker, compute and store the features that the store lacks for one video."""
    if not job.concurrent_videos:  # Dask's own threads limit how many videos run at once.
        return _claim_and_extract(job, video)
    from distributed import secede

    with _shared_semaphore(job.concurrent_videos):
        # Leave dask's thread pool, so that a worker with one thread can start on another video.
        secede()
        return _claim_and_extract(job, video)


@cache
def _shared_semaphore(count: int) -> threading.Semaphore:
    """Return this process's semaphore that admits `count` threads at once."""
    return threading.Semaphore(count)


def _claim_and_extract(job: ExtractionJob, video: Video) -> Outcome:
    """Extract the video unless another job has claimed it. A failed write fails only this video."""
    store = Store(job.store)
    extraction = VideoExtraction(job, store, video)
    try:
        with claims.claim(store, f"video {video.id}") as got_claim:
            if not got_claim:
                return Outcome(state="claimed")
            return _run_and_record_errors(extraction)
    except OSError as error:
        if error.errno in _STORE_IS_UNUSABLE:  # A full disk, say, would fail every video.
            raise
        return extraction.finish(
            f"the store could not be written ({error.strerror}). Run the same command again."
        )


def _run_and_record_errors(extraction: VideoExtraction) -> Outcome:
    """Run the extraction, and record an error of the decoder or a network as the video's failure.

    An error that breaks the worker's CUDA context is not the video's fault, and is not recorded.
    """
    from distributed import get_worker

    try:
        extraction.run()
    except VideoError as error:
        return extraction.finish(str(error))
    except (RuntimeError, MemoryError) as error:
        cause = f"{error!r:.200}"
        if _breaks_cuda_context(error):
            failed = {extraction.video.id: cause}
            return Outcome(state="broken", failed=failed, broken_worker=get_worker().address)
        remedy = "Free memory, and run again." if is_out_of_memory(error) else "Run again."
        return extraction.finish(f"a network failed on it ({cause}). {remedy}")
    return extraction.finish()


def _breaks_cuda_context(error: BaseException) -> bool:
    """Return whether every later CUDA call in this process will fail too.

    The message has to be searched, because torch has no one type for such errors.
    """
    if is_out_of_memory(error):
        return False
    return re.search("CUDA error|CUBLAS_STATUS|CUDNN_STATUS", str(error)) is not None

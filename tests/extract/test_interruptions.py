"""What an extraction says when a worker dies, or when the user stops it."""

import os
import signal
from functools import partial
from pathlib import Path

import pytest

from tests.helpers import SMALL_GRIDS, painted, start, wait_until
from vqa.extract.cluster import video_task
from vqa.extract.cluster.messages import Outcome


def test_a_video_stored_just_before_a_crash_is_not_put_down_to_other_jobs(
    cli, by_colour, monkeypatch
):
    real_extract = video_task._claim_and_extract

    def extract_and_crash(job, video):
        outcome = real_extract(job, video)
        return Outcome("killed") if outcome.written else outcome

    monkeypatch.setattr(video_task, "_claim_and_extract", extract_and_crash)
    painted("videos/a.mp4", "red")
    output = cli("extract", "--videos", "videos", "--features", "grids", "--grid-frames", 1).text
    assert "A worker stopped" in output and "1 extracted" in output
    assert "other jobs" not in output


@pytest.mark.slow
def test_ctrl_c_says_how_to_resume_and_prints_no_traceback():
    video = painted("videos/0.mp4", "red")
    for number in range(1, 300):
        os.link(video, f"videos/{number}.mp4")
    # A suite that runs in the background ignores Ctrl-C, and its children would inherit that.
    heed_ctrl_c = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    job = start(
        "extract", "--videos", "videos", *SMALL_GRIDS, "--workers", 1, preexec_fn=heed_ctrl_c
    )
    wait_until(lambda: any(Path("features.zarr/grids").glob("*/zarr.json")))
    os.killpg(job.pid, signal.SIGINT)  # as a terminal does
    output = job.communicate(timeout=120)[0]
    assert job.returncode != 0
    assert "same command to resume" in output and "Traceback" not in output


def test_an_unknown_feature_is_not_taken_for_the_name_of_an_image_set(cli):
    painted("videos/a.mp4", "red")
    assert "--name" not in cli("extract", "--videos", "videos", "--features", "audio", code=1).text

"""Checks of the video decoders, the cached pretrained weights and Java."""

import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

from vqa.common.environment import environment
from vqa.common.errors import VqaError
from vqa.workflows.doctor.finding import Finding

GREY_LEVELS = range(20, 220, 20)  # The brightness of each of the test video's ten frames.
SAMPLED_GREY_LEVELS = [60, 160]  # The brightness of the middle frame of each half.
GREY_LEVEL_TOLERANCE = 8


def _write_test_video(path: Path) -> None:
    """Write a small video whose frames are plain grey, each brighter than the one before."""
    import av
    import numpy as np

    with av.open(str(path), "w") as container:
        stream = container.add_stream("mpeg4", rate=10, width=64, height=48)
        for grey_level in GREY_LEVELS:
            pixels = np.full((48, 64, 3), grey_level, np.uint8)
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels)))
        container.mux(stream.encode())  # Flushes the encoder.


def check_decoders() -> Iterator[Finding]:
    """Sample two frames of a test video with each decoder, and check their brightness."""
    import numpy as np

    from vqa.media import frames

    with tempfile.TemporaryDirectory() as folder:
        for suffix in (".mp4", ".ts"):  # decord reads .mp4 files, and PyAV reads .ts files.
            path = Path(folder, f"clip{suffix}")
            _write_test_video(path)
            decoded = frames.decode(path, [len(SAMPLED_GREY_LEVELS)], deadline=20)
            grey_levels = decoded.frames[0].pixels.mean(axis=(1, 2, 3))
            if np.abs(grey_levels - SAMPLED_GREY_LEVELS).max() < GREY_LEVEL_TOLERANCE:
                detail = f"{decoded.decoder} reads a {suffix} video correctly."
                yield Finding(check="decoders", state="ok", detail=detail)
            else:
                detail = f"{decoded.decoder} reads the wrong frames from a {suffix} video."
                yield Finding(
                    check="decoders",
                    state="fault",
                    detail=detail,
                    remedy="Install av and decord again.",
                )


def check_weights() -> Iterator[Finding]:
    """Report which of the default pretrained models are cached, without downloading any."""
    # This module reads HF_HUB_OFFLINE once, on import. Importing it inside the block below would
    # leave the whole process offline.
    import huggingface_hub.constants  # noqa: F401

    from vqa.workflows import fetching

    detector = os.environ.get("VQA_DETECTOR", "auto").lower()
    cached = []
    missing = []
    with environment({"HF_HUB_OFFLINE": "1"}):
        downloads = fetching.list_downloads(detector, backbones=[], parser=None, overrides={})
        for name, fetch_model in downloads.items():
            try:
                fetch_model()
            except VqaError:
                missing.append(name)
            else:
                cached.append(name)
    if cached:
        yield Finding(
            check="weights", state="ok", detail=f"Already downloaded: {', '.join(cached)}."
        )
    if missing:
        remedy = (
            "If a job without internet access needs these, first run `vqa fetch` on a machine that "
            "has access, with the same HF_HOME and VQA_CACHE."
        )
        yield Finding(
            check="weights",
            state="warning",
            detail=f"Not downloaded yet: {', '.join(missing)}.",
            remedy=remedy,
        )


def check_java() -> Iterator[Finding]:
    """Check that Java can run the tokenizer that the official dialogue scores use."""
    from vqa.metrics import java

    try:
        java.ptb_tokens(["It runs."])
    except java.JavaUnavailable as error:
        remedy = "Install openjdk to get METEOR and the official dialogue scores."
        yield Finding(check="java", state="warning", detail=str(error), remedy=remedy)
    else:
        yield Finding(
            check="java",
            state="ok",
            detail="Java runs the tokenizer for the official dialogue scores.",
        )

"""Estimating an extraction's time and disk space from a few of its videos, for `--dry-run`."""

import tempfile
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from statistics import mean
from typing import TYPE_CHECKING, NamedTuple

from vqa.common.console import format_bytes, format_duration, say, working
from vqa.common.errors import VideoError
from vqa.common.hardware import choose_device
from vqa.datasets.records import Span
from vqa.extract.plan import ExtractionPlan
from vqa.stores.features.kinds import Features
from vqa.stores.features.store import write_features

if TYPE_CHECKING:
    from vqa.extract.networks.loaded import Networks

CLIPS_TO_MEASURE = 3
CLIPS_TO_TRY = 20  # evenly spread, as some may not decode
FILES_PER_ARRAY = 3  # a folder, its metadata and its chunk


class _Clip(NamedTuple):
    path: Path
    span: Span | None


class _DiskUse(NamedTuple):
    total_bytes: int
    files: int  # Folders count too, as they do in a file system's quota.


class _Measurement(NamedTuple):
    seconds: float
    disk_use: _DiskUse


def print_estimate(plan: ExtractionPlan) -> None:
    """Print how many videos the plan would extract, and roughly what that would cost."""
    clips = [_Clip(video.path, span) for video in plan.pending_videos for span in video.spans]
    say(f"Would extract {len(clips):,} of {plan.clip_count:,} videos ({', '.join(plan.specs)}).")
    if not clips:
        return
    with working("Timing a few videos"):
        import torch

        from vqa.extract.networks.loaded import Networks

        device = choose_device(plan.options.device)
        networks = Networks(plan.specs, plan.options.precision, torch.device(device))
        measurements = _measure_some_clips(networks, clips, plan.options.deadline)
    if not measurements:
        files = len(clips) * len(plan.specs) * FILES_PER_ARRAY
        say(f"About {files:,} files. No sampled video decoded, so size and time are unknown.")
        return

    total_bytes = len(clips) * mean(sample.disk_use.total_bytes for sample in measurements)
    files = len(clips) * measurements[0].disk_use.files
    after_warm_up = measurements[1:] or measurements
    seconds = len(clips) * mean(sample.seconds for sample in after_warm_up)
    if device == "cuda":
        seconds /= torch.cuda.device_count()
    say(
        f"About {format_bytes(total_bytes)} in {files:,} files, and {format_duration(seconds)} on "
        f"this machine (from {len(measurements)} sampled videos)."
    )


def _measure_some_clips(
    networks: "Networks", clips: Sequence[_Clip], deadline: float
) -> list[_Measurement]:
    """Time the extraction of a few clips, and measure their features. Bad videos are skipped.

    `deadline` is the most seconds that decoding one clip may take.
    """
    measurements = []
    evenly_spread_clips = clips[:: max(1, len(clips) // CLIPS_TO_TRY)]
    for clip in evenly_spread_clips:
        started = time.monotonic()
        try:
            decoded_inputs = networks.decode(clip.path, clip.span, deadline)
            features = networks(decoded_inputs)
        except VideoError:
            continue
        disk_use = _measure_disk_use(features.values())
        measurements.append(_Measurement(seconds=time.monotonic() - started, disk_use=disk_use))
        if len(measurements) == CLIPS_TO_MEASURE:
            break
    return measurements


def _measure_disk_use(features_of_sets: Iterable[Features]) -> _DiskUse:
    """Write one clip's features to a temporary folder, and count their bytes and files."""
    with tempfile.TemporaryDirectory() as scratch:
        for index, features in enumerate(features_of_sets):
            write_features(Path(scratch, str(index)), features, {})
        entries = list(Path(scratch).rglob("*"))
        total_bytes = sum(entry.stat().st_size for entry in entries if entry.is_file())
    return _DiskUse(total_bytes=total_bytes, files=len(entries))

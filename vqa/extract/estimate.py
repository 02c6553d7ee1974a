"""Estimating an extraction's time and disk space from a few of its videos, for `--dry-run`."""

import random
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from statistics import mean
from typing import TYPE_CHECKING, NamedTuple

from vqa.common.console import format_bytes, format_duration, say, working
from vqa.common.errors import VideoError
from vqa.common.hardware import choose_device
from vqa.datasets.records import Span
from vqa.extract.plan import ExtractionPlan
from vqa.stores.features.kinds import Features
from vqa.stores.features.store import Store, write_features

if TYPE_CHECKING:
    from vqa.extract.networks.loaded import Networks

CLIPS_TO_MEASURE = 3
CLIPS_TO_TRY = 20  # Some may not decode.
FILES_PER_ARRAY = 3  # a folder, its metadata and its chunk


class _Clip(NamedTuple):
    path: Path
    span: Span | None


class _DiskUse(NamedTuple):
    total_bytes: int
    files: int  # Folders count too, as they do in a file system's quota.


class _Measurement(NamedTuple):
    seconds: float
    disk_use_by_set: dict[str, _DiskUse]


def print_estimate(plan: ExtractionPlan) -> None:
    """Print how many videos the plan would extract, and roughly what that would cost."""
    clips = [_Clip(video.path, span) for video in plan.pending_videos for span in video.spans]
    say(f"Would extract {len(clips):,} of {plan.clip_count:,} videos ({', '.join(plan.specs)}).")
    if not clips:
        return
    with working("Timing a few videos"):
        import torch

        from vqa.extract.networks.loaded import Networks

        new_clip_counts = _count_new_clips(plan)
        device = choose_device(plan.options.device)
        networks = Networks(plan.specs, plan.options.precision, torch.device(device))
        measurements = _measure_some_clips(networks, clips, plan.options.deadline)
    if not measurements:
        files = sum(new_clip_counts.values()) * FILES_PER_ARRAY
        say(f"About {files:,} files. No sampled video decoded, so size and time are unknown.")
        return

    bytes_by_set = {}
    files = 0
    for name, count in new_clip_counts.items():
        disk_uses = [sample.disk_use_by_set[name] for sample in measurements]
        bytes_by_set[name] = count * mean(disk_use.total_bytes for disk_use in disk_uses)
        files += count * max(disk_use.files for disk_use in disk_uses)
    after_warm_up = measurements[1:] or measurements
    seconds = len(clips) * mean(sample.seconds for sample in after_warm_up)
    if device == "cuda":
        seconds /= torch.cuda.device_count()
    say(
        f"About {format_bytes(sum(bytes_by_set.values()))} in {files:,} files, and "
        f"{format_duration(seconds)} on this machine (from {len(measurements)} sampled videos)."
    )
    if len(bytes_by_set) > 1:
        sizes = [f"{name} {format_bytes(size)}" for name, size in bytes_by_set.items()]
        say(f"By feature set: {', '.join(sizes)}.")


def _count_new_clips(plan: ExtractionPlan) -> dict[str, int]:
    """Count the clips that each set would gain. Those that it has already need no more space."""
    store = Store.find(plan.options.store)
    pending_clips = {clip for video in plan.pending_videos for clip in video.clips}
    return {
        name: len(pending_clips.difference(store.videos(name) if store else ()))
        for name in plan.specs
    }


def _choose_clips_to_try(clips: Sequence[_Clip]) -> list[_Clip]:
    """Return some clips at random, since videos that sort together tend to be alike."""
    return random.Random(0).sample(clips, min(len(clips), CLIPS_TO_TRY))


def _measure_some_clips(
    networks: "Networks", clips: Sequence[_Clip], deadline: float
) -> list[_Measurement]:
    """Time the extraction of a few clips, and measure their features. Bad videos are skipped.

    `deadline` is the most seconds that decoding one clip may take.
    """
    measurements = []
    for clip in _choose_clips_to_try(clips):
        started = time.monotonic()
        try:
            decoded_inputs = networks.decode(clip.path, clip.span, deadline)
            features_by_set = networks(decoded_inputs)
        except VideoError:
            continue
        disk_uses = {name: _measure_disk_use(value) for name, value in features_by_set.items()}
        seconds = time.monotonic() - started
        measurements.append(_Measurement(seconds=seconds, disk_use_by_set=disk_uses))
        if len(measurements) == CLIPS_TO_MEASURE:
            break
    return measurements


def _measure_disk_use(features: Features) -> _DiskUse:
    """Write one clip's features to a temporary folder, and count their bytes and files."""
    with tempfile.TemporaryDirectory() as scratch:
        write_features(Path(scratch, "clip"), features, {})
        entries = list(Path(scratch).rglob("*"))
        total_bytes = sum(entry.stat().st_size for entry in entries if entry.is_file())
    return _DiskUse(total_bytes=total_bytes, files=len(entries))

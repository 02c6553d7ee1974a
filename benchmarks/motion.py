"""Motion features from `vqa extract` against a plain script with the same video model."""

import tempfile
from collections.abc import Iterator
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from typing import Any

import av
import numpy as np
import torch
from transformers import AutoImageProcessor, AutoModel

from benchmarks import data
from benchmarks.timing import Row, median_seconds
from vqa import extract_features
from vqa.common.hardware import best_precision
from vqa.common.process import usable_core_count
from vqa.pretrained.hub import silence_transformers

XCLIP = "microsoft/xclip-base-patch32"
VIDEO_FRAMES = 150
CLIPS = 2
CLIP_OFFSETS = 4 * np.arange(-4, 4) + 2  # X-CLIP's 8 frames, at 7.5 of the video's 30 a second
ROUNDS = 6


def motion(device: torch.device) -> Iterator[Row]:
    """Time X-CLIP on two clips of a five-second video."""
    with tempfile.TemporaryDirectory() as scratch:
        video = data.write_charades_like_video(Path(scratch, "video.mp4"), VIDEO_FRAMES)
        plain = _time_plain_script(video, device)
        for precision in dict.fromkeys(["fp32", best_precision(device.type)]):
            ours = time_vqa_extract(
                video, precision, features="grids", backbone=XCLIP, grid_frames=CLIPS
            )
            yield Row(f"Motion, {precision}, store included", ours, plain, "s a video")


def _time_plain_script(video: Path, device: torch.device) -> float:
    """Return the seconds that the usual script takes: PyAV, the model in fp32, and `np.save`."""
    with silence_transformers():
        processor = AutoImageProcessor.from_pretrained(XCLIP)
        model = AutoModel.from_pretrained(XCLIP).to(device)
    midpoints = ((np.arange(CLIPS) + 0.5) * VIDEO_FRAMES / CLIPS).astype(int)
    wanted = set((midpoints[:, None] + CLIP_OFFSETS).ravel().tolist())

    @torch.inference_mode()
    def extract_video() -> None:
        with av.open(str(video)) as file:
            frames = [
                frame.to_ndarray(format="rgb24")
                for index, frame in enumerate(file.decode(video=0))
                if index in wanted
            ]
        pixels = processor(images=frames, return_tensors="pt").pixel_values.to(device)
        clips = pixels.reshape(CLIPS, len(CLIP_OFFSETS), *pixels.shape[-3:])
        output = model.get_video_features(pixel_values=clips)
        np.save(video.with_suffix(".npy"), output.last_hidden_state.half().cpu().numpy())

    return median_seconds(extract_video)[0]


def time_vqa_extract(video: Path, precision: str, **options: Any) -> float:
    """Return the seconds that each further copy of a video adds to `vqa extract`.

    The first round of videos includes start-up and the last has idle workers, so only the rounds
    between them are timed.
    """
    videos_at_once = usable_core_count()
    with tempfile.TemporaryDirectory() as scratch:
        videos = data.link_copies(video, Path(scratch, "videos"), ROUNDS * videos_at_once)
        store = Path(scratch, "store.zarr")
        with Path(scratch, "log").open("w") as log, redirect_stdout(log), redirect_stderr(log):
            extract_features(videos, store=store, precision=precision, **options)
        nodes = store.glob(f"{options['features']}/*/zarr.json")
        write_times = np.sort([path.stat().st_mtime for path in nodes])
    round_times = write_times.reshape(ROUNDS, videos_at_once).mean(1)
    return float(np.diff(round_times[1:-1]).mean()) / videos_at_once

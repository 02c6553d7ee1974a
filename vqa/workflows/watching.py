"""Computing the features of one new video, with the recipes that a run was trained on."""

import math
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, cast

import torch

from vqa.common.errors import VideoError
from vqa.datasets.records import Span
from vqa.extract.networks.loaded import Networks
from vqa.extract.run_extraction import feature_specs_of_run
from vqa.media import discover
from vqa.media.frames import Frames
from vqa.stores.runs.manifests import Manifest
from vqa.tasks.feature_view import FeatureView, evenly_spaced_rows
from vqa.tasks.video_reader import VideoReader


class WatchedVideo(NamedTuple):
    frames: Frames  # one for each time step of the features
    reader: VideoReader  # It gives this video, whatever id it is asked for.


class _CacheKey(NamedTuple):
    path: Path
    change_stamp: list[int]
    span: Span | None


class VideoWatcher:
    """Keeps a run's extraction networks loaded, and caches the features of the latest video."""

    def __init__(
        self,
        manifest: Manifest,
        run_name: str,
        weights: str | None,
        detector_config: str | None,
        device: torch.device,
    ) -> None:
        """Load the networks that made a run's features, at the run's precision where possible."""
        precision = manifest.feature_precision or "auto"
        if precision == "fp16" and device.type == "cpu":  # Only GPUs are fast in fp16.
            precision = "fp32"
        specs = feature_specs_of_run(manifest, run_name, weights, detector_config)
        self._networks = Networks(specs, precision, device)
        self._latest_key: _CacheKey | None = None
        self._latest_video: WatchedVideo | None = None

    def watch(self, video: Path, span: Span | None, view: FeatureView) -> WatchedVideo:
        """Return a video's frames and its features as the model reads them, cached if unchanged."""
        key = _CacheKey(video.resolve(), discover.change_stamp(video), span)
        if self._latest_video is None or key != self._latest_key:
            try:
                self._latest_video = self._extract(video, span, view)
            except VideoError as error:
                raise VideoError(f"{video}: {error}") from None
            self._latest_key = key
        return self._latest_video

    def _extract(self, video: Path, span: Span | None, view: FeatureView) -> WatchedVideo:
        """Compute the video's features, and pick a frame to show for each of their time steps."""
        inputs_by_set = self._networks.decode(video, span)
        features_by_set = self._networks(inputs_by_set)
        reader = VideoReader(view, lambda name, _: features_by_set[name], cache_gb=math.inf)
        # Boxes must be drawn on the very frames in which they were found.
        object_sets = [name for name, kind in view.sets.items() if kind == "objects"]
        shown_set = object_sets[0] if object_sets else next(iter(inputs_by_set))
        frames = cast(Frames, inputs_by_set[shown_set])
        time_steps = view.shape[0]
        rows = evenly_spaced_rows(len(frames.seconds), time_steps)
        shown_frames = replace(frames, pixels=frames.pixels[rows], seconds=frames.seconds[rows])
        return WatchedVideo(shown_frames, reader)

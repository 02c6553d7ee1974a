"""Computing the features of one new video, with the recipes that a run was trained on."""

import math
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import torch

from vqa.common.errors import VideoError
from vqa.datasets.records import Span
from vqa.extract.inputs import Input, PictureRequest
from vqa.extract.networks.loaded import Networks
from vqa.extract.run_extraction import feature_specs_of_run
from vqa.media import discover
from vqa.media.frames import Frames, decode
from vqa.media.sampling import DecodeSettings
from vqa.stores.runs.manifests import Manifest
from vqa.tasks.feature_view import FeatureView, evenly_spaced_rows
from vqa.tasks.video_reader import VideoReader

_FRAMES_FOR_SPEECH = 8  # Speech alone has no time steps.
_SHOWN_SIDE = 640  # in pixels, for frames that are decoded only to be drawn


class WatchedVideo(NamedTuple):
    # One for each time step of the features. None if a run that needs no picture finds it damaged.
    frames: Frames | None
    reader: VideoReader  # It gives this video, whatever id it is asked for.


class _CacheKey(NamedTuple):
    path: Path
    change_stamp: list[int]
    companion_hashes: list[str | None]  # of further files that are read, such as subtitles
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
        try:
            companion_hashes = [
                spec.companion_hash(video) for spec in self._networks.specs.values()
            ]
            key = _CacheKey(video.resolve(), discover.change_stamp(video), companion_hashes, span)
            if self._latest_video is None or key != self._latest_key:
                self._latest_video = self._extract(video, span, view)
                self._latest_key = key
        except VideoError as error:
            raise VideoError(f"{video}: {error}") from None
        return self._latest_video

    def _extract(self, video: Path, span: Span | None, view: FeatureView) -> WatchedVideo:
        """Compute the video's features, and pick a frame to show for each of their time steps."""
        inputs_by_set = self._networks.decode(video, span)
        features_by_set = self._networks(inputs_by_set)
        reader = VideoReader(view, lambda name, _: features_by_set[name], cache_gb=math.inf)
        time_steps = view.shape[0] if view.shape else _FRAMES_FOR_SPEECH
        frames = _frames_of_features(inputs_by_set, view)
        if frames is None:
            return WatchedVideo(self._decode_frames_to_show(video, span, time_steps), reader)
        rows = evenly_spaced_rows(len(frames.seconds), time_steps)
        shown_frames = replace(frames, pixels=frames.pixels[rows], seconds=frames.seconds[rows])
        return WatchedVideo(shown_frames, reader)

    def _decode_frames_to_show(self, video: Path, span: Span | None, count: int) -> Frames | None:
        """Decode frames to draw for a run of motion, sound or speech. Return None on damage."""
        settings = DecodeSettings(max_side=_SHOWN_SIDE)
        for spec in self._networks.specs.values():
            request = spec.input_request()
            if isinstance(request, PictureRequest):
                settings = replace(settings, folder_fps=request.settings.folder_fps)
        try:
            return decode(video, [count], settings, span=span).frames[0]
        except VideoError:
            return None


def _frames_of_features(inputs_by_set: dict[str, Input], view: FeatureView) -> Frames | None:
    """Return frames that features were computed from, or None if no set reads single frames."""
    # Objects come first, since boxes must be drawn on the very frames in which they were found.
    for name in sorted(inputs_by_set, key=lambda name: view.sets[name] != "objects"):
        frames = inputs_by_set[name]
        if isinstance(frames, Frames):
            return frames
    return None

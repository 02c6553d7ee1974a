"""Computing the features of one new video, with the recipes that a run was trained on."""

from pathlib import Path
from typing import NamedTuple

import torch

from vqa.common.errors import VideoError
from vqa.datasets.records import Span
from vqa.extract.networks.loaded import Networks
from vqa.extract.run_extraction import recipes_of
from vqa.media import discover
from vqa.media.frames import Frames
from vqa.stores.features.kinds import Grids, Objects
from vqa.stores.runs.manifests import Manifest
from vqa.tasks.feature_view import FeatureView, nearest


class WatchedVideo(NamedTuple):
    frames: Frames  # one for each time step of the features
    features: Grids | Objects


class VideoWatcher:
    """Keeps a run's networks loaded, and the features of the latest video."""

    def __init__(
        self,
        manifest: Manifest,
        run_name: str,
        weights: str | None,
        detector_config: str | None,
        device: torch.device,
    ) -> None:
        precision = manifest.feature_precision or "auto"
        if precision == "fp16" and device.type == "cpu":
            precision = "fp32"
        recipes = recipes_of(manifest, run_name, weights, detector_config)
        self._networks = Networks(recipes, precision, device)
        self._latest: tuple[object, WatchedVideo] | None = None

    def watch(self, video: Path, span: Span | None, view: FeatureView) -> WatchedVideo:
        key = video.resolve(), discover.stamp(video), span
        if self._latest is None or self._latest[0] != key:
            try:
                self._latest = key, self._extract(video, span, view)
            except VideoError as error:
                raise VideoError(f"{video}: {error}") from None
        return self._latest[1]

    def _extract(self, video: Path, span: Span | None, view: FeatureView) -> WatchedVideo:
        decoded = self._networks.decode(video, span)
        # Boxes are drawn on the frames in which they were found.
        with_boxes = [name for name, kind in view.sets.items() if kind == "objects"]
        frames = decoded[with_boxes[0] if with_boxes else next(iter(decoded))]
        rows = nearest(len(frames.seconds), view.shape[0])
        features = view(self._networks(decoded))
        return WatchedVideo(Frames(frames.pixels[rows], frames.seconds[rows]), features)

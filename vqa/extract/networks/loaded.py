"""The loaded networks of one process, shared by its decoding threads."""

import threading
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch

from vqa.errors import VideoError
from vqa.extract.networks.detections import fill_slots
from vqa.extract.recipes import Resolved
from vqa.extract.video import frames
from vqa.hardware import best_precision
from vqa.stores.features import Features, assemble


def _load(spec: Resolved, device: torch.device, precision: str) -> Any:
    network: Callable[..., Any]
    if spec.recipe.get("library"):
        from vqa.extract.networks.hub_backbone import HubBackbone as network
    elif spec.kind == "grids":
        from vqa.extract.networks.grids import GridNetwork

        network = GridNetwork.load
    elif spec.recipe["detector"] == "detr":
        from vqa.extract.networks.detr import Detr as network
    else:
        from vqa.extract.networks.faster_rcnn import FasterRcnn as network
    return network(spec.recipe, spec.weights, device, precision)


class Networks:
    def __init__(self, specs: Mapping[str, Resolved], precision: str, device: torch.device) -> None:
        self.specs, self.device = specs, device
        self.precision = best_precision(device.type) if precision == "auto" else precision
        self.networks = {name: _load(spec, device, self.precision) for name, spec in specs.items()}
        self.turn = threading.Lock()
        self.waiting: dict[str, list[tuple[np.ndarray, Future[Any]]]] = {name: [] for name in specs}

    @contextmanager
    def _my_turn(self) -> Iterator[None]:
        with self.turn:
            # TensorFloat-32 is on by default for convolutions, and is not fp32.
            before = torch.backends.cudnn.allow_tf32
            torch.backends.cudnn.allow_tf32 = self.precision != "fp32"
            try:
                yield
            finally:
                torch.backends.cudnn.allow_tf32 = before

    def _grids(self, feature: str, pixels: np.ndarray) -> dict[str, np.ndarray]:
        """On a GPU, whichever thread gets the network runs every waiting video in one batch."""
        backbone, waiting = self.networks[feature], self.waiting[feature]
        if self.device.type == "cpu":
            with self._my_turn():
                return backbone([pixels])[0]
        mine: Future[Any] = Future()
        waiting.append((pixels, mine))
        with self._my_turn():
            batch = [waiting.pop(0) for _ in range(len(waiting))]
            try:
                grids = backbone([video for video, _ in batch]) if batch else []
                for (_, future), result in zip(batch, grids, strict=True):
                    future.set_result(result)
            except Exception as error:
                for _, future in batch:
                    future.set_exception(error)
        return mine.result()

    def _features(self, feature: str, shown: frames.Frames) -> Features:
        # A short video repeats frames; each is computed once.
        _, first, repeat = np.unique(shown.seconds, return_index=True, return_inverse=True)
        pixels = shown.pixels[first] if len(first) < len(repeat) else shown.pixels
        spec = self.specs[feature]
        if spec.kind == "grids":
            parts = self._grids(feature, pixels)
        else:
            with self._my_turn():
                parts = fill_slots(self.networks[feature](pixels), spec.recipe["objects"])
        if not all(torch.from_numpy(part).isfinite().all() for part in parts.values()):
            raise VideoError(f"its {feature} do not fit float16. Check the network's weights.")
        repeated = {name: part[repeat] for name, part in parts.items()}
        return assemble(spec.kind, repeated | {"seconds": shown.seconds})

    def decode(
        self, path: Path, features: list[str], deadline: float = frames.DEADLINE_SECONDS
    ) -> tuple[dict[str, frames.Frames], str]:
        recipes = [self.specs[feature].recipe for feature in features]
        shown, decoder = frames.decode(
            path,
            [recipe["frames"] for recipe in recipes],
            max_side=recipes[0]["max_side"],
            folder_fps=recipes[0]["folder_fps"],
            deadline=deadline,
        )
        return dict(zip(features, shown, strict=True)), decoder

    def __call__(self, shown: Mapping[str, frames.Frames]) -> dict[str, Features]:
        return {feature: self._features(feature, value) for feature, value in shown.items()}

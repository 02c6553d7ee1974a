"""The loaded networks of one process, shared by its decoding threads."""

import threading
from collections.abc import Mapping
from concurrent.futures import Future
from pathlib import Path

import numpy as np
import torch

from vqa.errors import VideoError
from vqa.extract import frames
from vqa.extract.detections import fill_slots
from vqa.extract.recipes import Resolved
from vqa.hardware import best_precision
from vqa.stores.store import Grids, Objects


class Networks:
    def __init__(self, specs: Mapping[str, Resolved], precision: str, device: torch.device) -> None:
        self.recipes = {feature: spec.recipe for feature, spec in specs.items()}
        self.device = device
        self.precision = best_precision(device.type) if precision == "auto" else precision
        if device.type == "cuda":
            # TensorFloat-32 is on by default for convolutions, and is not fp32.
            torch.backends.cudnn.allow_tf32 = self.precision != "fp32"
        if spec := specs.get("grids"):
            from vqa.extract.grids import GridNetwork

            self.backbone = GridNetwork.load(spec.recipe, spec.weights, device, self.precision)
        if spec := specs.get("objects"):
            from vqa.extract.detr import Detr
            from vqa.extract.faster_rcnn import FasterRcnn

            kind = Detr if spec.recipe["detector"] == "detr" else FasterRcnn
            self.detector = kind(spec.recipe, spec.weights, device, self.precision)
        self.turn = threading.Lock()
        self.waiting: list[tuple[np.ndarray, Future[np.ndarray]]] = []

    def _grids(self, pixels: np.ndarray) -> np.ndarray:
        """On a GPU, whichever thread gets the network runs every waiting video in one batch."""
        if self.device.type == "cpu":
            with self.turn:
                return self.backbone([pixels])[0]
        mine: Future[np.ndarray] = Future()
        self.waiting.append((pixels, mine))
        with self.turn:
            batch = [self.waiting.pop(0) for _ in range(len(self.waiting))]
            try:
                grids = self.backbone([video for video, _ in batch]) if batch else []
                for (_, future), result in zip(batch, grids, strict=True):
                    future.set_result(result)
            except Exception as error:
                for _, future in batch:
                    future.set_exception(error)
        return mine.result()

    def _features(self, feature: str, shown: frames.Frames) -> Grids | Objects:
        # A short video repeats frames; each is computed once.
        _, first, repeat = np.unique(shown.seconds, return_index=True, return_inverse=True)
        pixels = shown.pixels[first] if len(first) < len(repeat) else shown.pixels
        value: Grids | Objects
        if feature == "grids":
            value = Grids(self._grids(pixels)[repeat], shown.seconds)
        else:
            with self.turn:
                slots = fill_slots(self.detector(pixels), self.recipes[feature]["objects"])
            value = Objects(**{k: v[repeat] for k, v in slots.items()}, seconds=shown.seconds)
        if not torch.from_numpy(value.features).isfinite().all():
            raise VideoError(f"its {feature} do not fit float16. Check the network's weights.")
        return value

    def decode(
        self, path: Path, features: list[str], deadline: float = frames.DEADLINE_SECONDS
    ) -> tuple[dict[str, frames.Frames], str]:
        recipes = [self.recipes[feature] for feature in features]
        shown, decoder = frames.decode(
            path,
            [recipe["frames"] for recipe in recipes],
            max_side=recipes[0]["max_side"],
            folder_fps=recipes[0]["folder_fps"],
            deadline=deadline,
        )
        return dict(zip(features, shown, strict=True)), decoder

    def __call__(self, shown: Mapping[str, frames.Frames]) -> dict[str, Grids | Objects]:
        return {feature: self._features(feature, value) for feature, value in shown.items()}

"""The loaded networks of one process, shared by its decoding threads."""

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch

from vqa.common.errors import VideoError
from vqa.common.hardware import best_precision
from vqa.datasets.records import Span
from vqa.extract.networks.detections import fill_slots
from vqa.extract.recipes import Resolved
from vqa.media import frames
from vqa.media.sampling import Rules
from vqa.stores.features.kinds import Features, assemble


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

    def watch(
        self, path: Path, features: list[str], spans: Sequence[Span] | None, deadline: float
    ) -> Iterator[tuple[int, frames.Shown | str]]:
        """One decode for all of these sets, which must read HDR alike."""
        recipe = self.specs[features[0]].recipe
        how = Rules(recipe["max_side"], recipe["folder_fps"], "hdr" in recipe)
        counts = [self.specs[feature].recipe["frames"] for feature in features]
        with closing(frames.decode_each(path, counts, spans, how, deadline)) as found:
            yield from found

    def decode(
        self, path: Path, span: Span | None = None, deadline: float = frames.DEADLINE_SECONDS
    ) -> dict[str, frames.Frames]:
        shown: dict[str, frames.Frames] = {}
        for alike in self.by_rule(list(self.specs)):
            for _, found in self.watch(path, alike, [span] if span else None, deadline):
                if isinstance(found, str):
                    raise VideoError(found)
                shown |= dict(zip(alike, found.frames, strict=True))
        return shown

    def by_rule(self, features: list[str]) -> list[list[str]]:
        """The sets that tone-map HDR video, and those that began before that was done."""
        groups = (
            [f for f in features if ("hdr" in self.specs[f].recipe) == new] for new in (True, False)
        )
        return list(filter(None, groups))

    def __call__(self, shown: Mapping[str, frames.Frames]) -> dict[str, Features]:
        return {feature: self._features(feature, value) for feature, value in shown.items()}

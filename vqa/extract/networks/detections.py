"""What both detectors return: a fixed number of slots a frame, best first."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor


@dataclass(frozen=True)
class Found:
    """One frame's objects, best first."""

    corners: Tensor  # (n, 4): left, top, right, bottom, as shares of the frame
    labels: Tensor
    scores: Tensor
    features: Tensor


def fill_slots(frames: Sequence[Found], count: int) -> dict[str, np.ndarray]:
    """Slots beyond a frame's objects are marked not valid, and no model reads them."""

    def padded(parts: list[Tensor], value: float = 0) -> Tensor:
        slots = parts[0].new_full((len(parts), count, *parts[0].shape[1:]), value)
        for row, part in zip(slots, parts, strict=True):
            row[: len(part)] = part[:count]
        return slots.cpu()

    corners = padded([frame.corners.float() for frame in frames])
    labels = padded([frame.labels for frame in frames], -1)
    return {
        "features": padded([frame.features.half() for frame in frames]).numpy(),
        "boxes": torch.cat([corners[..., :2], corners[..., 2:] - corners[..., :2]], -1).numpy(),
        "labels": labels.numpy(),
        "scores": padded([frame.scores.float() for frame in frames]).numpy(),
        "valid": (labels >= 0).numpy(),
    }

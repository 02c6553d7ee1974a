"""What a detector returns, and how that is put into a fixed number of slots for each frame."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

NO_OBJECT = -1  # the label of an empty slot


@dataclass(frozen=True)
class Detections:
    """The objects in one frame, best first."""

    corners: Tensor  # (objects, 4): left, top, right, bottom, as shares of the frame
    labels: Tensor
    scores: Tensor
    features: Tensor


Detector = Callable[[np.ndarray], list[Detections]]  # takes frames (N, H, W, 3)


@dataclass(frozen=True)
class SlottedDetector:
    """Runs a detector on each clip's frames, and returns the arrays that the store holds."""

    detector: Detector
    slot_count: int

    def __call__(self, clips: list[np.ndarray]) -> list[dict[str, np.ndarray]]:
        return [fill_slots(self.detector(pixels), self.slot_count) for pixels in clips]


def fill_slots(frames: Sequence[Detections], slot_count: int) -> dict[str, np.ndarray]:
    """Stack each frame's best `slot_count` objects into arrays, marking empty slots not valid."""

    def stack_padded(tensors: list[Tensor], padding: float = 0) -> Tensor:
        """Cut or pad each frame's tensor to `slot_count` rows, and stack them on the CPU."""
        slots = tensors[0].new_full((len(tensors), slot_count, *tensors[0].shape[1:]), padding)
        for frame_slots, tensor in zip(slots, tensors, strict=True):
            frame_slots[: len(tensor)] = tensor[:slot_count]
        return slots.cpu()

    corners = stack_padded([frame.corners.float() for frame in frames])
    top_left, bottom_right = corners.split(2, dim=-1)
    labels = stack_padded([frame.labels for frame in frames], padding=NO_OBJECT)
    return {
        "features": stack_padded([frame.features.half() for frame in frames]).numpy(),
        # left, top, width, height
        "boxes": torch.cat([top_left, bottom_right - top_left], -1).numpy(),
        "labels": labels.numpy(),
        "scores": stack_padded([frame.scores.float() for frame in frames]).numpy(),
        "valid": (labels != NO_OBJECT).numpy(),
    }

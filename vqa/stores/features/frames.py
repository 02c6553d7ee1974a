"""A clip's frames as a store keeps them: one JPEG file for each, in one array of bytes."""

import io
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from PIL import Image

from vqa.common.errors import DamageError


def decode_jpeg(file: bytes) -> np.ndarray:
    """Return a stored frame as (height, width, 3) uint8 RGB. Raise DamageError if it is cut off."""
    try:
        return np.asarray(Image.open(io.BytesIO(file), formats=["JPEG"]).convert("RGB"))
    except (OSError, Image.DecompressionBombError):
        raise DamageError(
            "one of its frames is not a whole JPEG file",
            "A stored frame is not a whole JPEG file. Run `vqa store verify`, which names the "
            "video, and then the same `vqa extract` again to repair it.",
        ) from None


@dataclass(frozen=True)
class StoredFrames:
    """The sampled frames of one video, or of one span of it."""

    features: np.ndarray  # (bytes,) uint8: the frames' JPEG files, one after another
    sizes: np.ndarray  # (frames,): the number of bytes in each file
    seconds: np.ndarray  # (frames,): when each frame is first shown, in the whole video
    interval: np.ndarray  # (2,): the start and end of the time that the frames were sampled from

    def __post_init__(self) -> None:
        """Check that each frame has a time, and that the files fill the array exactly."""
        if self.sizes.shape != self.seconds.shape or self.sizes.sum() != len(self.features):
            raise ValueError("the frames' sizes do not match their times and their bytes")

    @classmethod
    def from_files(cls, files: Sequence[bytes], seconds: np.ndarray, interval: np.ndarray) -> Self:
        """Join the bytes of one JPEG file for each frame."""
        return cls(
            features=np.frombuffer(bytearray().join(files), np.uint8),
            sizes=np.array([len(file) for file in files], np.int64),
            seconds=seconds,
            interval=interval,
        )

    @property
    def files(self) -> list[bytes]:
        """The bytes of each frame's JPEG file."""
        return [part.tobytes() for part in np.split(self.features, np.cumsum(self.sizes)[:-1])]

    @property
    def pixels(self) -> np.ndarray:
        """The decompressed frames, as (frames, height, width, 3) uint8 RGB."""
        return np.stack([decode_jpeg(file) for file in self.files])

    def take(self, rows: np.ndarray) -> Self:
        """Return the frames at these rows, with their timestamps."""
        files = self.files
        return self.from_files([files[row] for row in rows], self.seconds[rows], self.interval)

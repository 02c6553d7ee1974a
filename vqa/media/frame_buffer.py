"""Keeping decoded frames until they are used, each only at the sizes in which it is needed."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from PIL import Image

from vqa.media.reading_rules import OVER_WHITE
from vqa.media.sampling import Clips, FrameSelection, SampledFrames, Size


class Picture(NamedTuple):
    pixels: np.ndarray  # (height, width, 3)
    was_transparent: bool


class FrameBuffer:
    """Collects the frames of some selections from a decoder, and stacks them for each selection.

    A frame that only clips need is resized as it arrives, so its full picture is never kept.
    """

    def __init__(self, selections: Iterable[FrameSelection], seconds: np.ndarray) -> None:
        """`seconds` says when each of the video's frames is shown."""
        self._seconds = seconds
        # By frame index and size, the number of selections that have yet to take that picture.
        self._uses_left = defaultdict[int, Counter[Size | None]](Counter)
        for selection in selections:
            for index, size in selection.pictures():
                self._uses_left[index][size] += 1
        self._pictures: dict[tuple[int, Size | None], Picture] = {}

    def needed_frames(self) -> np.ndarray:
        """Return the index of every frame that must be decoded, in ascending order."""
        return np.array(sorted(self._uses_left))

    def add(self, index: int, picture: Picture) -> None:
        """Keep a decoded frame at each of the sizes in which it is needed."""
        for size in self._uses_left[index]:
            self._pictures[index, size] = picture if size is None else _resize(picture, size)

    def take(self, selection: FrameSelection, library: str) -> SampledFrames | None:
        """Stack a selection's frames, or return None if one is missing. `library` decoded them.

        Pictures that no other selection needs are freed.
        """
        sampled = None
        if all(key in self._pictures for key in selection.pictures()):
            sampled = self._stack(selection, library)
        for index, size in selection.pictures():
            self._uses_left[index][size] -= 1
            if not self._uses_left[index][size]:
                self._pictures.pop((index, size), None)
        return sampled

    def _stack(self, selection: FrameSelection, library: str) -> SampledFrames:
        clips = []
        for size, indices in selection.clips:
            distinct, rows = np.unique(indices, return_inverse=True)
            clips.append(
                Clips(
                    distinct_pixels=self._stack_pixels(distinct, size),
                    rows=rows.reshape(indices.shape),
                    seconds=self._seconds[indices],
                    interval=selection.interval,
                )
            )
        any_transparent = any(self._pictures[key].was_transparent for key in selection.pictures())
        return SampledFrames(
            pixels=self._stack_pixels(selection.frame_indices, size=None),
            seconds=self._seconds[selection.frame_indices].tolist(),
            rows_per_count=selection.rows_per_count,
            interval=selection.interval,
            library=library,
            rules=(OVER_WHITE,) if any_transparent else (),
            clips=clips,
        )

    def _stack_pixels(self, indices: np.ndarray, size: Size | None) -> np.ndarray:
        if len(indices) == 0:  # Only clips were asked for.
            return np.empty((0, 0, 0, 3), np.uint8)
        return np.stack([self._pictures[index, size].pixels for index in indices.tolist()])


def _resize(picture: Picture, size: Size) -> Picture:
    """Resize the whole picture with the antialiased bilinear filter of image processors."""
    resized = Image.fromarray(picture.pixels).resize(size, Image.Resampling.BILINEAR)
    return picture._replace(pixels=np.asarray(resized))

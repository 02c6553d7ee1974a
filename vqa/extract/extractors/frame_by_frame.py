"""For extractors whose model looks at one frame at a time, and gives one output for each."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from vqa.media.frames import Frames
from vqa.stores.features.kinds import Features, Kind, assemble

# Takes each clip's pixels, (frames, height, width, 3) uint8. Returns each clip's arrays, named as
# the fields of `Grids` or `Objects`, with one row for each frame.
FrameModel = Callable[[list[np.ndarray]], list[dict[str, np.ndarray]]]


@dataclass(frozen=True)
class FrameByFrame:
    """Makes a `Network` of a `FrameModel`, giving each output the timestamp of its frame."""

    model: FrameModel
    kind: Kind

    def __call__(self, clips: Sequence[Frames]) -> list[Features]:
        """Return each clip's features. A frame that a short clip repeats is computed once."""
        distinct_frames = [_drop_repeated_frames(clip) for clip in clips]
        outputs = self.model([distinct.pixels for distinct in distinct_frames])
        features = []
        for clip, distinct, arrays in zip(clips, distinct_frames, outputs, strict=True):
            # Repeat the outputs as the frames were repeated, to give one row for each frame.
            restored = {name: array[distinct.original_rows] for name, array in arrays.items()}
            features.append(assemble(self.kind, restored | {"seconds": clip.seconds}))
        return features


class _DistinctFrames(NamedTuple):
    pixels: np.ndarray
    original_rows: np.ndarray | slice  # Indexing `pixels` with this gives the clip's frames back.


def _drop_repeated_frames(clip: Frames) -> _DistinctFrames:
    """Keep one frame for each timestamp. Nothing is copied if no frame is repeated."""
    _, first_rows, original_rows = np.unique(clip.seconds, return_index=True, return_inverse=True)
    if len(first_rows) == len(clip.seconds):
        return _DistinctFrames(pixels=clip.pixels, original_rows=slice(None))
    return _DistinctFrames(pixels=clip.pixels[first_rows], original_rows=original_rows)

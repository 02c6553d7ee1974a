"""Reading a folder of numbered pictures as a video."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import cast

import numpy as np
from PIL import Image, ImageOps

from vqa.common.errors import VideoError
from vqa.media.containers import check_frame_size
from vqa.media.discover import frame_files
from vqa.media.frame_buffer import FrameBuffer, Picture
from vqa.media.sampling import DecodeSettings, SampledFrames, Sampling, select_frames, shrink_to_fit
from vqa.media.transparency import picture_over_white


class FrameFolder:
    """A folder of numbered pictures, which are shown at `settings.folder_fps`."""

    def __init__(self, path: Path, settings: DecodeSettings) -> None:
        """List a folder's numbered pictures, and work out when each is shown as a video frame."""
        self.files = frame_files(path)
        if not self.files:
            raise VideoError("the folder holds no numbered frames.")
        self.max_side = settings.max_side
        self.seconds = _frame_positions(self.files) / settings.folder_fps
        self.duration = float(self.seconds[-1] + 1 / settings.folder_fps)

    def sample(self, start: float, end: float, samplings: Sequence[Sampling]) -> SampledFrames:
        """Read evenly spaced frames between two times, all at the size of the first one read.

        The time is sampled once for each of the `samplings`. A shared frame is read only once.
        """
        selection = select_frames(self.seconds, start, end, samplings)
        buffer = FrameBuffer([selection], self.seconds)
        size = None
        for index in selection.all_frames():
            picture = _read_picture(self.files[index])
            over_white = picture_over_white(picture)
            if size is None:
                size = shrink_to_fit(picture.width, picture.height, self.max_side)
            resized = (over_white or picture).convert("RGB").resize(size, Image.Resampling.BOX)
            buffer.add(index, Picture(np.asarray(resized), was_transparent=over_white is not None))
        return cast(SampledFrames, buffer.take(selection, library="pillow"))


def _frame_positions(files: Sequence[Path]) -> np.ndarray:
    """Return each picture's position in frames from the first, by the number in its name.

    Pictures may be numbered in steps, such as 10, 20, 30. A missing one leaves a gap in time.
    """
    numbers = np.array([int(re.findall(r"\d+", file.stem)[-1]) for file in files])
    steps = np.diff(numbers)
    if (steps == 0).any():
        raise VideoError(f"two frames have the number {numbers[steps.argmin()]}. Remove one.")
    step = steps.min() if len(steps) else 1
    return (numbers - numbers[0]) / step


def _read_picture(file: Path) -> Image.Image:
    """Read a picture file, and turn it upright."""
    try:
        with Image.open(file) as image:
            check_frame_size(image.width, image.height)
            return ImageOps.exif_transpose(image)
    except (OSError, Image.DecompressionBombError) as error:
        raise VideoError(f"frame {file.name} is unreadable ({error}). Replace it.") from None

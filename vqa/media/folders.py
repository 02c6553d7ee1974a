"""A folder of numbered pictures as a video."""

import re
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from vqa.common.errors import VideoError
from vqa.media.discover import frame_files
from vqa.media.packets import check_size
from vqa.media.sampling import Decoded, Rules, bounded


class FrameFolder:
    def __init__(self, path: Path, how: Rules) -> None:
        self.files, self.max_side = frame_files(path), how.max_side
        if not self.files:
            raise VideoError("the folder holds no numbered frames.")
        numbers = np.array([int(re.findall(r"\d+", file.stem)[-1]) for file in self.files])
        steps = np.diff(numbers)
        if (steps == 0).any():
            raise VideoError(f"two frames have the number {numbers[steps.argmin()]}. Remove one.")
        # Frames may be numbered in tens; a missing one leaves a gap in time.
        self.seconds = (numbers - numbers[0]) / (steps.min() if len(steps) else 1) / how.folder_fps
        self.duration = float(self.seconds[-1] + 1 / how.folder_fps)

    def decode(self, wanted: np.ndarray, picks: list[list[int]]) -> Decoded:
        frames, size = [], None
        for file in (self.files[row] for row in wanted):
            try:
                with Image.open(file) as image:
                    check_size(*image.size)
                    picture = ImageOps.exif_transpose(image).convert("RGB")
            except (OSError, Image.DecompressionBombError) as error:
                raise VideoError(
                    f"frame {file.name} is unreadable ({error}). Replace it."
                ) from None
            size = size or bounded(*picture.size, self.max_side)
            frames.append(np.asarray(picture.resize(size, Image.Resampling.BOX)))
        return Decoded(np.stack(frames), self.seconds[wanted].tolist(), picks, "pillow")

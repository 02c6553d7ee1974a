"""Finding the parts of a sound track that may hold speech, and cutting them into windows.

The sound is measured in steps of a tenth of a second.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from vqa.media.tracks import Audio

STEP_SECONDS = 0.1
_WINDOW_STEPS = 300  # Whisper hears 30 s at a time.
_CUTTING_STEPS = 50  # A window ends at the quietest of its last steps, so that no word is split.
_MARGIN_STEPS = 5  # These are kept on each side of a sound, for a word's soft start and end.
_SILENT_LEVEL = 1e-4  # -80 dB of full scale
_BACKGROUND_PERCENTILE = 10
_ABOVE_BACKGROUND = 1.25  # 2 dB


@dataclass(frozen=True)
class AudibleSteps:
    """Some steps of a sound track, in order. Stretches of silence or steady noise are left out."""

    audio: Audio
    steps: np.ndarray  # their numbers, counted from the start of the audio's interval
    levels: np.ndarray  # their root mean squares

    @classmethod
    def find(cls, audio: Audio) -> Self:
        """Return all the steps that stand out from their background, with a margin around them."""
        start, end = audio.interval
        all_steps = np.arange(max(1, round((end - start) / STEP_SECONDS)))
        blocks = np.array_split(all_steps, int(np.ceil(len(all_steps) / _WINDOW_STEPS)))
        levels_by_block = [_measure_levels(audio, block) for block in blocks]
        stands_out = np.concatenate([_stands_out(levels) for levels in levels_by_block])
        nearby_counts = np.convolve(stands_out, np.ones(2 * _MARGIN_STEPS + 1))
        is_kept = nearby_counts[_MARGIN_STEPS:-_MARGIN_STEPS] > 0
        return cls(audio, all_steps[is_kept], np.concatenate(levels_by_block)[is_kept])

    def __len__(self) -> int:
        return len(self.steps)

    def __getitem__(self, part: slice) -> Self:
        return type(self)(self.audio, self.steps[part], self.levels[part])

    def first_window(self) -> Self:
        """Return as many of the first steps as Whisper can hear at once."""
        if len(self) <= _WINDOW_STEPS:
            return self
        last_levels = self.levels[_WINDOW_STEPS - _CUTTING_STEPS : _WINDOW_STEPS]
        # The quiet must last three steps, as a word can have one quiet step inside it.
        sums_of_three = np.convolve(last_levels, np.ones(3), mode="valid")
        return self[: _WINDOW_STEPS - _CUTTING_STEPS + int(sums_of_three.argmin()) + 2]

    def samples(self) -> np.ndarray:
        """Return the sound of these steps, joined without the stretches that were left out."""
        runs = np.split(self.steps, np.flatnonzero(np.diff(self.steps) > 1) + 1)
        return np.concatenate([_read_run(self.audio, run) for run in runs])

    def video_seconds(self, joined_seconds: np.ndarray) -> np.ndarray:
        """Turn times within `samples()` into times of the whole video."""
        positions, remainders = np.divmod(joined_seconds, STEP_SECONDS)
        step_starts = self.steps[positions.astype(int)] * STEP_SECONDS
        return self.audio.interval[0] + step_starts + remainders


def _read_run(audio: Audio, steps: np.ndarray) -> np.ndarray:
    """Return the samples of consecutive steps. The audio's last step may be short."""
    start, end = audio.interval[0] + np.array([steps[0], steps[-1] + 1]) * STEP_SECONDS
    return audio.read(start, end)


def _measure_levels(audio: Audio, steps: np.ndarray) -> np.ndarray:
    """Return the root mean square of each of some consecutive steps, without any offset."""
    samples = _read_run(audio, steps)
    samples_per_step = round(STEP_SECONDS * audio.sample_rate)
    return np.resize(samples, (len(steps), samples_per_step)).std(axis=1)


def _stands_out(levels: np.ndarray) -> np.ndarray:
    background = np.percentile(levels, _BACKGROUND_PERCENTILE)
    return levels > max(_SILENT_LEVEL, _ABOVE_BACKGROUND * background)

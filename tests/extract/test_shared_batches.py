"""On a GPU, clips that several threads have waiting go through the network in one batch."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from tests.helpers import wait_until
from vqa.extract.extractors.base import FeatureSpec
from vqa.extract.extractors.frame_by_frame import FrameByFrame
from vqa.extract.extractors.grids import GridExtractor, TimmRecipe
from vqa.extract.networks.loaded import Networks
from vqa.media.frames import Frames


def compute_three_waiting_clips(model, monkeypatch):
    """Return a future for each of three clips, whose pixels are all 0, 1 and 2."""
    monkeypatch.setattr(GridExtractor, "load_network", lambda *_: FrameByFrame(model, "grids"))
    specs = {"grids": FeatureSpec(GridExtractor(), TimmRecipe())}
    networks = Networks(specs, "fp32", torch.device("cuda"))  # The model never uses the device.
    clips = [
        Frames(np.full((2, 1, 1, 3), level, np.uint8), np.zeros(2), (0, 1)) for level in range(3)
    ]
    with ThreadPoolExecutor(3) as pool, networks._exclusive_device():
        futures = [pool.submit(networks, {"grids": clip}) for clip in clips]
        wait_until(lambda: len(networks._waiting_clips["grids"]) == 3)
    return futures


def test_each_thread_gets_its_own_clips_features(monkeypatch):
    batches = []

    def model(clips):
        batches.append([len(pixels) for pixels in clips])
        return [{"features": pixels.astype(np.float16)} for pixels in clips]

    for level, future in enumerate(compute_three_waiting_clips(model, monkeypatch)):
        assert future.result()["grids"].features.ravel().tolist() == [level] * 6
    assert batches == [[1, 1, 1]]  # Each clip repeats one frame, which is computed once.


def test_an_error_reaches_every_thread_of_the_batch(monkeypatch):
    def model(clips):
        raise MemoryError

    for future in compute_three_waiting_clips(model, monkeypatch):
        with pytest.raises(MemoryError):
            future.result()

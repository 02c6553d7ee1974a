"""Joining feature sets by timestamp, masking missing sound, and swapping one set alone."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from vqa.common.errors import VqaError
from vqa.evaluate.controls import control_readers
from vqa.model.features import FeatureInput
from vqa.stores.features.kinds import Grids, Objects, Sound, Vectors
from vqa.tasks.feature_view import FeatureView
from vqa.tasks.resampling import with_imported_times
from vqa.tasks.video_reader import VideoReader
from vqa.tasks.view_planning import plan_view

NAN = np.nan
NO_TRACK = Sound(np.zeros((0, 1), np.float16), np.zeros(0))
WITH_SOUND = FeatureView({"grids": "grids", "sound": "sound"}, {}, (4, 2, 2, 2))


def grids_from(start):
    """Four frames of a second each, whose features are their own times."""
    seconds = start + np.arange(4) + 0.5
    return Grids(np.tile(seconds.reshape(4, 1, 1, 1), (1, 2, 2, 1)).astype(np.float16), seconds)


def sound_during(*stretches, rate=4):
    """Sound whose features are their own times."""
    seconds = np.concatenate([np.arange(*ends, 1 / rate) for ends in stretches]) + 0.5 / rate
    return Sound(seconds[:, None].astype(np.float16), seconds)


def channel(video, index):
    return video.features.reshape(len(video.features), -1, video.features.shape[-1])[:, -1, index]


@pytest.mark.parametrize(
    ("start", "sound", "expected"),
    [
        (0, sound_during((0, 4)), [0.5, 1.5, 2.5, 3.5]),
        (0, sound_during((2, 4)), [NAN, NAN, 2.5, 3.5]),
        (0, sound_during((0, 1)), [0.5, NAN, NAN, NAN]),
        (0, sound_during((0, 1), (3, 4)), [0.5, NAN, NAN, 3.5]),
        (0, sound_during((0, 4), rate=0.5), [1, 1, 3, 3]),
        (60, sound_during((61, 64)), [NAN, 61.5, 62.5, 63.5]),
        (0, NO_TRACK, [NAN] * 4),
    ],
)
def test_each_frame_gets_the_sound_of_its_own_time(start, sound, expected):
    joined = WITH_SOUND({"grids": grids_from(start), "sound": sound})
    assert joined.features.shape == WITH_SOUND.shape
    np.testing.assert_array_equal(channel(joined, 0), joined.seconds)
    np.testing.assert_array_equal(channel(joined, 1), expected)
    np.testing.assert_array_equal(WITH_SOUND.arrays(joined)["has_sound"], np.isfinite(expected))


def test_every_object_gets_the_sound_of_its_frame():
    slots = np.ones((4, 3))
    objects = Objects(
        np.ones((4, 3, 1), np.float16), np.ones((4, 3, 4)), slots, slots, slots, np.arange(4) + 0.5
    )
    shapes = {"sound": [(8, 1)], "objects": [(4, 3, 1)]}
    view = plan_view({"sound": "sound", "objects": "objects"}, {}, shapes, {}, frames=0)
    joined = view({"objects": objects, "sound": sound_during((1, 3))})
    assert joined.features.shape == (4, 3, 2)
    np.testing.assert_array_equal(channel(joined, 0), [NAN, 1.5, 2.5, NAN])


def test_sound_alone_keeps_its_gaps_and_its_times():
    view = plan_view({"sound": "sound"}, {}, {"sound": [(0, 1), (8, 1)]}, {}, frames=4)
    joined = view({"sound": sound_during((10, 11), (13, 14))})
    assert joined.seconds.tolist() == [10.5, 11.5, 12.5, 13.5]
    np.testing.assert_array_equal(channel(joined, 0), [10.5, NAN, NAN, 13.5])
    assert np.isnan(view({"sound": NO_TRACK}).features).all()


def test_imported_rows_join_by_their_times_except_in_an_old_run():
    vectors = Vectors(np.arange(4, dtype=np.float16)[:, None])
    timed = with_imported_times(vectors, {"timing": {"fps": 2.0}, "rows": [4, 8]})
    assert timed.seconds.tolist() == [2.25, 2.75, 3.25, 3.75]
    view = FeatureView({"grids": "grids", "x": "vectors"}, {"x": {"imported": {}}}, (4, 2, 2, 2))
    stored = {"grids": grids_from(0), "x": timed}
    assert channel(view(stored), 1).tolist() == [0, 0, 0.5, 2.5]
    assert channel(replace(view, joins_by_time=False)(stored), 1).tolist() == [0, 1, 2, 3]


def test_each_set_is_swapped_alone_even_from_another_time():
    stored = {
        "a": {"grids": grids_from(0), "sound": sound_during((0, 4))},
        "b": {"grids": grids_from(60), "sound": sound_during((61, 64))},
    }
    videos = VideoReader(WITH_SOUND, lambda name, clip: stored[clip][name])
    readers = control_readers(videos, stored, ())
    assert set(readers) == {"swapped_video", "shuffled_frames", "swapped_grids", "swapped_sound"}
    for control, sources in (("swapped_sound", "ab"), ("swapped_grids", "ba")):
        for index, source in enumerate(sources):
            swapped = channel(readers[control]("a"), index)
            np.testing.assert_array_equal(swapped, channel(videos(source), index))


def test_speech_alone_has_no_frames_to_shuffle():
    videos = VideoReader(FeatureView({"speech": "speech"}, {}, ()), lambda name, clip: None)
    assert list(control_readers(videos, ["a", "b"], ())) == ["swapped_video"]


@pytest.mark.parametrize(
    ("sets", "message"),
    [
        ({"a": "frames", "b": "frames"}, "both have frames"),
        ({"a": "speech", "b": "speech"}, "both have speech"),
        ({"a": "frames", "b": "grids"}, "cannot be joined with the vectors of b"),
        ({"a": "sound"}, "No training video has a sound track"),
    ],
)
def test_senseless_combinations_are_refused(sets, message):
    with pytest.raises(VqaError, match=message):
        plan_view(sets, {}, {"a": [(0, 1)]}, {}, frames=0)


def test_missing_sound_is_masked_and_left_out_of_the_statistics():
    layer = FeatureInput(2, 0.0, standardise=True, power=1.0, has_gaps=True)
    layer.fit(torch.tensor([[1.0, 10], [3, 14], [5, NAN]]))
    assert layer.mean.tolist() == [3, 12]
    with torch.no_grad():
        layer.mask_embedding.fill_(7)
    output = layer(torch.tensor([[[3, NAN], [3, 12]]]).half(), torch.ones(1))
    assert output.tolist() == [[[0, 7], [0, 0]]]
    output.sum().backward()
    assert layer.mask_embedding.grad.tolist() == [0, 1]

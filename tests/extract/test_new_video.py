"""`vqa ask` computes each kind of features of a new video as `vqa extract` stores them."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from tests import faults
from tests.media.films import Stretch, overwrite_packet, tone, write_film
from vqa.stores.features.store import Store
from vqa.tasks.feature_view import FeatureView
from vqa.workflows.watching import VideoWatcher

SUBTITLE = "1\n00:00:00,500 --> 00:00:01,000\n{}\n"


def watcher_of(store, names, shape):
    """Return a function that watches a video for a run that reads these sets of the store."""
    kinds = {name: store.kind(name) for name in names}
    recipes = {name: store.recipe(name) for name in names}
    manifest = SimpleNamespace(features=kinds, recipes=recipes, feature_precision="fp32")
    watcher = VideoWatcher(manifest, "run", None, None, torch.device("cpu"))
    return lambda video: watcher.watch(video, None, FeatureView(kinds, recipes, shape))


@pytest.mark.slow
def test_frames_sound_speech_and_motion_of_a_new_video(cli, in_process, monkeypatch):
    monkeypatch.setattr("vqa.extract.cluster.worker._networks_by_key", {})
    faults.write_media_models()
    video = write_film("films/a.mp4", 2, [Stretch(0, tone(2))], flash_at=1)
    Path("films/a.srt").write_text(SUBTITLE.format("Hello"))
    cli("extract", "--videos", "films", "--precision", "fp32", *faults.MEDIA_SETS.split())
    store = Store("features.zarr")

    watched = watcher_of(store, ["frames"], shape=(2,))(video)
    assert watched.reader.frames("any").files == store.read("frames", "a").files

    watched = watcher_of(store, ["motion", "sound"], shape=(2, 4, 4, 32))(video)
    stored = watched.reader.view({name: store.read(name, "a") for name in ("motion", "sound")})
    assert np.array_equal(watched.reader("any").features, stored.features)
    assert watched.frames.seconds == pytest.approx([0.48, 1.48])

    watch = watcher_of(store, ["speech"], shape=())
    assert watch(video).reader.speech("any").lines == [(0.5, 1, "Hello")]
    Path("films/a.srt").write_text(SUBTITLE.format("Edited"))
    assert watch(video).reader.speech("any").lines == [(0.5, 1, "Edited")]
    assert watch(overwrite_packet(video, "video")).frames is None

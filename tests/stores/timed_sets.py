"""A store of frames, sound and speech that is written directly, without an extractor."""

import io
from pathlib import Path

import numpy as np
from PIL import Image

from tests.helpers import ODD, clock_frame
from vqa.stores.features import ledger
from vqa.stores.features.frames import StoredFrames
from vqa.stores.features.kinds import Sound
from vqa.stores.features.speech import Line, Speech
from vqa.stores.features.store import Store

SETS = ("frames", "sound", "speech")
# "silent" has neither a sound track nor lines. One id is a folder of another.
CLIPS = ("kitchen", "kitchen/001", "kitchen#t=1,2.5", "silent")


def jpeg_of_clock(index):
    file = io.BytesIO()
    Image.fromarray(clock_frame(index)).save(file, format="JPEG", quality=95)
    return file.getvalue()


def features_of(clip):
    """Return a clip's made-up features by set. They differ from clip to clip."""
    number = CLIPS.index(clip)
    seconds = np.array([0.1, 1 / 3]) + number
    files = [jpeg_of_clock(number), jpeg_of_clock(number + 100)]
    vectors = np.full((2, 3), number, np.float16)
    lines = [Line(0.1, 1 / 3, f"{ODD}\n{number}"), Line(2.0, 3.0, 'Grüße, "世界"')]
    count = 0 if clip == "silent" else 2
    return {
        "frames": StoredFrames.from_files(files, seconds, interval=np.array([0.0, 5.0])),
        "sound": Sound(features=vectors[:count], seconds=seconds[:count]),
        "speech": Speech.from_lines(lines[:count], origin="pyav"),
    }


def provenance_of(clip):
    video = clip.partition("#")[0]
    source = {"path": f"/home/ada/{video}.mp4", "sha256": video, "stamp": [0, 0, 0]}
    return {"source": source, "precision": "fp32", "decoder": "pyav"}


def write_timed_sets(path="features.zarr", clips=CLIPS):
    """Request all the clips in the three sets, and store the given ones."""
    store = Store.create(Path(path))
    for name in SETS:
        store.ensure_set(name, {"extractor": name, "sources": {"model": "/home/ada/model"}}, name)
    ledger.record_inputs(store, CLIPS, SETS)
    for clip in clips:
        for name, value in features_of(clip).items():
            store.write(name, clip, value, provenance_of(clip))
    return store


def assert_holds_all(path, sets=SETS):
    store = Store(path)
    for name in sets:
        assert store.kind(name) == name and store.videos(name) == sorted(CLIPS)
        for clip in CLIPS:
            np.testing.assert_equal(vars(store.read(name, clip)), vars(features_of(clip)[name]))

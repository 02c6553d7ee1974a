"""Frames, sound and speech are verified, counted, merged, exported and imported as grids are."""

import io
import json
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np
import pytest
from PIL import Image

import vqa
from tests.helpers import flip_a_bit, read_clock, snapshot
from tests.stores.test_import import save
from tests.stores.timed_sets import (
    CLIPS,
    SETS,
    assert_holds_all,
    features_of,
    jpeg_of_clock,
    provenance_of,
    write_timed_sets,
)
from vqa.common.errors import DamageError
from vqa.stores.features import ledger, node_files
from vqa.stores.features.frames import StoredFrames
from vqa.stores.features.kinds import Vectors
from vqa.stores.features.store import Store


def test_info_counts_videos_without_a_track_or_lines_as_done(cli):
    store = write_timed_sets(clips=CLIPS[1:])
    assert not store.read("sound", "silent").has_track
    assert store.read("sound", "kitchen/001").has_track
    assert store.read("speech", "silent").lines == []
    sets = json.loads(cli("store", "info", "--json").out)["features"]
    assert (sets["sound"]["without_sound_track"], sets["speech"]["without_lines"]) == (1, 1)
    assert all(sets[name]["failed"] == 0 and "silent" in store.videos(name) for name in SETS)
    assert "kitchen" in ledger.video_status(store).pending
    assert "1 without a sound track" in cli("store", "info").text
    assert "Checked 9 arrays" in cli("store", "verify").text


@pytest.mark.parametrize("name", SETS)
@pytest.mark.parametrize("damage", [flip_a_bit, Path.unlink])
def test_damage_is_named_and_never_read_as_an_empty_track(cli, name, damage):
    store = write_timed_sets(clips=["kitchen"])
    (chunk,) = store.node(name, "kitchen").glob("c.*")
    damage(chunk)
    with pytest.raises(DamageError, match="kitchen"):
        store.read(name, "kitchen")
    assert f"{name}/kitchen" in cli("store", "verify", code=1).out
    assert list(ledger.failures(store)["kitchen"]) == [name]


def test_a_cut_off_jpeg_is_found_although_its_checksum_holds(cli):
    store = write_timed_sets(clips=[])
    whole = features_of("kitchen")["frames"]
    cut_off = StoredFrames.from_files(
        [jpeg_of_clock(0), jpeg_of_clock(1)[:-200]], whole.seconds, whole.interval
    )
    store.write("frames", "kitchen", cut_off, provenance_of("kitchen"))
    with pytest.raises(DamageError, match="vqa store verify"):
        _ = store.read("frames", "kitchen").pixels
    assert "frames/kitchen: one of its frames" in cli("store", "verify", code=1).out
    store.write("frames", "kitchen", whole, provenance_of("kitchen"))
    assert store.read("frames", "kitchen").files == whole.files


def test_an_array_that_is_shorter_than_its_frames_is_damage():
    store = write_timed_sets(clips=["kitchen"])
    array, attributes = node_files.read_array(store.node("frames", "kitchen"))
    node_files.write_array(store.node("frames", "short"), array[:-1], attributes)
    assert store.find_damage("frames", "short")
    with pytest.raises(DamageError, match="frames of video short"):
        store.read("frames", "short")


def test_shards_merge_with_their_failures(cli):
    write_timed_sets("first", CLIPS[:2])
    second = write_timed_sets("second", CLIPS[2:])
    ledger.record_failure(second, "noisy", ["sound"], "its sound is damaged.")
    assert "the speech of 4 videos" in cli("store", "merge", "first", "second").text
    assert_holds_all("features.zarr")
    assert ledger.failures(Store("features.zarr")) == {"noisy": {"sound": "its sound is damaged."}}


@pytest.mark.parametrize("out", ["out", "out.h5"])
def test_an_export_is_readable_without_vqa_and_comes_back_as_it_was(cli, out):
    write_timed_sets()
    cli("store", "export", out)
    if out == "out":
        files = {str(path.relative_to(out)): data for path, data in snapshot(out).items()}
        assert np.load("out/sound/silent.npy").shape == (0, 3)
        assert np.load("out/sound_seconds/kitchen.npy").tolist() == [0.1, 1 / 3]
        assert b"ada" not in files["sources.json"] + files["recipes.json"]
    else:
        names = ["frames/kitchen/frames.json", "frames/kitchen/0001.jpg", "speech/kitchen.json"]
        with h5py.File(out) as file:
            files = {name: file[name][:].tobytes() for name in names}
            assert file["sound/silent"].shape == (0, 3)
    index = json.loads(files["frames/kitchen/frames.json"])
    assert index == {"files": ["0000.jpg", "0001.jpg"], "seconds": [0.1, 1 / 3], "interval": [0, 5]}
    assert read_clock(np.asarray(Image.open(io.BytesIO(files["frames/kitchen/0001.jpg"])))) == 100
    last_line = json.loads(files["speech/kitchen.json"])["lines"][-1]
    assert last_line == {"start": 2, "end": 3, "text": 'Grüße, "世界"'}

    cli("store", "import", out, "--store", "copy")
    assert_holds_all("copy")
    again = json.loads(cli("store", "import", out, "--store", "copy", "--json").out)
    assert [again[name]["already_done"] for name in SETS] == [4, 4, 4]
    assert vqa.import_features(out, "words", "copy", key="speech").imported == 4
    assert Store("copy").kind("words") == "speech"


def test_a_set_in_which_every_video_is_silent_comes_back(cli):
    write_timed_sets(clips=["silent"])
    cli("store", "export", "out")
    cli("store", "import", "out", "--store", "copy")
    assert not Store("copy").read("sound", "silent").has_track


def test_an_altered_export_fails_by_video_and_a_good_copy_mends_it(cli):
    write_timed_sets()
    cli("store", "export", "out")
    intact = snapshot("out")
    flip_a_bit(Path("out/frames/kitchen/0000.jpg"))
    Path("out/frames/silent/0001.jpg").unlink()
    Path("out/speech/kitchen.json").write_text('{"lines": []}')
    Path("out/speech/silent.json").write_text('{"lines": [')
    Path("out/sound/silent.npy").unlink()
    np.save("out/sound/kitchen.npy", np.zeros((0, 3), np.float16))
    results = json.loads(cli("store", "import", "out", "--store", "copy", "--json", code=3).out)
    for name in SETS:
        assert results[name]["failed"].keys() == {"kitchen", "silent"}
    for path, data in intact.items():
        path.write_bytes(data)
    cli("store", "import", "out", "--store", "copy")
    assert_holds_all("copy")
    assert not ledger.failures(Store("copy"))


def test_speech_from_other_subtitles_replaces_nothing_unasked(cli):
    write_timed_sets()
    edited = write_timed_sets("edited", clips=[])
    provenance = provenance_of("kitchen")
    provenance["source"]["companion"] = "edited subtitles"
    speech = features_of("kitchen")["speech"]
    edited.write("speech", "kitchen", replace(speech, ends=speech.ends + 1), provenance)
    cli("store", "export", "out", "--store", "edited", "--features", "speech")
    assert "--replace" in cli("store", "import", "out", code=1).text
    assert_holds_all("features.zarr")


@pytest.mark.parametrize("name", SETS)
def test_a_kept_name_holds_other_features_only_if_an_earlier_release_gave_it(cli, name):
    save("in", {"a": np.ones((2, 3))})
    assert "is kept for" in cli("store", "import", "in", "--name", name, code=1).text
    store = Store.create(Path("features.zarr"))
    store.ensure_set(name, {"imported": name, "each": [3]}, "vectors")
    cli("store", "import", "in", "--name", name)
    cli("store", "merge", "features.zarr", "--store", "merged")
    cli("store", "export", "out")
    cli("store", "import", "out", "--store", "copy")
    for path in ("features.zarr", "merged", "copy"):
        assert isinstance(Store(path).read(name, "a"), Vectors)


@pytest.mark.slow
def test_vectors_that_an_earlier_release_named_sound_still_train(toy, own_store):
    Store(own_store).ensure_set("sound", {"imported": "sound", "each": [3]}, "vectors")
    arrays = {video: np.full((4, 3), int(video)) for video in toy.videos}
    vqa.import_features(save("in", arrays), "sound")
    run = toy.train("dsr", "run", store=own_store, features="sound", epochs=1, controls=False)
    assert json.loads(Path(run, "run.json").read_text())["features"] == {"sound": "vectors"}

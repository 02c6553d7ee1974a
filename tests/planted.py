"""Stores of planted features. Each thing has one code, so only reasoning can fail."""

from pathlib import Path

import numpy as np

import vqa
from tests.helpers import write_csv, write_json
from vqa.stores.features.kinds import Grids, Objects
from vqa.stores.features.store import Store

THINGS = ("cup", "book", "lamp", "shoe", "key", "pen")
PLACES = ("left", "middle", "right")
MOMENTS = ("first", "last")
TRAIN, VAL, TEST = 160, 16, 40
CODES = np.random.default_rng(0).normal(size=(len(THINGS), 24))


def _videos():
    splits = ["train"] * TRAIN + ["val"] * VAL + ["test"] * TEST
    generator = np.random.default_rng(1)
    for number, split in enumerate(splits):
        yield f"v{number}", split, generator


def _features(things, generator):
    return (CODES[things] + 0.1 * generator.normal(size=CODES[things].shape)).astype(np.float16)


def _store(kind, recipe):
    store = Store.create(Path("features.zarr"))
    store.ensure_set(kind, {"weights_sha256": "0" * 64, "size": 64, "sources": {}} | recipe)
    return store


def _write(store, kind, name, value):
    source = {"path": f"{name}.mp4", "sha256": name, "stamp": [0, 0, 0]}
    provenance = {"source": source, "recipe": "planted", "precision": "fp32", "decoder": "none"}
    store.write(kind, name, value, provenance)


def write_questions(ask):
    """Six things stand in two frames of three places. `ask` gives questions on that layout."""
    store = _store("grids", {"backbone": "planted", "frames": 2})
    rows = [("video", "split", "question", "answer")]
    for name, split, generator in _videos():
        layout = generator.permutation(len(THINGS)).reshape(2, 3)
        _write(store, "grids", name, Grids(_features(layout[:, None], generator), np.arange(2.0)))
        rows += [(name, split, *pair) for pair in ask(layout)]
    vqa.extract_features(annotations=write_csv(Path("planted.csv"), rows), parser="none")


def what_is_where(layout):
    for (moment, place), thing in np.ndenumerate(layout):
        yield f"What is on the {PLACES[place]} at {MOMENTS[moment]}?", THINGS[thing]


def which_came_before(layout):
    for early, late in layout.T:
        yield f"Was the {THINGS[early]} before or after the {THINGS[late]}?", "before"
        yield f"Was the {THINGS[late]} before or after the {THINGS[early]}?", "after"


def write_dialogues(talk):
    """Each of two frames has two things side by side. `talk` gives dialogues on that layout."""
    store = _store("objects", {"detector": "planted", "frames": 2})
    dialogues = {"train": [], "val": [], "test": []}
    for name, split, generator in _videos():
        layout = generator.permutation(len(THINGS))[:4].reshape(2, 2)
        boxes = np.concatenate(
            [0.4 + 0.1 * generator.random((2, 2, 2)), np.full((2, 2, 2), 0.1)], 2
        )
        ones = np.ones((2, 2))
        objects = Objects(
            _features(layout, generator), boxes, layout, ones, ones > 0, np.arange(2.0)
        )
        _write(store, "objects", name, objects)
        for turns in talk(layout, generator):
            dialog = [{"question": question, "answer": answer} for question, answer in turns]
            dialogues[split].append({"image_id": name, "dialog": dialog})
    Path("files").mkdir()
    for split, found in dialogues.items():
        write_json(Path("files", f"{split}.json"), {"dialogs": found})
    vqa.extract_features(annotations="files")


def what_is_next_to_it(layout, generator):
    for (frame, slot), thing in np.ndenumerate(layout):
        neighbour = THINGS[layout[frame, 1 - slot]]
        yield [(f"think of {THINGS[thing]}", "fine"), ("what is next to it ?", neighbour)]


def what_was_it(layout, generator):
    """Small talk comes between the name and the question."""
    for thing in layout[0]:
        small_talk = [("is it long ?", "no")] * generator.integers(1, 3)
        yield [(f"think of {THINGS[thing]}", "fine"), *small_talk, ("what was it ?", THINGS[thing])]


def what_came_when(layout, generator):
    """Of each frame's two things, the reply names the one that comes first in `THINGS`."""
    for moment, things in zip(MOMENTS, layout, strict=True):
        yield [(f"what came {moment} ?", THINGS[min(things)])]

"""Made-up videos, features and questions, of the sizes that the benchmarks' real ones have."""

import json
import os
from collections.abc import Iterable
from pathlib import Path

import av
import numpy as np
from matplotlib import cbook
from PIL import Image

from vqa.stores.features.kinds import Grids
from vqa.stores.features.store import Store

_THINGS = "cup door book towel chair phone shoe blanket laptop sandwich broom mirror".split()  # noqa: SIM905
_DOINGS = "holding opening taking throwing washing watching tidying closing".split()  # noqa: SIM905


def charades_like(path: Path, frames: int = 900) -> Path:
    """A moving, noisy photograph: H.264 at 480 by 270, 30 frames a second, 0.5 Mbit/s."""
    with cbook.get_sample_data("grace_hopper.jpg") as file:
        photo = np.asarray(Image.open(file))
    noise = np.random.default_rng(0).integers(-6, 7, (8, 270, 480, 1))
    with av.open(str(path), "w") as file:
        stream = file.add_stream(
            "libx264", 30, {"b": "500k", "preset": "fast"}, width=480, height=270
        )
        for index in range(frames):
            top, left = int(160 + 150 * np.sin(index / 90)), int(16 + 15 * np.sin(index / 23))
            pixels = (photo[top : top + 270, left : left + 480] + noise[index % 8]).clip(0, 255)
            file.mux(stream.encode(av.VideoFrame.from_ndarray(pixels.astype(np.uint8), "rgb24")))
        file.mux(stream.encode())
    return path


def copies(video: Path, folder: Path, count: int) -> Path:
    folder.mkdir()
    for index in range(count):
        os.symlink(video, folder / f"{index}{video.suffix}")
    return folder


def sparse_grids(path: Path, videos: int, shape: tuple[int, ...] = (32, 7, 7, 2048)) -> Store:
    """A store whose grids are 94% zeros, as real ones are. All videos share one's files."""
    store, generator = Store.create(path), np.random.default_rng(0)
    store.pin("grids", {"backbone": "none", "weights_sha256": "", "frames": shape[0], "size": 0})
    values = generator.exponential(size=shape) * (generator.random(shape) > 0.94)
    provenance = {"source": {"path": "", "sha256": ""}, "precision": "fp32"}
    store.write("grids", "0", Grids(values.astype(np.float16), np.arange(shape[0])), provenance)
    clone(store, range(1, videos))
    return store


def clone(store: Store, names: Iterable[int]) -> None:
    files = list(store.node("grids", "0").iterdir())
    for name in names:
        (folder := store.node("grids", str(name))).mkdir()
        for file in files:
            (folder / file.name).symlink_to(file)


def _question(kind: int) -> str:
    *picks, room = np.unravel_index(kind, (8, 12, 8, 12, 12, 100), order="F")
    words = (_DOINGS, _THINGS, _DOINGS, _THINGS, _THINGS)
    a, b, c, d, e = (among[pick] for among, pick in zip(words, picks, strict=True))
    return f"Were they {a} the {b} before {c} the {d} and the {e} in room {room}?"


def agqa_like(path: Path, videos: range, questions: int, distinct: int = 2000) -> Path:
    """AGQA's layout, with its bulky fields: about a kilobyte a record."""
    generator = np.random.default_rng(len(videos))
    bulk = {
        "program": "Query(class, OnlyItem(Iterate(Localize(before, x)))) " * 6,
        "sg_grounding": {f"{i}-9": [f"o{i}/00{i}123"] * 4 for i in range(9)},
    }
    with path.open("w") as file:
        for number, kind in enumerate(generator.integers(distinct, size=questions).tolist()):
            video = str(videos[number * len(videos) // questions])
            record = {
                "question": _question(kind),
                "answer": _THINGS[number % 12],
                "video_id": video,
                "ans_type": "open",
                "global": ["sequencing"],
                "steps": kind % 6,
                "novel_comp": 0,
                "more_steps": 0,
            }
            file.write(f'{"," if number else "{"}"{video}-{number}": {json.dumps(record | bulk)}')
        file.write("}")
    return path

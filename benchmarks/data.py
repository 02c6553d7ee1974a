"""Made-up videos, features and questions, with the same sizes as those of real data sets."""

import json
from collections.abc import Iterable
from pathlib import Path

import av
import numpy as np
from matplotlib import cbook
from PIL import Image

from vqa.common.files import json_digest
from vqa.stores.features.kinds import Grids
from vqa.stores.features.store import Store

WIDTH = 480
HEIGHT = 270
SHARE_OF_ZEROS = 0.94  # In real ResNet-50 grids.
NOUNS = "cup door book towel chair phone shoe blanket laptop sandwich broom mirror".split()  # noqa: SIM905
VERBS = "holding opening taking throwing washing watching tidying closing".split()  # noqa: SIM905
ROOMS = range(100)
# vqa does not use these fields of AGQA's records, but they make up most of what it must read.
UNUSED_AGQA_FIELDS = {
    "program": "Query(class, OnlyItem(Iterate(Localize(before, x)))) " * 6,
    "sg_grounding": {f"{index}-9": [f"o{index}/00{index}123"] * 4 for index in range(9)},
}


def write_charades_like_video(path: Path, frames: int = 900) -> Path:
    """Write a video that pans over a noisy photograph, and return its path.

    It is encoded like Charades: H.264 at 480 by 270 pixels, 30 frames a second and 0.5 Mbit/s.
    """
    with cbook.get_sample_data("grace_hopper.jpg") as file:
        photo = np.asarray(Image.open(file))
    noise_patterns = np.random.default_rng(0).integers(-6, 7, (8, HEIGHT, WIDTH, 1))
    codec_options = {"b": "500k", "preset": "fast"}
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", 30, codec_options, width=WIDTH, height=HEIGHT)
        for index in range(frames):
            top = int(160 + 150 * np.sin(index / 90))
            left = int(16 + 15 * np.sin(index / 23))
            crop = photo[top : top + HEIGHT, left : left + WIDTH]
            noise = noise_patterns[index % len(noise_patterns)]
            pixels = (crop + noise).clip(0, 255).astype(np.uint8)
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
        container.mux(stream.encode())  # Flushes the encoder.
    return path


def link_copies(video: Path, folder: Path, count: int) -> Path:
    """Create and return a folder of symbolic links to the video, named 0, 1, 2 and so on."""
    folder.mkdir()
    for index in range(count):
        (folder / f"{index}{video.suffix}").symlink_to(video)
    return folder


def write_sparse_grid_store(
    path: Path, video_count: int, shape: tuple[int, ...] = (32, 7, 7, 2048)
) -> Store:
    """Create a store of random grids that are mostly zeros, as real ones are.

    Only video "0" is written. The other videos link to its files, which saves time and space.
    """
    frame_count = shape[0]
    store = Store.create(path)
    store.ensure_set(
        "grids", {"backbone": "none", "weights_sha256": "", "frames": frame_count, "size": 0}
    )
    rng = np.random.default_rng(0)
    values = rng.exponential(size=shape)
    values[rng.random(shape) <= SHARE_OF_ZEROS] = 0
    grids = Grids(values.astype(np.float16), np.arange(frame_count))
    provenance = {"source": {"path": "", "sha256": ""}, "precision": "fp32"}
    store.write("grids", "0", grids, provenance)
    link_to_first_video(store, range(1, video_count))
    for video_id in range(1, video_count):
        _give_own_hash(store.node("grids", str(video_id)) / "zarr.json", str(video_id))
    return store


def _give_own_hash(metadata_link: Path, video_hash: str) -> None:
    """Replace a link to metadata by a copy with another video hash, so training sees no copies."""
    metadata = json.loads(metadata_link.read_text())
    attributes = metadata["attributes"]
    del attributes["checksum"]
    attributes["source"]["sha256"] = video_hash
    attributes["checksum"] = json_digest(attributes)
    metadata_link.unlink()
    metadata_link.write_text(json.dumps(metadata))


def link_to_first_video(store: Store, video_ids: Iterable[int]) -> None:
    """Add videos to the store's grids, as symbolic links to the files of video "0"."""
    files = list(store.node("grids", "0").iterdir())
    for video_id in video_ids:
        folder = store.node("grids", str(video_id))
        folder.mkdir()
        for file in files:
            (folder / file.name).symlink_to(file)


def _question_text(text_id: int) -> str:
    """Fill in a template with words chosen by `text_id`. Each id gives a different question."""
    words = []
    remaining = text_id
    for choices in (VERBS, NOUNS, VERBS, NOUNS, NOUNS, ROOMS):
        remaining, index = divmod(remaining, len(choices))
        words.append(choices[index])
    return "Were they {} the {} before {} the {} and the {} in room {}?".format(*words)


def write_agqa_like_questions(
    path: Path, video_ids: range, question_count: int, distinct: int = 2000
) -> Path:
    """Write a JSON file of questions in AGQA's layout, about a kilobyte each, and return its path.

    The questions are spread evenly over the videos, and have at most `distinct` different texts.
    """
    rng = np.random.default_rng(len(video_ids))
    text_ids = rng.integers(distinct, size=question_count).tolist()
    # The JSON object is written one entry at a time, because it can take gigabytes.
    with path.open("w") as file:
        file.write("{")
        for index, text_id in enumerate(text_ids):
            video_id = str(video_ids[index * len(video_ids) // question_count])
            record = {
                "question": _question_text(text_id),
                "answer": NOUNS[index % len(NOUNS)],
                "video_id": video_id,
                "ans_type": "open",
                "global": ["sequencing"],
                "steps": text_id % 6,
                "novel_comp": 0,
                "more_steps": 0,
                **UNUSED_AGQA_FIELDS,
            }
            if index > 0:
                file.write(",")
            file.write(f'"{video_id}-{index}": {json.dumps(record)}')
        file.write("}")
    return path

"""Files, stores and runs that tests make for themselves."""

import csv
import json
import os
import random
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import av
import numpy as np
import torch
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers

from vqa.stores.features.kinds import Grids, Objects
from vqa.stores.features.store import Store

COLOURS = ("red", "green", "blue")
PAINT = {"red": (220, 30, 30), "green": (30, 200, 30), "blue": (30, 30, 220)}
ODD = "=1+1 [red]x[/red] <img src=x onerror=alert(1)> a_b|c%"
VQA = [sys.executable, "-m", "vqa"]
SMALL_GRIDS = ["--features", "grids", "--grid-frames", "2", "--grid-size", "64"]
TINY = {
    "dsr": {
        "width": 32,
        "hidden": 32,
        "fusion_layers": 2,
        "sampler_hidden": 32,
        "queries": 4,
        "batch_size": 16,
        "learning_rate": 4e-3,
    },
    "scga": {
        "width": 32,
        "hidden": 64,
        "decoder_layers": 1,
        "batch_size": 16,
        "learning_rate": 1e-2,
        "max_length": 8,
        "min_word_count": 2,
    },
}


def clock_frame(index, width=64, height=48):
    """The index as eight bars above, and red left of blue below."""
    frame = np.zeros((height, width, 3), np.uint8)
    frame[: height // 2] = 255 * ((index >> (np.arange(width) * 8 // width)) & 1)[:, None]
    frame[height // 2 :, : width // 2], frame[height // 2 :, width // 2 :] = (
        (200, 40, 40),
        (40, 40, 200),
    )
    return frame


def read_clock(frame):
    height, width = frame.shape[:2]
    bars = frame[height // 4, (2 * np.arange(8) + 1) * width // 16].mean(-1) > 127
    return int(bars @ (1 << np.arange(8)))


def write_video(
    path,
    frames,
    codec="libx264",
    options=None,
    *,
    pixel_format="yuv420p",
    ticks=None,
    prepare=None,
    muxer=None,
):
    """At 10 frames a second, or at the given `ticks` of a tenth of a second."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w", options=muxer) as file:
        height, width = frames[0].shape[:2]
        stream = file.add_stream(
            codec, 10, options or {}, width=width, height=height, pix_fmt=pixel_format
        )
        if prepare:
            prepare(stream)
        for tick, pixels in zip(ticks or range(len(frames)), frames, strict=True):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), "rgb24")
            frame.pts = tick
            file.mux(stream.encode(frame))
        file.mux(stream.encode())
    return path


def clock_video(path, count=20, start=0, *arguments, **options):
    return write_video(path, [clock_frame(start + i) for i in range(count)], *arguments, **options)


def write_csv(path, rows):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(rows)
    return path


def write_json(path, value):
    path.write_text(json.dumps(value))
    return path


def write_tokenizer(folder, more=()):
    words = ["what", "came", "first", "last", "?", *COLOURS, "'", *more]
    letters = [prefix + chr(code) for prefix in ("", "##") for code in range(97, 123)]
    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", *words, *letters]
    tokenizer = Tokenizer(models.WordPiece({p: i for i, p in enumerate(pieces)}, unk_token="[UNK]"))
    tokenizer.normalizer = normalizers.BertNormalizer()
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    folder.mkdir(exist_ok=True)
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder


def toy_videos(train=30, test=12):
    """Name -> split, and the colours of its two halves."""
    generator = random.Random(0)
    splits = ["train"] * train + ["test"] * test
    return {f"{i:03}": (split, generator.sample(COLOURS, 2)) for i, split in enumerate(splits)}


def write_toy_features(path, videos):
    """Features in which each colour lights its own channels."""
    store, generator = Store.create(path), np.random.default_rng(0)
    recipe = {"weights_sha256": "0" * 64, "frames": 4, "size": 64, "sources": {}}
    store.ensure_set("grids", recipe | {"backbone": "toy"})
    store.ensure_set("objects", recipe | {"detector": "toy"})
    for name, (_, colours) in videos.items():
        labels = np.repeat([COLOURS.index(colour) for colour in colours], 2)
        cells = np.eye(3).repeat(4, 1)[labels][:, None] + 0.2 * generator.random((4, 6, 12))
        cells, seconds = cells.astype(np.float16), np.arange(4.0)
        source = {"path": f"{name}.mp4", "sha256": name, "stamp": [0, 0, 0]}
        provenance = {"source": source, "recipe": "toy", "precision": "fp32", "decoder": "none"}
        store.write("grids", name, Grids(cells.reshape(4, 2, 3, 12), seconds), provenance)
        each = np.ones((4, 2))
        boxes = generator.random((4, 2, 4)).round(2) / 2
        objects = Objects(
            cells[:, :2], boxes, (labels[:, None] * each).astype(int), each, each > 0, seconds
        )
        store.write("objects", name, objects, provenance)
    return store


def write_toy_annotations(folder, videos):
    folder.mkdir(exist_ok=True)
    asked = [
        (name, split, f"What came {when}?", colour, when)
        for name, (split, colours) in videos.items()
        for when, colour in zip(("first", "last"), colours, strict=True)
    ]
    header = ("video", "split", "question", "answer", "type")
    write_csv(folder / "open.csv", [header, *asked])
    options = ("|".join(random.Random(i).sample(COLOURS, 3)) for i in range(len(asked)))
    write_csv(
        folder / "choice.csv", [(*header, "options"), *((*row, next(options)) for row in asked)]
    )
    for split in ("train", "test"):
        dialogs = [
            {
                "image_id": name,
                "dialog": [
                    {"question": f"think of {topic}", "answer": "fine"},
                    {
                        "question": "is it there ?",
                        "answer": "yes it is" if topic in colours else "no",
                    },
                ],
            }
            for name, (own, colours) in videos.items()
            for topic in COLOURS
            if own == split
        ]
        write_json(folder / f"{split}.json", {"dialogs": dialogs})
    return folder


def flags(settings):
    return [part for key, value in settings.items() for part in ("--set", f"{key}={value}")]


def start(*arguments, command=VQA, **options):
    """The real command, in a process group of its own."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return subprocess.Popen(
        [*command, *map(str, arguments)], start_new_session=True, **pipes | options
    )


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)


def assert_same_gradients(model, fast_loss, literal_loss):
    parameters = dict(model.named_parameters())
    fast, literal = (
        torch.autograd.grad(loss, list(parameters.values())) for loss in (fast_loss, literal_loss)
    )
    torch.testing.assert_close(
        *(dict(zip(parameters, g, strict=True)) for g in (fast, literal)), rtol=1e-7, atol=1e-9
    )


@torch.no_grad()
def jostled(model):
    """With noise on its weights, so that no layer that starts at zero hides a fault."""
    for parameter in model.parameters():
        if parameter.requires_grad:
            parameter.add_(0.1 * torch.randn_like(parameter))
    return model


def flip_a_bit(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


def snapshot(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def predictions(folder, split="test"):
    return json.loads(Path(folder, "predictions", f"{split}.json").read_text())


def painted(path, *colours, each=1, **options):
    """A video of plain colours, `each` tenths of a second apiece.

    An MP4 ends with its own name, in a box that players skip, so that it is no copy of another.
    """
    path = Path(path)
    frames = [np.full((48, 64, 3), PAINT[colour], np.uint8) for colour in colours]
    video = write_video(path, [frame for frame in frames for _ in range(each)], **options)
    if path.suffix == ".mp4":
        name = os.fsencode(path.stem)
        with path.open("ab") as file:
            file.write((8 + len(name)).to_bytes(4) + b"free" + name)
    return video


def write_sheet(path, text):
    Path(path).write_text(textwrap.dedent(text).lstrip(), encoding="utf-8")
    return path

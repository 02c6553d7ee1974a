"""`vqa demo`: drawn videos whose questions text alone cannot answer, through both models."""

import csv
import random
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import av
import numpy as np
from PIL import Image, ImageDraw

from vqa.common.console import say, warn
from vqa.common.errors import VqaError
from vqa.common.files import write_json
from vqa.extract.parsing import ParserUnavailable, parser_recipe
from vqa.pipeline import extract_features, train_model

COLOURS = {
    "red": (225, 40, 35),
    "green": (40, 185, 60),
    "blue": (45, 85, 235),
    "yellow": (240, 220, 40),
}
VIDEOS = {"train": 72, "test": 24}
SIDE, SCENE_FRAMES = 128, 8
CORNERS = {  # the pixel, across and down, near which a ball rolls
    "top left": (32, 32),
    "top right": (96, 32),
    "bottom left": (32, 96),
    "bottom right": (96, 96),
}
RECIPE: dict[str, Any] = {
    "grid_frames": 4,
    "grid_size": 224,
    "object_frames": 2,
    "objects": 3,
    "min_score": 0.0,
}
PRESETS = {"dsr": "best", "scga": "small"}
SETTINGS: dict[str, dict[str, Any]] = {
    # Each question needs one look, and the picture of a single query is easy to read.
    "dsr": {"epochs": 20, "batch_size": 24, "queries": 1, "points": 1, "feature_dropout": 0.5},
    "scga": {
        "epochs": 20,
        "width": 64,
        "hidden": 128,
        "batch_size": 32,
        "group": 4,
        "length_penalty": 0.0,
    },
}


def _draw(path: Path, balls: dict[str, str], generator: random.Random) -> None:
    """Each ball in turn rolls through its corner. `balls` maps colours to corners."""
    with av.open(str(path), "w") as file:
        stream = file.add_stream(
            "libx264", 8, {"crf": "18", "preset": "veryfast"}, width=SIDE, height=SIDE
        )
        grey = (generator.randint(20, 90),) * 3
        for colour, corner in balls.items():
            radius = generator.randint(21, 25)
            middle, y = (centre + generator.randint(-3, 3) for centre in CORNERS[corner])
            for x in np.linspace(middle - 4, middle + 4, SCENE_FRAMES):
                picture = Image.new("RGB", (SIDE, SIDE), grey)
                ImageDraw.Draw(picture).ellipse(
                    (x - radius, y - radius, x + radius, y + radius), COLOURS[colour]
                )
                file.mux(stream.encode(av.VideoFrame.from_image(picture)))
        file.mux(stream.encode())


def _questions(balls: dict[str, str]) -> Iterator[tuple[str, str, str]]:
    for when, (colour, corner) in zip(("first", "last"), balls.items(), strict=True):
        yield f"What colour came {when}?", colour, "order"
        yield f"Where was the ball that came {when}?", corner, "place"
        yield f"Where was the {colour} ball?", corner, "place"
    for colour in COLOURS:
        yield f"Was there a {colour} ball?", "yes" if colour in balls else "no", "exists"


def _dialogue(video: str, topic: str, colours: list[str]) -> dict[str, Any]:
    last = f"yes , the {topic} ball is there" if topic in colours else f"no , i see no {topic} ball"
    turns = [(f"i am looking for a {topic} ball .", "all right"), ("is it in the video ?", last)]
    return {"image_id": video, "dialog": [{"question": q, "answer": a} for q, a in turns]}


def _make_data(folder: Path) -> None:
    generator, rows = random.Random(0), [("video", "split", "question", "answer", "type")]
    folder.mkdir(parents=True, exist_ok=True)
    for split, count in VIDEOS.items():
        dialogs = []
        for video in (f"{split}{index:03}" for index in range(count)):
            colours = generator.sample(list(COLOURS), 2)
            balls = dict(zip(colours, generator.sample(list(CORNERS), 2), strict=True))
            _draw(folder / f"{video}.mp4", balls, generator)
            rows += [(video, split, *question) for question in _questions(balls)]
            dialogs += [_dialogue(video, topic, colours) for topic in COLOURS]
        write_json(folder / f"{split}_dialogues.json", {"dialogs": dialogs})
    with (folder / "balls.csv").open("w", newline="") as file:
        csv.writer(file).writerows(rows)


def run_demo(folder: Path) -> list[Path]:
    """The two finished runs."""
    videos, store, marker = folder / "videos", folder / "features.zarr", folder / ".vqa-demo"
    if not marker.exists() and any(folder.glob("*")):
        raise VqaError(f"{folder} holds other files. Give --folder a new one.")
    if not (marker.exists() and marker.read_text()):
        folder.mkdir(parents=True, exist_ok=True)
        marker.touch()
        say(f"Drawing {sum(VIDEOS.values())} videos, with questions and dialogues, in {videos}.")
        _make_data(videos)
        marker.write_text("drawn")
    parser = None
    try:
        parser_recipe(None, {})
    except ParserUnavailable:
        parser = "none"
        warn(
            "spaCy's model is missing, so the demo uses --parser none, and DSR's dependency head "
            "is off. To add it: python -m spacy download en_core_web_sm"
        )
    extract_features(videos, store=store, detector="detr", parser=parser, **RECIPE)
    return [
        train_model(
            model, store, run=folder / "runs" / model, preset=PRESETS[model], settings=settings
        )
        for model, settings in SETTINGS.items()
    ]

"""The demo's data set: videos of two coloured balls, with questions that only the video answers."""

import csv
import random
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import av
import numpy as np
from PIL import Image, ImageDraw

from vqa.common.console import Progress
from vqa.common.files import write_json

VIDEOS_PER_SPLIT = {"train": 72, "test": 24}
FRAME_SIZE = 128  # Width and height, in pixels.
FRAMES_PER_SECOND = 8
FRAMES_PER_BALL = 8
RGB_BY_COLOUR = {
    "red": (225, 40, 35),
    "green": (40, 185, 60),
    "blue": (45, 85, 235),
    "yellow": (240, 220, 40),
}
XY_BY_CORNER = {
    "top left": (32, 32),
    "top right": (96, 32),
    "bottom left": (32, 96),
    "bottom right": (96, 96),
}


class Ball(NamedTuple):
    colour: str
    corner: str


class DemoQuestion(NamedTuple):
    question: str
    answer: str
    type: str


def _choose_balls(rng: random.Random) -> list[Ball]:
    """Return two random balls that differ in both colour and corner."""
    colours = rng.sample(list(RGB_BY_COLOUR), 2)
    corners = rng.sample(list(XY_BY_CORNER), 2)
    return [Ball(colour, corner) for colour, corner in zip(colours, corners, strict=True)]


def _draw_rolling_ball(ball: Ball, grey_level: int, rng: random.Random) -> Iterator[Image.Image]:
    """Yield frames in which the ball moves a little to the right in its corner, against grey."""
    radius = rng.randint(21, 25)
    corner_x, corner_y = XY_BY_CORNER[ball.corner]
    middle_x = corner_x + rng.randint(-3, 3)
    y = corner_y + rng.randint(-3, 3)
    for x in np.linspace(middle_x - 4, middle_x + 4, FRAMES_PER_BALL):
        frame = Image.new("RGB", (FRAME_SIZE, FRAME_SIZE), (grey_level, grey_level, grey_level))
        box = (x - radius, y - radius, x + radius, y + radius)
        ImageDraw.Draw(frame).ellipse(box, fill=RGB_BY_COLOUR[ball.colour])
        yield frame


def _write_video(path: Path, balls: list[Ball], rng: random.Random) -> None:
    """Write an H.264 video that shows the balls one after the other."""
    grey_level = rng.randint(20, 90)
    codec_options = {"crf": "18", "preset": "veryfast"}
    with av.open(str(path), "w") as container:
        stream = container.add_stream(
            "libx264", FRAMES_PER_SECOND, codec_options, width=FRAME_SIZE, height=FRAME_SIZE
        )
        for ball in balls:
            for frame in _draw_rolling_ball(ball, grey_level, rng):
                container.mux(stream.encode(av.VideoFrame.from_image(frame)))
        container.mux(stream.encode())  # Flushes the encoder.


def _make_questions(balls: list[Ball]) -> Iterator[DemoQuestion]:
    """Yield questions about the order and places of two balls, and about which colours appear."""
    for position, ball in zip(("first", "last"), balls, strict=True):
        yield DemoQuestion(
            question=f"What colour came {position}?", answer=ball.colour, type="order"
        )
        yield DemoQuestion(
            question=f"Where was the ball that came {position}?", answer=ball.corner, type="place"
        )
        yield DemoQuestion(
            question=f"Where was the {ball.colour} ball?", answer=ball.corner, type="place"
        )
    visible_colours = {ball.colour for ball in balls}
    for colour in RGB_BY_COLOUR:
        answer = "yes" if colour in visible_colours else "no"
        yield DemoQuestion(question=f"Was there a {colour} ball?", answer=answer, type="exists")


def _make_dialogue(video_id: str, colour: str, balls: list[Ball]) -> dict[str, Any]:
    """Return a dialogue, in AVSD's layout, that names a colour and then asks if "it" appears."""
    if any(ball.colour == colour for ball in balls):
        answer = f"yes , the {colour} ball is there"
    else:
        answer = f"no , i see no {colour} ball"
    turns = [
        {"question": f"i am looking for a {colour} ball .", "answer": "all right"},
        {"question": "is it in the video ?", "answer": answer},
    ]
    return {"image_id": video_id, "dialog": turns}


def write_dataset(folder: Path) -> None:
    """Write the videos, one CSV file of questions, and a JSON file of dialogues for each split."""
    rng = random.Random(0)
    question_rows = [("video", "split", *DemoQuestion._fields)]
    folder.mkdir(parents=True, exist_ok=True)
    with Progress("Drawing", total=sum(VIDEOS_PER_SPLIT.values()), unit="videos") as progress:
        for split, video_count in VIDEOS_PER_SPLIT.items():
            dialogues = []
            for index in range(video_count):
                video_id = f"{split}{index:03}"
                balls = _choose_balls(rng)
                _write_video(folder / f"{video_id}.mp4", balls, rng)
                for question in _make_questions(balls):
                    question_rows.append((video_id, split, *question))
                for colour in RGB_BY_COLOUR:
                    dialogues.append(_make_dialogue(video_id, colour, balls))
                progress.advance()
            write_json(folder / f"{split}_dialogues.json", {"dialogs": dialogues})
    with (folder / "balls.csv").open("w", newline="") as file:
        csv.writer(file).writerows(question_rows)

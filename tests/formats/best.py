"""`python -m tests.formats.best FILE.zip` freezes runs of today's presets `best`, on tiny models.

Add a file for each released version of those presets. Never rewrite an old one.
"""

import shutil
import sys
import tempfile
from contextlib import chdir, suppress
from pathlib import Path
from unittest import mock

import vqa
from tests import helpers, tiny_models
from vqa.train.loop import TrainingLoop

SMALLEST = {"width": 8, "hidden": 8, "epochs": 12, "precision": "fp32", "batch_size": 8}
SETTINGS = {
    "dsr": SMALLEST | {"question_encoder": "tiny/bert", "learning_rate": 0.01},
    "scga": SMALLEST | {"language_model": "tiny/t5", "language_rate": 1, "max_length": 6},
}
RUNS = {"open": "dsr", "choice": "dsr", "avsd": "scga"}


def train(dataset, run, **more):
    model = RUNS[dataset]
    how = {"dataset": dataset, "preset": "best", "settings": SETTINGS[model] | more}
    return vqa.train_model(model, "store", run=run, **how)


def fill():
    videos = helpers.toy_videos(train=8, test=3)
    for name, (_, colours) in videos.items():
        helpers.painted(f"videos/{name}.mp4", *colours)
    files = helpers.write_toy_annotations(Path("files"), videos)
    Path("tiny").mkdir()
    for name in ("siglip", "bert", "t5"):
        getattr(tiny_models, name)(Path("tiny", name))
    how = {"backbone": "tiny/siglip", "grid_frames": 2, "grid_cells": 2, "precision": "fp32"}
    vqa.extract_features("videos", files, "store", name="siglip", workers=1, **how)
    real = TrainingLoop._step

    def stop_early(loop, *arguments):
        if loop.position.step == 5:
            raise KeyboardInterrupt
        real(loop, *arguments)

    for dataset in RUNS:
        train(dataset, f"runs/{dataset}")
    for dataset in ("open", "avsd"):
        with mock.patch.object(TrainingLoop, "_step", stop_early), suppress(KeyboardInterrupt):
            train(dataset, f"stopped/{dataset}", checkpoint_minutes=0)


if __name__ == "__main__":
    target = Path(sys.argv[1]).absolute()
    # The tiny models keep their relative paths, so that the runs work wherever they are unpacked.
    with (
        tempfile.TemporaryDirectory() as folder,
        chdir(folder),
        mock.patch("vqa.pretrained.hub.absolute_if_local", str),
    ):
        fill()
        shutil.make_archive(str(target.with_suffix("")), "zip")

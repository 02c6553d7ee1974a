import shutil
import signal
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

import numpy as np

import vqa
from tests import audio_models, helpers
from tests.media.films import Stretch, tone, write_film

RGB = dict(zip(helpers.COLOURS, 200 * np.eye(3, dtype=np.uint8), strict=True))
RECIPE = {"grid_frames": 2, "grid_size": 64, "object_frames": 2, "objects": 1, "min_score": 0.0}
SMALLEST = {"width": 8, "hidden": 8, "epochs": 10, "precision": "fp32", "feature_dropout": 0}


def fill():
    videos = helpers.toy_videos(train=5, test=2)
    for name, (_, colours) in videos.items():
        frames = [np.full((48, 64, 3), RGB[colour]) for colour in colours for _ in range(2)]
        helpers.write_video(Path("videos", f"{name}.mp4"), frames)
    Path("videos/empty.mp4").touch()
    files = helpers.write_toy_annotations(Path("files"), videos)
    vqa.extract_features("videos", files, "store", detector="detr", precision="fp32", **RECIPE)
    Path("spans.csv").write_text(
        "video,start,end,question,answer,answer2\n000,0,0.2,What?,red,green\n"
    )
    Path("audio").mkdir()
    np.save("audio/000.npy", np.eye(3))
    vqa.extract_features(
        "videos", "test=spans.csv", "named", name="few", grid_frames=1, grid_size=32, parser="none"
    )
    vqa.import_features("audio", "audio", "named")
    write_film("films/a.mkv", 1, [Stretch(0, tone(1))], cues=[(0.25, 0.75, "Hello.")])
    write_film("films/b.mkv", 1, [])
    encoder = audio_models.whisper(Path(tempfile.mkdtemp()))
    options = {"frame_count": 2, "audio_encoder": encoder}
    vqa.extract_features("films", store="media", features="frames,sound,speech", **options)
    shared = SMALLEST | {"bert": str(helpers.write_tokenizer(Path("bert")))}
    dsr = helpers.TINY["dsr"] | shared | {"sampler_hidden": 8}
    for model, dataset, settings in (
        ("dsr", "open", dsr),
        ("scga", None, helpers.TINY["scga"] | shared),
    ):
        how = {"dataset": dataset, "preset": "small", "settings": settings}
        vqa.train_model(model, "store", run=f"runs/{model}", **how)

    vqa.predict("runs/dsr", split="val", out="evaluation")
    score = "score", "runs/dsr/predictions/test.json", "--references", "files/open.csv"
    assert helpers.start(*score, "--save", "outside").wait() == 0

    command = "train", "dsr", "--store", "store", "--dataset", "open", "--run", "stopped"
    job = helpers.start(*command, "--preset", "small", *helpers.flags(dsr))
    helpers.wait_until(Path("stopped/checkpoint.safetensors").exists)
    job.send_signal(signal.SIGTERM)
    assert job.wait() == 1


if __name__ == "__main__":
    target = Path(sys.argv[1]).absolute()
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        fill()
        shutil.make_archive(str(target.with_suffix("")), "zip")

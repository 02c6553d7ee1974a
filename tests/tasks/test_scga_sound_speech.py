"""SCGA uses sound and speech, and says how sure it is and which moment its reply rests on."""

import math
import re
from pathlib import Path

import numpy as np
import pytest
import torch

import vqa
from tests import helpers, tiny_models
from vqa.datasets.records import Dialogue
from vqa.media.frames import Frames
from vqa.stores.features.kinds import Objects, Sound
from vqa.stores.features.speech import Line, Speech
from vqa.stores.features.store import Store
from vqa.stores.runs.folders import RunFolder
from vqa.tasks.base import AnsweredQuestion
from vqa.workflows.request import TrainingRequest
from vqa.workflows.training import TrainingJob

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("no_java")]
COLOURS = helpers.COLOURS
SPOKEN = ["crimson", "emerald", "azure"]  # No dialogue has these words.
START = 10  # The features are of seconds 10 to 14.
SPLITS = {"train": 48, "val": 12, "test": 24}
TINY = {"width": 32, "hidden": 32, "precision": "fp32", "batch_size": 16, "feature_dropout": 0}


def planted_features(colour, moment, generator, *, is_silent):
    """Objects that say nothing, with sound and speech that give the colour at one moment."""
    valid = generator.random((4, 2)) < 0.6  # Some frames have no object.
    objects = Objects(
        features=(generator.normal(size=(4, 2, 2)) * valid[..., None]).astype(np.float16),
        boxes=generator.random((4, 2, 4)).round(2) / 2,
        labels=np.where(valid, 1, -1),
        scores=valid.astype(float),
        valid=valid,
        seconds=START + np.arange(4) + 0.5,
    )
    sound = generator.normal(scale=0.05, size=(8, 6)).astype(np.float16)
    sound[2 * moment : 2 * moment + 2, 2 * colour : 2 * colour + 2] += 1
    lines = [Line(START + step, START + step + 1, "think of it") for step in range(4)]
    lines[moment] = lines[moment]._replace(text=SPOKEN[colour])
    steps = 0 if is_silent else 8
    return {
        "objects": objects,
        "sound": Sound(sound[:steps], START + np.arange(steps) / 2 + 0.25),
        "speech": Speech.from_lines([] if is_silent else lines),
    }


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    """A store whose dialogues ask for the colour. The first video of each split is silent."""
    folder = tmp_path_factory.mktemp("planted")
    store, generator = Store.create(folder / "store"), np.random.default_rng(0)
    for kind in ("objects", "sound", "speech"):
        store.ensure_set(kind, {"detector": "toy", "sources": {"weights": None}}, kind)
    (folder / "files").mkdir()
    for split, count in SPLITS.items():
        dialogs = []
        for index in range(count):
            video, colour, moment = f"{split}{index}", index % 3, index % 4
            source = {"path": f"{video}.mp4", "sha256": video, "stamp": [0, 0, 0]}
            sets = planted_features(colour, moment, generator, is_silent=index == 0)
            for name, features in sets.items():
                store.write(name, video, features, {"source": source, "precision": "fp32"})
            turn = {"question": "what is it ?", "answer": COLOURS[colour]}
            dialogs.append({"image_id": video, "dialog": [turn]})
        helpers.write_json(folder / f"files/{split}.json", {"dialogs": dialogs})
    vqa.extract_features(annotations=folder / "files", store=store.path)
    tiny_models.t5(folder / "t5", [*SPOKEN, "speech"])
    return folder


def settings_for(planted, preset, **more):
    language = {"language_model": str(planted / "t5"), "language_rate": 1, "tune_encoder_from": 1}
    return TINY | {"max_length": 3} | (language if preset == "best" else {}) | more


def build(planted, preset, features, **more):
    overrides = settings_for(planted, preset, **more)
    request = TrainingRequest(
        model="scga", store=planted / "store", preset=preset, features=features, overrides=overrides
    )
    job = TrainingJob(request)
    built = job.build()
    return built.task, built.model.eval(), built.videos, list(job.train)


def share_right(replies):
    return np.mean([reply == COLOURS[index % 3] for index, reply in enumerate(replies)])


# How sharply so tiny a `small` attends to the sound's moment depends much on its seed.
@pytest.mark.parametrize(
    ("preset", "name", "seed"),
    [("small", "sound", 2), ("small", "speech", 0), ("best", "sound", 0), ("best", "speech", 0)],
)
def test_an_answer_that_only_one_set_holds_is_found_there(planted, preset, name, seed):
    settings = settings_for(planted, preset, epochs=16, learning_rate=0.01, seed=seed)
    features = ["objects", name]
    run = RunFolder(
        vqa.train_model(
            "scga", planted / "store", preset=preset, features=features, settings=settings
        )
    )
    examples = list(run.lines(run.examples_file("test")))
    assert share_right(example["prediction"] for example in examples) > 0.85
    (scores,) = run.results().splits
    assert scores.coverage[f"videos_without_{name}"] == 1
    loss = scores.metrics["reply_loss"]
    assert scores.controls[f"swapped_{name}"]["reply_loss"] > loss + 0.5
    assert scores.controls["swapped_objects"]["reply_loss"] < loss + 0.2
    if name == "sound":
        moments = [[START + index % 4, START + index % 4 + 1] for index in range(len(examples))]
        found = [example["evidence"] for example in examples]
        assert np.mean([span == moment for span, moment in zip(found, moments, strict=True)]) > 0.6


@pytest.mark.parametrize(
    ("preset", "more"), [("paper", {}), ("best", {}), ("best", {"video_enters": "encoder"})]
)
@pytest.mark.parametrize("features", [["sound"], ["speech"], ["objects", "sound", "speech"]])
def test_every_design_reads_every_combination(planted, preset, more, features):
    task, model, videos, records = build(planted, preset, features, **more)
    records = records[:3]  # The first is silent.
    task.loss(model.train(), task.batch(records, videos))["loss"].backward()
    gradients = [weight.grad for weight in model.parameters() if weight.requires_grad]
    assert all(gradient is not None and gradient.isfinite().all() for gradient in gradients)

    helpers.jostled(model).eval()
    with torch.no_grad():
        together = task.predict(model, task.batch(records, videos, predicting=True))
        for record, prediction in zip(records, together, strict=True):
            answer = task.answer(model, task.batch([record], videos, predicting=True), record)
            assert answer.confidence == pytest.approx(prediction.confidence, rel=1e-3)
            assert (answer.text, answer.evidence) == (prediction.answer, prediction.evidence)
    if features == ["speech"]:
        assert answer.evidence is None
    else:
        assert START <= answer.evidence[0] < answer.evidence[1] <= START + 4
        assert answer.attention["object_weights"].sum() == pytest.approx(1)
        assert not answer.attention["object_weights"][~answer.attention["valid"]].any()


@pytest.mark.parametrize("preset", ["small", "best"])
def test_too_much_speech_is_refused_before_training(planted, preset):
    with pytest.raises(vqa.VqaError, match=r"with a start and an end, or .* --set max_tokens="):
        build(planted, preset, ["speech"], max_tokens=9)


@torch.no_grad()
def test_confidence_is_the_probability_per_token_of_the_reply(planted):
    task, model, videos, records = build(planted, "small", ["objects"])
    (prediction,) = task.predict(model, task.batch(records[:1], videos, predicting=True))
    own_reply = Dialogue("id", records[0].video, None, (("what is it ?", prediction.answer),))
    (loss,) = task.reply_losses(model, task.batch([own_reply], videos, predicting=True))
    assert prediction.confidence == pytest.approx(math.exp(-loss.nats / loss.tokens))


@torch.no_grad()
@pytest.mark.parametrize("has_frames", [True, False])
def test_the_pictures_shares_add_up_and_it_names_the_evidence(planted, has_frames):
    task, model, videos, records = build(planted, "small", ["objects", "sound"], frames=40)
    record = records[1]
    batch = task.batch([record], videos, predicting=True)
    answer, features = task.answer(model, batch, record), videos(record.clip)
    frames = Frames(np.zeros((40, 9, 16, 3), np.uint8), features.seconds, (START, START + 4))
    answered = AnsweredQuestion(record, batch, answer, frames if has_frames else None, features)
    task.explain(model, answered, Path("why.svg"))
    picture = Path("why.svg").read_text()
    assert "Evidence: {:.1f} to {:.1f} s".format(*answer.evidence) in picture
    if has_frames:
        assert sum(map(int, re.findall(r" s: (\d+)%", picture))) == 100

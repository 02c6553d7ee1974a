"""DSR on planted speech and sound."""

from pathlib import Path

import numpy as np
import pytest
import torch

import vqa
from tests import helpers, tiny_models
from tests.planted import CODES, THINGS
from vqa.common.errors import VqaError
from vqa.datasets.records import Question
from vqa.evaluate.loading import TrainedRun
from vqa.stores.features.kinds import Grids, Sound
from vqa.stores.features.speech import Line, Speech
from vqa.stores.features.store import Store
from vqa.stores.runs.folders import RunFolder
from vqa.tasks.video_reader import VideoReader

pytestmark = pytest.mark.slow
NAMES = {"train": ("ann", "bob", "cat", "dan"), "test": ("eve", "fay", "gus", "hal")}
WORDS = (*THINGS, *NAMES["train"], *NAMES["test"], "wants", "is", "seen", "when", "talks", "who")
TINY = {"width": 32, "hidden": 32, "feature_dropout": 0, "precision": "fp32", "dependency": False}
TINY |= {"batch_size": 32, "learning_rate": 1e-2, "queries": 2, "average": 0, "controls": False}
SPLITS = ["train"] * 64 + ["val"] * 4 + ["test"] * 8


def write(store, kind, video, value):
    source = {"path": f"{video}.mp4", "sha256": video, "stamp": [0, 0, 0]}
    provenance = {"source": source, "recipe": "planted", "precision": "fp32", "decoder": "none"}
    store.write(kind, video, value, provenance)


@pytest.fixture(scope="module")
def talks(tmp_path_factory):
    """In each of four seconds, somebody says what they want, and some other thing is seen.

    The test videos have other people than the training videos. Each question's type is the second
    that answers it. Every fourth video has no sound track, and the others have a gap in theirs.
    """
    folder = tmp_path_factory.mktemp("talks")
    store = Store.create(folder / "store")
    for kind in ("grids", "speech", "sound"):
        store.ensure_set(kind, {"planted": kind}, kind)
    generator = np.random.default_rng(0)
    rows = [("video", "split", "type", "question", "answer")]
    for number, split in enumerate(SPLITS):
        video = f"v{number}"
        names = generator.permutation(NAMES["test" if split == "test" else "train"])
        wanted, seen = (generator.permutation(len(THINGS))[:4] for _ in range(2))
        lines = []
        for second, name in enumerate(names):
            lines.append(Line(second + 0.1, second + 0.9, f"{name} wants {THINGS[wanted[second]]}"))
            rows.append((video, split, second, f"{name} wants what?", THINGS[wanted[second]]))
            rows.append(
                (video, split, second, f"what is seen when {name} talks?", THINGS[seen[second]])
            )
        codes, seconds = CODES[seen].astype(np.float16), np.arange(4) + 0.5
        write(store, "speech", video, Speech.from_lines(lines))
        write(store, "grids", video, Grids(codes[:, None, None], seconds))
        heard = slice(0, 3 if number % 4 else 0)
        write(store, "sound", video, Sound(codes[heard], seconds[heard]))
    sheet = helpers.write_csv(folder / "talks.csv", rows)
    vqa.extract_features(annotations=sheet, store=store.path, parser="none")
    bert = str(helpers.write_tokenizer(folder / "bert", WORDS))

    def train(features, preset="best", **more):
        settings = TINY | {"bert": bert, "question_encoder": "", "epochs": 8} | more
        how = {"features": features, "preset": preset, "settings": settings}
        return RunFolder(vqa.train_model("dsr", store.path, run=Path("run").absolute(), **how))

    return train


def examples(run, word):
    """Return the test examples whose question has this word."""
    return [line for line in run.lines(run.examples_file("test")) if word in line["question"]]


def accuracy(examples):
    return np.mean([example["prediction"] == example["answer"] for example in examples])


def share_with_evidence(examples, start, end):
    """Return the share of examples whose evidence is this part of the second that answers them."""
    seconds = [int(example["tags"]["type"][0]) for example in examples]
    expected = [pytest.approx([second + start, second + end]) for second in seconds]
    return np.mean([a["evidence"] == span for a, span in zip(examples, expected, strict=True)])


def load(run, **features_by_set):
    """Return a run's task and model, and a reader that gives these features for any clip."""
    task, model = TrainedRun.open(run.path).load(parser=None, device=torch.device("cpu"))
    return task, model, VideoReader(task.view, lambda name, _: features_by_set[name])


def ask(task, model, videos, record):
    return task.answer(model, task.batch([record], videos, predicting=True), record)


def test_from_speech_alone_a_question_finds_the_line_of_a_name_that_training_never_had(talks):
    run = talks("speech", epochs=4)
    assert accuracy(examples(run, "wants")) > 0.95
    assert share_with_evidence(examples(run, "wants"), 0.1, 0.9) > 0.95
    assert accuracy(examples(run, "seen")) < 0.5

    lines = [Line(second, second + 1, "bob wants cup") for second in range(3000)]
    speech = Speech.from_lines([*lines, Line(3000, 3009, "Eve wants pen.")])
    record = Question("", "", "eve wants what?", start=0, end=3005)
    answer = ask(*load(run, speech=speech), record)
    assert (answer.text, answer.evidence) == ("pen", (3000, 3005))
    assert answer.attention["line_weights"].sum() == pytest.approx(1, abs=1e-4)

    silent = ask(*load(run, speech=Speech.from_lines([])), record)
    assert silent.evidence is None and 0 < silent.confidence < 1
    with pytest.raises(VqaError, match="cannot read 100% of the speech"):
        ask(*load(run, speech=Speech.from_lines([Line(0, 1, "привет мир")])), record)


def test_a_line_leads_the_sampler_to_its_frame_and_the_evidence_is_what_answered(talks):
    run = talks("grids,speech", epochs=10)
    assert accuracy(examples(run, "wants")) > 0.9 and accuracy(examples(run, "seen")) > 0.9
    assert share_with_evidence(examples(run, "wants"), 0.1, 0.9) > 0.9
    assert share_with_evidence(examples(run, "seen"), 0, 1) > 0.9


def test_a_line_longer_than_the_frozen_encoder_can_read_is_read_whole(talks):
    run = talks(
        "speech", question_encoder=str(tiny_models.bert(Path("bert").absolute())), max_steps=2
    )
    speech = Speech.from_lines([Line(0, 1, "what " * 1200 + "came"), Line(1, 2, "last")])
    task, model, videos = load(run, speech=speech)
    record = Question("", "", "what came?", options=("last", "first"))
    states = task.batch([record], videos, predicting=True).inputs.speech.states[0]
    assert states.any(1).sum() == 1202
    assert ask(task, model, videos, record).text in record.options


def test_too_much_speech_is_refused_before_training(talks, monkeypatch):
    monkeypatch.setattr("vqa.tasks.dsr.speech.MAX_SPEECH_TOKENS", 11)
    with pytest.raises(VqaError, match="has 12 tokens, and DSR can read 11"):
        talks("speech")
    assert not Path("run/run.json").exists()


@pytest.mark.parametrize("features", ["speech", "grids,speech"])
def test_other_presets_refuse_speech(talks, features):
    with pytest.raises(VqaError, match="Use --preset best, or leave speech out"):
        talks(features, preset="small")


@pytest.mark.parametrize("preset", ["small", "best"])
def test_a_video_without_sound_is_masked_and_not_taken_for_zeros(talks, preset):
    run = talks("sound", preset=preset, max_steps=2)
    record = Question("", "", "what is seen?")
    no_track = Sound(np.zeros((0, CODES.shape[1]), np.float16), np.zeros(0))
    zeros = Sound(np.zeros((3, CODES.shape[1]), np.float16), np.arange(3) + 0.5)
    masked, from_zeros = (ask(*load(run, sound=sound), record) for sound in (no_track, zeros))
    assert sum(masked.probabilities.values()) == pytest.approx(1)
    assert masked.probabilities != from_zeros.probabilities
    assert masked.evidence is None and from_zeros.evidence is not None


def test_a_video_with_a_gap_in_its_sound_is_the_same_negative_in_any_part_of_a_step(talks):
    run = talks("grids,sound", max_steps=2)
    codes, seconds = CODES[:4].astype(np.float16), np.arange(4) + 0.5
    grids, sound = Grids(codes[:, None, None], seconds), Sound(codes[:2], seconds[:2])
    task, model, videos = load(run, grids=grids, sound=sound)
    inputs = task.training_batch([Question("", "a", "what?", "cup")], videos, lambda: ["b"]).inputs
    as_negative = model.video.embed(inputs.other_videos).mean(1)
    torch.testing.assert_close(as_negative, model.video(inputs.base.grids).mean)


@pytest.mark.parametrize(("features", "rate"), [("sound,speech", 3), ("grids,sound", 1)])
def test_only_a_projection_of_sound_alone_learns_faster(talks, features, rate):
    task, model, _ = load(talks(features, max_steps=1))
    rates = {name: task.parameter_rule(name).rate for name, _ in model.named_parameters()}
    assert rates.pop("video.project.weight") == rate and set(rates.values()) == {1}

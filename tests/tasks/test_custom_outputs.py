"""An own model gets the mask of the sound, and may give a confidence and evidence."""

from pathlib import Path

import numpy as np
import pytest
import torch

import vqa
from tests import helpers
from vqa.datasets.records import Question
from vqa.metrics.prediction import Prediction
from vqa.stores.features.kinds import Sound
from vqa.stores.features.speech import Speech
from vqa.stores.features.store import Store
from vqa.stores.runs.folders import RunFolder
from vqa.tasks.custom.outputs import checked_prediction

QUESTION = Question(id="q", video="v", question="What?")
LISTENER = """
import vqa

class Listener(vqa.Model):
    masks_sound = {masks_sound}

    def loss(self, records, videos):
        raise NotImplementedError

    def predict(self, records, videos):
        return [
            {{"answer": "yes", "confidence": 0.5, "evidence": seconds[[0, -1]]}}
            if mask.any()
            else "no"
            for mask, seconds in zip(videos["has_sound"], videos["seconds"])
        ]
"""


@pytest.fixture
def store():
    """Every second video has a sound track, and none has speech."""
    store = Store.create(Path("features.zarr"))
    for kind in ("sound", "speech"):
        store.ensure_set(kind, {"sources": {}}, kind)
    rows = [("video", "split", "question", "answer")]
    for index, split in enumerate(["train"] * 4 + ["val"] * 2 + ["test"] * 2):
        video, steps = f"v{index}", 4 * (index % 2)
        source = {"path": f"{video}.mp4", "sha256": video, "stamp": [0, 0, 0]}
        provenance = {"source": source, "precision": "fp32"}
        sound = Sound(np.ones((steps, 3), np.float16), np.arange(steps) + 0.5)
        store.write("sound", video, sound, provenance)
        store.write("speech", video, Speech.from_lines([]), provenance)
        rows.append((video, split, "Is there sound?", "yes" if steps else "no"))
    vqa.extract_features(annotations=helpers.write_csv(Path("q.csv"), rows), parser="none")
    return store


@pytest.mark.slow
def test_a_model_must_mask_missing_sound_and_its_evidence_is_kept(store):
    Path("deaf.py").write_text(LISTENER.format(masks_sound=False))
    with pytest.raises(vqa.VqaError, match="masks_sound = True"):
        vqa.train_model("deaf.py")
    Path("listener.py").write_text(LISTENER.format(masks_sound=True))
    with pytest.raises(vqa.VqaError, match="speech holds speech, and listener reads"):
        vqa.train_model("listener.py", features=["speech"])
    run = RunFolder(vqa.train_model("listener.py"))
    silent, heard = run.lines(run.examples_file("test"))
    assert (silent["prediction"], silent.get("evidence")) == ("no", None)
    assert (heard["prediction"], heard["evidence"]) == ("yes", [0.5, 3.5])


def test_a_dataset_has_the_mask_and_refuses_speech(store):
    silent, heard, _, _ = vqa.QuestionDataset(features="sound")
    assert heard["has_sound"].all() and not silent["has_sound"].any()
    assert silent["features"].isnan().all()
    with pytest.raises(vqa.VqaError, match="holds speech"):
        vqa.QuestionDataset(features="speech")


def test_tensors_become_numbers_and_unknown_times_give_no_evidence():
    output = {"answer": "a", "confidence": torch.tensor(0.5), "evidence": torch.tensor([1.0, 2.0])}
    assert checked_prediction(QUESTION, output) == Prediction("a", 0.5, (1.0, 2.0))
    unknown = {"answer": "a", "evidence": (np.nan, np.nan)}
    assert checked_prediction(QUESTION, unknown) == Prediction("a")


@pytest.mark.parametrize(
    "extra",
    [{"confidence": 1.5}, {"confidence": np.nan}, {"evidence": (2, 1)}, {"evidence": 3}, {"x": 1}],
)
def test_a_bad_confidence_or_evidence_is_refused(extra):
    with pytest.raises(vqa.VqaError, match=r"`predict` gave .* for q, and should give"):
        checked_prediction(QUESTION, {"answer": "a"} | extra)

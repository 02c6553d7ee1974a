"""What a new model may do that DSR and SCGA do not: skip training, and save part of its weights."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from torch import nn

import vqa
from tests import helpers
from vqa.metrics.prediction import Prediction
from vqa.stores.runs.folders import RunFolder
from vqa.tasks.base import Task
from vqa.tasks.spec import ModelSpec
from vqa.tasks.table import TASKS
from vqa.tasks.trainable import TrainableTask, ValidationResult
from vqa.tasks.vocabulary import Vocabulary

pytestmark = pytest.mark.usefixtures("no_java")


@dataclass(frozen=True)
class NoSettings:
    pass


class AlwaysRed(Task):
    """A model that needs no training, and gives its confidence and evidence."""

    def build_model(self):
        return nn.Identity()

    def batch(self, records, videos, *, predicting=False):
        return list(records)

    def predict(self, model, batch):
        return [Prediction("red", confidence=0.25, evidence=(0.0, 1.5)) for _ in batch]


class TunedHead(TrainableTask):
    """A head that learns, on a frozen body that stands for a pretrained model."""

    @classmethod
    def fit(cls, context, train, parent=None):
        return cls(context, Vocabulary())

    def build_model(self):
        body = nn.Linear(self.view.shape[-1], 16, bias=False).requires_grad_(False)
        body.weight.copy_(torch.eye(16, self.view.shape[-1]))
        return nn.ModuleDict({"body": body, "head": nn.Linear(16, len(helpers.COLOURS))})

    def tensors_to_save(self, model):
        return model.head.state_dict(prefix="head.")

    def batch(self, records, videos, *, predicting=False):
        frames = np.stack([videos(record.clip).features[0].mean((0, 1)) for record in records])
        targets = [helpers.COLOURS.index(record.answer) for record in records]
        return {"frames": torch.tensor(frames).float(), "targets": torch.tensor(targets)}

    def loss(self, model, batch):
        logits = model.head(model.body(batch["frames"]))
        return {"loss": nn.functional.cross_entropy(logits, batch["targets"])}

    def validation_sums(self, model, batch):
        return self.loss(model, batch)["loss"][None]

    def validation_result(self, sums):
        return ValidationResult({"val_loss": sums[0]}, rank=[-sums[0]])

    def predict(self, model, batch):
        best = model.head(model.body(batch["frames"])).argmax(1)
        return [Prediction(helpers.COLOURS[index]) for index in best]


@pytest.fixture(autouse=True)
def _rows(monkeypatch):
    for name, task, kinds in (
        ("red", AlwaysRed, ("questions", "dialogues")),
        ("head", TunedHead, ("questions",)),
    ):
        spec = ModelSpec(
            name=name,
            record_kinds=kinds,
            features=("grids",),
            config=NoSettings,
            presets={"only": {}},
            choose_task_class=lambda _, task=task: task,
            rows=[],
        )
        monkeypatch.setitem(TASKS, name, spec)


def test_a_run_needs_no_training_and_no_training_split(cli, own_store):
    rows = [("000", "What?", "red"), ("001", "What?", "blue")]
    helpers.write_csv(Path("new.csv"), [("video", "question", "answer"), *rows])
    cli("extract", "--annotations", "test=new.csv", "--dataset", "new", "--parser", "none")
    run = RunFolder(vqa.train_model("red", dataset="new"))
    assert not load_file(run.weights_file) and run.training().steps == 0
    example = next(run.lines(run.examples_file("test")))
    assert (example["confidence"], example["evidence"]) == (0.25, [0.0, 1.5])
    (reported,) = json.loads(cli("report", "--json").out)
    (predicted,) = vqa.predict(run.path)
    expected = {"accuracy": 0.5, "calibration_error": 0.25, "surest_half_accuracy": 0.5}
    assert reported["metrics"] == predicted["metrics"] == expected
    assert "swapped_video" in reported["controls"]
    assert "runs/red" in cli("report").text


def test_one_model_takes_both_questions_and_dialogues(toy):
    for dataset, kind in (("open", "questions"), ("avsd", "dialogues")):
        run = RunFolder(vqa.train_model("red", toy.store, dataset=dataset, run=dataset))
        assert run.manifest().records == kind
        assert run.results().splits[0].examples == len(
            vqa.open_store(toy.store).records(dataset, "test")
        )


def test_a_run_saves_only_the_tensors_that_its_task_names(toy):
    settings = {"epochs": 2, "learning_rate": 0.1, "precision": "fp32"}
    run = RunFolder(vqa.train_model("head", toy.store, dataset="open", settings=settings))
    assert set(load_file(run.weights_file)) == {"head.weight", "head.bias"}
    (again,) = vqa.predict(run.path)
    assert again["metrics"] == run.results().splits[0].metrics
    tiny_step = {"max_steps": 1, "learning_rate": 1e-9}
    child = RunFolder(vqa.train_model("head", toy.store, init=run.path, settings=tiny_step))
    torch.testing.assert_close(load_file(child.weights_file), load_file(run.weights_file))

"""However a step is cut up or shared out, its gradient is the whole batch's.

`python -m tests.train.test_gradients STORE SETTINGS` saves those of two processes.
"""

import json
import os
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

import vqa
from tests import helpers
from tests.helpers import jostled
from vqa.stores.runs.folders import RunFolder
from vqa.tasks.dsr.task import DsrTask
from vqa.train.loop import TrainingLoop
from vqa.workflows.request import TrainingRequest
from vqa.workflows.training import TrainingJob

pytestmark = pytest.mark.usefixtures("no_java")
UNEVEN = 0, 1, 5, 7, 12  # the rows at which a step's groups start


def gradients(model, store, settings, *, devices=1, whole=False, preset="small", groups=UNEVEN):
    how = {"dataset": "open" * (model == "dsr"), "preset": preset, "devices": devices}
    job = TrainingJob(TrainingRequest(model=model, store=Path(store), overrides=settings, **how))
    task, network, videos = job.build()
    torch.manual_seed(0)
    jostled(
        network
    ).double().eval()  # Nothing is drawn at random, which each part would do for itself.
    network.training = True
    with job.world.launched():
        loop = TrainingLoop(job.world, task, network, job.folder, job.train, job.val, videos)
        step = np.split(np.arange(13), groups[1:])
        if whole:
            task.loss(network, task.batch(list(job.train[:13]), videos))["loss"].backward()
        else:
            list(loop.stepper.gradients([step], 0))
    return dict(zip(loop.state.parameters, loop.state.gradients(), strict=True))


def assert_equal(found, expected):
    assert sum(bool(one.any()) for one in expected.values()) > 20
    torch.testing.assert_close(found, expected, rtol=1e-9, atol=1e-12)


@pytest.mark.slow
@pytest.mark.parametrize("parts", [2, 3, 13])
@pytest.mark.parametrize("model", ["dsr", "scga"])
def test_in_parts(toy, model, parts):
    whole = gradients(model, toy.store, toy.tiny(model), whole=True)
    assert_equal(gradients(model, toy.store, toy.tiny(model, accumulate=parts)), whole)


@pytest.mark.parametrize("power", [1, 0.5])
def test_the_mention_loss_has_the_whole_steps_videos_in_every_part(toy, power):
    settings = toy.tiny("dsr", question_encoder="", accumulate=13, feature_power=power)
    found, expected = (
        gradients("dsr", toy.store, settings, whole=whole, preset="best", groups=range(0, 14, 2))
        for whole in (False, True)
    )
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-6)  # The means are fp32.


@pytest.mark.slow
def test_over_two_processes(toy):
    settings = {model: toy.tiny(model, accumulate=2) for model in ("dsr", "scga")}
    env = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}
    job = helpers.start(
        toy.store, json.dumps(settings), command=[sys.executable, "-m", __name__], env=env
    )
    said = job.communicate(timeout=180)[0]
    assert job.returncode == 0, said
    for model in settings:
        whole = gradients(model, toy.store, toy.tiny(model), whole=True)
        for rank in range(2):
            assert_equal(load_file(f"{model}{rank}.safetensors"), whole)


def short_of_memory(monkeypatch, most):
    for name in ("loss", "validation_sums", "predict"):

        def limited(task, model, batch, real=getattr(DsrTask, name)):  # noqa: B008
            found = real(task, model, batch)
            if len(batch.targets) > most:
                raise torch.OutOfMemoryError("CUDA out of memory")
            return found

        monkeypatch.setattr(DsrTask, name, limited)


@pytest.mark.slow
def test_a_step_that_does_not_fit_is_split_until_it_does(toy, monkeypatch, capsys):
    whole = gradients("dsr", toy.store, toy.tiny("dsr"), whole=True)
    short_of_memory(monkeypatch, 3)
    assert_equal(gradients("dsr", toy.store, toy.tiny("dsr")), whole)
    assert "did not fit in memory" in capsys.readouterr().err
    assert RunFolder(toy.train("dsr", "run")).results().splits[0].examples == 24
    short_of_memory(monkeypatch, 0)
    with pytest.raises(vqa.VqaError, match="even for a single record"):
        toy.train("dsr", "none")


if __name__ == "__main__":
    for name, own in json.loads(sys.argv[2]).items():
        found = gradients(name, sys.argv[1], own, devices=2)
        save_file(found, f"{name}{torch.distributed.get_rank()}.safetensors")

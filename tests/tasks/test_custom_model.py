import json
import os
import re
import signal
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

import vqa
from tests.helpers import predictions, start, wait_until

EXAMPLE = re.search(
    r"```python\n(.*?)```", (Path(__file__).parents[2] / "docs/models.md").read_text(), re.DOTALL
)[1]
TALKER = """
import torch, vqa
class Talker(vqa.Model):
    records, features = "dialogues", "objects"
    def __init__(self, settings, vocabulary, shape):
        super().__init__(settings, vocabulary, shape)
        self.bias = torch.nn.Parameter(torch.ones(()))
    def loss(self, records, videos):
        return (self.bias - videos["scores"].mean() / 2) ** 2
    def predict(self, records, videos):
        return [record.turns[-1][1] or " ".join(record.references) or "no" for record in records]
"""


@pytest.fixture
def how(toy):
    Path("attend.py").write_text(EXAMPLE)
    return "--store", toy.store, "--dataset", "open", "--set", "precision=fp32"


@pytest.mark.slow
def test_the_manuals_model_trains_survives_a_kill_predicts_and_is_reported(cli, toy, toy_runs, how):
    assert len(EXAMPLE.splitlines()) < 80
    more = "--set", "epochs=60", "--set", "checkpoint_minutes=0"
    job = start("train", "attend.py", *how, *more)
    wait_until(Path("runs/attend/checkpoint.safetensors").exists)
    os.killpg(job.pid, signal.SIGKILL)
    job.communicate()
    assert "Resuming at step" in cli("train", "attend.py", *how, *more).out
    cli("train", "attend.py", *how, *more[:2], "--run", "whole")
    weights = (load_file(f"{run}/weights.safetensors") for run in ("runs/attend", "whole"))
    torch.testing.assert_close(*weights, rtol=0, atol=0)

    assert "--model FILE.py" in cli("predict", "runs/attend", code=1).text
    cli("predict", "runs/attend", "--model", "attend.py", "--name", "again")
    assert predictions("runs/attend/evals/again") == predictions("runs/attend")
    Path("attend.py").write_text(f"{EXAMPLE}# Mended.\n")
    again = cli("predict", "runs/attend", "--model", "attend.py", "--name", "again", code=1)
    assert "code of attend has changed" in again.text
    Path("attend.py").unlink()  # A report needs no code.
    own, _, dsr = json.loads(cli("report", "runs", toy_runs / "dsr", "--json").out)
    assert own["metrics"]["accuracy"] > 0.9 > 0.7 > own["controls"]["swapped_video"]["accuracy"]
    assert (own["model"], dsr["against_first"]["run"]) == ("attend", "runs/attend")


@pytest.mark.slow
def test_it_gets_ablations_and_two_processes(cli, how):
    quick = *how, "--set", "epochs=2"
    rows = json.loads(cli("ablate", "attend.py", *quick, "--seeds", 1, "--json").out)
    assert [(row["row"], row["seeds"]) for row in rows] == [
        ("full", 1),
        ("no-time", 1),
        ("blind", 1),
    ]
    job = start("train", "attend.py", *quick, "--devices", 2)
    assert "Finished runs/attend" in job.communicate(timeout=120)[0]
    weights = (
        load_file(f"{run}/weights.safetensors")
        for run in ("runs/attend", "ablations/attend/full-seed0")
    )
    torch.testing.assert_close(*weights, rtol=0, atol=1e-4)


def test_an_entry_point_names_a_model_of_dialogue_that_is_shown_no_label(
    toy, tmp_path, monkeypatch, no_java
):
    Path("site/talker-1.dist-info").mkdir(parents=True)
    Path("site/talker-1.dist-info/METADATA").write_text("Name: talker\nVersion: 1\n")
    Path("site/talker-1.dist-info/entry_points.txt").write_text(
        "[vqa.models]\ntalk = talker:Talker\n"
    )
    Path("site/talker.py").write_text(TALKER)
    monkeypatch.syspath_prepend(tmp_path / "site")
    (result,) = vqa.predict(vqa.train_model("talk", toy.store, settings={"epochs": 1}))
    assert result["metrics"]["exact_match"] == pytest.approx(1 / 3)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("vqa.Model", "nn.Module", "one subclass of vqa.Model"),
        ("def predict", "def answer", "needs `predict`"),
        ("import re", "import nothing_at_all", "cannot be imported"),
        ("self.answers[best] for", "best for", "should give text"),
    ],
)
def test_a_faulty_model_gets_a_remedy(cli, how, old, new, message):
    Path("attend.py").write_text(EXAMPLE.replace(old, new))
    assert message in cli("train", "attend.py", *how, code=1).text

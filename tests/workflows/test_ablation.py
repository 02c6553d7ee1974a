import json

import pytest

from tests.helpers import flags, jostled
from vqa.tasks.table import TASKS
from vqa.workflows.request import TrainingRequest
from vqa.workflows.training import TrainingJob

ROWS = [
    pytest.param(name, row, id=f"{name}-{row.name}")
    for name, spec in TASKS.items()
    for row in spec.rows
    if row.preset is None and name != "vlm"  # test_vlm_shortcuts.py checks its gradients.
]


@pytest.mark.slow
@pytest.mark.parametrize(("model", "row"), ROWS)
def test_every_row_gives_every_parameter_a_gradient(toy, model, row):
    how = {"overrides": toy.tiny(model) | row.settings, "blind": row.blind, "preset": "small"}
    job = TrainingJob(
        TrainingRequest(model=model, store=toy.store, dataset="open" * (model == "dsr"), **how)
    )
    task, network, videos = job.build()
    task.loss(jostled(network), task.batch(list(job.train[:12]), videos))["loss"].backward()
    assert [
        name for name, p in network.named_parameters() if p.grad is None or not p.grad.any()
    ] == []


@pytest.mark.slow
def test_a_table_is_split_over_jobs_and_resumes(cli, toy):
    command = ["ablate", "dsr", "--store", toy.store, "--dataset", "open", "--preset", "small"]
    command += ["--rows", "full,sparse-2", "--seeds", 2, *flags(toy.tiny("dsr", epochs=1))]
    assert [row["seeds"] for row in json.loads(cli(*command, "--shard", "0/2", "--json").out)] == [
        2,
        0,
    ]
    said = cli(*command).out
    assert said.count("already finished") == 2
    assert "2/2" in said and "val carved" in said
    assert "53.24%" not in said and "paper" not in said
    assert "no row nonsense" in cli("ablate", "scga", "--rows", "nonsense", code=1).text

import json

import pytest

from tests.helpers import flags
from vqa.ablation import ROWS
from vqa.stores import tables
from vqa.stores.parses import Parses
from vqa.stores.store import Store
from vqa.train import models, settings, splits


@pytest.mark.parametrize(
    ("model", "row"), [pytest.param(m, row, id=f"{m}-{row.name}") for m in ROWS for row in ROWS[m]]
)
def test_every_row_gives_every_parameter_a_gradient(toy, model, row):
    store = Store(toy.store)
    chosen = settings.resolve(model, "small", None, toy.tiny(model) | row.settings)
    table = tables.read_table(store, "open" if model == "dsr" else "avsd", "train")
    videos = None if row.blind else getattr(store, splits.FEATURE[model])
    shape = videos and videos("000").features.shape
    task = models.fit_task(model, chosen, table, shape, Parses(store).__getitem__)
    network = task.build_model()
    task.loss(network, task.batch(list(table[:12]), videos))["loss"].backward()
    assert [
        name for name, p in network.named_parameters() if p.grad is None or not p.grad.any()
    ] == []


def test_a_table_is_split_over_jobs_and_resumes(cli, toy):
    command = ["ablate", "dsr", "--store", toy.store, "--dataset", "open", "--preset", "small"]
    command += ["--rows", "full,sparse-2", "--seeds", 2, *flags(toy.tiny("dsr", epochs=1))]
    assert [row["seeds"] for row in json.loads(cli(*command, "--shard", "0/2", "--json").out)] == [
        2,
        0,
    ]
    said = cli(*command).out
    assert said.count("already finished") == 2
    assert all(figure in said for figure in ("53.24%", "52.17%", "2/2", "val carved"))
    assert "no row nonsense" in cli("ablate", "scga", "--rows", "nonsense", code=1).text

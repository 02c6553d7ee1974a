import json
from pathlib import Path

import pytest

from vqa.workflows.request import TrainingRequest
from vqa.workflows.sweep import sweep_rows


@pytest.mark.slow
def test_a_sweep_is_sharded_resumed_and_ranked_without_test_scores(cli, toy):
    command = ["ablate", *toy.command("dsr", "grid", epochs=1)[1:], "--seeds", 1]
    command += ["--sweep", "max_steps=1,2"]
    first_half = json.loads(cli(*command, "--shard", "1/2", "--json").out)
    assert [(row["settings"], row["seeds"]) for row in first_half] == [
        ({"train.max_steps": 2}, 1),
        ({"train.max_steps": 1}, 0),
    ]
    said = cli(*command).text
    assert said.count("already finished") == 1 and "test (24)" not in said
    rows = json.loads(cli(*command, "--dry-run", "--json").out)
    scores = [row["validation"]["accuracy"] for row in rows]
    assert scores == sorted(scores, reverse=True) and not any("accuracy" in row for row in rows)
    assert f"vqa report {rows[0]['runs'][0]}" in said and "not comparable" not in said


def test_a_combination_has_one_safe_folder(toy):
    base = TrainingRequest(model="dsr", store=toy.store, run=Path("grid"), preset="small")
    rows = sweep_rows(base, ["learning_rate=1e-3,0.001,1e-4", "betas=[0.9,0.9],[0.8,0.9]"])
    again = sweep_rows(base, ["train.betas=[0.9,0.9]", "train.learning_rate=0.0001"])
    assert len({row.name for row in rows}) == len(rows) == 4 and again[0] in rows
    names = [row.name for row in sweep_rows(base, ["bert=../a/x,/b/x"])]
    assert len(set(names)) == 2 and all(name.startswith("bert=x-") for name in names)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--sweep", "lr=1,2"], "Did you mean train.learning_rate"),
        (["--sweep", "epochs=1,never"], "Bad settings"),
        (["--sweep", "epochs"], "KEY=A,B"),
        (["--sweep", "seed=1,2"], "--seeds"),
        (["--sweep", "fraction=0.5,1"], "changes the validation questions"),
        (["--sweep", "epochs=1,2", "--set", "train.epochs=3"], "both --set and --sweep"),
        (["--sweep", "epochs=1,2", "--rows", "full"], "leave out --rows"),
        (["--sweep", f"epochs={','.join(map(str, range(1001)))}"], "1,001 combinations"),
    ],
)
def test_a_bad_sweep_is_refused_before_any_training(cli, toy, flags, message):
    assert message in cli("ablate", "dsr", "--store", toy.store, *flags, code=1).text
    assert not Path("ablations").exists()

import os
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import distributed
import pytest
import torch
from hypothesis import settings

import vqa
from tests import helpers
from vqa.cli import main

settings.register_profile("quick", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("quick")
# Port 0 on loopback: no test can reach detectron2's real download.
os.environ |= {
    "VQA_DETECTOR": "detr",
    "VQA_DETECTRON2_URL": "http://127.0.0.1:0",
    "VQA_DEVICE": "cpu",  # Tests that are exact to the bit are so on a CPU, whatever else is here.
    "OMP_NUM_THREADS": "1",
    "COLUMNS": "80",
}
for name in [name for name in os.environ if name.startswith(("SLURM_", "VQA_STORE"))]:
    del os.environ[name]
torch.set_num_threads(1)


def pytest_collection_modifyitems(config, items):
    # The slowest files start first, so that no worker is left alone with one at the end.
    items.sort(key=lambda item: item.path.stem not in ("test_extract", "test_train"))
    if not torch.cuda.is_available():
        config.hook.pytest_deselected(
            items=[item for item in items if item.get_closest_marker("cuda")]
        )
        items[:] = [item for item in items if not item.get_closest_marker("cuda")]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome, report.longrepr = "failed", f"A skip fails in CI: {report.longrepr}"
    return report


@pytest.fixture(autouse=True)
def _fresh_start(tmp_path, monkeypatch, request):
    if request.node.get_closest_marker("cuda"):
        monkeypatch.setenv("VQA_DEVICE", "cuda")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("VQA_CACHE", str(tmp_path / ".cache"))
    torch.manual_seed(0)


@pytest.fixture
def cli(capsys, monkeypatch):
    """Run a command in this process, and require its exit code."""

    def run(*arguments, code=0):
        capsys.readouterr()
        monkeypatch.setattr(sys, "argv", ["vqa", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        out, err = capsys.readouterr()
        assert (stop.value.code or 0) == code, out + err
        return SimpleNamespace(out=out, err=err, text=" ".join((out + err).split()))

    return run


@pytest.fixture
def no_java(monkeypatch):
    monkeypatch.setattr("vqa.metrics.java.installed", lambda: False)


@pytest.fixture
def in_process(monkeypatch):
    """Extraction's dask cluster runs on threads of this process, which spares each its start."""
    local = distributed.LocalCluster
    threads = {"processes": False, "n_workers": 1, "protocol": "tcp://"}
    monkeypatch.setattr(distributed, "LocalCluster", lambda **how: local(**how | threads))


@pytest.fixture
def by_colour(in_process, monkeypatch):
    """In place of any backbone, a grid of one cell that holds the frame's mean colour."""

    def network(videos):
        return [{"features": one.mean((1, 2), keepdims=True).astype("float16")} for one in videos]

    monkeypatch.setattr("vqa.extract.networks.loaded._load", lambda *_: network)
    monkeypatch.setattr("vqa.extract.cluster.worker._loaded", {})


@pytest.fixture(scope="session")
def toy(tmp_path_factory):
    """A store of easy made-up features, with open questions, options and dialogues."""
    folder, videos = tmp_path_factory.mktemp("toy"), helpers.toy_videos()
    store = helpers.write_toy_features(folder / "store", videos).path
    vqa.extract_features(
        annotations=helpers.write_toy_annotations(folder / "files", videos), store=store
    )
    bert = helpers.write_tokenizer(folder / "bert")

    def tiny(model, **more):
        base = {"precision": "fp32", "feature_dropout": 0, "epochs": 2, "bert": str(bert)}
        return helpers.TINY[model] | base | more

    def train(
        model,
        run,
        *,
        store=store,
        dataset=None,
        seed=None,
        blind=False,
        allow_missing=False,
        features=(),
        init=None,
        **more,
    ):
        dataset = dataset or ("open" if model == "dsr" else None)
        how = {"seed": seed, "blind": blind, "allow_missing": allow_missing, "preset": "small"}
        how |= {"features": features, "init": init}
        return vqa.train_model(
            model, store, dataset=dataset, run=run, settings=tiny(model, **more), **how
        )

    def command(model, run, **more):
        dataset = ["--dataset", "open"] * (model == "dsr")
        return [
            "train",
            model,
            "--store",
            store,
            "--run",
            run,
            "--preset",
            "small",
            *dataset,
            *helpers.flags(tiny(model, **more)),
        ]

    return SimpleNamespace(
        folder=folder, store=store, videos=videos, tiny=tiny, train=train, command=command
    )


@pytest.fixture
def own_store(toy, tmp_path):
    """A copy of the toy store that a test may damage."""
    return shutil.copytree(toy.store, tmp_path / "features.zarr")


@pytest.fixture(scope="session")
def toy_runs(toy):
    runs = toy.folder / "runs"
    toy.train("dsr", runs / "dsr", epochs=30)
    toy.train("dsr", runs / "dsr-seed1", epochs=30, seed=1)
    toy.train("dsr", runs / "dsr-blind", blind=True)
    return runs


@pytest.fixture
def odd_run(cli, toy):
    """Its texts would be run by a spreadsheet, a terminal or a browser."""
    odd, splits = helpers.ODD, ["train"] * 5 + ["test"] * 3
    rows = [
        (f"v{i}", s, f"{odd}\x1b[2J {i}", "red" if i < 7 else odd, odd)
        for i, s in enumerate(splits)
    ]
    helpers.write_csv(Path("q.csv"), [("video", "split", "question", "answer", "type"), *rows])
    cli("extract", "--annotations", "q.csv", "--dataset", "agqa", "--parser", "none")
    return toy.train("dsr", "=run", store="features.zarr", dataset="agqa", blind=True)

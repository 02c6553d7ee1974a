import os
import shutil
import string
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
from vqa.extract.extractors.frame_by_frame import FrameByFrame
from vqa.extract.extractors.grids import GridExtractor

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

SLOWEST_FILES = ("test_extract", "test_train", "test_mechanisms", "test_best", "test_trust")


def pytest_collection_modifyitems(config, items):
    """Put the slowest files first, and deselect the GPU tests where there is no GPU."""
    items.sort(key=lambda item: item.path.stem not in SLOWEST_FILES)
    if not torch.cuda.is_available():
        gpu_tests = [item for item in items if item.get_closest_marker("cuda")]
        config.hook.pytest_deselected(items=gpu_tests)
        items[:] = [item for item in items if not item.get_closest_marker("cuda")]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """In CI, turn a skipped test into a failure."""
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome = "failed"
        report.longrepr = f"A skip fails in CI: {report.longrepr}"
    return report


@pytest.fixture(autouse=True)
def _fresh_start(tmp_path, monkeypatch, request):
    """Give each test an empty working folder, an empty cache and the same random seed."""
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
    """Run extraction's dask worker in this process, where it starts at once and sees patches."""
    real_cluster = distributed.LocalCluster

    def threaded_cluster(**options):
        return real_cluster(**options | {"processes": False, "n_workers": 1, "protocol": "tcp://"})

    monkeypatch.setattr(distributed, "LocalCluster", threaded_cluster)


@pytest.fixture
def by_colour(in_process, monkeypatch):
    """Replace every backbone by one whose grid is a single cell with the frame's mean colour."""

    def mean_colours(clips):
        return [{"features": clip.mean((1, 2), keepdims=True).astype("float16")} for clip in clips]

    network = FrameByFrame(mean_colours, "grids")
    monkeypatch.setattr(GridExtractor, "load_network", lambda *_: network)
    monkeypatch.setattr("vqa.extract.cluster.worker._networks_by_key", {})


@pytest.fixture(scope="session")
def toy(tmp_path_factory):
    """A store of easy made-up features, with open questions, options and dialogues."""
    folder = tmp_path_factory.mktemp("toy")
    videos = helpers.toy_videos()
    store = helpers.write_toy_features(folder / "store", videos).path
    vqa.extract_features(
        annotations=helpers.write_toy_annotations(folder / "files", videos), store=store
    )
    bert = helpers.write_tokenizer(folder / "bert")

    def tiny(model, **more):
        """Return the settings of a tiny model, with `more` on top."""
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
        """Train a tiny model, by default on the toy store, and return the run's folder."""
        if not dataset and model == "dsr":
            dataset = "open"
        return vqa.train_model(
            model,
            store,
            dataset=dataset,
            run=run,
            preset="small",
            settings=tiny(model, **more),
            seed=seed,
            blind=blind,
            allow_missing=allow_missing,
            features=features,
            init=init,
        )

    def command(model, run, **more):
        """Return the arguments of the `vqa train` command that does what `train` does."""
        arguments = ["train", model, "--store", store, "--run", run, "--preset", "small"]
        if model == "dsr":
            arguments += ["--dataset", "open"]
        return [*arguments, *helpers.flags(tiny(model, **more))]

    return SimpleNamespace(
        folder=folder, store=store, videos=videos, tiny=tiny, train=train, command=command
    )


@pytest.fixture
def own_store(toy, tmp_path):
    """A copy of the toy store that a test may damage."""
    return shutil.copytree(toy.store, tmp_path / "features.zarr")


@pytest.fixture(scope="session")
def toy_runs(toy):
    """A folder of three finished DSR runs: two seeds, and a blind control."""
    runs = toy.folder / "runs"
    toy.train("dsr", runs / "dsr", epochs=30)
    toy.train("dsr", runs / "dsr-seed1", epochs=30, seed=1)
    toy.train("dsr", runs / "dsr-blind", blind=True)
    return runs


@pytest.fixture
def odd_run(cli, toy):
    """A run whose texts a spreadsheet, a terminal or a browser would execute if not escaped."""
    odd = helpers.ODD
    splits = ["train"] * 5 + ["test"] * 3
    answers = ["red"] * 7 + [odd]
    rows = [
        (f"v{index}", split, f"{odd}\x1b[2J {index}", answer, odd)
        for index, (split, answer) in enumerate(zip(splits, answers, strict=True))
    ]
    helpers.write_csv(Path("q.csv"), [("video", "split", "question", "answer", "type"), *rows])
    cli("extract", "--annotations", "q.csv", "--dataset", "agqa", "--parser", "none")
    pieces = [prefix + character for character in string.printable for prefix in ("", "##")]
    bert = helpers.write_tokenizer(
        Path("odd_bert"), [piece for piece in pieces if not piece[-1].isalpha()]
    )
    return toy.train(
        "dsr", "=run", store="features.zarr", dataset="agqa", blind=True, bert=str(bert)
    )

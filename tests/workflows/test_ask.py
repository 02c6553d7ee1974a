import io
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import vqa
import vqa.workflows.asking
from tests import helpers
from vqa.stores.runs.folders import RunFolder
from vqa.tasks.drawing import stacked_panels, titled_axes

pytestmark = pytest.mark.usefixtures("no_java")


@pytest.fixture(scope="module")
def real(tmp_path_factory, toy):
    """Real networks on painted videos, with the annotations lying among them."""
    folder, videos = tmp_path_factory.mktemp("real"), helpers.toy_videos(6, 2)
    for name, (_, colours) in videos.items():
        helpers.painted(folder / f"videos/{name}.mp4", *colours)
    helpers.write_toy_annotations(folder / "videos", videos)
    recipe = {"grid_frames": 2, "grid_size": 64, "object_frames": 2, "objects": 2, "min_score": 0}
    vqa.extract_features(folder / "videos", store=folder / "store", workers=1, **recipe)
    return folder


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "dataset"), [("dsr", "open"), ("dsr", "choice"), ("scga", "avsd")]
)
def test_a_moved_run_answers_as_batch_evaluation_did(real, toy, model, dataset):
    store = shutil.copytree(real / "store", "store")
    run = RunFolder(
        shutil.move(toy.train(model, "run", store=store, dataset=dataset, epochs=6), "moved")
    )
    shutil.rmtree(store)
    loaded = vqa.load_run(run.path)
    for example in run.lines(run.examples_file("test")):
        given = {key: example[key] for key in ("options", "history") if key in example}
        asking = real / f"videos/{example['video']}.mp4", example["question"]
        answer, expected = loaded.ask(*asking, **given), example["prediction"]
        assert answer.text == (example["options"][expected] if dataset == "choice" else expected)
    assert loaded.ask(*asking, **given, explain="why.png") == answer
    assert np.asarray(Image.open("why.png").convert("RGB")).std() > 20


@pytest.mark.slow
def test_run_chains_the_stages_and_ask_converses(cli, real, toy, monkeypatch):
    shutil.copytree(real / "store", "features.zarr")
    said = cli(
        "run",
        "scga",
        "--videos",
        real / "videos",
        "--preset",
        "small",
        *helpers.flags(toy.tiny("scga")),
    ).text
    assert "8 already done" in said and "CIDEr" in said
    cli("report", "--html", "page.html")
    assert '"frames":{"006":"/9j/' in Path("page.html").read_text()  # A JPEG

    histories, real_ask = [], vqa.workflows.asking.Run.ask

    def ask(run, *arguments, history, **given):
        histories.append(list(history))
        return real_ask(run, *arguments, history=history, **given)

    monkeypatch.setattr(vqa.workflows.asking.Run, "ask", ask)
    monkeypatch.setattr("sys.stdin", io.StringIO("think of red\n\nis it there ?\n"))
    first, _ = map(
        json.loads,
        cli("ask", real / "videos/007.mp4", "--run", "runs/scga", "--json").out.splitlines(),
    )
    assert histories == [[], [("think of red", first["text"])]]


@pytest.mark.slow
def test_bad_requests_get_a_remedy(cli, real, toy):
    toy.train("dsr", "run", store=real / "store", dataset="choice", epochs=1)
    video = real / "videos/000.mp4"
    assert "--option" in cli("ask", video, "What?", "--run", "run", code=1).text
    assert "does not exist" in cli("ask", "none.mp4", "What?", "--run", "run", code=1).text
    Path("other.safetensors").write_text("other")
    assert (
        "weights_sha256 was"
        in cli("ask", video, "What?", "--run", "run", "--weights", "other.safetensors", code=1).text
    )
    options = ["--option", "red", "--option", "green, red and $blue_{$"]
    assert (
        cli(
            "ask",
            video,
            r"What came first, and what came last $\x$?",
            "--run",
            "run",
            *options,
            "--explain",
            "a.png",
        ).out.count("%")
        == 2
    )


def test_characters_that_no_font_has_are_pointed_out(capsys):
    with stacked_panels(Path("a.png"), [1]) as (panel,):
        titled_axes(panel, "\U00030edd")
    assert "drawn as boxes" in capsys.readouterr().err

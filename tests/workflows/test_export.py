"""Exported runs: what they leave out, and that they answer alike from anywhere."""

import json
import shutil
import zipfile
from pathlib import Path

import pytest
from huggingface_hub import ModelCard

import vqa
from tests import helpers, tiny_models
from tests.pretrained.mock_hub import NAME
from tests.pretrained.test_revisions import server  # noqa: F401
from vqa.common.errors import DamageError, VqaError
from vqa.evaluate.run_sources import find_run
from vqa.stores.runs.examples import read_examples
from vqa.stores.runs.folders import EvaluationFolder, RunFolder, write_with_checksum
from vqa.workflows.exporting import export_run

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("no_java")]
FORMATS = Path(__file__).parents[1] / "formats"


def answers(folder, split="test"):
    keys = ("id", "prediction", "confidence", "evidence")
    return [[example.get(key) for key in keys] for example in read_examples(folder, split)]


def texts_in(folder):
    files = [path for path in folder.iterdir() if path.suffix != ".safetensors"]
    return "".join(path.read_text() for path in files)


@pytest.fixture
def exported(toy_runs):
    return export_run(toy_runs / "dsr", Path("public"))


@pytest.mark.parametrize(
    ("model", "preset", "setting", "make_text_model"),
    [
        ("dsr", "small", None, None),
        ("scga", "small", None, None),
        ("dsr", "best", "question_encoder", tiny_models.bert),
        ("scga", "best", "language_model", tiny_models.t5),
    ],
)
def test_an_export_answers_alike_with_the_run_and_its_store_gone(
    toy, own_store, tmp_path, monkeypatch, model, preset, setting, make_text_model
):
    settings = toy.tiny(model) if preset == "small" else {"precision": "fp32"}
    settings |= {"epochs": 1, "controls": False}
    if setting:
        Path("private").mkdir()
        settings[setting] = str(make_text_model(tmp_path / "private" / "text"))
    dataset = "open" if model == "dsr" else "avsd"
    run = RunFolder(vqa.train_model(model, dataset=dataset, preset=preset, settings=settings))
    expected = answers(run)
    export_run(run.path, Path("first")).path.rename("public")
    shutil.rmtree(run.path)
    shutil.rmtree(own_store)
    moved = Path("private/text").rename("moved") if setting else None

    text = texts_in(Path("public"))
    assert str(tmp_path.parent) not in text and "private" not in text
    if setting:
        with monkeypatch.context() as patch, pytest.raises(VqaError, match="--text-model"):
            patch.setenv("VQA_CACHE", "empty")  # Texts that are cached would need no encoder.
            vqa.predict("public", toy.store)
    vqa.predict("public", toy.store, text_model=moved, out="again")
    assert answers(EvaluationFolder("again")) == expected


def test_an_export_names_no_video_yet_repeats_a_carved_test_and_knows_what_it_saw(toy, own_store):
    rows = [(video, "What?", "red") for video in vqa.open_store().videos()]
    helpers.write_csv(Path("sheet.csv"), [("video", "question", "answer"), *rows])
    vqa.extract_features(annotations="sheet.csv", parser="none")
    run = RunFolder(toy.train("dsr", "run", store=own_store, dataset="sheet", epochs=1))
    text = texts_in(export_run(run.path, Path("public")).path)
    # The toy store's hashes of files are the videos' names, and only those may remain.
    inputs = json.loads(Path("public/inputs.json").read_text())
    for key in ("trained_on", "validated_on"):
        text = text.replace(json.dumps(inputs[key]), "")
    assert not any(f'"{video}"' in text for video, _, _ in rows)

    before = sorted(Path("public").iterdir())
    assert {"examples", "predictions", "priors.json"}.isdisjoint(path.name for path in before)
    vqa.predict("public")
    assert answers(EvaluationFolder("runs/public-evals/sheet-test")) == answers(run)
    assert sorted(Path("public").iterdir()) == before
    with pytest.raises(VqaError, match="not unseen"):
        vqa.predict("public", annotations=["test=sheet.csv"], dataset="copy")


@pytest.mark.parametrize(("archive", "name"), [("v1", "dsr"), ("v1", "scga"), ("v4", "dsr")])
def test_a_run_of_an_earlier_release_exports(archive, name):
    zipfile.ZipFile(FORMATS / f"{archive}.zip").extractall()
    run = RunFolder(f"runs/{name}")
    export_run(run.path, Path("public"))
    assert "/tmp/" not in texts_in(Path("public"))
    vqa.predict("public", "store", out="again", settings={"controls": False})
    assert [row[:2] for row in answers(EvaluationFolder("again"))] == [
        row[:2] for row in answers(run)
    ]


def test_the_card_has_hub_metadata_and_the_scores(exported):
    card = ModelCard.load(exported.path / "README.md")
    accuracy = exported.results().splits[0].metrics["accuracy"]
    assert card.data.eval_results[0].metric_value == accuracy
    assert f"{accuracy:.2%}" in card.text and "swapped video" in card.text


def test_exporting_again_keeps_an_edited_card_and_overwrites_nothing(cli, exported, toy_runs):
    card = exported.path / "README.md"
    card.write_text("Mine")
    cli("export", toy_runs / "dsr", "--out", "public")
    assert "other files" in cli("export", toy_runs / "dsr-seed1", "--out", "public", code=1).text
    assert card.read_text() == "Mine"
    Path("clone/.git").mkdir(parents=True)
    assert export_run(toy_runs / "dsr", Path("clone")).manifest() == exported.manifest()


def test_files_for_other_tools_travel(toy_runs):
    run = RunFolder(shutil.copytree(toy_runs / "dsr", "run"))
    adapter = run.path / "adapter" / "adapter_config.json"
    adapter.parent.mkdir()
    adapter.write_text("{}")
    results = run.results()
    results.files |= run.hashes([adapter])
    write_with_checksum(run.results_file, results)
    assert (
        Path("public/adapter/adapter_config.json")
        in export_run(run.path, Path("public")).listed_files()
    )


def test_a_report_compares_an_export_with_a_run(cli, exported, toy_runs):
    original, public = json.loads(cli("report", toy_runs / "dsr", "public", "--json").out)[:2]
    assert public["metrics"] == original["metrics"]
    assert "public" in cli("report", "public").text
    assert "no answers" in cli("report", "public", "--html", "page.html", code=1).text


@pytest.mark.usefixtures("server")
def test_a_hub_name_serves_to_ask_to_predict_and_to_start_from(request, exported, toy):
    hub = request.getfixturevalue("server")
    (exported.path / "model.py").write_text("raise SystemExit")
    commit = hub.commit(exported.path)
    question = vqa.open_store(toy.store).records("open", "test")[0]
    from_hub, from_folder = (
        vqa.load_run(source, store=toy.store).ask(question.video, question.question)
        for source in (NAME, "public")
    )
    assert from_hub == from_folder
    assert not any("model.py" in path for path in hub.requests)
    hub.requests.clear()
    assert vqa.predict(NAME, toy.store)[0]["metrics"] == exported.results().splits[0].metrics
    child = RunFolder(toy.train("dsr", "child", init=NAME, epochs=1))
    assert child.manifest().parent.run == f"{NAME}@{commit}"
    with pytest.raises(VqaError, match="no such folder"):
        find_run("runs/dssr")
    assert not hub.requests

    exported.tokenizer_file.write_text("{}")
    hub.commit(exported.path, "damaged")
    with pytest.raises(DamageError, match="fails its checksum"):
        find_run(f"{NAME}@damaged")


def test_a_listed_file_cannot_lie_outside_the_run(exported):
    manifest = exported.manifest()
    manifest.files["../notes.txt"] = "0" * 64
    write_with_checksum(exported.manifest_file, manifest)
    with pytest.raises(DamageError, match=r"notes\.txt"):
        find_run(exported.path)


def test_ask_takes_a_stored_id_and_answers_as_the_test_did(cli, toy_runs):
    example = next(read_examples(RunFolder(toy_runs / "dsr"), "test"))
    arguments = [example["question"], "--run", toy_runs / "dsr"]
    answer = json.loads(cli("ask", example["video"], *arguments, "--json").out)
    assert answer["text"] == example["prediction"]
    assert answer["confidence"] == pytest.approx(example.get("confidence"), abs=1e-4)
    assert "no video's id" in cli("ask", "nothing", *arguments, code=1).text
    refused = cli("ask", example["video"], *arguments, "--explain", "why.png", code=1)
    assert "needs the frames" in refused.text

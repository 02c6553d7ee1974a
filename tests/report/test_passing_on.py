"""What is made to be passed on has every note and no folder, and destroys no file."""

import csv
import io
import json
import shutil
from pathlib import Path

import pytest

import vqa
from tests import helpers
from vqa.evaluate.scoring import PredictedSplit
from vqa.metrics.official_groups import with_official_groups
from vqa.metrics.prediction import Prediction
from vqa.stores.runs.folders import RunFolder, ScoredFolder, write_with_checksum

FORMATS = ("markdown", "latex", "csv")


def copy_with(source, target, **changes):
    """Copy a run, and change fields of its manifest."""
    folder = RunFolder(shutil.copytree(source, Path(target)))
    write_with_checksum(folder.manifest_file, folder.manifest().model_copy(update=changes))
    return folder.path


def change_scores(run, change):
    folder = RunFolder(run)
    results = folder.results()
    change(results.splits[0])
    write_with_checksum(folder.results_file, results)


def ablate(cli, *flags):
    return cli("ablate", "dsr", "--rows", "full", "--seeds", 1, "--run", "t", "--dry-run", *flags)


@pytest.mark.parametrize("name", ["mine.csv", "mine.html"])
def test_the_page_replaces_only_an_earlier_page(cli, toy_runs, name):
    Path(name).write_text("mine")
    assert "--html" in cli("report", toy_runs / "dsr", "--html", name, code=1).text
    assert Path(name).read_text() == "mine"
    for _ in range(2):
        cli("report", toy_runs / "dsr", "--html", "page.html")


def test_no_folder_is_passed_on(cli, toy, toy_runs, tmp_path):
    home = tmp_path / "my home" / "secret study"
    manifest = RunFolder(toy_runs / "dsr").manifest()
    parent = shutil.copytree(toy_runs / "dsr", home / "a" / "dsr")
    tuned = copy_with(
        toy.train("dsr", "tuned", init=parent, epochs=1),
        home / "b" / "dsr",
        notes=[f"read from {home}/other data/x.csv, once"],
        changed={"train.bert": f"{home}/models/bert", "model.tower": "google/siglip"},
        facts=manifest.facts | {"pretrained": f"{home}/tower folder/t (1234)"},
    )
    runs = parent, tuned.relative_to(tmp_path), toy_runs / "dsr"
    texts = [cli("report", *runs, "--format", name).out for name in FORMATS]
    texts += [cli("report", *runs, "--validation", "--format", name).out for name in FORMATS]
    cli("report", *runs, "--html", "page.html")
    for text in [*texts, Path("page.html").read_text()]:
        assert "read from x.csv, once" in text
        for folder in ("my home", "secret", "other data", "tower folder", "pytest-"):
            assert folder not in text
    assert "google/siglip" in texts[0]
    assert len({row["run"] for row in csv.DictReader(io.StringIO(texts[2]))}) == 3


def test_every_format_shows_notes_and_kept_videos(cli, toy_runs):
    facts = {"shared_videos": "keep", "shared_video_count": 7}
    run = copy_with(toy_runs / "dsr", "t/full-seed0", facts=facts, notes=["mind this"])
    for flags in ([], ["--validation"]):
        for output in ([], *(["--format", name] for name in FORMATS)):
            for said in (cli("report", run, *flags, *output), ablate(cli, *flags, *output)):
                assert "mind this" in said.text
                assert ("keep,7" if "csv" in output else "7 kept") in said.text
    cli("report", run, "--html", "page.html")
    assert "7 kept" in Path("page.html").read_text()


@pytest.mark.parametrize("change", [{"code": "abc"}, {"facts": {"pretrained": "a/b@2"}}])
def test_other_code_or_pretrained_files_make_no_seed(cli, toy_runs, change):
    copy_with(toy_runs / "dsr", "t/full-seed0")
    copy_with(toy_runs / "dsr-seed1", "t/full-seed1", **change)
    assert [len(row["seeds"]["runs"]) for row in json.loads(cli("report", "t", "--json").out)] == [
        1,
        1,
    ]
    command = "ablate", "dsr", "--rows", "full", "--run", "t", "--dry-run"
    assert "cannot be averaged" in cli(*command, code=1).text


def test_the_protocol_gives_a_backbones_hub_name(cli, toy_runs):
    recipe = {"backbone": "siglip", "weights_sha256": "61292338ab", "frames": 8, "size": 224}
    recipes = {"grids": recipe | {"sources": {"weights": "google/siglip2-base@abc"}}}
    run = copy_with(toy_runs / "dsr", "run", recipes=recipes)
    assert "by google/siglip2-base@abc (61292338)" in cli("report", run, "--format", "latex").out


def test_the_papers_figures_stand_only_beside_its_benchmark(cli, toy_runs):
    run = copy_with(toy_runs / "dsr", "t/full-seed0")
    assert "53.24%" not in ablate(cli).out
    assert json.loads(ablate(cli, "--json").out)[0]["paper"] is None
    change_scores(run, lambda scores: setattr(scores.source, "benchmark", "agqa"))
    assert "53.24%" in ablate(cli).out


def test_skipped_rows_and_cut_off_replies_are_counted_and_shown(cli, toy, toy_runs):
    table = vqa.open_store(toy.store).records("open", "test")[:2]
    table.attributes["skipped_rows"] = 3
    scores = PredictedSplit(
        folder=ScoredFolder("scored"),
        split="test",
        table=table,
        predictions=[Prediction("red", reached_limit=True), Prediction("red")],
        controls={},
        priors=None,
        records_with_video=2,
        videos_digest=None,
        features_digest="",
        reply_tokens=None,
    ).write_and_score()
    assert (scores.coverage["skipped_rows"], scores.coverage["reached_max_length"]) == (3, 1)
    run = copy_with(toy_runs / "dsr", "run")
    change_scores(run, lambda stored: stored.coverage.update(scores.coverage))
    said = cli("report", run).text
    assert "3 bad rows" in said and "1 of the test replies reached the length limit" in said
    (row,) = csv.DictReader(io.StringIO(cli("report", run, "--format", "csv").out))
    assert (row["skipped_rows"], row["reached_max_length"]) == ("3", "1")


def test_nextqa_has_the_official_groups(cli):
    header = (
        "video",
        "frame_count",
        "question",
        "answer",
        "qid",
        "type",
        *(f"a{n}" for n in range(5)),
    )
    types = ["TN", "TP", "TC", "CW", "DL"]
    rows = [("v", 9, "Why?", 0, number, name, *"vwxyz") for number, name in enumerate(types)]
    helpers.write_csv(Path("val.csv"), [header, *rows])
    helpers.write_json(Path("p.json"), {f"v_{number}": int(number == 1) for number in range(5)})
    said = cli("score", "p.json", "--references", "val.csv", "--json")
    breakdown = json.loads(said.out)["breakdown"]
    accuracies = {name: group["accuracy"] for name, group in breakdown["type"].items()}
    assert accuracies == {"C": 1, "CW": 1, "D": 1, "DL": 1, "T": 2 / 3, "TC": 1, "TN": 0.5}
    assert with_official_groups(breakdown, "nextqa") == breakdown

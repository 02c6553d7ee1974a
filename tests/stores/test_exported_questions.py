"""An export with --questions gives a colleague the same records, splits and scores."""

import json
from pathlib import Path

import pytest

import vqa
from tests.helpers import flip_a_bit, predictions, snapshot, write_csv
from tests.stores.test_sharing import HOME, write_store
from vqa.runtime.inputs import RunInputs
from vqa.stores.features import parses, tables
from vqa.stores.features.store import Store
from vqa.stores.runs.folders import RunFolder

HEADER = ("video", "question", "answer")


def store_sheet(cli, rows, store="features.zarr", header=HEADER):
    sheet = write_csv(Path("q.csv"), [header, *rows])
    cli("extract", "--annotations", sheet, "--store", store, "--parser", "none")


def videos_of_questions(path):
    store = Store(path)
    (dataset,) = tables.datasets(store)
    splits = tables.read_dataset(store, dataset)
    inputs = RunInputs(store, dataset, {"grids": "grids"}, splits, allow_missing=True)
    return [record.video for record in inputs.by_split["train"]]


@pytest.mark.slow
def test_a_colleague_gets_the_same_splits_and_score(cli, toy):
    out = "out.h5"
    cli("store", "export", out, "--store", toy.store, "--questions")
    assert "Stored the questions" in cli("store", "import", out).text
    original, imported = Store(toy.store), Store("features.zarr")
    for dataset, splits in tables.datasets(original).items():
        for split in splits:
            records = tables.read_table(original, dataset, split)
            assert list(tables.read_table(imported, dataset, split)) == list(records)
    assert parses.block_names(imported) == parses.block_names(original) != []
    cli("store", "verify")

    ours = RunFolder(toy.train("dsr", "ours", controls=False))
    theirs = RunFolder(toy.train("dsr", "theirs", store="features.zarr", controls=False))
    assert ours.read(ours.inputs_file)["splits"]["carved"]["val"]
    assert theirs.read(theirs.inputs_file) == ours.read(ours.inputs_file)
    assert theirs.results().splits == ours.results().splits
    assert predictions("theirs") == predictions("ours")

    before = snapshot("features.zarr")
    cli("store", "import", out)
    assert snapshot("features.zarr") == before


@pytest.mark.parametrize("out", ["out", "out.h5"])
def test_questions_lose_their_folders_and_keep_their_videos(cli, out):
    files = {"kitchen/001": "kitchen/001.mp4", "garden/001": "garden/001.mp4", "2": "attic/2.mp4"}
    write_store("features.zarr", files)
    asked = ["garden/001.mp4", "attic/2.mp4", "kitchen/001.mp4", "cellar/3.mp4"]
    store_sheet(cli, [(f"{HOME}/{file}", "What?", "x") for file in asked])
    cli("store", "export", out, "--questions")
    cli("store", "import", out, "--name", "grids", "--store", "copy")
    assert videos_of_questions("copy") == videos_of_questions("features.zarr")
    assert videos_of_questions("copy") == ["garden/001", "2", "kitchen/001", "3"]
    (dataset,) = tables.datasets(Store("copy"))
    assert parses.is_parsing_off(Store("copy"), dataset)
    table = tables.read_table(Store("copy"), dataset, "train")
    written = json.dumps([table.attributes, *(c.distinct() for c in table.columns.values())])
    assert "unpublished" not in written and str(Path.cwd()) not in written


def test_an_export_is_refused_if_a_question_would_find_another_video(cli):
    write_store("features.zarr", {"a": "train_clips/a.mp4", "b": "test_clips/b.mp4"})
    store_sheet(cli, [(f"test_clips/{video}.mp4", "What?", "x") for video in "ab"])
    assert "test_clips/a" in cli("store", "export", "out", "--questions", code=1).text
    assert not Path("out").exists()


def test_every_column_travels(cli):
    write_store("features.zarr", {"a": "a.mp4"})
    header = (*HEADER, "start", "end", "type", "evidence_start", "evidence_end")
    store_sheet(cli, [("a", "Wer grüßt?", "=1+1", 1, 4, "who", 2, 3)], header=header)
    cli("store", "export", "out", "--questions")
    cli("store", "import", "out", "--store", "copy")
    (dataset,) = tables.datasets(Store("copy"))
    original, imported = (
        tables.read_table(Store(path), dataset, "train") for path in ("features.zarr", "copy")
    )
    assert imported.columns.keys() == original.columns.keys() >= {"start", "end"}
    for name, column in original.columns.items():
        assert imported.columns[name].map(str).tolist() == column.map(str).tolist()

    # A store that has these records without one of their optional fields gains it.
    del imported.columns["where"]
    imported.attributes["fields"] = [
        name for name in original.attributes["fields"] if name != "where"
    ]
    tables.write_table(Store("copy"), dataset, "train", imported)
    cli("store", "import", "out", "--store", "copy")
    assert tables.read_table(Store("copy"), dataset, "train")[0].where == original[0].where


def test_other_questions_are_replaced_only_when_asked(cli):
    for store, answer in (("features.zarr", "theirs"), ("mine", "mine")):
        write_store(store, {"a": "a.mp4"})
        store_sheet(cli, [("a", "Whose?", answer)], store)
    cli("store", "export", "out", "--questions")
    (dataset,) = vqa.open_store("mine").datasets()
    before = snapshot("mine")
    assert "--no-questions" in cli("store", "import", "out", "--store", "mine", code=1).text
    assert snapshot("mine") == before
    for flag, answer in (("--no-questions", "mine"), ("--replace", "theirs")):
        cli("store", "import", "out", "--store", "mine", flag)
        assert vqa.open_store("mine").records(dataset, "train")[0].answer == answer


@pytest.mark.parametrize("damage", [flip_a_bit, Path.unlink])
@pytest.mark.parametrize("file", ["records.json", "records/*/train.json"])
def test_damaged_questions_are_refused_before_anything_is_written(cli, damage, file):
    write_store("features.zarr", {"a": "a.mp4"})
    store_sheet(cli, [("a", "What?", "x")])
    cli("store", "export", "out", "--questions")
    damage(next(Path("out").glob(file)))
    assert "Copy the export again" in cli("store", "import", "out", "--store", "copy", code=1).text
    assert not Path("copy").exists()

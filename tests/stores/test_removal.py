"""`vqa store remove` deletes one set, and says first what needs it."""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

import vqa
from tests.helpers import snapshot
from tests.stores.test_import import save
from tests.stores.timed_sets import CLIPS, assert_holds_all, write_timed_sets
from vqa.stores.features import claims, ledger
from vqa.stores.features.store import Store


def test_a_set_goes_with_its_requests_and_failures_and_nothing_else_does(cli):
    store = write_timed_sets()
    ledger.record_inputs(store, ["only sound"], ["sound"])
    ledger.record_failure(store, "noisy", ["sound"], "bad sound")
    ledger.record_failure(store, "broken", ["sound", "frames"], "bad file")
    before = snapshot(store.path)
    assert "Would remove sound (4 videos" in cli("store", "remove", "sound", "--dry-run").text
    assert snapshot(store.path) == before

    assert "Removed sound (4 videos" in cli("store", "remove", "Sound").text
    assert store.sets() == ["frames", "speech"]
    assert_holds_all(store.path, sets=store.sets())
    assert ledger.failures(store) == {"broken": {"frames": "bad file"}}
    assert ledger.read_requests(store) == [(sorted(CLIPS), ["frames", "speech"])]
    assert [path.name for path in store.node("work").iterdir()] == ["zarr.json"]
    cli("store", "verify")


def test_only_a_feature_set_can_be_named(cli, own_store):
    before = snapshot(own_store)
    for name in ("records", "parses", "inputs", "work", "zarr.json", "", ".", "..", "grids/000"):
        assert "It has: grids, objects" in cli("store", "remove", name, code=1).text
    assert snapshot(own_store) == before


def test_a_removal_that_was_killed_can_be_finished(cli):
    store = write_timed_sets(clips=["kitchen"])
    store.remove(store.node("sound"))
    cli("store", "remove", "sound")
    assert not ledger.mentions_set(store, "sound")
    cli("store", "remove", "sound", code=1)


def test_a_set_with_a_damaged_recipe_can_be_removed(cli):
    store = write_timed_sets(clips=["kitchen"])
    (store.node("sound") / "zarr.json").write_text("{")
    cli("store", "remove", "sound")
    assert store.sets() == ["frames", "speech"]


def test_a_linked_set_loses_only_its_link(cli):
    store = write_timed_sets(clips=["kitchen"])
    shared = store.node("sound").rename("shared").absolute()
    store.node("sound").symlink_to(shared)
    before = snapshot(shared)
    cli("store", "remove", "sound")
    assert "sound" not in store.sets() and snapshot(shared) == before


def test_nothing_is_removed_under_a_running_extraction(cli):
    store = write_timed_sets(clips=["kitchen"])
    with claims.claim(store, "video silent"):
        assert "An extraction is writing" in cli("store", "remove", "sound", code=1).text
    assert "sound" in store.sets()


def test_an_imported_set_is_asked_about_in_a_terminal_and_not_in_a_script(cli, monkeypatch):
    for name in "abc":
        vqa.import_features(save("in", {"v": np.ones((2, 3))}), name)
    assert "cannot be made again from the store" in cli("store", "remove", "a").text
    monkeypatch.setattr(sys.stdin, "isatty", lambda: True)
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    monkeypatch.setattr("typer.confirm", lambda _: False)
    assert "Nothing was removed" in cli("store", "remove", "b", code=1).text
    cli("store", "remove", "c", "--yes")
    assert Store("features.zarr").sets() == ["b"]


@pytest.mark.slow
def test_the_runs_that_need_a_set_are_named_before_it_goes(cli, toy, toy_runs, own_store):
    def runs_that_need(name, *flags):
        return json.loads(cli("store", "remove", name, "--dry-run", "--json", *flags).out)["runs"]

    toy.train("dsr", "runs/deep/down/own", store=own_store, epochs=1, controls=False)
    shutil.copytree(toy_runs / "dsr", "runs/of-another-store")
    shutil.copytree("runs/deep/down/own", "far/away/down/copy")
    vqa.predict("runs/of-another-store", own_store, out="evaluation")
    Path("runs/damaged").mkdir()
    Path("runs/damaged/run.json").write_text("{")
    assert sorted(runs_that_need("grids")) == ["evaluation", "runs/deep/down/own"]
    assert "far/away/down/copy" in runs_that_need("grids", "--runs", "far")
    assert runs_that_need("objects") == []

    own_store.rename("moved.zarr")
    output = cli("store", "remove", "grids", "--store", "moved.zarr")
    assert output.out.index("runs/deep/down/own") < output.out.index("Removed grids")
    assert "runs/damaged" in output.err

"""Sets and runs that are older than a reading rule refuse just the videos that it changes."""

from pathlib import Path

import pytest

from tests.helpers import painted, write_csv
from tests.media.test_clock import film
from tests.media.test_transparency import black_video
from vqa.stores.features import ledger, nodes
from vqa.stores.features.store import Store

EXTRACT = "extract", "--features", "grids", "--grid-frames", 1, "--parser", "none", "--videos"
HEADER = "video", "split", "question", "answer"


@pytest.fixture
def old_store(cli, by_colour):
    """A store of ordinary videos, whose recipe lacks the player's clock and transparency."""
    rows = [(name, "train", "What?", "red") for name in "abcd"] + [("e", "test", "What?", "red")]
    for number, (name, *_) in enumerate(rows):
        painted(f"videos/{name}.mp4", "red", each=2 + number)
    write_csv(Path("videos/open.csv"), [HEADER, *rows])
    cli(*EXTRACT, "videos")
    store = Store("features.zarr")
    recipe = store.recipe("grids")
    del recipe["clock"], recipe["transparency"]
    nodes.replace_attributes(store.path, store.node("grids"), {"recipe": recipe})
    return store


@pytest.mark.slow
def test_an_old_set_refuses_only_what_is_now_read_differently(cli, old_store):
    film("more/late.mp4", range(10, 20), sound=(0, 2))
    film("more/voiced.mp4", range(20), sound=(0, 2.05))
    black_video("more/png.mov", [0, 128, 255])
    output = cli(*EXTRACT, "more", code=3).text
    assert "late.mp4: its picture starts late" in output and "png.mov: it is transparent" in output
    assert "--name NAME" in output
    assert sorted(ledger.failures(old_store)) == ["late", "png"]
    assert "voiced" in old_store.videos("grids")

    cli(*EXTRACT, "more", "--store", "new")
    assert "jumps in time (late)" in cli("store", "merge", "new", code=1).text


@pytest.mark.slow
def test_an_old_run_and_set_work_with_a_new_set_of_ordinary_videos(cli, toy, old_store):
    run = toy.train("dsr", "run", store="features.zarr")
    film("more/voiced.mp4", range(20), sound=(0, 2.05))
    write_csv(Path("more/more.csv"), [HEADER, ("voiced", "test", "What?", "red")])
    cli(*EXTRACT, "more", "--store", "new")
    cli("predict", run, "--store", "new", "--name", "ordinary")
    cli("store", "merge", "new", "features.zarr", "--store", "both")
    assert Store("both").recipe("grids") == old_store.recipe("grids")

    late = film("late/late.mp4", range(10, 20), sound=(0, 2))
    write_csv(Path("late/late.csv"), [HEADER, ("late", "test", "What?", "red")])
    cli(*EXTRACT, "late", "--store", "newer")
    assert (
        "in time (late)" in cli("predict", run, "--store", "newer", "--name", "late", code=1).text
    )
    assert "its picture starts late" in cli("ask", late, "What?", "--run", run, code=1).text

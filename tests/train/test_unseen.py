"""What is scored was never learned from: not under another name, nor by a parent, nor as val."""

from pathlib import Path

import numpy as np
import pytest

import vqa
from tests import helpers
from vqa.stores.features.kinds import Grids
from vqa.stores.features.store import Store
from vqa.stores.runs.folders import RunFolder
from vqa.tasks.table import TASKS
from vqa.workflows.run_data import _choose_default_set

pytestmark = pytest.mark.usefixtures("no_java")
HEADER = "video", "split", "question", "answer"


def store_videos(contents, name="grids", **recipe):
    """Store a video for each name. Those with the same content are copies of one file."""
    store = Store.create(Path("features.zarr"))
    store.ensure_set(
        name,
        {"backbone": name, "weights_sha256": "0" * 64, "frames": 2, "size": 64, "sources": {}}
        | recipe,
        "grids",
    )
    for video, content in contents.items():
        cells = np.random.default_rng(content).random((2, 1, 1, 4)).astype(np.float16)
        source = {"path": f"/{video}.mp4", "sha256": f"{content:020}", "stamp": [0, 0, 0]}
        provenance = {"source": source, "recipe": name, "precision": "fp32", "decoder": "none"}
        store.write(name, video, Grids(cells, np.arange(2.0)), provenance)


def store_questions(file="q.csv", labelled=True, **videos_by_split):
    rows = [
        (video, split, "What?", helpers.COLOURS[index % 2] if labelled or split != "test" else "")
        for split, videos in videos_by_split.items()
        for index, video in enumerate(videos)
    ]
    helpers.write_csv(Path(file), [HEADER, *rows])
    vqa.extract_features(annotations=file, parser="none")


@pytest.fixture
def train(toy):
    def run(name="run", *, dataset="q", **more):
        more = {"max_steps": 1} | more
        return RunFolder(toy.train("dsr", name, store="features.zarr", dataset=dataset, **more))

    return run


def scored_videos(run, split="test"):
    return {example["video"] for example in run.lines(run.examples_file(split))}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("splits", "named"),
    [
        ({"train": "abcd", "test": "az"}, "shares 1 video with train"),
        ({"train": "abcd", "test": "Az"}, "shares 1 video with train"),  # A is a copy of a.
        ({"train": "bcd", "val": "ae", "test": "Az"}, "shares 1 video with val"),
        ({"train": "abcd", "val": "A", "test": "z"}, "val is not unseen"),
    ],
)
@pytest.mark.parametrize("blind", [False, True])
def test_splits_that_share_a_video_are_refused(train, splits, named, blind):
    store_videos({"A": 0, "z": 9} | {video: index for index, video in enumerate("abcde")})
    store_questions(**splits)
    with pytest.raises(vqa.VqaError, match=f"{named}.*data.shared_videos=drop"):
        train(blind=blind)
    assert not Path("run").exists()


def test_shared_videos_are_dropped_or_kept_as_the_setting_says(cli, train):
    store_videos({"A": 0, "z": 9} | {video: index for index, video in enumerate("abcde")})
    store_questions(train="abcd", val="e", test="Az")
    dropped = train("dropped", shared_videos="drop").manifest()
    kept = train("kept", shared_videos="keep").manifest()
    assert (dropped.training_records, kept.training_records) == (3, 4)
    assert "shared_videos" not in dropped.facts
    for how in ((), ("--validation",), *(("--format", f) for f in ("csv", "markdown", "latex"))):
        output = cli("report", "kept", *how).text.replace("\\", "")
        assert "shared_videos" in output and "keep" in output


def test_copies_stay_together_in_carved_splits_and_a_blind_run_gets_the_same(train):
    store_videos({f"{copy}{index}": index for index in range(10) for copy in "ab"})
    store_questions(train=[f"{copy}{index}" for index in range(10) for copy in "ab"])
    run = train()
    carved = run.read(run.inputs_file)["splits"]["carved"]
    assert [len({name[1] for name in carved[split]}) for split in ("test", "val")] == [1, 1]
    assert run.manifest().training_records == 16
    assert scored_videos(run) == scored_videos(train("blind", blind=True)) == set(carved["test"])


@pytest.mark.slow
def test_a_test_is_carved_from_videos_that_no_ancestor_saw(train):
    old = [f"old{index}" for index in range(20)]
    store_videos({video: index for index, video in enumerate([*old, "far", "new"])})
    store_questions(train=old, test=["far"])
    store_questions("more.csv", train=[*old, "new"])
    store_questions("same.csv", train=old)
    store_questions("leak.csv", train=["far", "new"], test=old)
    train("first")
    train("second", init="first")
    assert scored_videos(train("third", dataset="more", init="second")) == {"new"}
    with pytest.raises(vqa.VqaError, match="none is left for a test"):
        train("none", dataset="same", init="second")
    with pytest.raises(vqa.VqaError, match="learned from 20 videos"):
        train("leak", dataset="leak", init="second", shared_videos="drop")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("splits", "scored", "videos"),
    [
        ({"train": "abcdef", "val": "xy"}, "test_official_val", 2),
        ({"train": "abcdef", "val": "xy", "test": "z"}, "test_official_val", 2),
        ({"train": "abcdef", "test": "z"}, "test_carved", 1),
    ],
)
def test_what_chose_the_epoch_is_never_scored(train, splits, scored, videos):
    store_questions(labelled=False, **splits)
    run = train(blind=True)
    assert [scores.split for scores in run.results().splits if scores.metrics] == [scored]
    chose_the_epoch = set(run.read(run.inputs_file)["splits"]["carved"]["val"])
    assert chose_the_epoch < set("abcdef") - scored_videos(run, scored)
    assert len(scored_videos(run, scored)) == videos


def test_a_test_in_another_data_set_is_not_passed_over(cli, toy):
    store_questions("kitchen.csv", train="abcdef")
    store_questions("held.csv", test="xy")
    command = "train", "dsr", "--blind", *helpers.flags(toy.tiny("dsr", max_steps=1))
    assert "--annotations test=held.csv --dataset kitchen" in cli(*command, code=1).text
    finished = cli(*command, "--dataset", "kitchen", "--validation").text
    assert "Validation: accuracy" in finished and "test (" not in finished


@pytest.mark.slow
def test_predicting_refuses_a_test_with_videos_that_the_run_learned_from(train):
    store_videos({"A": 0, "y": 8, "z": 9} | {video: index for index, video in enumerate("abcde")})
    store_questions(train="abcd", val="e", test="z")
    store_questions("later.csv", test="Ay")
    run = train()
    with pytest.raises(vqa.VqaError, match="learned from 1 video"):
        vqa.predict(run.path, dataset="later")
    (dropped,) = vqa.predict(run.path, dataset="later", settings={"shared_videos": "drop"})
    (kept,) = vqa.predict(run.path, dataset="later", settings={"shared_videos": "keep"})
    assert (dropped["examples"], kept["examples"]) == (1, 2)
    assert "data.shared_videos=keep" in kept["notes"]


def test_a_video_is_still_seen_after_another_feature_set_is_imported(train):
    def import_set(name):
        Path(name).mkdir()
        for video in "abcdez":
            np.save(
                f"{name}/{video}.npy",
                np.random.default_rng(list(map(ord, name + video))).random((2, 4)),
            )
        vqa.import_features(name, name)

    import_set("rgb")
    store_questions(train="abcd", val="e", test="z")
    store_questions("later.csv", test="az")
    run = train()
    import_set("flow")
    with pytest.raises(vqa.VqaError, match="learned from 1 video"):
        vqa.predict(run.path, dataset="later")


@pytest.mark.slow
def test_the_validation_score_is_what_predicting_val_gives(toy):
    """Training validates in bf16 here, and predicting is in fp32."""
    run = RunFolder(toy.train("scga", "run", precision="bf16", max_steps=1))
    (again,) = vqa.predict(run.path, split="val", settings={"controls": False})
    exact = RunFolder(toy.train("scga", "exact", init="run", max_steps=1, learning_rate=1e-12))
    perplexity = run.training().validation["perplexity"]
    assert perplexity == pytest.approx(exact.training().validation["perplexity"], rel=1e-6)
    assert again["validation"]["perplexity"] == perplexity


def test_videos_missing_from_val_count_in_neither_score(train):
    store_videos({video: index for index, video in enumerate("abcdxyz")})
    store_questions(train="abcd", val="xyqr", test="z")
    run = train(allow_missing=True)
    (again,) = vqa.predict(run.path, split="val", allow_missing=True)
    assert again["examples"] == 2
    assert again["metrics"]["accuracy"] == run.training().validation["accuracy"]


def test_best_takes_the_set_that_has_a_text_tower(capsys):
    store_videos({"a": 0})
    store_videos({"a": 0}, "siglip", text_tower=True)
    store = Store("features.zarr")
    assert _choose_default_set(store, TASKS["dsr"], compares_with_text=True) == "siglip"
    assert "Reading siglip" in capsys.readouterr().out
    assert _choose_default_set(store, TASKS["dsr"], compares_with_text=False) == "grids"
